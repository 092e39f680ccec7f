"""What has happened to an agent, in a form that promises can ask questions of."""

from collections import defaultdict
from enum import Enum, auto
from typing import Any, NamedTuple


class Tag(Enum):
    """A thing's tags are its type, its `Outcome`, `Action` or unfinished `State`, and these."""

    WORK = auto()  # a word, a tool call or a good turn
    PROGRESS = auto()  # it may have changed a file
    GOOD_END = auto()  # of a turn, or of a process that ends its one turn by exiting
    FAULT = auto()  # of its provider
    ERROR = auto()  # a turn or a process that may count as one
    FAILED_LAUNCH = auto()  # a run that may count as one
    DIED_AT_LAUNCH = auto()  # a job's run that surely does
    USER_MESSAGE = auto()
    FINDING = auto()  # a step for new evidence, as opposed to one after a step that failed
    ENDED = auto()
    AT_REST = auto()  # no tick is due, so nothing may be left undone; not kept in histories


class Entry(NamedTuple):
    what: Any = None
    agent_id: str = ""
    number: int = 0
    call: int = 0
    at: float = 0.0
    awake: float = 0.0  # the sum over all hosts
    busy_seconds: float = 0.0  # for which the agent had been expected to work, in all


class History:
    def __init__(self) -> None:
        self._entries: defaultdict[object, list[Entry]] = defaultdict(list)

    def add(self, entry: Entry, tags: list[object]) -> None:
        for tag in tags:
            self._entries[tag].append(entry)

    def last(self, *tags: object) -> Entry:
        """The latest entry with one of these tags, or else an empty one from before all others."""
        latest = [entries[-1] for tag in tags if (entries := self._entries[tag])]
        return max(latest, key=lambda entry: entry.number) if latest else Entry()

    def find(self, *tags: object, since: tuple[object, ...] = ()) -> list[Entry]:
        """The entries with these tags that came after the last with a tag in `since`."""
        start = self.last(*since).number
        return [entry for tag in tags for entry in self._entries[tag] if entry.number > start]
