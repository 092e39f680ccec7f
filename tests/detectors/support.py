import itertools

from agentvera_core.detectors import StuckDetector
from agentvera_core.events import FilesChanged, ToolCall, ToolStarted, TurnEnded
from agentvera_core.settings import SupervisorSettings
from agentvera_core.testing.clock import ManualClock


class Agent:
    """A detector and its clock. Each action returns the rule that fired, or None."""

    def __init__(self, *, read_only=False, **settings):
        self.clock = ManualClock()
        self.detector = StuckDetector(
            SupervisorSettings(**settings), clock=self.clock, read_only=read_only
        )
        self.evidence = None
        self._numbers = itertools.count()

    def _note(self, finding):
        if finding is None:
            return None
        self.evidence = finding.evidence
        return finding.rule

    def sees(self, event):
        return self._note(self.detector.observe(event))

    def waits(self, minutes=0, seconds=0):
        self.clock.advance(minutes * 60 + seconds)
        return self._note(self.detector.check())

    def starts(self, command="make"):
        return self.sees(ToolStarted("shell", "Bash", command))

    def runs(self, command="make", output="done", *, failed=False):
        return self.sees(ToolCall("shell", "Bash", command, output, failed))

    def fails(self, command="make", output="boom"):
        return self.runs(command, output, failed=True)

    def reads(self, path=None, output=None, *, failed=False):
        path = path or f"file{next(self._numbers)}.py"
        return self.sees(ToolCall("read", "Read", path, output or f"text of {path}", failed, False))

    def edits(self, content=None):
        content = content or f"x = {next(self._numbers)}"
        return self.sees(ToolCall("edit", "Write", f"a.py {content}", "written", False, True))

    def look(self, fingerprint):
        return self.sees(FilesChanged(fingerprint))

    def ends_turn(self, outcome="ok", error=""):
        return self.sees(TurnEnded(outcome, error=error))


def only_last(count, rule):
    return [None] * (count - 1) + [rule]
