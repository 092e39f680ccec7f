"""Each CLI's way to tell usage, as percent and Unix seconds. The source fixes the unit."""

import re
from collections.abc import Iterator
from typing import Any

from ...events import FIVE_HOURS, ONE_WEEK, UsageRead
from .fields import at, list_at, number_at, text_at, time_at

_CLAUDE_WINDOWS = {"five_hour": FIVE_HOURS, "seven_day": ONE_WEEK}
_DURATION = re.compile(
    r"P(?:(\d{1,3})M)?(?:(\d{1,4})W)?(?:(\d{1,4})D)?(?:T(?:(\d{1,5})H)?(?:(\d{1,6})M)?)?"
)


def _reading(
    percent: float | None, resets_at: float | None, minutes: float | None
) -> Iterator[UsageRead]:
    if percent is not None and percent >= 0 and minutes and minutes > 0:
        yield UsageRead(min(round(percent, 6), 100), resets_at, minutes)


def claude_event(info: Any) -> Iterator[UsageRead]:
    """From `rate_limit_info`, which counts 0 to 1, and may have only the window that it names."""
    for name, minutes in _CLAUDE_WINDOWS.items():
        named = info if at(info, "rateLimitType") == name else None
        window = at(info, "unifiedWindows", name) or named
        if (share := number_at(window, "utilization")) is not None:
            yield from _reading(share * 100, time_at(window, "resetsAt"), minutes)


def claude_report(limits: Any) -> Iterator[UsageRead]:
    """From the answer to `get_usage`, which counts 0 to 100."""
    for name, minutes in _CLAUDE_WINDOWS.items():
        window = at(limits, name)
        yield from _reading(number_at(window, "utilization"), time_at(window, "resets_at"), minutes)


def is_of_one_model(limits: Any) -> bool:
    """Whether these limits of Codex's are one model's own allowance, and not the account's."""
    return at(limits, "limitId") not in (None, "codex")


def codex_limits(limits: Any) -> Iterator[UsageRead]:
    return iter(()) if is_of_one_model(limits) else codex_windows(limits)


def codex_windows(limits: Any) -> Iterator[UsageRead]:
    for window in (at(limits, "primary"), at(limits, "secondary")):
        yield from _reading(
            number_at(window, "usedPercent"),
            time_at(window, "resetsAt"),
            number_at(window, "windowDurationMins"),
        )


def acp_quota(status: Any) -> list[UsageRead]:
    """Of the first pool that has any. Those after it are for one model, or for extra usage."""
    return next(filter(None, (list(_acp_pool(pool)) for pool in list_at(status, "pools"))), [])


def _acp_pool(pool: Any) -> Iterator[UsageRead]:
    for meter in list_at(pool, "meters"):
        if duration := _DURATION.fullmatch(text_at(meter, "window")):
            months, weeks, days, hours, minutes = map(int, duration.groups(0))
            is_spent = at(meter, "status") == "exceeded" and at(pool, "state") != "available"
            yield from _reading(
                100 if is_spent else number_at(meter, "usedPercent"),
                time_at(meter, "resetsAt"),
                ((months * 30 + weeks * 7 + days) * 24 + hours) * 60 + minutes,
            )
