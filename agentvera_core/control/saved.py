"""The status of a fleet whose host is not running."""

import os
from collections.abc import Mapping

import attrs

from ..clock import SystemClock
from ..decisions import Reason
from ..effects import Stop
from ..events import Exited
from ..ports import Record
from ..settings import Settings
from ..status import AgentStatus, FleetStatus

_OF_A_RUNNING_HOST = {Reason.PAUSED, Reason.SLOTS}
_OF_SETTINGS = {Reason.DAILY_QUOTA, Reason.USAGE}


def read_status(
    store: str | os.PathLike[str] | Mapping[str, Record], settings: Settings | None = None
) -> FleetStatus:
    """As the next host would find it: what was running is queued, or else interrupted.

    `store` is a `SqliteStore`'s path, or any store's records. Nothing is locked, written or
    started. A store holds no settings, so without `settings` the limits shown are the defaults,
    and no job is said to wait for one.
    """
    # Not at the top: a caller that finds a host should not have to wait for these.
    from ..adapters.sqlite import SqliteStore
    from ..engine import Engine

    records = store if isinstance(store, Mapping) else SqliteStore(store).peek()
    engine = Engine(settings or Settings(), clock=SystemClock(), records=records, paused=True)
    while effects := engine.take_effects():
        for effect in effects:
            if isinstance(effect, Stop):
                engine.observe(effect.agent_id, Exited(), effect.run_id)
    unknown = _OF_A_RUNNING_HOST if settings else _OF_A_RUNNING_HOST | _OF_SETTINGS

    def shown(agent: AgentStatus) -> AgentStatus:
        waits = tuple(wait for wait in agent.waits if wait.reason not in unknown)
        return attrs.evolve(agent, waits=waits)

    status = engine.status()
    is_paused = bool(records.get("fleet", {}).get("paused"))
    return attrs.evolve(status, paused=is_paused, agents=tuple(map(shown, status.agents)))
