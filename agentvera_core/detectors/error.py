"""The second rule: one error, turn after turn or call after call."""

from ..decisions import Finding, Rule
from ..events import Outcome, TurnEnded
from ..settings import SupervisorSettings
from ..text import excerpt
from .compare import same_result
from .history import Call

_NOT_THE_AGENTS_DOING = (
    *(Outcome.INTERRUPTED, Outcome.PROVIDER_FAULT, Outcome.LIMIT),
    *(Outcome.EMPTY, Outcome.CONTEXT_FULL),
)


class _Streak:
    """How many times in a row the latest error came."""

    def __init__(self) -> None:
        self.error = ""
        self.length = 0

    def add(self, error: str) -> int:
        if not error:
            self.length = 0
        elif self.length and same_result(self.error, error):
            self.length += 1
        else:
            self.length = 1
        self.error = error
        return self.length


class ErrorRule:
    """A call that fails in silence, as `grep` does with no match, has no error to compare."""

    def __init__(self) -> None:
        self._calls = _Streak()
        self._turns = _Streak()

    def call(self, call: Call, settings: SupervisorSettings) -> Finding | None:
        error = call.output if call.event.failed else ""
        if (count := self._calls.add(error)) < settings.error_calls:
            return None
        return _finding(f"{count} calls", error)

    def turn_ended(self, turn: TurnEnded, settings: SupervisorSettings) -> Finding | None:
        unexplained = "" if turn.outcome is Outcome.OK else "no reason given"
        error = turn.error.strip() or self._calls.error or unexplained
        self._calls = _Streak()
        if turn.outcome in _NOT_THE_AGENTS_DOING:
            return None
        if (count := self._turns.add(error)) < settings.error_turns:
            return None
        return _finding(f"{count} turns", error)


def _finding(how_many: str, error: str) -> Finding:
    return Finding(Rule.ERROR, f"got the same error on {how_many} in a row: {excerpt(error)}")
