"""Turning what CLIs say of tokens and dollars into `Spent` increments. No I/O."""

from collections import deque
from typing import Any, Self

import attrs

from ...events import Event, Overage, Spent
from .fields import number_at


def amount_at(value: Any, *path: str) -> float:
    """Zero if it is missing, negative or past all belief."""
    found = number_at(value, *path) or 0
    return found if 0 < found < 1e15 else 0


def count_at(value: Any, *names: str) -> int:
    """The sum of these fields."""
    return sum(int(amount_at(value, name)) for name in names)


@attrs.frozen
class Tokens:
    """`input` includes what was read from the cache or written to it, and `output` thinking."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output

    def __add__(self, other: Self) -> "Tokens":
        return Tokens(*map(sum, zip(attrs.astuple(self), attrs.astuple(other), strict=True)))

    def __sub__(self, other: Self) -> "Tokens":
        pairs = zip(attrs.astuple(self), attrs.astuple(other), strict=True)
        return Tokens(*(max(0, mine - theirs) for mine, theirs in pairs))


@attrs.define
class RunningTotal:
    """
    >>> total = RunningTotal(100)
    >>> total.rise_to(130), total.rise_to(0), total.rise_to(150)
    (30, 0, 20)
    """

    counted: float | None = 0  # None after a resume, until a reading says where it stands

    def rise_to(self, total: float) -> float:
        """What is new. A lower reading is a stale one, or the zero of a failed turn."""
        before = total if self.counted is None else self.counted
        self.counted = max(total, before)
        return self.counted - before


class Meter:
    """Reports at once, except after a model request that may be the last of its turn.

    `Spent` and `Overage` can stop a job, which must not cost it an answer that is already paid for.
    """

    def __init__(self, events: deque[Event]) -> None:
        self._events = events
        self._is_holding = False
        self._held: list[Spent] = []
        self._overage: Overage | None = None
        self._has_told_of_overage = False  # in this turn

    def request_ended(self, *, may_be_last: bool) -> None:
        self.turn_goes_on()
        self._is_holding = may_be_last

    def hold(self) -> None:
        """The turn is about to end."""
        self._is_holding = True

    def spend(self, tokens: int | None, usd: float | None, *, is_estimate: bool = False) -> None:
        if tokens or usd:
            self._held.append(Spent(tokens, usd, is_estimate))
        if not self._is_holding:
            self.turn_goes_on()

    def note_overage(self, overage: Overage | None) -> None:
        """A CLI tells only of changes, so each later turn that spends brings it up again."""
        self._overage = overage
        if not self._is_holding:
            self._tell_of_overage()

    def turn_goes_on(self) -> None:
        self._is_holding = False
        if self._held:
            self._events += self._held
            self._held = []
            self._tell_of_overage()

    def end_turn(self, ending: Event) -> None:
        self._events += (attrs.evolve(spent, ends_turn=True) for spent in self._held)
        self._events.append(ending)
        self._tell_of_overage()
        self._held, self._is_holding, self._has_told_of_overage = [], False, False

    def _tell_of_overage(self) -> None:
        if self._overage and not self._has_told_of_overage:
            self._has_told_of_overage = True
            self._events.append(self._overage)
