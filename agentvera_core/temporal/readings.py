"""A usage gate's readings and hard limits, in the one form in which they travel."""

from collections.abc import Mapping

from ..events import UsageRead
from .messages import HARD_LIMIT

Readings = dict[tuple[str, float], UsageRead]  # by account and window


def listed(
    usage: Mapping[str, tuple[UsageRead, ...]], limited_until: Mapping[str, float]
) -> tuple[tuple[str, UsageRead], ...]:
    readings = ((account, each) for account, windows in usage.items() for each in windows)
    limits = ((account, UsageRead(100, at, HARD_LIMIT)) for account, at in limited_until.items())
    return *readings, *limits


def by_window(readings: tuple[tuple[str, UsageRead], ...]) -> Readings:
    return {(account, each.window_minutes): each for account, each in readings}


def news(theirs: Readings, ours: Readings, known: Readings) -> Readings:
    """Those of theirs that should replace ours. `known` is what both had when they last met.

    If both have changed since, nobody can tell which is later, so the one that holds more wins.
    """

    def is_overruled(key: tuple[str, float]) -> bool:
        own, other = ours.get(key), theirs[key]
        if own is None or own == known.get(key):
            return False
        return (own.percent, own.resets_at) >= (other.percent, other.resets_at)

    return {k: each for k, each in theirs.items() if each != known.get(k) and not is_overruled(k)}
