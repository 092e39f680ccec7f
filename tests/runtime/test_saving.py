"""What the host and the user are told when the store fails, repairs itself or is lost."""

import contextlib

import anyio
import pytest
from anyio import wait_all_tasks_blocked as settled

from agentvera_core import Orchestrator, Settings, State
from agentvera_core.errors import DeliveryError, StoreError, StoreLost
from agentvera_core.events import Spent, Worktree
from agentvera_core.ports import MinutesOnly
from agentvera_core.runtime import rounds, saver
from agentvera_core.testing import FakeNotifier, FakeProcesses, ManualClock, MemoryStore
from tests.support.scenario import job

pytestmark = pytest.mark.anyio


class UnsteadyStore(MemoryStore):
    is_lost = False
    repair = None
    commits = 0

    async def commit(self, changes):
        self.commits += 1
        if self.is_lost:
            raise StoreLost("Another host has the lock.")
        await super().commit(changes)
        repair, self.repair = self.repair, None
        return repair


class Trees:
    def __init__(self):
        self.released = []

    async def fingerprint(self, folder):
        return ""

    async def create_worktree(self, folder, name, **_):
        return Worktree("/tree", "/tree", "oto/x", "abc123", "/repo/.git")

    async def release(self, worktree):
        self.released.append(worktree)
        return worktree


@pytest.fixture
def quick_rechecks(monkeypatch):
    monkeypatch.setattr(rounds, "ROUND_SECONDS", 0.01)
    monkeypatch.setattr(saver, "_RETRY_SECONDS", 0.01)


async def eventually(condition):
    while not condition():  # noqa: ASYNC110
        await anyio.sleep(0.005)


async def test_only_minutes_may_go_unsynced(quick_rechecks):
    commits, clock = [], ManualClock()

    class Noting(MemoryStore):
        async def commit(self, changes):
            commits.append(changes)
            await super().commit(changes)

    def unsynced():
        return [changes for changes in commits if isinstance(changes, MinutesOnly) and changes]

    process = FakeProcesses()
    async with Orchestrator(Settings(), process=process, store=Noting(), clock=clock) as fleet:
        agent_id = await fleet.submit(job())
        await eventually(lambda: fleet.agent(agent_id).state is State.WORKING)
        for _ in range(20):  # among the rounds
            process.agents[agent_id].emit(Spent(tokens=10))
            await fleet.message(agent_id, "Also this")
            await anyio.sleep(0.003)
        assert unsynced() == []

        clock.advance(60)
        await eventually(unsynced)
        assert unsynced()[0][f"agent/{agent_id}"]["spent"] == {"tokens": 200, "minutes": 1}


CHANGES = {
    "stop": lambda fleet, id: fleet.stop(id),
    "message": lambda fleet, id: fleet.message(id, "Also this"),
    "pause": lambda fleet, id: fleet.pause(),
    "resume": lambda fleet, id: fleet.resume(),
    "configure": lambda fleet, id: fleet.configure(Settings()),
    "report_usage": lambda fleet, id: fleet.report_usage("claude", 10),
    "report_limit": lambda fleet, id: fleet.report_limit("claude"),
    "clear_usage": lambda fleet, id: fleet.clear_usage("claude"),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_change_that_cannot_be_saved_raises(change):
    store = MemoryStore()
    async with Orchestrator(Settings(), process=FakeProcesses(), store=store) as fleet:
        agent_id = await fleet.submit(job())
        await settled()
        store.is_full = True
        with pytest.raises(StoreError, match=r"a restart would lose it.*full"):
            await CHANGES[change](fleet, agent_id)


async def test_stop_that_was_not_saved_holds_and_is_saved_when_the_store_works_again():
    store, process = MemoryStore(), FakeProcesses()
    async with Orchestrator(Settings(), process=process, store=store) as fleet:
        agent_id = await fleet.submit(job())
        await settled()
        store.is_full = True
        with pytest.raises(StoreError):
            await fleet.stop(agent_id)
        assert not process.agents[agent_id].is_running
        store.is_full = False
    async with Orchestrator(Settings(), process=process, store=store) as fleet:
        assert fleet.agent(agent_id).state is State.STOPPED


async def test_helper_tools_raise_too_and_an_unsaved_helper_never_starts():
    store, process = MemoryStore(), FakeProcesses()
    async with Orchestrator(Settings(), process=process, store=store) as fleet:
        parent = await fleet.submit(job())
        await settled()
        tools = process.agents[parent].tools
        helper = (await tools.spawn("Search")).helpers[0].id
        await settled()
        store.is_full = True
        for change in (tools.spawn("More"), tools.message(helper, "Hurry"), tools.stop(helper)):
            with pytest.raises(StoreError):
                await change
        store.is_full = False
        assert [each.id for each in (await tools.status()).helpers] == [helper]
    assert list(process.agents) == [parent, helper]


async def test_agent_that_cannot_be_saved_is_not_attached():
    store = MemoryStore(is_full=True)
    async with Orchestrator(Settings(), process=FakeProcesses(), store=store) as fleet:
        with pytest.raises(StoreError):
            async with fleet.attach(job()):
                pytest.fail("It was attached.")


async def test_user_is_told_once_of_a_store_that_keeps_failing(quick_rechecks, monkeypatch):
    monkeypatch.setattr(saver, "_ALERT_AFTER_SECONDS", 0.02)
    store, notifier = UnsteadyStore(is_full=True), FakeNotifier()
    ports = {"store": store, "notifier": notifier}
    async with Orchestrator(Settings(), process=FakeProcesses(), **ports) as fleet:
        with pytest.raises(StoreError):
            await fleet.pause()
        await eventually(lambda: store.commits > 10)
    assert [alert.title for alert in notifier.alerts] == [
        "The store cannot be written",
        "The store could not be written at closing",
    ]


async def test_store_that_never_answers_is_an_error(monkeypatch):
    class Silent(MemoryStore):
        async def commit(self, changes):
            await anyio.sleep_forever()

    monkeypatch.setattr(saver, "_COMMIT_SECONDS", 0.01)
    async with Orchestrator(Settings(), process=FakeProcesses(), store=Silent()) as fleet:
        with pytest.raises(StoreError, match="no answer"):
            await fleet.submit(job())


async def test_repair_is_told_in_its_place_among_the_other_alerts():
    store, clock = UnsteadyStore(), ManualClock()
    notifier = FakeNotifier(failures=[DeliveryError("offline")])
    ports = {"process": FakeProcesses(), "store": store, "notifier": notifier, "clock": clock}
    async with Orchestrator(Settings(), **ports) as fleet:
        await fleet.report_limit("one")
        store.repair = "It was deleted, and is written again."
        await fleet.pause()
        await settled()
        clock.advance(5)
        await settled()
    async with Orchestrator(Settings(), **ports):
        await settled()
    (alert,) = notifier.alerts
    assert alert.title == "2 alerts"
    assert alert.body.endswith("It was deleted, and is written again.")


async def test_repair_at_closing_is_told_too():
    store, notifier = UnsteadyStore(), FakeNotifier()
    async with Orchestrator(Settings(), process=FakeProcesses(), store=store, notifier=notifier):
        await settled()
        store.repair = "Written again."
    assert [alert.body for alert in notifier.alerts] == ["Written again."]


async def test_quiet_host_that_lost_its_store_ends_its_runs_and_says_so(quick_rechecks):
    store, process, notifier, trees = UnsteadyStore(), FakeProcesses(), FakeNotifier(), Trees()
    fleet = Orchestrator(
        Settings(), process=process, store=store, notifier=notifier, workspace=trees
    )
    with pytest.raises(StoreLost, match="Another host"):
        async with fleet:
            agent_id = await fleet.submit(job(worktree=True))
            await eventually(lambda: agent_id in process.agents)
            agent = process.agents[agent_id]
            await eventually(lambda: agent.prompts)
            await agent.tools.spawn("Edit", worktree=True)
            await eventually(lambda: process.agents["a2"].prompts if "a2" in process.agents else 0)
            store.is_lost = True
            await anyio.sleep_forever()
    assert [agent.is_running for agent in process.agents.values()] == [False, False]
    assert trees.released == []
    assert ["Another host has the lock." in alert.body for alert in notifier.alerts].count(
        True
    ) == 1
    for call in (fleet.submit(job()), fleet.pause(), fleet.wait(agent_id)):
        with pytest.raises(StoreLost):
            await call


@pytest.mark.parametrize("is_caught", [False, True])
@pytest.mark.parametrize("change", ["submit", *CHANGES])
async def test_call_that_finds_the_store_lost_raises_and_so_does_the_block(change, is_caught):
    store, process, raised = UnsteadyStore(), FakeProcesses(), []
    call = CHANGES.get(change, lambda fleet, _: fleet.submit(job()))
    with pytest.raises(StoreLost):
        async with Orchestrator(Settings(), process=process, store=store, paused=True) as fleet:
            agent_id = await fleet.submit(job())
            store.is_lost, commits = True, store.commits
            with contextlib.suppress(*[StoreLost] * is_caught):
                try:
                    await call(fleet, agent_id)
                except StoreLost as error:
                    raised.append(error)
                    raise
    assert (len(raised), process.agents, store.commits) == (1, {}, commits + 1)


async def test_store_lost_during_set_up_launches_nothing():
    class Slow(FakeProcesses):
        async def run_command(self, *args, **kwargs):
            store.is_lost = True
            return await super().run_command(*args, **kwargs)

    store, process = UnsteadyStore(), Slow()
    with pytest.raises(StoreLost):
        async with Orchestrator(Settings(), process=process, store=store) as fleet:
            await fleet.wait(await fleet.submit(job(setup="make")))
    assert process.agents == {}


async def test_host_with_nothing_running_leaves_its_store_alone(quick_rechecks):
    store = UnsteadyStore()
    async with Orchestrator(Settings(), process=FakeProcesses(), store=store, paused=True) as fleet:
        await fleet.submit(job())
        commits = store.commits
        await anyio.sleep(0.05)
        assert store.commits == commits


async def test_own_files_reach_the_process_port_and_the_workspace():
    class Protecting(FakeProcesses):
        def protect(self, paths):
            self.protected = list(paths)

    class Store(MemoryStore):
        own_files = ("/night/fleet.db", "/night/fleet.db-wal")

    def listener(update):
        pass

    listener.own_files = ["/night/night.jsonl"]
    process, workspace = Protecting(), Protecting()
    ports = {"process": process, "workspace": workspace, "store": Store(), "listener": listener}
    async with Orchestrator(Settings(), **ports):
        assert process.protected == workspace.protected == [*Store.own_files, *listener.own_files]
