"""The order in which waiting jobs start."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from itertools import count
from typing import Generic

from typing_extensions import TypeVar

from ..errors import JobError
from ..jobs import Source

Item = TypeVar("Item", bound=Hashable, default=str)
Lane = TypeVar("Lane", bound=Hashable, default=str)

_Line = OrderedDict[Item, Lane | None]
_Aside = dict[Lane, OrderedDict[Item, int]]  # each item's ticket orders it across the lanes

_BACKGROUND = (Source.MERGE_QUEUE, Source.AUTOMATION, Source.PARALLEL_TEAM)


class PriorityQueue(Generic[Item, Lane]):
    """By class, then resumed before new, then first come, first served.

    Items that are held together, such as an account's, share a lane. A closed lane keeps its
    places and holds up no other: its items step aside as they reach the front, once each, and go
    first when it opens. So the amortised cost is O(1), plus one look at each lane set aside.

    >>> queue = PriorityQueue()
    >>> queue.push("docs", Source.AUTOMATION, "codex")
    >>> queue.push("merge", Source.MERGE_QUEUE, "claude")
    >>> list(queue)
    ['merge', 'docs']
    >>> queue.pop(lambda lane, resumed: lane != "claude")
    'docs'
    """

    def __init__(self) -> None:
        self._lines: dict[Source, tuple[_Line[Item, Lane], _Line[Item, Lane]]] = {
            source: (OrderedDict(), OrderedDict()) for source in _BACKGROUND
        }
        self._ranks: list[tuple[_Line[Item, Lane], _Aside[Lane, Item], bool]] = [
            (lines[resumed], {}, resumed)
            for lines in self._lines.values()
            for resumed in (True, False)
        ]
        self._items: set[Item] = set()
        self._tickets = count()

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, item: Item) -> bool:
        return item in self._items

    def __iter__(self) -> Iterator[Item]:
        """Every item, in the order they would start if no lane were closed."""
        for line, aside, _ in self._ranks:
            yield from (item for _, item in heapq.merge(*map(_ticketed, aside.values())))
            yield from line

    def push(
        self, item: Item, source: Source, lane: Lane | None = None, resumed: bool = False
    ) -> None:
        """Add an item. One that already waits keeps its place."""
        if item not in self._items:
            try:
                self._lines[source][resumed][item] = lane
            except KeyError:
                raise JobError(f"Only background jobs queue; got {source!r}.") from None
            self._items.add(item)

    def pop(self, is_open: Callable[[Lane, bool], bool] | None = None) -> Item | None:
        """Take the first item for which ``is_open(lane, resumed)``, or return None."""
        for line, aside, resumed in self._ranks:
            if aside and (first := _first_reopened(aside, is_open, resumed)) is not None:
                self.remove(first)
                return first
            while line:
                item, lane = line.popitem(False)
                if lane is None or not is_open or (lane not in aside and is_open(lane, resumed)):
                    self._items.remove(item)
                    return item
                aside.setdefault(lane, OrderedDict())[item] = next(self._tickets)
        return None

    def remove(self, item: Item) -> bool:
        if item not in self._items:
            return False
        self._items.remove(item)
        for line, aside, _ in self._ranks:
            line.pop(item, None)
            for lane, items in list(aside.items()):
                if items.pop(item, None) is not None and not items:
                    del aside[lane]
        return True

    def lanes(self) -> list[Lane]:
        """The lanes in which something waits. O(items)."""
        waiting = (lane for line, aside, _ in self._ranks for lane in (*aside, *line.values()))
        return [lane for lane in dict.fromkeys(waiting) if lane is not None]


def _ticketed(items: OrderedDict[Item, int]) -> Iterator[tuple[int, Item]]:
    return zip(items.values(), items, strict=True)


def _first_reopened(
    aside: _Aside[Lane, Item], is_open: Callable[[Lane, bool], bool] | None, resumed: bool
) -> Item | None:
    heads = [
        next(_ticketed(items))
        for lane, items in aside.items()
        if not is_open or is_open(lane, resumed)
    ]
    return min(heads)[1] if heads else None
