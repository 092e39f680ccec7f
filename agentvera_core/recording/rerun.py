"""Giving recorded inputs to a real `Engine` again."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from .. import updates as u
from ..engine import Engine
from ..errors import AgentveraError
from ..events import Event
from ..policy import rate_difficulty
from ..tiers import Rating
from ..updates import Update

Input = u.Request | Event  # what an engine is given; making this union takes longer than a test


@attrs.define
class SetClock:
    """Shows whatever times it was last given."""

    at: float = 0.0
    awake_at: float = 0.0

    def now(self) -> float:
        return self.at

    def awake(self) -> float:
        return self.awake_at


class Rerun:
    """A host that carries out no effect. It has the recorded rater's answers, and a store."""

    engine: Engine  # from the first `Opened` on

    def __init__(
        self, recording: Iterable[Update], listener: Callable[[Update], None] | None = None
    ) -> None:
        self.clock = SetClock()
        self.records: dict[str, Any] = {}
        self._listener = listener
        answers = (update.what for update in recording if isinstance(update.what, u.Rated))
        self._ratings = {rated.prompt: rated.rating for rated in answers}

    def repeat(self, update: Update) -> None:
        """Give an input just as it was recorded. Any other update is passed over."""
        if isinstance(update.what, Input):
            self.clock.at, self.clock.awake_at = update.at, update.awake
            self.give(update.what, update.agent_id or "", update.parent_id)

    def give(self, what: Input, agent: str, parent: str | None) -> str | None:
        """Make the call that this input came from. Returns the id, if it adds an agent."""
        if isinstance(what, u.Opened):
            self.records = dict(what.records)
            self.engine = Engine(
                what.settings,
                clock=self.clock,
                records=what.records,
                rater=self._rate,
                run_prefix=what.run_prefix,
                listener=self._listener,
                paused=what.paused,
                host_checks=what.host_checks,
            )
        added = None
        # What this engine refuses, such as a helper past a lower limit, does not happen.
        with contextlib.suppress(AgentveraError):
            added = self.engine.handle(what, agent, parent)
        self.engine.take_effects()
        return added

    def save(self) -> None:
        """Bring `records` up to date, as a host does after each input."""
        for key, record in self.engine.take_changes().items():
            self.records[key] = record
            if record is None:
                del self.records[key]

    def _rate(self, prompt: str) -> Rating:
        return self._ratings.get(prompt) or rate_difficulty(prompt)
