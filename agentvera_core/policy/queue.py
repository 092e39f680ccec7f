"""The order in which waiting jobs start."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic

from typing_extensions import TypeVar

from ..errors import JobError
from ..jobs import Source

Item = TypeVar("Item", bound=Hashable, default=str)
Lane = TypeVar("Lane", bound=Hashable, default=str)

_BACKGROUND = (Source.MERGE_QUEUE, Source.AUTOMATION, Source.PARALLEL_TEAM)


class PriorityQueue(Generic[Item, Lane]):
    """By class, then resumed before new, then first come, first served.

    Items that are held together, such as an account's, share a lane. A closed lane keeps its
    places and holds up no other. `pop` is O(lanes), whatever their length; the rest is O(1).

    >>> queue = PriorityQueue()
    >>> queue.push("docs", Source.AUTOMATION, "codex")
    >>> queue.push("merge", Source.MERGE_QUEUE, "claude")
    >>> list(queue)
    ['merge', 'docs']
    >>> queue.pop(lambda lane, resumed: lane != "claude")
    'docs'
    """

    def __init__(self) -> None:
        # Each lane maps its items, in order, to the tickets that order them across lanes.
        self._ranks: dict[Source, list[dict[Lane | None, OrderedDict[Item, int]]]] = {
            source: [{}, {}] for source in _BACKGROUND
        }
        self._order = [
            (resumed, ranks[resumed]) for ranks in self._ranks.values() for resumed in (True, False)
        ]
        self._lane_of: dict[Item, OrderedDict[Item, int]] = {}
        self._tickets = 0

    def __len__(self) -> int:
        return len(self._lane_of)

    def __contains__(self, item: Item) -> bool:
        return item in self._lane_of

    def __iter__(self) -> Iterator[Item]:
        """Every item, in the order they would start if no lane were closed."""
        for _, lanes in self._order:
            ticketed = (zip(lane.values(), lane, strict=True) for lane in lanes.values())
            yield from (item for _, item in heapq.merge(*ticketed))

    def push(
        self, item: Item, source: Source, lane: Lane | None = None, resumed: bool = False
    ) -> None:
        """Add an item. One that already waits keeps its place."""
        if item in self._lane_of:
            return
        try:
            lanes = self._ranks[source][resumed]
        except KeyError:
            raise JobError(f"Only {', '.join(_BACKGROUND)} jobs queue; got {source!r}.") from None
        if (items := lanes.get(lane)) is None:
            items = lanes[lane] = OrderedDict()
        items[item] = self._tickets = self._tickets + 1
        self._lane_of[item] = items

    def pop(self, is_open: Callable[[Lane, bool], bool] | None = None) -> Item | None:
        """Take the first item for which ``is_open(lane, resumed)``, or return None."""
        for resumed, lanes in self._order:
            if not lanes:
                continue
            first = None
            for lane, items in lanes.items():
                if not items or (is_open and lane is not None and not is_open(lane, resumed)):
                    continue
                if first is None or next(iter(items.values())) < next(iter(first.values())):
                    first = items
            if first is not None:
                item = first.popitem(False)[0]
                del self._lane_of[item]
                return item
            for lane in [lane for lane, items in lanes.items() if not items]:
                del lanes[lane]
        return None

    def remove(self, item: Item) -> bool:
        if (items := self._lane_of.pop(item, None)) is not None:
            del items[item]
        return items is not None

    def lanes(self) -> list[Lane]:
        """The lanes in which something waits."""
        waiting = (lane for _, lanes in self._order for lane, items in lanes.items() if items)
        return [lane for lane in dict.fromkeys(waiting) if lane is not None]
