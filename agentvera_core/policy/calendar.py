"""Calendar days and hours of the day, in a zone."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from ..ports import Clock
from ..settings import ALLOWED

_TIMEZONE = ALLOWED["scheduler"]["timezone"]
_LONGEST_DAY_SECONDS = 25 * 3600
_WRONG_CLOCK_SECONDS = 7 * 86400


class Calendar:
    """A day is known by its end, which its user keeps. It only rolls forward, so that setting
    the clock back earns nothing."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._counted_since = clock.awake()
        self._zone: ZoneInfo | None = None

    def configure(self, timezone: str) -> None:
        timezone = _TIMEZONE.checked("timezone", timezone)
        self._zone = None if timezone == "local" else ZoneInfo(timezone)

    def begin_day(self, now: float) -> float:
        """Returns its end."""
        self._counted_since = self._clock.awake()
        return self._at(now, 1, time())

    def end_of_day(self, ends_at: float, now: float) -> float:
        """When the day that was to end at `ends_at` really does."""
        if ends_at - now <= _WRONG_CLOCK_SECONDS:
            return ends_at
        # The clock is far out, or was when the day began, so only time really spent can end it.
        return now + (self._counted_since + _LONGEST_DAY_SECONDS - self._clock.awake())

    def next_span(self, now: float, begin: time, end: time) -> tuple[float, float]:
        """The daily span that `now` is in, or else the next. Summer time can skip a whole one."""
        spans = (
            (self._at(now, days, begin), self._at(now, days + (end < begin), end))
            for days in range(-1, 3)
        )
        return next((opens, closes) for opens, closes in spans if closes > max(now, opens))

    def _at(self, now: float, days: int, hour: time) -> float:
        date = datetime.fromtimestamp(now, self._zone).date() + timedelta(days=days)
        return datetime.combine(date, hour, self._zone).timestamp()
