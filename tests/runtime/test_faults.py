"""Ports and hosts that misbehave in ways other than raising an exception."""

import asyncio
import uuid
from contextlib import asynccontextmanager

import anyio
import pytest
from anyio import wait_all_tasks_blocked as settled

from agentvera_core import AgentveraError, ConfigError, Orchestrator, Rating, Settings, State, Tier
from agentvera_core.errors import StoreError
from agentvera_core.events import (
    Abilities,
    Delayed,
    PermissionAsked,
    Started,
    ToolCall,
    TurnEnded,
    Worktree,
)
from agentvera_core.runtime import run
from agentvera_core.testing import FakeNotifier, FakeProcesses, ManualClock, MemoryStore
from agentvera_core.updates import DeliveryFailed
from tests.support.scenario import job

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def echo(agent, prompt):
    agent.finish(prompt)


async def cancelled_future(*_):
    """What a callback meets when its dialog is closed, or its client shut down."""
    future = asyncio.get_running_loop().create_future()
    future.get_loop().call_soon(future.cancel)
    await future


class SteppedStore(MemoryStore):
    """After `hold`, a commit waits for `let_go`, which can make that one fail."""

    def __init__(self):
        super().__init__()
        self.gate = None

    def hold(self):
        self.gate = anyio.Event()

    def let_go(self, *, failing):
        gate, self.gate, self.is_full = self.gate, None, failing
        gate.set()

    async def commit(self, changes):
        if self.gate:
            await self.gate.wait()
        if self.is_full:
            self.is_full = False
            raise StoreError("The disk hiccuped.")
        await super().commit(changes)


@on_asyncio
async def test_approval_whose_future_is_cancelled_is_a_denial_not_the_end_of_the_job():
    process = FakeProcesses(lambda agent, _: agent.emit(PermissionAsked("r1")))
    async with Orchestrator(Settings(), process=process, approve=cancelled_future) as fleet:
        agent_id = await fleet.submit(job())
        await settled()
        assert fleet.agent(agent_id).state is State.WORKING
        assert process.agents[agent_id].answers == {"r1": False}


@on_asyncio
@pytest.mark.parametrize("call", ["launch", "send"])
async def test_process_port_that_meets_a_cancelled_future_costs_one_launch(call):
    class Broken(FakeProcesses):
        @asynccontextmanager
        async def launch(self, start, tools):
            if start.prompt == "bad" and call == "launch":
                await cancelled_future()
            async with super().launch(start, tools) as agent:
                if start.prompt == "bad":
                    agent.send = cancelled_future
                yield agent

    async with Orchestrator(Settings(), process=Broken(echo), clock=ManualClock()) as fleet:
        bad = await fleet.submit(job("bad"))
        await settled()
        assert fleet.agent(bad).state is State.QUEUED
        assert "cancelled" in fleet.agent(bad).error
        assert (await fleet.wait(await fleet.submit(job("good")))).text == "good"


@on_asyncio
async def test_notifier_that_meets_a_cancelled_future_silences_no_other():
    class Broken:
        notify = cancelled_future

    sound, seen = FakeNotifier(), []
    async with Orchestrator(
        Settings(), process=FakeProcesses(), notifier=[Broken(), sound], listener=seen.append
    ) as fleet:
        for account in ("one", "two"):
            await fleet.report_limit(account)
            await settled()
    assert len(sound.alerts) == 2
    assert any(isinstance(update.what, DeliveryFailed) for update in seen)


@on_asyncio
async def test_store_that_meets_a_cancelled_future_fails_only_that_commit():
    class Broken(MemoryStore):
        async def commit(self, changes):
            await (cancelled_future() if self.is_full else super().commit(changes))

    store = Broken()
    async with Orchestrator(Settings(), process=FakeProcesses(echo), store=store) as fleet:
        store.is_full = True
        with pytest.raises(StoreError, match="cancelled"):
            await fleet.submit(job())
        store.is_full = False
        assert (await fleet.wait(await fleet.submit(job()))).state is State.DONE


async def test_launch_goes_ahead_as_soon_as_a_failed_commit_is_made_good():
    async def resume_unsaved():
        with pytest.raises(StoreError):
            await fleet.resume()

    for _ in range(20):  # trio wakes tasks in a random order
        store, process = SteppedStore(), FakeProcesses()
        async with Orchestrator(Settings(), process=process, store=store, paused=True) as fleet:
            agent_id = await fleet.submit(job())
            store.hold()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(resume_unsaved)
                await settled()
                tasks.start_soon(fleet.report_usage, "other", 1)
                await settled()
                store.let_go(failing=True)
            await settled()
            assert process.agents[agent_id].prompts


async def test_key_whose_first_submit_is_taken_back_is_not_lost_to_the_second():
    store, ids = SteppedStore(), []

    async def refused():
        with pytest.raises(StoreError):
            await fleet.submit(job(key="k"))

    async def accepted():
        ids.append(await fleet.submit(job(key="k")))

    async with Orchestrator(Settings(), process=FakeProcesses(echo), store=store) as fleet:
        store.hold()
        async with anyio.create_task_group() as tasks:
            for call in (refused, fleet.resume, accepted):
                tasks.start_soon(call)
                await settled()
            store.let_go(failing=True)
        assert (await fleet.wait(ids[0])).state is State.DONE


@pytest.mark.parametrize("is_gone", [True, False])
async def test_process_whose_stop_was_cut_short_is_reaped_before_its_job_runs_again(is_gone):
    class Clinging(FakeProcesses):
        @asynccontextmanager
        async def launch(self, start, tools):
            async with super().launch(start, tools) as agent:
                yield agent
                await anyio.sleep_forever()

        async def reap(self, run_id):
            await super().reap(run_id)
            if not is_gone:
                raise PermissionError

    clock, process = ManualClock(), Clinging(lambda agent, _: agent.emit(TurnEnded("limit")))
    async with Orchestrator(Settings(), process=process, clock=clock) as fleet:
        agent_id = await fleet.submit(job())
        await settled()
        clock.advance(60)
        await settled()
        assert process.reaped == [process.agents[agent_id].start.run_id]
        assert fleet.agent(agent_id).state is (State.QUEUED if is_gone else State.FAILED)


async def test_waits_that_are_over_at_once_still_let_other_tasks_run():
    async with Orchestrator(Settings(), process=FakeProcesses(echo)) as fleet:
        done = await fleet.submit(job())
        await fleet.wait(done)
        async with fleet.attach(job()) as mine:
            for wait in (lambda: fleet.wait(done), mine.tools.wait):
                with anyio.CancelScope() as scope:
                    scope.cancel()
                    await wait()
                assert scope.cancelled_caught


async def test_attached_agents_late_request_is_harmless():
    class Controls:
        pass

    async with Orchestrator(Settings(), process=FakeProcesses()) as fleet:
        async with fleet.attach(job(), Controls()) as mine:
            pass
        mine.report(PermissionAsked("late"))
        assert fleet.agent(mine.id).approvals == ()


async def test_opening_that_hangs_can_be_cancelled_and_its_ports_are_left_in_order():
    steps = []

    class Slow(MemoryStore):
        async def __aenter__(self):
            return self

        async def load(self):
            scope.cancel()
            await anyio.sleep(60)
            steps.append("loaded")
            return {}

        async def __aexit__(self, *_):
            await anyio.lowlevel.checkpoint()
            steps.append("left")

    with anyio.CancelScope() as scope:
        async with Orchestrator(Settings(), process=FakeProcesses(), store=Slow()):
            steps.append("opened")
    assert steps == ["left"]


async def test_orchestrator_that_failed_to_open_does_not_open_half_closed():
    class Locked(MemoryStore):
        async def load(self):
            if self.is_full:
                raise StoreError("Another host has it.")
            return {}

    store = Locked(is_full=True)
    fleet = Orchestrator(Settings(), process=FakeProcesses(), store=store)
    with pytest.raises(StoreError):
        await fleet.__aenter__()
    store.is_full = False
    with pytest.raises(AgentveraError, match="opens once"):
        async with fleet:
            pass


async def test_conversation_id_that_no_store_could_hold_costs_only_its_job():
    class Careless(FakeProcesses):
        @asynccontextmanager
        async def launch(self, start, tools):
            async with super().launch(start, tools) as agent:
                if start.prompt == "bad":
                    agent.emit(Started(uuid.uuid4()))
                yield agent

    async with Orchestrator(Settings(), process=Careless(echo), store=MemoryStore()) as fleet:
        bad = await fleet.submit(job("bad"))
        await settled()
        assert (await fleet.wait(await fleet.submit(job("good")))).text == "good"
        assert "conversation" in fleet.agent(bad).error


async def test_raters_reason_that_no_store_could_hold_is_kept_as_text():
    def rater(prompt):
        return Rating(Tier.HARD, (KeyError("cue"),))

    fleet = Orchestrator(Settings(), process=FakeProcesses(echo), store=MemoryStore(), rater=rater)
    async with fleet:
        assert (await fleet.wait(await fleet.submit(job()))).rating.reasons == ("'cue'",)


async def test_result_that_comes_while_a_reply_is_being_made_is_in_that_reply():
    class SlowWorkspace:
        async def fingerprint(self, folder):
            return ""

        async def create_worktree(self, folder, name, **_):
            return Worktree("/tree", "/tree", "oto/x", "abc123", "/repo/.git")

        async def inspect(self, worktree):
            process.agents[stuck].finish("found it after all")
            await settled()
            return worktree

        async def release(self, worktree):
            return worktree

    settings = Settings.from_mapping({"helpers": {"stop_on_hand_in": False}})
    process = FakeProcesses(abilities=Abilities(interrupt=False))
    async with Orchestrator(settings, process=process, workspace=SlowWorkspace()) as fleet:
        parent = await fleet.submit(job())
        await settled()
        tools = process.agents[parent].tools
        stuck = (await tools.spawn("Search")).helpers[0].id
        editor = (await tools.spawn("Edit", worktree=True)).helpers[0].id
        await settled()
        process.agents[stuck].emit(*[ToolCall("shell", input="grep x")] * 5)
        process.agents[editor].finish()
        await settled()
        assert (await tools.wait()).helpers[0].text == "found it after all"


async def test_full_disk_holds_an_accepted_job_for_hours_and_tells_the_user_once(monkeypatch):
    monkeypatch.setattr(run, "_DELAY_SECONDS", 0.01)
    store, clock, notifier = MemoryStore(), ManualClock(), FakeNotifier()
    ports = {"store": store, "clock": clock, "notifier": notifier}
    async with Orchestrator(Settings(), process=FakeProcesses(echo), paused=True, **ports) as fleet:
        agent_id = await fleet.submit(job())
        store.is_full = True
        with pytest.raises(StoreError):
            await fleet.resume()
        while clock.awake() < 2 * 3600:
            clock.advance(500)
            with fleet.updates() as updates:
                while not isinstance((await anext(updates)).what, Delayed):
                    pass
        assert fleet.agent(agent_id).state is State.STARTING
        store.is_full = False
        assert (await fleet.wait(agent_id)).state is State.DONE
    (alert,) = notifier.alerts
    assert "The store is full" in alert.body


@pytest.mark.parametrize("name", ["process", "store", "listener", "approve", "check", "notifier"])
def test_a_path_or_a_command_in_place_of_a_port_is_refused_at_once(name):
    with pytest.raises(ConfigError, match=f"{name} cannot be a str. Give one such as"):
        Orchestrator(Settings(), **{"process": FakeProcesses(), name: "night.db"})


@pytest.mark.parametrize(
    ("name", "kind"),
    [("process", FakeProcesses), ("store", MemoryStore), ("notifier", FakeNotifier)],
)
def test_a_ports_class_in_place_of_the_port_is_refused_at_once(name, kind):
    with pytest.raises(ConfigError, match=f"{name} cannot be a class. Give one such as"):
        Orchestrator(Settings(), **{"process": FakeProcesses(), name: kind})
