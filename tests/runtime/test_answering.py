"""Approvals that are answered later, with `Orchestrator.answer`."""

import anyio
import pytest
from anyio import wait_all_tasks_blocked as settled

from agentvera_core import AgentveraError, ConfigError, Orchestrator, Settings
from agentvera_core.errors import UnknownAgent
from agentvera_core.events import PermissionAsked, PermissionWithdrawn
from agentvera_core.testing import FakeNotifier, FakeProcesses, ManualClock, MemoryStore
from tests.support.scenario import job

pytestmark = pytest.mark.anyio

PUSH = PermissionAsked("0", "shell", "Bash", "git push")


def host(**more):
    process = FakeProcesses(lambda agent, _: agent.emit(PUSH))
    return process, Orchestrator(Settings(), process=process, **{"approve": "later"} | more)


async def open_request(fleet, agent_id):
    await settled()
    (asked,) = fleet.agent(agent_id).approvals
    return asked.request


@pytest.mark.parametrize("allow", [True, False])
async def test_request_stays_open_and_is_told_and_the_first_answer_wins(allow):
    process, fleet = host(notifier=(notifier := FakeNotifier()))
    async with fleet:
        status = await fleet.wait(agent_id := await fleet.submit(job()))
        (asked,) = status.approvals
        await settled()
        assert (asked.input, process.agents[agent_id].answers) == ("git push", {})
        assert [(a.agent_id, a.request) for a in notifier.alerts] == [(agent_id, asked.request)]
        assert await fleet.answer(agent_id, asked.request, allow=allow)
        assert not await fleet.answer(agent_id, asked.request, allow=not allow)
        await settled()
        assert process.agents[agent_id].answers == {"0": allow}
        assert not fleet.agent(agent_id).attention


async def test_answer_overtakes_a_slow_callback():
    process, fleet = host(approve=lambda *_: anyio.sleep_forever())
    async with fleet:
        request = await open_request(fleet, agent_id := await fleet.submit(job()))
        assert await fleet.answer(agent_id, request, allow=True)
        await settled()
        assert process.agents[agent_id].answers == {"0": True}


async def test_silence_denies():
    process, fleet = host(clock=(clock := ManualClock()))
    async with fleet:
        request = await open_request(fleet, agent_id := await fleet.submit(job()))
        clock.advance(1800)
        await settled()
        assert not await fleet.answer(agent_id, request, allow=True)
        assert process.agents[agent_id].answers == {"0": False}


async def test_old_id_never_settles_a_request_that_the_cli_gave_the_same_id():
    process, fleet = host()
    async with fleet:
        old = [await open_request(fleet, agent_id := await fleet.submit(job()))]
        process.agents[agent_id].emit(PermissionWithdrawn("0"), PUSH)
        old.append(await open_request(fleet, agent_id))
        await fleet.stop(agent_id)
        await fleet.message(agent_id, "Again.")
        new = await open_request(fleet, agent_id)
        assert len({*old, new}) == 3
        assert not any([await fleet.answer(agent_id, each, allow=True) for each in (*old, "0")])
        assert await open_request(fleet, agent_id) == new


@pytest.mark.parametrize("has_store", [True, False])
async def test_id_from_before_a_restart_settles_nothing(has_store):
    store = MemoryStore() if has_store else None
    async with host(store=store)[1] as fleet:
        old = await open_request(fleet, agent_id := await fleet.submit(job(key="k")))
    async with host(store=store)[1] as fleet:
        assert await fleet.submit(job(key="k")) == agent_id
        await open_request(fleet, agent_id)
        assert not await fleet.answer(agent_id, old, allow=True)


async def test_mistakes_are_named():
    with pytest.raises(ConfigError, match="'later'"):
        host(approve="always")
    async with host()[1] as fleet:
        request = await open_request(fleet, agent_id := await fleet.submit(job()))
        with pytest.raises(TypeError, match="bool"):
            await fleet.answer(agent_id, request, allow="false")
        with pytest.raises(UnknownAgent):
            await fleet.answer("a99", request, allow=True)
        async with fleet.attach(job()) as mine:
            mine.report(PUSH)
            with pytest.raises(AgentveraError, match="no controls"):
                await fleet.answer(mine.id, await open_request(fleet, mine.id), allow=True)
