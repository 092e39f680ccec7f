"""What has happened to an agent, in a form that promises can ask questions of."""

from bisect import bisect
from collections import defaultdict
from enum import IntEnum, auto
from operator import attrgetter
from typing import Any, NamedTuple


class Tag(IntEnum):
    """A thing's tags are its type, its `Outcome`, `Action` or unfinished `State`, and these."""

    RUN = auto()  # a `Start`, or a `Check` that is a run of its own
    HAND_OVER = auto()  # a `Start` in a new conversation
    ADMITTED = auto()  # a job's run that comes from the queue
    WORK = auto()  # a word, a tool call or a good turn
    PROGRESS = auto()  # it may have changed a file
    EDIT = auto()  # the same, with no allowance for exploring
    DENIAL = auto()
    GOOD_TURN = auto()
    GOOD_END = auto()  # of such a turn, or of a process that ends its one turn by exiting
    LEFT_RUNNING = auto()  # a turn that left a command running
    LEFT_NOTHING = auto()  # any other
    WARNED = auto()  # a prompt that may have said that such commands will be stopped
    INTRUSION = auto()  # a turn that began by itself during a check
    FAILED_CHECK = auto()
    AT_LIMIT = auto()  # of its account or its model, in a way that ends the run
    FAULT = auto()  # of its provider
    ERROR = auto()  # a turn or a process that may count as one
    FAILED_LAUNCH = auto()  # a run that may count as one
    DIED_AT_LAUNCH = auto()  # a job's run that surely does
    BLAMELESS = auto()  # a job's run that counts as neither
    USER_MESSAGE = auto()
    REVIVED = auto()  # a message that may have resumed an ended agent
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


_NOTHING, _NUMBER = Entry(), attrgetter("number")


class History:
    def __init__(self) -> None:
        self._entries: defaultdict[object, list[Entry]] = defaultdict(list)

    def add(self, entry: Entry, tags: list[object]) -> None:
        for tag in tags:
            self._entries[tag].append(entry)

    def last(self, *tags: object) -> Entry:
        """The latest entry with one of these tags, or else an empty one from before all others."""
        latest = _NOTHING
        for tag in tags:
            if (entries := self._entries[tag]) and entries[-1].number > latest.number:
                latest = entries[-1]
        return latest

    def find(self, *tags: object, since: tuple[object, ...] = ()) -> list[Entry]:
        """The entries with these tags that came after the last with a tag in `since`."""
        start, found = self.last(*since).number, []
        for tag in tags:
            if (entries := self._entries[tag]) and entries[-1].number > start:
                found += entries[bisect(entries, start, key=_NUMBER) :]
        return found
