"""Times, steps and spend, as people say them."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from agentvera_core import Action, Spend
from agentvera_core.events import Spent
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


def amount(spent: Spent) -> Spend:
    return Spend(spent.tokens, spent.usd, is_estimate=spent.is_estimate)


def dollars(spend: Spend, *, is_partial: bool = False) -> str:
    """`is_partial` is for a total to which some agent that worked has reported none."""
    if spend.usd is None:
        return "unknown"
    figure = "under $0.01" if 0 < spend.usd < 0.005 else f"${spend.usd:,.2f}"
    return "about " * spend.is_estimate + figure + " + unknown" * is_partial


def cost(spend: Spend, *, is_partial: bool = False) -> str:
    """In dollars, and then in tokens where they are known."""
    if spend.tokens is None:
        return dollars(spend, is_partial=is_partial)
    price = "price unknown" if spend.usd is None else dollars(spend, is_partial=is_partial)
    return f"{price}, {'about ' * (spend.is_estimate and spend.usd is None)}{spend.tokens:,} tokens"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"
