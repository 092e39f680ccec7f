"""How many new background agents start in a calendar day."""

import attrs

from ..decisions import Reason, Wait
from ..ports import Clock
from ..settings import ALLOWED
from .calendar import Calendar

_LIMIT = ALLOWED["scheduler"]["daily_limit"]


@attrs.define
class Day:
    """All that a quota must remember across a restart."""

    used: int = 0
    ends_at: float = 0.0


class DailyQuota:
    """Starts per calendar day, in a zone. O(1).

    >>> from agentvera_core.testing import ManualClock
    >>> quota = DailyQuota(limit=1, clock=ManualClock(start=0), timezone="UTC")
    >>> receipt = quota.commit()
    >>> quota.check().until
    86400.0
    >>> quota.refund(receipt); quota.used
    0
    """

    def __init__(
        self, limit: int = _LIMIT.default, *, clock: Clock, timezone: str = "local"
    ) -> None:
        self._clock, self._calendar = clock, Calendar(clock)
        self.day = Day()
        self.configure(limit, timezone)

    @property
    def used(self) -> int:
        now = self._clock.now()
        return self.day.used if now < self._calendar.end_of_day(self.day.ends_at, now) else 0

    def configure(self, limit: int, timezone: str = "local") -> None:
        """Change the limit (1 to 500) at once, and the zone from the next day on."""
        limit = _LIMIT.checked("limit", limit)
        self._calendar.configure(timezone)
        self.limit = limit

    def check(self) -> Wait | None:
        if self.day.used < self.limit or not self.used:
            return None
        until = self._calendar.end_of_day(self.day.ends_at, self._clock.now())
        return Wait(Reason.DAILY_QUOTA, f"the daily limit is reached ({self.limit})", until)

    def commit(self) -> float:
        """Count one start, and return the receipt for `refund`."""
        day = self.day
        if (now := self._clock.now()) >= self._calendar.end_of_day(day.ends_at, now):
            day.used, day.ends_at = 0, self._calendar.begin_day(now)
        day.used += 1
        return day.ends_at

    def refund(self, receipt: float) -> None:
        """Take back a start that made no process. Yesterday's gives today nothing."""
        if receipt == self.day.ends_at and self.day.used:
            self.day.used -= 1
