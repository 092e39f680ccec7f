"""Redirect, then a stronger model, then a person."""

from collections.abc import Mapping

import attrs

from ..decisions import Action, Finding, Rule, Step
from ..ports import Clock
from ..settings import ALLOWED

_QUIET_MINUTES = ALLOWED["supervisor"]["quiet_minutes"]
_RUNGS = tuple(Action)
_MAX_OWN_RESETS = 3
_MAX_STEPS_KEPT = 24


@attrs.define
class LadderState:
    """All that a ladder must remember across a restart."""

    rung: int = 0  # how many are behind it in this episode
    own_resets: int = 0
    steps: tuple[Step, ...] = ()


class EscalationLadder:
    """One agent's way up. Each finding takes it one rung, past those that cannot be taken.

    >>> from agentvera_core.testing import ManualClock
    >>> ladder = EscalationLadder(clock=ManualClock())
    >>> loop = Finding(Rule.REPEAT, "ran `make` 5 times")
    >>> pinned = {Action.SWITCH_MODEL: "its model is pinned"}
    >>> [ladder.climb(loop, pinned) for _ in range(3)]
    [<Action.REDIRECT: 'redirect'>, <Action.NOTIFY: 'notify'>, None]
    """

    def __init__(
        self,
        *,
        clock: Clock,
        quiet_minutes: float = _QUIET_MINUTES.default,
        state: LadderState | None = None,
    ) -> None:
        self._clock = clock
        self.state = state or LadderState()
        self._progress: tuple[float, float] | None = None  # first and last, since the last finding
        self.configure(quiet_minutes)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The latest rungs reached, taken or not, oldest first."""
        return self.state.steps

    @property
    def episode(self) -> tuple[Step, ...]:
        """The steps since the last reset."""
        return self.steps[len(self.steps) - self.state.rung :]

    def configure(self, quiet_minutes: float) -> None:
        """Change how long after progress the ladder starts again (0.01 to 1440)."""
        self.quiet_minutes: float = _QUIET_MINUTES.checked("quiet_minutes", quiet_minutes)

    def climb(
        self, finding: Finding, obstacles: Mapping[Action, str] | None = None
    ) -> Action | None:
        """The action to take, or None if the person has already been told in this episode."""
        state = self.state
        if self._has_recovered(finding) and state.rung and state.own_resets < _MAX_OWN_RESETS:
            state.rung, state.own_resets = 0, state.own_resets + 1
        self._progress = None
        for action in _RUNGS[state.rung :]:
            step = Step(action, finding, self._clock.now(), (obstacles or {}).get(action, ""))
            state.rung, state.steps = state.rung + 1, (*state.steps, step)[-_MAX_STEPS_KEPT:]
            if not step.obstacle:
                return action
        return None

    def fail(self, why: str, obstacles: Mapping[Action, str] | None = None) -> Action | None:
        """Record that the last action did not work, and give the next one at once."""
        if not self.state.rung or self.steps[-1].action is Action.NOTIFY:
            return None
        failed = attrs.evolve(self.steps[-1], obstacle=why)
        self.state.steps = (*self.steps[:-1], failed)
        self._progress = None
        return self.climb(failed.finding, obstacles)

    def note_progress(self, at: float | None = None) -> None:
        """Progress, then enough quiet minutes, starts the ladder again: three times at most.

        `at` is the awake time at which it was made, if that was not just now.
        """
        at = self._clock.awake() if at is None else at
        self._progress = (self._progress[0] if self._progress else at, at)

    def reset(self) -> None:
        """The user has stepped in."""
        self.state.rung = 0

    def _has_recovered(self, finding: Finding) -> bool:
        if self._progress is None:
            return False
        first, last = self._progress
        # The minutes that made the idle rule fire were a stall, and do not count as quiet ones.
        quiet_until = last if finding.rule is Rule.IDLE else self._clock.awake()
        return quiet_until - first >= self.quiet_minutes * 60
