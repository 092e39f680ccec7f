"""The four rules, joined."""

import re

import attrs

from ..decisions import Finding, Rule
from ..events import (
    Event,
    FilesChanged,
    Outcome,
    ToolCall,
    ToolKind,
    ToolStarted,
    TurnEnded,
    WaitedForNothing,
)
from ..ports import Clock
from ..settings import SupervisorSettings
from ..text import bare_command
from .error import ErrorRule
from .evidence import duration
from .history import Call, History
from .idle import LATE_SHARE, IdleRule
from .looks import Looks
from .nowhere import NowhereRule
from .repeat import RepeatRule

_DEFAULTS = SupervisorSettings()
_WAIT_COMMAND = re.compile(r"""agentvera-agents['"]? +wait\b""")


class StuckDetector:
    """Watches one agent at work, on the clock's awake time. O(1) per event, in bounded memory.

    After a finding, the next needs fresh evidence. Set `sees_tools` to false for a CLI that
    reports no tool calls, so that its file changes count.
    `progress` goes up with each new content, or each new distinct call if `read_only`.

    A shell's edits show only in a look at the folder, reported as `FilesChanged`. Looks are dear.
    After the first, it is enough to take one when `wants_look` is set, and one before `check`.

    >>> from agentvera_core.testing.clock import ManualClock
    >>> detector = StuckDetector(clock=ManualClock())
    >>> run = ToolCall(ToolKind.SHELL, input="pytest -x", output="1 failed", failed=True)
    >>> [detector.observe(run) for _ in range(4)]
    [None, None, None, None]
    >>> detector.observe(run).evidence
    'ran `pytest -x` 5 times in 1 second with the same result'
    """

    def __init__(
        self, settings: SupervisorSettings = _DEFAULTS, *, clock: Clock, read_only: bool = False
    ) -> None:
        self.settings = settings
        self.sees_tools = True
        self.progress = 0
        self.progressed_at = clock.awake()
        self.wants_look = False
        self._awaits_progress = False  # since a finding
        self._clock = clock
        self._read_only = read_only
        self._history = History()
        self._looks = Looks(self.progressed_at)
        self._waited_for_nothing = False  # since the last wait that the CLI reported
        self._idle = IdleRule(self._clock.awake())
        self.restart()

    def configure(self, settings: SupervisorSettings) -> None:
        """Change the rules at once. The evidence so far is kept."""
        self.settings = settings

    def observe(self, event: Event) -> Finding | None:
        """Take any event into account. It also reports an overdue idle rule, if no look is owed."""
        now = self._clock.awake()
        findings: list[Finding | None] = []
        if isinstance(event, ToolCall):
            findings = self._called(event, now)
        elif isinstance(event, ToolStarted):
            if event.kind is ToolKind.SHELL:
                self._idle.command_started(now)
        elif isinstance(event, FilesChanged):
            self._looked(event.fingerprint, now)
        elif isinstance(event, TurnEnded):
            findings.append(self._turn_ended(event, now))
        elif isinstance(event, WaitedForNothing):
            self._waited_for_nothing = True
        deadline = self._idle.deadline(self.settings)
        if deadline is not None and now >= deadline and not self.has_unseen_calls:
            findings.append(self._idle_finding())
        return self._conclude(findings) if any(findings) else None

    def check(self) -> Finding | None:
        """The idle rule, for a timer: it fires whenever `clock.awake() >= deadline()`."""
        is_due = (deadline := self.deadline()) is not None and self._clock.awake() >= deadline
        return self._conclude([self._idle_finding()]) if is_due else None

    def deadline(self) -> float | None:
        """The awake time at which `check` will fire; None while paused or with the rule off.

        Any running command, even a short one, puts it off by `long_command_minutes`. So it moves
        earlier only when a command ends (at its `ToolCall`, or at `TurnEnded`) or the settings
        change; `resume` brings it back from None.
        """
        return self._idle.deadline(self.settings)

    @property
    def has_unseen_calls(self) -> bool:
        """Whether a call may have changed the folder since it was last looked at."""
        return self._looks.has_unseen_calls

    def pause(self) -> None:
        """Stop the idle time: the agent is not expected to work. Pausing twice is harmless."""
        self._idle.pause(self._clock.awake())

    def resume(self) -> None:
        """Let the idle time go on from where it stopped."""
        self._idle.resume(self._clock.awake())

    def restart(self) -> None:
        """Forget the evidence and start the idle time again. What was seen is still not new."""
        self._repeat = RepeatRule()
        self._error = ErrorRule()
        self._nowhere = NowhereRule()
        self._idle.restart(self._clock.awake())

    def _conclude(self, findings: list[Finding | None]) -> Finding:
        """The first rule that tripped, with the evidence of the others."""
        self.restart()
        self._awaits_progress = True
        # What it changed before this finding must not pass for progress after it.
        if self._looks.expect_baseline(self._clock.awake()):
            self.wants_look = True
        first, *others = filter(None, findings)
        return attrs.evolve(first, more_evidence=tuple(other.evidence for other in others))

    def _called(self, event: ToolCall, now: float) -> list[Finding | None]:
        settings = self.settings
        is_shell = event.kind is ToolKind.SHELL
        call = self._record(event, is_shell)
        if self._idle.commands_running and is_shell:
            in_vain = call is not None and call.same_result and not call.edited_since
            self._idle.commands_ended(1, now, settings, in_vain=in_vain)
        if call is None:
            return []
        self._looks.called(call, now)
        self._idle.call_ended(now)
        explored, edited = self._read_only and not call.known, call.wrote and not call.known
        if explored or (edited and not self._looks.have_begun):
            self._progressed(now)
        elif edited:
            self._looks.known_at = now
        if explored:
            self._nowhere.progressed()
        findings = []
        if settings.repeat_rule and call.command:
            findings.append(self._repeat.call(call, now, settings))
        if settings.error_rule:
            findings.append(self._error.call(call, settings))
        if settings.nowhere_rule and not explored:
            findings.append(self._nowhere.call(call, now, settings))
        self.wants_look = self._looks.has_unseen_calls and self._could_look_matter(call, now)
        return findings

    def _could_look_matter(self, call: Call, now: float) -> bool:
        settings = self.settings
        blind_minutes = (now - self._looks.known_at) / 60
        return (
            self._repeat.is_close(call, now, settings)
            or self._nowhere.is_close(settings)
            or ((call.wrote or call.seems_shell_edit) and self._idle.is_close(now, settings))
            or blind_minutes >= settings.idle_minutes * LATE_SHARE
            or self._awaits_progress
        )

    def _record(self, event: ToolCall, is_shell: bool) -> Call | None:
        """None for the calls that no rule counts: an empty command, a wait on a working helper."""
        if is_shell:
            command = bare_command(event.input)
            if not command:
                return None
            waits = "agentvera-agents" in command and bool(_WAIT_COMMAND.search(command))
        else:
            waits = "wait_agent" in event.name
            command = "wait_agent" if waits else ""
        if waits:
            if not self._waited_for_nothing:
                return None
            self._waited_for_nothing = False
        return self._history.add(event, command)

    def _turn_ended(self, turn: TurnEnded, now: float) -> Finding | None:
        if running := self._idle.commands_running:
            self._idle.commands_ended(running, now, self.settings)
        if turn.outcome is Outcome.LOOP:
            return Finding(Rule.NOWHERE, "was stopped by its CLI's own guard against loops")
        return self._error.turn_ended(turn, self.settings) if self.settings.error_rule else None

    def _looked(self, fingerprint: str | None, now: float) -> None:
        busy = self._idle.commands_running > 0 or not self.sees_tools
        looks, vouched_for = self._looks, fingerprint is None
        by_last_call = looks.has_unseen_calls and not vouched_for
        is_explained = looks.has_calls_before_repeat
        changed = looks.look(None if fingerprint is None else hash(fingerprint), now, busy=busy)
        if changed:
            self._repeat.progressed()
            self._progressed(now, by_last_call=by_last_call)
        self._nowhere.looked(changed=changed)
        self._history.looked(changed=changed, vouched_for=vouched_for, is_explained=is_explained)
        self.wants_look = False

    def _progressed(self, now: float, *, by_last_call: bool = False) -> None:
        self.progress += 1
        self.progressed_at = self._looks.called_at if by_last_call else now
        self._looks.known_at, self._awaits_progress = now, False
        if by_last_call:
            self._idle.restart_from_last_call(now, self.settings)
        else:
            self._idle.restart(now)

    def _idle_finding(self) -> Finding:
        what = "made no new tool call" if self._read_only else "changed no file"
        return Finding(Rule.IDLE, f"{what} in {duration(self.settings.idle_minutes * 60)}")
