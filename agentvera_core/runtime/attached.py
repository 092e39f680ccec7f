"""An agent that the host runs itself."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import attrs

from .._groups import ungrouped
from ..engine import Engine
from ..events import Abilities, Event
from ..helpers import HelperTools
from ..jobs import Job
from ..ports import AgentControls
from .driver import Driver
from .helper_tools import HelperToolsForParent
from .relay import Relay

_NO_CONTROLS = Abilities(message=False, interrupt=False, switch_model=False)


@attrs.frozen
class Attached:
    """`tools` opens its helpers; `report` takes its events, for supervision."""

    id: str
    tools: HelperTools
    report: Callable[[Event], None]


@asynccontextmanager
async def attach(
    driver: Driver, job: Job, controls: AgentControls | None
) -> AsyncIterator[Attached]:
    services, engine = driver.services, driver.services.engine
    agent_id = engine.call(Engine.attach, job, _NO_CONTROLS if controls is None else Abilities())
    relay = driver.relays[agent_id] = Relay(services, agent_id, can_answer=controls is not None)
    is_watched = engine.view.settings.supervisor.watch == "all"
    try:
        with ungrouped():
            async with relay.open(job.cwd if is_watched else None) as tasks:
                if controls is not None:
                    tasks.start_soon(_deliver_commands, relay, controls)
                await services.saver.save()
                await relay.first_look()
                yield Attached(agent_id, HelperToolsForParent(services, agent_id), relay.report)
    finally:
        del driver.relays[agent_id]
        engine.call(Engine.stop, agent_id)


async def _deliver_commands(relay: Relay, controls: AgentControls) -> None:
    while True:
        try:
            await relay.deliver_commands(controls)
        except Exception as error:  # the agent is the host's, so a failure cannot end it
            relay.port_failed("controlling an attached agent", error)
