"""Waiting jobs that stand or fall together, and when it is worth asking about them again."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import attrs

from .heap import Heap


class Place(NamedTuple):
    cli: str
    account: str
    models: tuple[str, ...] = ()  # any of which would do


@attrs.define(eq=False)
class Route:
    """Shared by the jobs that may run in the same places, so that one change serves them all."""

    places: tuple[Place, ...]  # a job's own, and then its fallback; none if it needs no model

    def change(self, places: tuple[Place, ...]) -> None:
        """Only along with the scheduler's `configure`, which has every group asked again."""
        self.places = places


@attrs.define(eq=False)
class Group:
    """Whatever holds one of its jobs holds them all."""

    route: Route
    is_resumed: bool
    checkout: str | None  # where each needs the turn
    size: int = 0


class Groups:
    """One that cannot start sleeps, at no cost, until its time or one of its causes wakes it."""

    def __init__(self, on_waking: Callable[[Group], None]) -> None:
        self.all: dict[tuple[Route, bool, str | None], Group] = {}
        self.asleep: dict[Group, tuple[Hashable, ...]] = {}  # with its causes
        self._by_cause: dict[Hashable, dict[Group, None]] = {}
        self._times: Heap[Group, float] = Heap()
        self._on_waking = on_waking

    def join(self, route: Route, is_resumed: bool, checkout: str | None) -> Group:
        if (group := self.all.get(key := (route, is_resumed, checkout))) is None:
            group = self.all[key] = Group(*key)
        group.size += 1
        return group

    def leave(self, group: Group) -> None:
        group.size -= 1
        if not group.size:
            del self.all[group.route, group.is_resumed, group.checkout]
            if group in self.asleep:
                self._end_sleep(group)

    def sleep(self, group: Group, causes: Iterable[Hashable], until: float | None = None) -> None:
        self.asleep[group] = causes = tuple(set(causes))
        for cause in causes:
            self._by_cause.setdefault(cause, {})[group] = None
        if until is not None:
            self._times.set(group, until)

    def next_waking(self) -> float | None:
        first = self._times.first()
        return first[1] if first else None

    def wake_for(self, cause: Hashable) -> None:
        for group in list(self._by_cause.get(cause, ())):
            self._wake(group)

    def wake_due(self, now: float) -> None:
        while (first := self._times.first()) and first[1] <= now:
            self._wake(first[0])

    def wake_all(self) -> None:
        for group in list(self.asleep):
            self._wake(group)

    def _wake(self, group: Group) -> None:
        self._end_sleep(group)
        self._on_waking(group)

    def _end_sleep(self, group: Group) -> None:
        self._times.discard(group)
        for cause in self.asleep.pop(group):
            del self._by_cause[cause][group]
            if not self._by_cause[cause]:
                del self._by_cause[cause]
