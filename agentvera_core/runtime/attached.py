"""An agent that the host runs itself."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
import attrs

from ..events import Abilities, Event
from ..helpers import HelperTools
from ..jobs import Job
from ..ports import AgentControls
from .driver import Driver
from .faults import ungrouped
from .helper_tools import BoundTools
from .link import Link

_OUT_OF_REACH = Abilities(message=False, interrupt=False, switch_model=False)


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
    engine = driver.engine
    agent_id = engine.attach(job, _OUT_OF_REACH if controls is None else Abilities())
    try:
        with ungrouped():
            async with anyio.create_task_group() as tasks:
                link = Link(driver, agent_id, tasks, can_answer=controls is not None)
                driver.links[agent_id] = link
                driver.act()
                if driver.workspace and engine.settings.supervisor.watch == "all":
                    link.watch_folder(driver.workspace, job.cwd)
                if controls is not None:
                    tasks.start_soon(_obey, driver, agent_id, link, controls)
                await link.first_look()
                yield Attached(agent_id, BoundTools(driver, agent_id), link.report)
                tasks.cancel_scope.cancel()
    finally:
        del driver.links[agent_id]
        engine.stop(agent_id)
        driver.act()


async def _obey(driver: Driver, agent_id: str, link: Link, controls: AgentControls) -> None:
    while True:
        try:
            await link.obey(controls)
        except Exception as error:  # the agent is the host's, so a failure cannot end it
            driver.stream.port_failed("controlling an attached agent", error, agent_id)
