"""The order in which waiting jobs start."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from itertools import count
from typing import Generic

from typing_extensions import TypeVar

from ..errors import JobError
from ..jobs import Source
from .heap import Heap

Item = TypeVar("Item", bound=Hashable, default=str)
Lane = TypeVar("Lane", bound=Hashable, default=str)

_BACKGROUND = (Source.MERGE_QUEUE, Source.AUTOMATION, Source.PARALLEL_TEAM)
_LANE, _GATE = "lane", "gate"
_Line = OrderedDict[Item, Lane | None]
_Obstacle = tuple[str, Hashable]  # one of those two, and its name


class PriorityQueue(Generic[Item, Lane]):
    """By class, then resumed before new, then first come, first served.

    An item that cannot start keeps its place and holds up no other. Two things can hold it: its
    lane, such as its account, which `pop` asks about every time; and a gate, such as a checkout,
    which costs nothing until it is reopened. The amortised cost is O(1), plus one look at each
    closed lane, and one step of a heap for an item that had to wait.

    >>> queue = PriorityQueue()
    >>> queue.push("docs", Source.AUTOMATION, "codex")
    >>> queue.push("merge", Source.MERGE_QUEUE, "claude")
    >>> list(queue)
    ['merge', 'docs']
    >>> queue.pop(lambda lane, resumed: lane != "claude")
    'docs'
    """

    def __init__(self) -> None:
        self._lines: dict[Source, dict[bool, _Line[Item, Lane]]] = {
            source: {True: OrderedDict(), False: OrderedDict()} for source in _BACKGROUND
        }
        self._ranks: list[tuple[_Line[Item, Lane], _SetAside[Item, Lane], bool]] = [
            (line, _SetAside(), resumed)
            for lines in self._lines.values()
            for resumed, line in lines.items()
        ]
        self._items: set[Item] = set()
        self._choose_ranks_to_search()

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, item: Item) -> bool:
        return item in self._items

    def __iter__(self) -> Iterator[Item]:
        """Every item, in the order they would start if nothing held any."""
        for line, aside, _ in self._ranks:
            yield from aside.items
            yield from line

    def in_order(self) -> list[Item]:
        """The same at once, several times as quickly."""
        items: list[Item] = []
        for line, aside, _ in self._ranks:
            # Nothing is ever moved within either, so the plain dict beneath has the same order.
            items += dict.keys(aside.items)
            items += dict.keys(line)
        return items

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
            if resumed:
                self._choose_ranks_to_search()

    def pop(
        self,
        is_open: Callable[[Lane, bool], bool] | None = None,
        closed_gate: Callable[[Item], Hashable | None] | None = None,
    ) -> Item | None:
        """Take the first item for which ``is_open(lane, resumed)`` is true and
        ``closed_gate(item)`` is None, or return None."""
        for line, aside, resumed in self._ranks_to_search:
            if not (line or aside.items):
                continue
            if aside.closed_lanes:
                aside.reopen_lanes(is_open, resumed)
            # Those set aside came to the front before any that is still in line.
            while (front := aside.first_reopened() if aside.items else None) or line:
                item, lane = front or line.popitem(False)
                if is_open and lane is not None and not is_open(lane, resumed):
                    aside.put(item, lane, (_LANE, lane))
                elif closed_gate and (gate := closed_gate(item)) is not None:
                    aside.put(item, lane, (_GATE, gate))
                else:
                    if front:
                        aside.remove(item)
                    self._items.remove(item)
                    if resumed:
                        self._choose_ranks_to_search()
                    return item
        return None

    def _choose_ranks_to_search(self) -> None:
        """Those of resumed items are nearly always empty, and `pop` then need not look at them."""
        self._ranks_to_search = [
            (line, aside, resumed)
            for line, aside, resumed in self._ranks
            if not resumed or line or aside.items
        ]

    def reopen(self, gate: Hashable) -> None:
        """Have `pop` ask again about the items that this gate held."""
        for _, aside, _ in self._ranks:
            if aside.items:
                aside.reopen((_GATE, gate))

    def put_behind(self, item: Item, gate: Hashable) -> None:
        """Close a gate before an item, which keeps its place. One that has others before it in
        line is left for `pop` to find."""
        for line, aside, _ in self._ranks:
            if item in aside.items:
                aside.put(item, aside.items[item], (_GATE, gate))
            elif line and next(iter(line)) == item:
                aside.put(item, line.pop(item), (_GATE, gate))

    def remove(self, item: Item) -> bool:
        if item not in self._items:
            return False
        self._items.remove(item)
        for line, aside, _ in self._ranks:
            line.pop(item, None)
            if item in aside.items:
                aside.remove(item)
        return True

    def lanes(self) -> list[Lane]:
        """The lanes in which something waits. O(items)."""
        waiting = (
            lane
            for line, aside, _ in self._ranks
            for lane in (*aside.items.values(), *line.values())
        )
        return [lane for lane in dict.fromkeys(waiting) if lane is not None]


class _SetAside(Generic[Item, Lane]):
    """The items of one rank that came to the front and could not start, by their obstacle."""

    def __init__(self) -> None:
        self.items: _Line[Item, Lane] = OrderedDict()  # in the order in which they came
        self.closed_lanes: dict[Lane, None] = {}
        self._obstacles: dict[Item, _Obstacle] = {}
        self._behind: dict[_Obstacle, Heap[Item, int]] = {}  # by ticket
        self._reopened: Heap[_Obstacle, int] = Heap()  # by the ticket of the first behind it
        self._tickets = count()

    def put(self, item: Item, lane: Lane | None, obstacle: _Obstacle) -> None:
        self._reopened.discard(obstacle)
        if self._obstacles.get(item) == obstacle:
            return
        ticket = self._leave_obstacle(item) if item in self.items else next(self._tickets)
        self.items[item], self._obstacles[item] = lane, obstacle
        if obstacle not in self._behind:
            self._behind[obstacle] = Heap()
        self._behind[obstacle].set(item, ticket)
        if obstacle[0] is _LANE and lane is not None:
            self.closed_lanes[lane] = None

    def reopen(self, obstacle: _Obstacle) -> None:
        if (behind := self._behind.get(obstacle)) and (first := behind.first()):
            self._reopened.set(obstacle, first[1])

    def reopen_lanes(self, is_open: Callable[[Lane, bool], bool] | None, resumed: bool) -> None:
        for lane in self.closed_lanes:
            if not is_open or is_open(lane, resumed):
                self.reopen((_LANE, lane))

    def first_reopened(self) -> tuple[Item, Lane | None] | None:
        if (reopened := self._reopened.first()) and (first := self._behind[reopened[0]].first()):
            return first[0], self.items[first[0]]
        return None

    def remove(self, item: Item) -> None:
        self._leave_obstacle(item)
        del self.items[item]

    def _leave_obstacle(self, item: Item) -> int:
        """Returns its ticket."""
        obstacle, lane = self._obstacles.pop(item), self.items[item]
        ticket = (behind := self._behind[obstacle]).orders[item]
        behind.discard(item)
        if not behind.orders:
            del self._behind[obstacle]
            self._reopened.discard(obstacle)
            if obstacle[0] is _LANE and lane is not None:
                del self.closed_lanes[lane]
        elif obstacle in self._reopened.orders:
            self.reopen(obstacle)  # for the next behind it
        return ticket
