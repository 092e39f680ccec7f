"""Times, steps and spend, as people say them."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from ..decisions import Action
from ..events import Spent
from ..spend import Spend
from ..updates import Opened, Update

STEPS = {
    Action.REDIRECT: "redirected",
    Action.SWITCH_MODEL: "moved to the hard model",
    Action.NOTIFY: "user notified",
}


class TimeFormat:
    """Times in the zone that a run had when it opened, or with no run, in the local one."""

    def __init__(self, run: Sequence[Update] = ()) -> None:
        opened = run[0].what if run else None
        zone = opened.settings.scheduler.timezone if isinstance(opened, Opened) else "local"
        self._zone = None if zone == "local" else ZoneInfo(zone)
        self._start = run[0].at if run else 0
        self._is_short = bool(run) and run[-1].at - self._start < 3600

    def date(self, at: float) -> datetime:
        return datetime.fromtimestamp(at, self._zone).astimezone(self._zone)

    def time(self, at: float) -> str:
        """With seconds in a short run, and with the date once a time of day could mislead."""
        day = "%d %b " if at - self._start >= 86400 else ""
        return self.date(at).strftime(day + ("%H:%M:%S" if self._is_short else "%H:%M"))


def as_spend(spent: Spent) -> Spend:
    return Spend(spent.tokens, spent.usd, is_estimate=spent.is_estimate)


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"
