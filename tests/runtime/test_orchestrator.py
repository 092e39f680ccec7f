"""The runtime on fake ports. Real processes are in test_processes.py."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from anyio import wait_all_tasks_blocked as settled

from agentvera_core import AgentveraError, JobError, Orchestrator, Settings, Source, State
from agentvera_core.effects import Start
from agentvera_core.errors import AgentError, StoreError
from agentvera_core.events import (
    Abilities,
    Exited,
    PermissionAsked,
    Said,
    ToolCall,
    TurnStarted,
    UsageRead,
)
from agentvera_core.runtime import stream, transcripts
from agentvera_core.testing import FakeAgent, FakeNotifier, FakeProcesses, ManualClock, MemoryStore
from agentvera_core.updates import Missed, PortFailed, StateChanged
from tests.support.scenario import job

pytestmark = pytest.mark.anyio

LOOP = [ToolCall("shell", "Bash", "make", "error")] * 5
ONE_SLOT = Settings.from_mapping({"scheduler": {"max_running": 1}})


def echo(agent, prompt):
    agent.finish(prompt)


async def run_for(clock, seconds):
    for _ in range(seconds):
        await settled()
        clock.advance(1)
    await settled()


def failures(updates):
    return [update.what for update in updates if isinstance(update.what, PortFailed)]


async def test_job_runs_to_its_result_and_the_stream_shows_it():
    async with Orchestrator(Settings(), process=FakeProcesses(echo)) as fleet:
        with fleet.updates() as updates:
            result = await fleet.wait(await fleet.submit(job("hello", key="k")))
            seen = []
            async for update in updates:
                if isinstance(update.what, StateChanged):
                    seen.append(update.what.state)
                    if update.what.state.ended:
                        break
    assert (result.state, result.text, result.job.cwd) == (State.DONE, "hello", str(Path.cwd()))
    assert seen == ["queued", "starting", "working", "idle", "stopping", "done"]
    assert fleet.find("k") == fleet.status().agents[0] == result


async def test_fifty_simultaneous_submissions_run_three_at_a_time():
    class Slow(FakeProcesses):
        alive = most = 0

        @asynccontextmanager
        async def launch(self, start, tools):
            self.alive += 1
            self.most = max(self.most, self.alive)
            await anyio.sleep(0.001)
            async with super().launch(start, tools) as agent:
                yield agent
            self.alive -= 1

    async def one_job():
        assert (await fleet.wait(await fleet.submit(job()))).state is State.DONE

    settings, process = Settings.from_mapping({"scheduler": {"daily_limit": 50}}), Slow(echo)
    async with (
        Orchestrator(settings, process=process, store=MemoryStore()) as fleet,
        anyio.create_task_group() as tasks,
    ):
        for _ in range(50):
            tasks.start_soon(one_job)
    assert process.most == 3


async def test_wait_returns_when_the_ladder_ends_and_a_message_goes_on():
    def stubborn(agent, prompt):
        agent.finish("fixed") if prompt == "Try B" else agent.emit(*LOOP)

    process, notifier = FakeProcesses(stubborn), FakeNotifier()
    async with Orchestrator(Settings(), process=process, notifier=notifier) as fleet:
        agent_id = await fleet.submit(job())
        assert "make" in (await fleet.wait(agent_id)).attention
        await settled()
        assert (process.agents[agent_id].interrupts, process.agents[agent_id].model) == (3, "opus")
        await fleet.message(agent_id, "Try B")
        assert (await fleet.wait(agent_id)).text == "fixed"
    assert [alert.agent_id for alert in notifier.alerts] == [agent_id]


async def test_manual_clock_drives_the_timers_and_the_port_is_asked_for_usage():
    class Readable(FakeProcesses):
        async def read_usage(self, agent, account):
            return [UsageRead(12)]

    clock = ManualClock()
    async with Orchestrator(Settings(), process=Readable(echo), clock=clock) as fleet:
        await fleet.report_usage("claude", 90)
        agent_id = await fleet.submit(job())
        await settled()
        clock.advance(299)
        await settled()
        assert fleet.agent(agent_id).state is State.QUEUED
        clock.advance(1)
        assert (await fleet.wait(agent_id)).state is State.DONE


async def test_pause_limits_and_settings_act_live():
    async with Orchestrator(ONE_SLOT, process=FakeProcesses(), paused=True) as fleet:
        await fleet.report_limit("claude")
        ids = [await fleet.submit(job()) for _ in range(3)]
        running = []
        for change in (fleet.resume(), fleet.clear_usage("claude"), fleet.configure(Settings())):
            await change
            running.append(fleet.status().running)
        await fleet.pause()
        assert (await fleet.stop(ids[0])).state is State.STOPPED
        assert (running, fleet.settings, fleet.status().paused) == ([0, 1, 3], Settings(), True)


async def test_users_agent_stays_open_between_turns():
    async with Orchestrator(Settings(), process=FakeProcesses(echo)) as fleet:
        mine = await fleet.submit(job("one", source=Source.USER))
        assert (await fleet.wait(mine, until_idle=True)).text == "one"
        await fleet.message(mine, "two")
        assert (await fleet.wait(mine, until_idle=True)).text == "two"


async def test_entering_reads_the_past_follows_live_and_keeps_the_agent():
    process = FakeProcesses(lambda agent, prompt: agent.emit(Said(f"re: {prompt}")))
    async with Orchestrator(Settings(), process=process) as fleet:
        agent_id = await fleet.submit(job("one"))
        await settled()
        with fleet.enter(agent_id) as conversation:
            process.agents[agent_id].finish()
            await settled()
            assert fleet.agent(agent_id).state is State.IDLE
            await fleet.message(agent_id, "two")
            seen = [type((await anext(conversation)).what).__name__ for _ in range(5)]
        assert seen == ["Start", "Said", "TurnEnded", "Send", "Said"]
        assert len(fleet.conversation(agent_id)) == 5


async def test_transcripts_and_slow_readers_are_bounded(monkeypatch):
    monkeypatch.setattr(stream, "MAX_UNREAD", 10)
    chatter = [Said(f"{line} " + "x" * 50_000) for line in range(40)]
    process = FakeProcesses(lambda agent, prompt: (agent.emit(*chatter), agent.finish()))
    fleet = Orchestrator(Settings(), process=process)
    with fleet.updates() as unread:
        async with fleet:
            agent_id = (await fleet.wait(await fleet.submit(job()))).id
        backlog = [update.what async for update in unread]
    assert (len(backlog), type(backlog[-1]), backlog[-1].count > 40) == (11, Missed, True)
    kept = [u.what for u in fleet.conversation(agent_id) if isinstance(u.what, Said)]
    assert kept == chatter[-(transcripts.MAX_CHARS // 50_003) :]


# Approvals


def ask(agent, prompt):
    agent.emit(PermissionAsked("r1", "shell", "Bash", "git push"))


async def allow(agent, request):
    return request.input == "git push"


@pytest.mark.parametrize(
    ("approve", "allowed"),
    [(None, False), (allow, True), (lambda *_: True, True), (lambda *_: 1 / 0, False)],
)
async def test_request_goes_to_the_callback_and_is_otherwise_denied(approve, allowed):
    process = FakeProcesses(ask)
    async with Orchestrator(Settings(), process=process, approve=approve) as fleet:
        agent_id = await fleet.submit(job())
        await settled()
        assert process.agents[agent_id].answers == {"r1": allowed}
        assert bool(fleet.agent(agent_id).denials) is not allowed


async def test_callback_that_never_answers_is_cancelled_when_the_request_is_denied():
    cancelled = anyio.Event()

    async def never(agent, request):
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    process, clock = FakeProcesses(ask), ManualClock()
    async with Orchestrator(Settings(), process=process, approve=never, clock=clock) as fleet:
        agent_id = await fleet.submit(job())
        await settled()
        clock.advance(1800)
        await cancelled.wait()
        await settled()
        assert process.agents[agent_id].answers == {"r1": False}


async def test_job_whose_every_command_would_be_denied_is_refused_with_the_ways_out():
    process = FakeProcesses(echo, Abilities(sandbox=False))
    async with Orchestrator(Settings(), process=process) as fleet:
        with pytest.raises(JobError, match=r"approve.*edit.*full"):
            await fleet.submit(job())
        with pytest.raises(JobError, match="No worktree"):
            await fleet.submit(job(access="edit", worktree=True))
        assert fleet.status().agents == ()
        assert (await fleet.wait(await fleet.submit(job(access="edit")))).state is State.DONE


# Ports that fail


class Faulty(FakeProcesses):
    def __init__(self, fault):
        super().__init__(echo)
        self.fault = fault

    @asynccontextmanager
    async def launch(self, start, tools):
        def raise_at(place):
            if start.job.title == "doomed" and self.fault == place:
                raise OSError(f"broken {place}")

        class Agent(FakeAgent):
            async def send(self, text):
                raise_at("send")
                await super().send(text)

            async def events(self):
                async for event in super().events():
                    raise_at("events")
                    yield event

        raise_at("launch")
        async with super().launch(start, tools) as agent:
            agent.__class__ = Agent
            yield agent


@pytest.mark.parametrize("fault", ["launch", "events", "send"])
async def test_raising_port_costs_its_job_and_never_the_slot(fault):
    clock = ManualClock()
    async with Orchestrator(ONE_SLOT, process=Faulty(fault), clock=clock) as fleet:
        doomed, sound = await fleet.submit(job(title="doomed")), await fleet.submit(job())
        await run_for(clock, 126)
        assert (fleet.agent(sound).state, fleet.status().running) == (State.DONE, 0)
        assert fleet.agent(doomed).state is State.FAILED
        assert f"OSError: broken {fault}" in fleet.agent(doomed).error
        assert fleet.status().started_today == (1 if fault == "launch" else 2)


async def test_agent_that_dies_as_it_is_told_something_explains_itself():
    def dying(agent, prompt):
        agent.emit(Exited(1, "out of memory", fatal=True))
        raise AgentError("broken pipe")

    async with Orchestrator(Settings(), process=FakeProcesses(dying)) as fleet:
        assert (await fleet.wait(await fleet.submit(job()))).error == "out of memory"


async def test_raising_listener_is_dropped_and_reported():
    fleet = Orchestrator(Settings(), process=FakeProcesses(echo), listener=lambda update: 1 / 0)
    with fleet.updates() as updates:
        async with fleet:
            assert (await fleet.wait(await fleet.submit(job()))).state is State.DONE
        (failure,) = failures([update async for update in updates])
    assert "ZeroDivisionError" in failure.error


@pytest.mark.usefixtures("far_from_midnight")
async def test_full_store_fails_the_submit_starts_nothing_and_loses_nothing():
    store, process = MemoryStore(), FakeProcesses()
    async with Orchestrator(Settings(), process=process, store=store) as fleet:
        accepted = await fleet.submit(job(key="kept"))
        await settled()
        store.is_full = True
        with pytest.raises(StoreError, match="full"):
            await fleet.submit(job(key="lost"))
        status = fleet.status()
        assert [agent.id for agent in status.agents] == list(process.agents) == [accepted]
        assert (status.running, status.started_today, fleet.find("lost")) == (1, 1, None)
        store.is_full = False
        later = await fleet.submit(job())
    async with Orchestrator(Settings(), process=process, store=store, paused=True) as fleet:
        assert [agent.id for agent in fleet.status().agents] == [accepted, later]


async def test_records_are_saved_before_the_launch_and_before_the_prompt():
    store, saved = MemoryStore(), []

    class Checking(FakeProcesses):
        @asynccontextmanager
        async def launch(self, start, tools):
            saved.append((await store.load())["agent/a1"]["run_id"] == start.run_id)
            async with super().launch(start, tools) as agent:
                send = agent.send

                async def checked_send(text):
                    saved.append("conversation" in (await store.load())["agent/a1"])
                    await send(text)

                agent.send = checked_send
                yield agent

    async with Orchestrator(Settings(), process=Checking(echo), store=store) as fleet:
        await fleet.wait(await fleet.submit(job()))
    assert saved == [True, True]


async def test_leftover_that_cannot_be_confirmed_dead_is_never_run_again():
    class Blind(FakeProcesses):
        async def reap(self, run_id):
            raise PermissionError("not allowed")

    store, crashed = MemoryStore(), MemoryStore()
    async with Orchestrator(Settings(), process=FakeProcesses(), store=store) as fleet:
        agent_id = await fleet.submit(job())
        await crashed.commit(await store.load())
    async with Orchestrator(Settings(), process=(process := Blind()), store=crashed) as fleet:
        assert "may still be running" in (await fleet.wait(agent_id)).error
    assert process.agents == {}


# Closing


async def test_closing_with_a_store_parks_and_without_one_stops():
    for store, state in ((MemoryStore(), State.QUEUED), (None, State.STOPPED)):
        process = FakeProcesses()
        async with Orchestrator(ONE_SLOT, process=process, store=store) as fleet:
            running, _ = await fleet.submit(job()), await fleet.submit(job())
            await settled()
        assert [agent.state for agent in fleet.status().agents] == [state, state]
        assert not process.agents[running].is_running


async def test_cancelled_host_closes_in_order_and_resumes_later():
    store, first, second = MemoryStore(), FakeProcesses(), FakeProcesses(echo)
    with anyio.CancelScope() as scope:
        async with Orchestrator(Settings(), process=first, store=store) as fleet:
            agent_id = await fleet.submit(job())
            await settled()
            scope.cancel()
            await anyio.sleep_forever()
    async with Orchestrator(Settings(), process=second, store=store) as fleet:
        assert (await fleet.wait(agent_id)).state is State.DONE
    assert second.agents[agent_id].start.resume == first.agents[agent_id].start.run_id
    assert second.reaped == []


def test_native_asyncio_cancellation_closes_in_order():
    process, starts = FakeProcesses(), []

    async def host():
        fleet = Orchestrator(ONE_SLOT, process=process, listener=starts.append)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as timeout, fleet:
                await fleet.submit(job())
                queued = await fleet.submit(job())
                await settled()
                timeout.reschedule(0)
                await fleet.wait(queued)
        return fleet.status().running

    assert asyncio.run(host()) == 0
    assert sum(isinstance(update.what, Start) for update in starts) == 1


async def test_hosts_exception_comes_out_as_itself():
    with pytest.raises(KeyError):
        async with Orchestrator(Settings(), process=FakeProcesses()):
            raise KeyError


async def test_hosts_exception_is_shown_once_with_its_own_context():
    with pytest.raises(KeyError) as failure:
        async with Orchestrator(Settings(), process=FakeProcesses(echo)):
            try:
                int("x")
            except ValueError:
                raise KeyError("mine")  # noqa: B904
    assert isinstance(failure.value.__context__, ValueError)


async def test_use_outside_the_block_says_so():
    fleet = Orchestrator(Settings(), process=FakeProcesses(), store=MemoryStore())
    with pytest.raises(AgentveraError, match="not open"):
        await fleet.submit(job())
    async with fleet:
        agent_id = await fleet.submit(job())
    with pytest.raises(AgentveraError, match="closed"):
        await fleet.submit(job())
    with pytest.raises(AgentveraError, match="closed"):
        await fleet.wait(agent_id)


# Attached agents


async def test_attached_agent_with_controls_climbs_the_ladder_and_is_never_killed():
    class Controls(list):
        async def interrupt(self):
            self.append("interrupt")

    settings, controls = Settings.from_mapping({"supervisor": {"watch": "all"}}), Controls()
    async with Orchestrator(settings, process=(process := FakeProcesses())) as fleet:
        async with fleet.attach(job(), controls) as mine:
            for event in (TurnStarted(), *LOOP):
                mine.report(event)
            helper = (await mine.tools.spawn("Look around")).helpers[0].id
            await settled()
            assert (controls, list(process.agents)) == (["interrupt"], [helper])
        assert (await fleet.wait(mine.id)).helpers[0].state is State.STOPPED


@pytest.mark.parametrize("has_turns", [True, False])
async def test_a_parent_is_promised_another_turn_only_of_a_cli_that_has_one(has_turns):
    process = FakeProcesses(abilities=Abilities(message=has_turns, resume=has_turns))
    async with Orchestrator(Settings(), process=process) as fleet:
        parent = await fleet.submit(job())
        await settled()
        tools = process.agents[parent].tools
        spawned = await tools.spawn("Look around")
        await settled()
        process.agents[helper := spawned.helpers[0].id].finish("Seen.")
        await fleet.wait(helper)
        assert ("end your turn" in spawned.note) is has_turns
        assert ("message_agent resumes it" in (await tools.stop(helper)).note) is has_turns
