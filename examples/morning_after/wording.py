"""Times and steps, as people say them."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from agentvera_core import Action
from agentvera_core.updates import Opened, Update

STEPS = {
    Action.REDIRECT: "redirected",
    Action.SWITCH_MODEL: "moved to the hard model",
    Action.NOTIFY: "user notified",
}


class Calendar:
    """Times in the recorded zone, with the date once a time of day alone could mislead."""

    def __init__(self, history: Sequence[Update]) -> None:
        opened = history[0].what
        assert isinstance(opened, Opened)
        zone = opened.settings.scheduler.timezone
        self._zone = None if zone == "local" else ZoneInfo(zone)
        self._start = history[0].at

    def date(self, at: float) -> datetime:
        return datetime.fromtimestamp(at, self._zone).astimezone(self._zone)

    def time(self, at: float, *, seconds: bool = False) -> str:
        day = "%d %b " if at - self._start >= 86400 else ""
        return self.date(at).strftime(day + ("%H:%M:%S" if seconds else "%H:%M"))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"
