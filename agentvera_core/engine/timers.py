"""Deadlines in awake time, at most one of each kind for each agent."""

import heapq
from collections.abc import Iterator
from enum import IntEnum, auto

from ..ports import Clock


class Timer(IntEnum):
    STATE = auto()  # how long the agent may stay in its present state
    IDLE = auto()
    FAULT = auto()
    APPROVAL = auto()
    ATTENTION = auto()
    USAGE = auto()  # the only one that belongs to no agent


class Timers:
    """A heap whose cancelled entries are skipped, and swept out once they are most of it."""

    def __init__(self, clock: Clock) -> None:
        self._awake = clock.awake
        self._due: dict[tuple[Timer, str], float] = {}
        self._heap: list[tuple[float, tuple[Timer, str]]] = []

    def set(self, timer: Timer, agent_id: str, seconds: float) -> None:
        self._arm((timer, agent_id), self._awake() + seconds)

    def no_later_than(self, timer: Timer, agent_id: str, awake_at: float) -> None:
        """For a deadline that moves with each event: it fires early and is then set again."""
        due = self._due.get((timer, agent_id))
        if due is None or awake_at < due:
            self._arm((timer, agent_id), awake_at)

    def cancel(self, timer: Timer, agent_id: str) -> None:
        self._due.pop((timer, agent_id), None)

    def earliest(self) -> float | None:
        heap = self._heap
        while heap and self._due.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def expired(self) -> Iterator[tuple[Timer, str]]:
        now = self._awake()
        while (due := self.earliest()) is not None and due <= now:
            key = heapq.heappop(self._heap)[1]
            del self._due[key]
            yield key

    def _arm(self, key: tuple[Timer, str], awake_at: float) -> None:
        self._due[key] = awake_at
        heapq.heappush(self._heap, (awake_at, key))
        if len(self._heap) > 2 * len(self._due) + 64:
            self._heap = sorted((due, key) for key, due in self._due.items())
