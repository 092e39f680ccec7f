"""What a host does to its engine, as the oracle is shown it."""

import attrs

from ...events import Event
from ...jobs import Job
from ...status import FleetStatus
from ...updates import Request, Update


@attrs.frozen
class Restarted:
    pass


@attrs.frozen
class Looked:
    """The host only read the status."""


@attrs.frozen
class Spawned:
    parent_id: str
    job: Job


Input = Request | Event | Restarted | Looked | Spawned


@attrs.define
class Call:
    """One input, and the effects, notices and status that came of it."""

    at: float
    awake: float
    input: Input
    agent_id: str | None = None
    run_id: str | None = None
    outputs: list[Update] = attrs.Factory(list)
    refusal: Exception | None = None
    status: FleetStatus | None = None  # not taken after a routine input that led to nothing
    is_tick_due: bool = False  # afterwards, so the engine may yet have something to do

    def led_to(self, agent_id: str, *kinds: type) -> bool:
        return any(u.agent_id == agent_id and isinstance(u.what, kinds) for u in self.outputs)
