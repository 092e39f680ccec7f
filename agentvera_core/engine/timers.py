"""Each agent's next deadline, worked out from its state after every input. All in awake time."""

from collections.abc import Iterator
from enum import IntEnum, auto
from itertools import count

from ..policy.heap import Heap
from ..status import State
from .agent import Agent

_LAUNCH_SECONDS = 600
_STOP_SECONDS = 60
_CHECK_GRACE_SECONDS = 300  # past its own time limit, for the commit and the clearing up
_PROVIDER_SECONDS = 600


class Deadline(IntEnum):
    """An input that time itself gives. Of two at one moment, the earlier here goes first."""

    BACK_OFF_OVER = auto()
    LAUNCH_TOO_SLOW = auto()
    INTERRUPT_IGNORED = auto()
    STOP_UNANSWERED = auto()
    CHECK_UNANSWERED = auto()
    BACKGROUND_TOO_LONG = auto()
    ACTIVE_TOO_LONG = auto()
    IDLE_TOO_LONG = auto()
    PROVIDER_DOWN_TOO_LONG = auto()
    APPROVAL_OPEN_TOO_LONG = auto()
    APPROVAL_NEEDS_PERSON = auto()
    STUCK_TOO_LONG = auto()


Due = tuple[float, Deadline]
_PAST_ITS_TURNS = (State.STOPPING, State.CHECKING)


def next_due(agent: Agent) -> Due | None:
    state, run, watch = agent.state, agent.run, agent.watch
    due: list[Due] = []
    if state is State.WORKING:
        if watch.detector and (at := watch.probe_ends or watch.detector.deadline()) is not None:
            due.append((at, Deadline.IDLE_TOO_LONG))
    elif state is State.STOPPING:
        if run or agent.folder.is_releasing:
            due.append((agent.time_limit_from + _STOP_SECONDS, Deadline.STOP_UNANSWERED))
    elif state is State.STARTING:
        due.append((agent.time_limit_from + _LAUNCH_SECONDS, Deadline.LAUNCH_TOO_SLOW))
    elif state is State.INTERRUPTING:
        at = agent.time_limit_from + watch.settings.interrupt_seconds
        due.append((at, Deadline.INTERRUPT_IGNORED))
    elif state is State.CHECKING:
        due.append((agent.time_limit_from + _CHECK_GRACE_SECONDS, Deadline.CHECK_UNANSWERED))
    elif agent.holds.back_off_ends is not None:
        due.append((agent.holds.back_off_ends, Deadline.BACK_OFF_OVER))
    elif run and run.waits_until is not None and not run.has_waited_enough:
        due.append((run.waits_until, Deadline.BACKGROUND_TOO_LONG))

    if (at := agent.meter.due_at) is not None and not (due and due[0][0] < at):
        due.append((at, Deadline.ACTIVE_TOO_LONG))
    if state in _PAST_ITS_TURNS:  # a helper may still be using up its minutes
        return min(due, default=None)
    if run and run.provider_faults and agent.is_unattended:
        at = run.provider_failing_since + _PROVIDER_SECONDS
        due.append((at, Deadline.PROVIDER_DOWN_TOO_LONG))
    if run and run.approvals.open:
        oldest = run.approvals.asked_at[0]
        if (at := run.approvals.next_notice_at) is not None:
            due.append((at, Deadline.APPROVAL_NEEDS_PERSON))
        if agent.is_unattended and (minutes := watch.settings.attention_minutes) != "never":
            due.append((oldest + minutes * 60, Deadline.APPROVAL_OPEN_TOO_LONG))
    if watch.attention and not watch.is_overdue and (at := parks_at(agent)) is not None:
        due.append((at, Deadline.STUCK_TOO_LONG))
    return min(due) if len(due) > 1 else due[0] if due else None


def parks_at(agent: Agent) -> float | None:
    """From when a stuck job must give up its slot to any that wait. None if it need not."""
    watch, minutes = agent.watch, agent.watch.settings.attention_minutes
    is_running = agent.run is not None and agent.state is not State.STOPPING
    may_park = is_running and agent.is_background_job and agent.is_resumable and not agent.entered
    if watch.attention and may_park and minutes != "never":
        return watch.attention_since + minutes * 60
    return None


class Timers:
    """One deadline for each agent."""

    def __init__(self) -> None:
        self._heap: Heap[str, tuple[float, Deadline, int]] = Heap()
        self._serials = count()  # of equal deadlines, the one that was set first fires first
        self.armed = self._heap.orders

    def set(self, agent_id: str, due: Due | None) -> None:
        """A deadline that is only put off, as each edit does, stays armed and fires early."""
        armed = self.armed.get(agent_id)
        if due is None:
            self._heap.discard(agent_id)
        elif armed is None or due[0] < armed[0] or due[1] is not armed[1]:
            self._heap.set(agent_id, (*due, next(self._serials)))

    def is_too_late_for(self, agent: Agent) -> bool:
        """Whether a step of its turn has brought the idle deadline ahead of the armed one."""
        at = agent.watch.detector.deadline() if agent.watch.detector else None
        return at is not None and ((armed := self.armed.get(agent.id)) is None or at < armed[0])

    def earliest(self) -> float | None:
        first = self._heap.first()
        return first[1][0] if first else None

    def expired(self, awake: float) -> Iterator[str]:
        while (first := self._heap.first()) and first[1][0] <= awake:
            self._heap.discard(first[0])
            yield first[0]
