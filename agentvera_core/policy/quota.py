"""How many new background agents start in a calendar day."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import attrs

from ..decisions import Reason, Wait
from ..ports import Clock
from ..settings import Settings

_LIMIT = Settings.describe()["scheduler"]["daily_limit"]
_TIMEZONE = Settings.describe()["scheduler"]["timezone"]
_LONGEST_DAY_SECONDS = 25 * 3600
_WRONG_CLOCK_SECONDS = 7 * 86400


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
        self._clock = clock
        self._counted_since = clock.awake()
        self.day = Day()
        self.configure(limit, timezone)

    @property
    def used(self) -> int:
        now = self._clock.now()
        return self.day.used if now < self._end_of_day(now) else 0

    def configure(self, limit: int, timezone: str = "local") -> None:
        """Change the limit (1 to 500) at once, and the zone from the next day on."""
        timezone = _TIMEZONE.checked("timezone", timezone)
        self._limit: int = _LIMIT.checked("limit", limit)
        self._zone = None if timezone == "local" else ZoneInfo(timezone)

    def check(self) -> Wait | None:
        if self.used < self._limit:
            return None
        until = self._end_of_day(self._clock.now())
        return Wait(Reason.DAILY_QUOTA, f"the daily limit is reached ({self._limit})", until)

    def commit(self) -> float:
        """Count one start, and return the receipt for `refund`."""
        day = self.day
        # The day only rolls forward: setting the clock back must not earn extra starts.
        if (now := self._clock.now()) >= self._end_of_day(now):
            self._counted_since = self._clock.awake()
            tomorrow = datetime.fromtimestamp(now, self._zone).date() + timedelta(days=1)
            day.used, day.ends_at = 0, datetime.combine(tomorrow, time(), self._zone).timestamp()
        day.used += 1
        return day.ends_at

    def refund(self, receipt: float) -> None:
        """Take back a start that made no process. Yesterday's gives today nothing."""
        if receipt == self.day.ends_at and self.day.used:
            self.day.used -= 1

    def _end_of_day(self, now: float) -> float:
        if self.day.ends_at - now <= _WRONG_CLOCK_SECONDS:
            return self.day.ends_at
        # The clock is far out, or was when the day began, so only time really spent can end it.
        return now + (self._counted_since + _LONGEST_DAY_SECONDS - self._clock.awake())
