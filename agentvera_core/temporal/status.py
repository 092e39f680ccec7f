"""What a client is shown of a job, and of the whole fleet."""

from collections.abc import Mapping

import attrs

from .._data import AsData
from ..decisions import Step, Wait
from ..events import UsageRead
from ..spend import Spend
from ..status import State, verdict_of


@attrs.frozen(kw_only=True)
class JobStatus(AsData):
    """One job now. Once it has ended, this is its result. Like-named fields are `AgentStatus`'s."""

    id: str
    state: State = State.QUEUED
    machine: str = ""  # once one has it
    agent_id: str = ""  # there
    begun: bool = False
    text: str = ""
    error: str = ""
    checked: bool | None = None
    attention: str = ""
    waits: tuple[Wait, ...] = ()
    steps: tuple[Step, ...] = ()
    spent: Spend = Spend()
    branch: str = ""  # in that machine's clone; none is kept if it changed nothing
    worktree: str = ""  # its path there, while that is kept, as for uncommitted work
    pushed: bool = False
    undelivered: str = ""  # why its machine last refused a message

    @property
    def verdict(self) -> str:
        return verdict_of(self.state, self.checked)


@attrs.frozen(kw_only=True)
class MachineStatus:
    """A worker, as it last described itself."""

    name: str
    repositories: tuple[str, ...]
    accepts: tuple[str, ...]
    lost_minutes: float
    started_at: float
    slots: int = 0  # for the fleet's jobs, taken or not
    parked: tuple[str, ...] = ()  # the tickets of its jobs that take none
    silent_since: float | None = None  # set by the queue, when it fails to answer an offer


@attrs.frozen(kw_only=True)
class QueueStatus(AsData):
    queued: tuple[str, ...]  # ids, in the order in which they would start
    placed: Mapping[str, str]  # the machine of each other unfinished job, by id
    machines: tuple[MachineStatus, ...]
    started_today: int
    daily_limit: int
    spent_today: Spend
    usage: Mapping[str, tuple[UsageRead, ...]]
    limited_until: Mapping[str, float]
