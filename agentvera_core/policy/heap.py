"""A heap whose entries can be changed and removed."""

import heapq
from collections.abc import Hashable
from itertools import count
from typing import Any, Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Order = TypeVar("Order", bound=Any)


class Heap(Generic[Key, Order]):
    """Keys, the lowest order first. An outdated entry stays behind, and is skipped."""

    def __init__(self) -> None:
        self.orders: dict[Key, Order] = {}
        self._entries: list[tuple[Order, int, Key]] = []
        self._serials = count()  # so that keys are never compared

    def set(self, key: Key, order: Order) -> None:
        self.orders[key] = order
        heapq.heappush(self._entries, (order, next(self._serials), key))
        if len(self._entries) > 2 * len(self.orders) + 64:
            self._entries = sorted((o, next(self._serials), k) for k, o in self.orders.items())

    def discard(self, key: Key) -> None:
        if self.orders.pop(key, None) is not None:
            # Drop outdated entries at both ends, so that a long heap is never freed in one step.
            entries = self._entries
            if entries[0][2] not in self.orders:
                heapq.heappop(entries)
            if entries and entries[-1][2] not in self.orders:
                entries.pop()

    def first(self) -> tuple[Key, Order] | None:
        entries = self._entries
        while entries:
            order, _, key = entries[0]
            if self.orders.get(key) == order:
                return key, order
            heapq.heappop(entries)
        return None
