"""What agents have spent, and how a host writes its limits on that."""

import re
from collections.abc import Mapping, Sequence
from datetime import time
from typing import Any, Self, TypeVar

import attrs

from ._validation import Allowed
from .text import did_you_mean, excerpt

__all__ = ["Spend", "cost"]

_Number = TypeVar("_Number", int, float)

UNLIMITED = "unlimited"
LIMITS = {
    "usd": Allowed(default=UNLIMITED, kind=float, low=0.001, high=1e6, words=(UNLIMITED,)),
    "tokens": Allowed(default=UNLIMITED, kind=int, low=1, high=1e12, words=(UNLIMITED,)),
    "minutes": Allowed(default=UNLIMITED, kind=float, low=0.01, high=1e5, words=(UNLIMITED,)),
}
_NAME = Allowed(default=None, kind=str, meaning="a name")
_PLACE = dict.fromkeys(("agent", "account", "model"), _NAME)
MAX_FALLBACKS = 10
_TIME = r"(\d\d?)(?:[:.](\d\d))?"
_HOURS = re.compile(rf"{_TIME} *(?:[-\u2013\u2014]|to) *{_TIME}", re.ASCII)


@attrs.frozen
class Spend:
    """A total. `tokens` and `usd` are None until a CLI has reported any.

    `minutes` is the time spent in turns and checks. `is_estimate` is true if any part is one.
    """

    tokens: int | None = None
    usd: float | None = None
    minutes: float = 0.0
    is_estimate: bool = False

    def __add__(self, other: "Spend") -> Self:
        usd = _sum(self.usd, other.usd)
        return type(self)(
            _sum(self.tokens, other.tokens),
            usd and round(usd, 12),  # or ten dimes would stay just under a limit of one dollar
            self.minutes + other.minutes,
            self.is_estimate or other.is_estimate,
        )

    def __str__(self) -> str:
        """
        >>> print(Spend(1_250_000, 3.5, 42.4, is_estimate=True))
        about $3.50, 1,250,000 tokens, 42 min
        """
        usd = "" if self.usd is None else f"${self.usd:,.2f}, "
        tokens = "" if self.tokens is None else f"{self.tokens:,} tokens, "
        return f"{'about ' if self.is_estimate else ''}{usd}{tokens}{self.minutes:.0f} min"


def dollars(spend: Spend, *, is_partial: bool = False) -> str:
    """`is_partial` is for a total to which some agent that worked has reported none."""
    if spend.usd is None:
        return "unknown"
    figure = "under $0.01" if 0 < spend.usd < 0.005 else f"${spend.usd:,.2f}"
    return "about " * (spend.is_estimate and figure[0] == "$") + figure + " + unknown" * is_partial


def cost(spend: Spend, *, is_partial: bool = False) -> str:
    """In dollars, and then in tokens where they are known."""
    if spend.tokens is None:
        return dollars(spend, is_partial=is_partial)
    price = "price unknown" if spend.usd is None else dollars(spend, is_partial=is_partial)
    return f"{price}, {'about ' * (spend.is_estimate and spend.usd is None)}{spend.tokens:,} tokens"


def excess(total: Spend, part: Spend) -> Spend:
    """What `total` has beyond `part`, and never less than nothing."""
    return Spend(
        total.tokens and max(total.tokens - (part.tokens or 0), 0),
        total.usd and max(round(total.usd - (part.usd or 0), 12), 0),
        max(total.minutes - part.minutes, 0),
        total.is_estimate,
    )


def limits_reached(spent: Spend, limits: Mapping[str, float]) -> tuple[str, ...]:
    return tuple(name for name in limits if round(getattr(spent, name) or 0, 9) >= limits[name])


def _sum(one: _Number | None, other: _Number | None) -> _Number | None:
    return one if other is None else other if one is None else one + other


def read_budget(budget: object) -> dict[str, Any]:
    """A job's limits. Raises `ValueError`, like the other readers here."""
    return _read_table("budget", budget, LIMITS, "{'usd': 5}")


def read_fallback(name: str, places: object) -> tuple[dict[str, str], ...]:
    """Other accounts or CLIs. One table stands for a list of one."""
    places = [places] if isinstance(places, Mapping | str) else places
    if not isinstance(places, Sequence) or len(places) > MAX_FALLBACKS:
        got = excerpt(repr(places), 80)
        raise ValueError(f"{name} must be a list of {MAX_FALLBACKS} tables at most; got {got}.")
    tables = tuple(_read_table(name, place, _PLACE, "{'agent': 'codex'}") for place in places)
    if not all("agent" in table or "account" in table for table in tables):
        raise ValueError(f"Each of {name} must name an agent, an account or both.")
    return tables


def read_hours(text: str) -> tuple[time, time] | None:
    """When they begin and end, or None if the text names no such hours.

    >>> read_hours("22:30 to 7"), read_hours("22:00-25:00")
    ((datetime.time(22, 30), datetime.time(7, 0)), None)
    """
    if not (found := _HOURS.fullmatch(text)):
        return None
    numbers = [int(part) for part in found.groups("0")]
    times = [(0, 0) if each == [24, 0] else each for each in (numbers[:2], numbers[2:])]
    if any(hour > 23 or minute > 59 for hour, minute in times):
        return None
    begin, end = (time(hour, minute) for hour, minute in times)
    may_mean_afternoon = found[4] is None and end < begin <= time(12)  # as in "9-5"
    return None if begin == end or may_mean_afternoon else (begin, end)


def _read_table(
    name: str, table: object, known: Mapping[str, Allowed], example: str
) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise ValueError(f"{name} takes a table such as {example}; got {excerpt(repr(table), 80)}.")
    for key in table:
        if key not in known:
            hint = did_you_mean(key, known) or f" Choose from: {', '.join(known)}."
            raise ValueError(f"{name} has no key {excerpt(repr(key), 80)}.{hint}")
    given = {key: value for key, value in table.items() if value is not None}
    return {key: known[key].checked(f"{name}.{key}", value) for key, value in given.items()}
