"""How an agent stands, as `AgentStatus.verdict` says it, from its updates alone."""

import attrs

from .. import updates as u
from ..effects import Check
from ..events import Checked
from ..status import State


@attrs.define
class Verdict:
    state: State = State.QUEUED
    checked: bool | None = None
    attention: str = ""
    _check_id: str | None = None  # of the check that is running

    def is_answer(self, what: u.Happening) -> bool:
        """Whether this is the result of its running check, and not a late one."""
        return isinstance(what, Checked) and what.check_id == self._check_id

    def note(self, what: u.Happening) -> None:
        match what:
            case Check():
                self._check_id = what.check_id
            case Checked() if self.is_answer(what):
                self.checked = what.passed
            case u.AttentionChanged(why):
                self.attention = why
            case u.StateChanged(state):
                self.state, self._check_id = state, None
                if state in (State.STARTING, State.WORKING) and self.checked:
                    self.checked = None  # the pass was for earlier work

    def __str__(self) -> str:
        if self.state is State.DONE:
            return "done, checked" if self.checked else "done, unchecked"
        return "needs you" if self.attention else str(self.state)
