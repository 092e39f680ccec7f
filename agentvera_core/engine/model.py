"""Which model an agent runs on."""

from collections.abc import Callable
from typing import NamedTuple

import attrs

from ..decisions import Wait
from ..jobs import Job
from ..settings import Settings
from ..tiers import AUTOMATIC, Rater, Rating, Tier

_TIERS: dict[str | None, Tier] = {tier: tier for tier in Tier}
# Of two that are as near, the cheaper.
_NEAREST = {
    Tier.SIMPLE: (Tier.NORMAL, Tier.HARD),
    Tier.NORMAL: (Tier.SIMPLE, Tier.HARD),
    Tier.HARD: (Tier.NORMAL, Tier.SIMPLE),
}


class _Previous(NamedTuple):
    tier: Tier | None
    name: str | None
    reported: str | None


@attrs.define
class Model:
    rating: Rating | None = None
    tier: Tier | None = None
    name: str | None = None
    note: str = ""  # why it is on another tier than it would be
    is_escalated: bool = False  # moved to the hard model, where it stays
    reported: str | None = None  # the name that the CLI last gave
    is_switch_due: bool = False  # before the next turn of this run
    previous: _Previous | None = None  # for one turn after a switch: some CLIs fail on first use

    def choose(self, wanted: str | None, job: Job, settings: Settings, rater: Rater) -> None:
        """For a new run. `wanted` is "automatic", a tier, a model's name or None."""
        self.reported, self.is_switch_due, self.previous, self.note = None, False, None, ""
        if self.is_escalated and wanted == AUTOMATIC:
            wanted = Tier.HARD
        elif wanted == AUTOMATIC:
            self.rating = self.rating or _rate(job.prompt, rater)
            wanted = self.rating.tier
        self.tier = _TIERS.get(wanted)
        self.name = settings.model_for(job.agent, self.tier) if self.tier else wanted

    def avoid_limit(
        self, job: Job, settings: Settings, limit_on: Callable[[str | None], Wait | None]
    ) -> None:
        """After `choose`, for Automatic model: take the nearest tier whose model has no limit."""
        if self.tier and (limit := limit_on(self.name)):
            for tier in _NEAREST[self.tier]:
                if not limit_on(name := settings.model_for(job.agent, tier)):
                    self.note = f"on {tier} and not {self.tier}, because {limit.detail}"
                    self.tier, self.name = tier, name
                    return

    def escalate(self) -> None:
        self.is_escalated = self.is_switch_due = True

    def switch(self, hard_model: str | None) -> None:
        self.is_switch_due, self.previous = False, _Previous(self.tier, self.name, self.reported)
        self.tier, self.name = Tier.HARD, hard_model
        self.note = ""

    def call_off_switch(self) -> None:
        if self.is_switch_due:
            self.is_escalated = self.is_switch_due = False

    def confirm_switch(self) -> None:
        self.previous = None

    def roll_back(self) -> bool:
        """Undo a switch that failed. False if none was on trial."""
        if self.previous is None:
            return False
        self.tier, self.name = self.previous.tier, self.previous.name
        self.previous, self.is_escalated = None, False
        return True

    def note_reported(self, name: str) -> bool:
        """True if this is the model that the agent was just switched away from."""
        self.reported, old = name, self.previous
        return old is not None and name != self.name and name in (old.name, old.reported)


def _rate(prompt: str, rater: Rater) -> Rating:
    try:
        rating = rater(prompt)
        return Rating(Tier(rating.tier), tuple(map(str, rating.reasons)))
    except Exception as error:  # a host's rater must not cost the job
        return Rating(Tier.NORMAL, (f"the rater failed: {error!r}",))
