"""The day's count and the usage gate, as the manual words them."""

import math
from collections.abc import Callable
from datetime import date, datetime
from zoneinfo import ZoneInfo

import attrs

from ....events import FIVE_HOURS, ONE_WEEK, UsageRead
from ....settings import SchedulerSettings


class Days:
    """A day lasts until the calendar of the zone that it began in shows a later date.

    With that more than a week away, it lasts for 25 awake hours of one host.
    """

    def __init__(self, awake: Callable[[], float]) -> None:
        self._awake = awake
        self._since = awake()
        self.number = 0
        self._zone: ZoneInfo | None = None
        self._date = date.min
        self._starts = 0

    def used(self, now: float) -> int:
        return 0 if self._is_over(now) else self._starts

    def count(self, now: float, zone: str) -> None:
        if self._is_over(now):
            self._zone = None if zone == "local" else ZoneInfo(zone)
            self._date = datetime.fromtimestamp(now, self._zone).date()
            self.number, self._starts = self.number + 1, 0
            self.restart_hours()
        self._starts += 1

    def refund(self, day_number: int) -> None:
        self._starts -= day_number == self.number

    def restart_hours(self) -> None:
        self._since = self._awake()

    def _is_over(self, now: float) -> bool:
        if self._date_at(now + ONE_WEEK * 60) <= self._date:
            return now >= now + (self._since + 25 * 3600 - self._awake())  # as times round
        return self._date_at(now) > self._date

    def _date_at(self, when: float) -> date:
        return datetime.fromtimestamp(math.floor(when), self._zone).date()


@attrs.define
class _Hold:
    """Sure to hold until one time, and sure to be over at another."""

    sure_until: float = 0.0
    over_at: float = 0.0
    percent: float = 100.0

    def lasts(self, now: float, surely: bool) -> bool:
        return now < (self.sure_until if surely else self.over_at)


class Gate:
    """One account. Where the rules leave room, `surely` picks the narrow answer."""

    def __init__(self) -> None:
        self._windows: dict[float, _Hold] = {}
        self._limit = _Hold()
        self._scout = _Hold()
        self._needs_scout = self._may_scout = False

    def read(self, now: float, reading: UsageRead) -> None:
        before = self._windows.get(reading.window_minutes)
        if before and before.percent >= 100 > reading.percent:
            self._limit.sure_until = 0.0
            if before.lasts(now, surely=True):
                self._limit = _Hold()
        until = now + FIVE_HOURS * 60 if reading.resets_at is None else reading.resets_at
        self._windows[reading.window_minutes] = _Hold(until, until, reading.percent)
        self._scout, self._needs_scout, self._may_scout = _Hold(), False, True

    def limit(self, now: float, resets_at: float | None) -> None:
        if resets_at is not None and resets_at > now:
            self._limit = _Hold(resets_at, resets_at)
        elif not self._limit.lasts(now, surely=False):
            self._limit = _Hold(now + 5 * 60, now + 60 * 60)
        elif not self._limit.lasts(now, surely=True):
            self._limit = _Hold(0.0, max(self._limit.over_at, now + 60 * 60))
        self._may_scout = True

    def is_exhausted(self, now: float, *, surely: bool) -> bool:
        for window in self._windows.values():
            if window.percent >= 100 and window.lasts(now, surely):
                return True
        return self._limit.lasts(now, surely)

    def is_closed(self, now: float, settings: SchedulerSettings, *, surely: bool) -> bool:
        return self._is_blocked(now, settings, surely) or self._scout.lasts(now, surely)

    def time_moves(self, then: float, now: float, settings: SchedulerSettings) -> None:
        if now < then:  # what had run out may or may not come back
            for hold in (self._limit, self._scout, *self._windows.values()):
                if hold.sure_until <= then:
                    hold.sure_until = 0.0
        elif not self._needs_scout and self._is_blocked(then, settings, True):
            self._needs_scout = True

    def settings_change(self) -> None:
        self._needs_scout, self._may_scout = False, True

    def start(self, now: float) -> None:
        if self._may_scout:
            self._scout = _Hold(now + 30 if self._needs_scout else 0.0, now + 30)
        self._needs_scout = False
        holds = [self._limit, *(w for w in self._windows.values() if w.percent > 50)]
        self._may_scout = any(hold.lasts(now, surely=False) for hold in holds)

    def _is_blocked(self, now: float, settings: SchedulerSettings, surely: bool) -> bool:
        for minutes, threshold in (
            (FIVE_HOURS, settings.usage_threshold_percent),
            (ONE_WEEK, settings.weekly_threshold_percent),
        ):
            window = self._windows.get(minutes)
            is_above = window and threshold != "unlimited" and window.percent > threshold
            if window and is_above and window.lasts(now, surely):
                return True
        return self.is_exhausted(now, surely=surely)
