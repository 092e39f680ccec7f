"""Limits on what a job and a day may spend, and on the hours of work."""

from collections.abc import Mapping
from typing import Any

import attrs

from ..decisions import Reason, Wait
from ..ports import Clock
from ..settings import BudgetSettings
from ..spend import LIMITS, UNLIMITED, Spend, limits_reached, read_hours
from .calendar import Calendar

_NO_LIMITS = BudgetSettings()
_AMOUNTS = {"usd": "${:,g}", "tokens": "{:,} tokens", "minutes": "{:g} minutes"}


@attrs.frozen
class SpendingDay:
    """All that a budget must remember across a restart."""

    spent: Spend = Spend()
    ends_at: float = 0.0


class Budget:
    """Open unless the day's dollars or tokens are spent, or it is outside the hours. O(1).

    >>> from agentvera_core.testing import ManualClock
    >>> budget = Budget(BudgetSettings(daily_usd=1), clock=ManualClock(start=0), timezone="UTC")
    >>> budget.commit(Spend(usd=0.99)); budget.check()
    >>> budget.commit(Spend(usd=0.01)); budget.check().until
    86400.0
    >>> budget.check_job(Spend(tokens=500), {"tokens": 400}).detail
    'it has reached its budget of 400 tokens'
    """

    def __init__(
        self, settings: BudgetSettings = _NO_LIMITS, *, clock: Clock, timezone: str = "local"
    ) -> None:
        self._clock, self._calendar = clock, Calendar(clock)
        self.day = SpendingDay()
        self._elsewhere: Spend | None = Spend()
        self._elsewhere_until = 0.0
        self.configure(settings, timezone)

    def configure(self, settings: BudgetSettings, timezone: str = "local") -> None:
        """Change the limits at once, and the zone of the day from the next on."""
        self._calendar.configure(timezone)
        self._settings, self._hours = settings, read_hours(settings.hours)
        self._daily = _limited({"usd": settings.daily_usd, "tokens": settings.daily_tokens})
        self._for_jobs = _limited({name: getattr(settings, f"job_{name}") for name in LIMITS})
        self._span = (0.0, 0.0, 0.0)  # when it was worked out, when it opens and when it closes
        self.can_close = bool(self._daily or self._hours)

    def restore(self, day: SpendingDay) -> None:
        """Go on from an earlier budget's `day`."""
        self.day = day

    @property
    def today(self) -> Spend:
        now = self._clock.now()
        return self.day.spent if now < self._end_of_day(now) else Spend()

    def commit(self, spend: Spend) -> None:
        """Count this toward today."""
        if (now := self._clock.now()) >= self._end_of_day(now):
            self.day = SpendingDay(Spend(), self._calendar.begin_day(now))
        self.day = SpendingDay(self.day.spent + spend, self.day.ends_at)

    def report_elsewhere(self, spent: Spend | None, until: float) -> None:
        """It counts toward the day's limits in place of the last, but is no part of `today`.
        None is an unknown amount, which may be all that is left."""
        self._elsewhere, self._elsewhere_until = spent, until

    def check(self) -> Wait | None:
        """What holds every job, if anything; of two, the one that ends last."""
        return max(self.waits(), key=lambda wait: wait.until or 0, default=None)

    def waits(self) -> list[Wait]:
        now, waits = self._clock.now(), []
        elsewhere = self._elsewhere if now < self._elsewhere_until else Spend()
        if amount := _reached(self.today + (elsewhere or Spend()), self._daily):
            ends = self._end_of_day(now), self._elsewhere_until
            detail = f"the day's budget of {amount} is spent"
            waits.append(Wait(Reason.DAILY_BUDGET, detail, min(e for e in ends if e > now)))
        elif self._daily and elsewhere is None:
            detail = "nothing is known of what others have spent of the day's budget"
            waits.append(Wait(Reason.DAILY_BUDGET, detail, self._elsewhere_until))
        if self._hours and now < (opens := self._next_span(now)[0]):
            detail = f"it is outside the working hours, {self._settings.hours}"
            waits.append(Wait(Reason.HOURS, detail, opens))
        return waits

    def closes_at(self) -> float | None:
        """The Unix time at which the working hours next end."""
        return self._next_span(self._clock.now())[1] if self._hours else None

    def limits_of_job(self, own: Mapping[str, Any]) -> Mapping[str, float]:
        """Those that apply to a job with this `Job.budget`, which wins over the settings."""
        return _limited({**self._for_jobs, **own}) if own else self._for_jobs

    def limited_amounts(self, own: Mapping[str, Any]) -> list[str]:
        """What such a job's CLI must report, for its own limits and the day's to hold."""
        return [*self.limits_of_job(own), *(name for name in self._daily if name not in own)]

    def check_job(self, spent: Spend, own: Mapping[str, Any] | None = None) -> Wait | None:
        """Whether a job that has spent this much, with its helpers, must stop."""
        amount = _reached(spent, self.limits_of_job(own or {}))
        return Wait(Reason.BUDGET, f"it has reached its budget of {amount}") if amount else None

    def _end_of_day(self, now: float) -> float:
        return self._calendar.end_of_day(self.day.ends_at, now)

    def _next_span(self, now: float) -> tuple[float, float]:
        assert self._hours
        if not self._span[0] <= now < self._span[2]:
            self._span = (now, *self._calendar.next_span(now, *self._hours))
        return self._span[1:]


def _limited(limits: Mapping[str, Any]) -> dict[str, float]:
    return {name: limit for name, limit in limits.items() if limit != UNLIMITED}


def _reached(spent: Spend, limits: Mapping[str, float]) -> str:
    """The first limit that is reached, in words."""
    names = limits_reached(spent, limits)
    return _AMOUNTS[names[0]].format(limits[names[0]]) if names else ""
