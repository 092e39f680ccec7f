"""A loop on `wait`, while its agent needs a person or is idle."""

import anyio
import pytest
from anyio import wait_all_tasks_blocked as settled

from agentvera_core import Orchestrator, Settings, State
from agentvera_core.runtime import orchestrator
from agentvera_core.testing import FakeProcesses
from tests.support.scenario import job

pytestmark = pytest.mark.anyio


def blocked_until_told():
    return FakeProcesses(
        lambda agent, prompt: agent.finish("Fixed." if "key" in prompt else "BLOCKED: no login")
    )


@pytest.mark.parametrize("source", ["automation", "user"])
async def test_a_loop_sleeps_until_there_is_news(source, monkeypatch):
    monkeypatch.setattr(orchestrator, "_REPEAT_SECONDS", 1000)
    seen = []

    async def loop():
        while not (status := await fleet.wait(agent_id, until_idle=True)).state.ended:
            seen.append(status)
            assert len(seen) < 5

    async with (
        Orchestrator(Settings(), process=blocked_until_told()) as fleet,
        anyio.create_task_group() as tasks,
    ):
        agent_id = await fleet.submit(job(source=source))
        tasks.start_soon(loop)
        await settled()
        assert len(seen) == 1
        await fleet.stop(agent_id)


async def test_asking_again_still_gets_the_answer(monkeypatch):
    monkeypatch.setattr(orchestrator, "_REPEAT_SECONDS", 0.01)
    async with Orchestrator(Settings(), process=blocked_until_told()) as fleet:
        first = await fleet.wait(agent_id := await fleet.submit(job()))
        assert (await fleet.wait(agent_id)).attention == first.attention != ""
        await fleet.message(agent_id, "Here is the key")
        assert (await fleet.wait(agent_id)).state is State.DONE
