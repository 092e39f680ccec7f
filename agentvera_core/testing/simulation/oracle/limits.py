"""The day's count, the day's spend and an account's usage, as the manual words them."""

import math
from collections import defaultdict
from collections.abc import Callable
from datetime import date, datetime
from zoneinfo import ZoneInfo

import attrs

from ....events import FIVE_HOURS, ONE_WEEK, Spent, UsageRead
from ....settings import SchedulerSettings

_UNSETTLED_SECONDS = 50 * 3600  # the longest day, and then the rest of another

Amounts = tuple[int | None, float | None]  # tokens and dollars


def zone_of(name: str) -> ZoneInfo | None:
    return None if name == "local" else ZoneInfo(name)


def add(amounts: Amounts, spent: Spent) -> Amounts:
    """Unknown stays None until something is reported."""
    tokens, usd = amounts
    return (
        tokens if spent.tokens is None else (tokens or 0) + spent.tokens,
        usd if spent.usd is None else (usd or 0) + spent.usd,
    )


class DaySpend:
    """The sum for today's date. Once the date has gone back or the zone has changed, when the day
    began is the engine's to say, until every day that was then open is over."""

    def __init__(self) -> None:
        self.amounts: Amounts = (None, None)
        self.is_exact = True
        self._zone, self._date = "", date.min
        self._latest = self._exact_from = 0.0

    def time_moves(self, now: float, zone: str) -> None:
        today = datetime.fromtimestamp(math.floor(now), zone_of(zone)).date()
        self._latest = max(self._latest, now)
        if today < self._date or self._zone not in ("", zone):
            self._exact_from = self._latest + _UNSETTLED_SECONDS
        if today != self._date:
            self.amounts = (None, None)
        self._zone, self._date, self.is_exact = zone, today, now >= self._exact_from


class DayCount:
    """A day lasts until the calendar of the zone that it began in shows a later date.

    With that more than a week away, it lasts for 25 awake hours of one host.
    """

    def __init__(self, awake: Callable[[], float]) -> None:
        self._awake, self._since = awake, awake()
        self._zone: ZoneInfo | None = None
        self._date = date.min
        self._starts = self._day_number = 0

    def used(self, now: float) -> int:
        return 0 if self._is_over(now) else self._starts

    def count(self, now: float, zone: str) -> int:
        """Count a start, and return the receipt for `refund`."""
        if self._is_over(now):
            self._zone = zone_of(zone)
            self._date, self._day_number, self._starts = self._date_at(now), self._day_number + 1, 0
            self.restart_hours()
        self._starts += 1
        return self._day_number

    def refund(self, receipt: int) -> None:
        self._starts -= receipt == self._day_number

    def restart_hours(self) -> None:
        self._since = self._awake()

    def _is_over(self, now: float) -> bool:
        if self._date_at(now + ONE_WEEK * 60) <= self._date:
            return now >= now + (self._since + 25 * 3600 - self._awake())  # as times round
        return self._date_at(now) > self._date

    def _date_at(self, when: float) -> date:
        return datetime.fromtimestamp(math.floor(when), self._zone).date()


@attrs.define
class Period:
    """Sure to last until one time, and sure to be over at another."""

    sure_until: float = 0.0
    over_at: float = 0.0

    def lasts(self, now: float, surely: bool) -> bool:
        return now < (self.sure_until if surely else self.over_at)


class Usage:
    """One account. Where the manual leaves room, `surely` picks the narrow answer."""

    def __init__(self) -> None:
        self._windows: dict[float, tuple[float, Period]] = {}  # percent used, by length
        self._limit = Period()
        self._first_job = Period()  # after a block it starts alone, to bring a fresh reading
        self._was_blocked = False
        self.is_paid = False  # it goes on at a price, so that only a limit holds it
        self.models: defaultdict[str | None, Usage] = defaultdict(Usage)  # limits on one alone

    def read(self, now: float, reading: UsageRead) -> None:
        percent, period = self._windows.get(reading.window_minutes, (0, Period()))
        if percent >= 100 > reading.percent:  # the window that caused the limit has emptied
            self._limit = Period(0, 0 if period.lasts(now, surely=True) else self._limit.over_at)
        until = now + FIVE_HOURS * 60 if reading.resets_at is None else reading.resets_at
        self._windows[reading.window_minutes] = reading.percent, Period(until, until)
        self._first_job, self._was_blocked = Period(), False

    def limit(self, now: float, resets_at: float | None) -> None:
        if resets_at is not None and resets_at > now:
            self._limit = Period(resets_at, resets_at)
        elif not self._limit.lasts(now, surely=False):
            self._limit = Period(now + 5 * 60, now + 60 * 60)
        elif not self._limit.lasts(now, surely=True):
            self._limit = Period(0, max(self._limit.over_at, now + 60 * 60))

    def start(self, now: float) -> None:
        if self._limit.over_at or any(percent > 50 for percent, _ in self._windows.values()):
            self._first_job = Period(now + 30 if self._was_blocked else 0, now + 30)
        self._was_blocked = False

    def settings_change(self) -> None:
        self._was_blocked = False

    def time_moves(self, then: float, now: float, settings: SchedulerSettings) -> None:
        for model in self.models.values():
            model.time_moves(then, now, settings)
        if now < then:  # what had run out may or may not come back
            for period in (self._limit, self._first_job, *(p for _, p in self._windows.values())):
                period.sure_until = period.sure_until if period.lasts(then, surely=True) else 0
        elif now > then and not self._was_blocked:
            self._was_blocked = self._is_blocked(then, settings, surely=True)

    def is_exhausted(self, now: float, *, surely: bool) -> bool:
        full = (
            period
            for percent, period in self._windows.values()
            if percent >= 100 and not self.is_paid
        )
        return any(period.lasts(now, surely) for period in (self._limit, *full))

    def holds_jobs(self, now: float, settings: SchedulerSettings, *, surely: bool) -> bool:
        return self._is_blocked(now, settings, surely) or self._first_job.lasts(now, surely)

    def _is_blocked(self, now: float, settings: SchedulerSettings, surely: bool) -> bool:
        thresholds = {
            FIVE_HOURS: settings.usage_threshold_percent,
            ONE_WEEK: settings.weekly_threshold_percent,
        }
        for minutes, threshold in thresholds.items():
            if minutes in self._windows and threshold != "unlimited" and not self.is_paid:
                percent, period = self._windows[minutes]
                if percent > threshold and period.lasts(now, surely):
                    return True
        return self.is_exhausted(now, surely=surely)
