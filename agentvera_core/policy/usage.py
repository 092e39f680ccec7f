"""Holding jobs while their account is close to its usage limit, or at it."""

import math
from collections.abc import Callable, Collection, Iterable

import attrs

from ..decisions import Reason, Wait
from ..errors import ConfigError
from ..events import FIVE_HOURS, ONE_WEEK, UsageRead
from ..ports import Clock
from ..settings import ALLOWED
from .backoff import Backoff

_THRESHOLD = ALLOWED["scheduler"]["usage_threshold_percent"]
_WEEKLY_THRESHOLD = ALLOWED["scheduler"]["weekly_threshold_percent"]
_UNDATED_LIMIT = Backoff(5 * 60, 60 * 60)
_SCOUT_SECONDS = 30
_MODEL_MARK = " on model "
_FURTHEST_RESET_SECONDS = 366 * 86400


@attrs.define
class Window:
    minutes: float  # its length, which tells it from the account's other windows
    percent: float
    until: float


@attrs.define
class Account:
    """All that the gate must remember of one account across a restart."""

    windows: list[Window] = attrs.Factory(list)
    limited_until: float = 0.0
    undated_limits: int = 0  # in a row
    scouting_until: float = 0.0
    # Longest first. They outlive their end until a reading or a start shows what came after.
    blocks: list[Wait] = attrs.field(factory=list, init=False)


class UsageGate:
    """Open for an account unless a reading or a hard limit says otherwise. O(1).

    When a block ends with no fresh reading, one job starts as a scout, and the others follow
    its first reading, or 30 seconds later.

    >>> from agentvera_core.testing import ManualClock
    >>> gate = UsageGate(clock=ManualClock(start=0))
    >>> gate.report("claude", 85.0); gate.check("claude")
    >>> gate.report("claude", 85.01, resets_at=3600); gate.check("claude").detail
    'claude has used 85.01 % of its 5-hour window'
    """

    def __init__(
        self,
        threshold_percent: float | str = _THRESHOLD.default,
        *,
        clock: Clock,
        weekly_threshold_percent: float | str = _WEEKLY_THRESHOLD.default,
        on_change: Callable[[str], None] = lambda account: None,
    ) -> None:
        self._clock, self._on_change = clock, on_change
        self.accounts: dict[str, Account] = {}
        self._paying: Collection[str] = ()
        self.configure(threshold_percent, weekly_threshold_percent)

    def configure(
        self, threshold_percent: float | str, weekly_threshold_percent: float | str = "unlimited"
    ) -> None:
        """Change the thresholds (50 to 95, or "unlimited") and judge every reading again."""
        by_minutes: dict[float, float | str] = {
            FIVE_HOURS: _THRESHOLD.checked("threshold_percent", threshold_percent),
            ONE_WEEK: _WEEKLY_THRESHOLD.checked(
                "weekly_threshold_percent", weekly_threshold_percent
            ),
        }
        self._thresholds = {m: p for m, p in by_minutes.items() if not isinstance(p, str)}
        for name in self.accounts:
            self._judge(name)

    def allow_overage(self, accounts: Iterable[str]) -> None:
        """These accounts, and no others, go on at a price, so only a hard limit holds them."""
        self._paying = frozenset(accounts)
        for name in self.accounts:
            self._judge(name)

    def report(
        self,
        account: str,
        percent: float,
        *,
        resets_at: float | None = None,
        window_minutes: float = FIVE_HOURS,
    ) -> None:
        """Take a reading from 0 to 100. A bad one raises, and the last good one stays."""
        _check_number("percent", percent, 0, 1000, "0 to 100")
        _check_number("window_minutes", window_minutes, 1, 1e6, "the window's length in minutes")
        self.check_reset(resets_at)
        state = self._refreshed(account)
        minutes = _nominal_length(window_minutes)
        if percent < 100 and any(w.minutes == minutes and w.percent >= 100 for w in state.windows):
            state.limited_until = 0.0  # the window that caused the limit has emptied
        until = self._clock.now() + FIVE_HOURS * 60 if resets_at is None else resets_at
        state.windows = [w for w in state.windows if w.minutes != minutes]
        state.windows.append(Window(minutes, percent, until))
        state.scouting_until = 0.0
        self._judge(account)

    def report_limit(self, account: str, *, resets_at: float | None = None) -> bool:
        """Block the account. True for the first limit in a row whose end is unknown."""
        self.check_reset(resets_at)
        state, now = self._refreshed(account), self._clock.now()
        first_undated = False
        if resets_at is not None and resets_at > now:
            state.limited_until = resets_at
        elif not state.limited_until:  # agents that hit one limit together count once
            state.undated_limits += 1
            state.limited_until = now + _UNDATED_LIMIT.after(state.undated_limits)
            first_undated = state.undated_limits == 1 and not any(
                window.percent >= 100 for window in state.windows
            )
        self._judge(account)
        return first_undated

    def report_work(self, account: str) -> None:
        """The account serves requests again, so the next undated limit starts at 5 minutes."""
        if (state := self.accounts.get(account)) and state.limited_until <= self._clock.now():
            state.undated_limits = 0
            self._on_change(account)

    def clear(self, account: str) -> None:
        """Forget the account's readings and limits, and those of its models."""
        for name in [n for n in self.accounts if account_of(n) == account]:
            del self.accounts[name]
            self._on_change(name)

    def check(self, account: str) -> Wait | None:
        """The hold that ends last, if any."""
        if (state := self.accounts.get(account)) is None:
            return None
        if state.blocks and self._clock.now() < (state.blocks[0].until or 0):
            return state.blocks[0]
        if state.scouting_until and self._clock.now() < state.scouting_until:
            detail = f"waiting for a fresh reading of {account}"
            return Wait(Reason.USAGE, detail, state.scouting_until)
        return None

    def commit(self, account: str) -> None:
        """Note a start. The first one after a block is the scout."""
        if (state := self.accounts.get(account)) and state.blocks:
            self._refreshed(account).scouting_until = self._clock.now() + _SCOUT_SECONDS
            self._judge(account)

    def waits(self, account: str) -> list[Wait]:
        """Every hold on the account."""
        if (longest := self.check(account)) is None:
            return []
        now = self._clock.now()
        return [w for w in self.accounts[account].blocks if now < (w.until or 0)] or [longest]

    def readings(self) -> dict[str, tuple[UsageRead, ...]]:
        """The readings that still hold, by account."""
        now = self._clock.now()
        return {
            name: tuple(
                UsageRead(w.percent, w.until, w.minutes) for w in state.windows if now < w.until
            )
            for name, state in self.accounts.items()
            if _MODEL_MARK not in name
        }

    def limits(self) -> dict[str, float]:
        """When each hard limit that still holds ends, by account."""
        now = self._clock.now()
        return {
            name: state.limited_until
            for name, state in self.accounts.items()
            if now < state.limited_until and _MODEL_MARK not in name
        }

    def _refreshed(self, account: str) -> Account:
        state, now = self.accounts.setdefault(account, Account()), self._clock.now()
        state.windows = [window for window in state.windows if now < window.until]
        if state.limited_until <= now:
            state.limited_until = 0.0
        return state

    def _judge(self, account: str) -> None:
        state = self.accounts[account]
        state.blocks = [
            Wait(
                Reason.EXHAUSTED if window.percent >= 100 else Reason.USAGE,
                f"{account} has used {window.percent:g} % of its {_name(window.minutes)} window",
                window.until,
            )
            for window in (() if account in self._paying else state.windows)
            if window.percent >= 100 or window.percent > self._thresholds.get(window.minutes, 100)
        ]
        if state.limited_until:
            detail = f"{account} has hit its usage limit"
            state.blocks.append(Wait(Reason.EXHAUSTED, detail, state.limited_until))
        state.blocks.sort(key=lambda wait: -(wait.until or 0))
        self._on_change(account)

    def check_reset(self, resets_at: float | None) -> None:
        if resets_at is not None:
            furthest = self._clock.now() + _FURTHEST_RESET_SECONDS
            _check_number(
                "resets_at", resets_at, -furthest, furthest, "Unix seconds, within a year"
            )


def one_model(account: str, model: str) -> str:
    """The name under which a gate keeps a limit on this model alone."""
    return account + _MODEL_MARK + model


def account_of(name: str) -> str:
    """The reverse. An account's own name gives itself."""
    return name.partition(_MODEL_MARK)[0]


def _nominal_length(minutes: float) -> float:
    """Providers round: one window is reported as 299 minutes, and then as 300."""
    whole_hours = max(round(minutes / 60), 1) * 60
    return whole_hours if math.isclose(minutes, whole_hours, rel_tol=0.01, abs_tol=1) else minutes


def _name(minutes: float) -> str:
    if minutes == ONE_WEEK:
        return "weekly"
    return f"{minutes:g}-minute" if minutes % 60 else f"{minutes / 60:g}-hour"


def _check_number(name: str, value: object, low: float, high: float, meaning: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise ConfigError(f"{name} must be {meaning}; got {value!r}.")
