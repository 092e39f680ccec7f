"""A long queue never holds the loop, and long texts are bounded in bytes."""

import gc
import json
import threading
from collections import UserDict
from contextlib import asynccontextmanager
from functools import partial

import anyio
import anyio.lowlevel
import pytest
from anyio.to_thread import run_sync

from agentvera_core import ConfigError, Engine, Orchestrator, Settings, State
from agentvera_core.adapters import SqliteStore
from agentvera_core.command.looking import look, named
from agentvera_core.command.view import dashboard
from agentvera_core.control import Host, offer_control
from agentvera_core.engine import status
from agentvera_core.events import Exited, Said, ToolCall, Worktree
from agentvera_core.policy import rate_difficulty
from agentvera_core.runtime import driver, orchestrator, stream, worktrees
from agentvera_core.testing import (
    FakeNotifier,
    FakeProcesses,
    ManualClock,
    MemoryStore,
    MemoryTranscripts,
)
from agentvera_core.updates import Missed
from tests.support.scenario import job
from tests.support.steps import counting_steps

pytestmark = pytest.mark.anyio

QUEUED = 600


@pytest.fixture(autouse=True)
def opening_has_no_large_fixed_cost(monkeypatch):
    monkeypatch.setattr(orchestrator, "defer_ctrl_c", lambda: None)


@asynccontextmanager
async def never_held():
    """No turn of the loop may take as many steps as a walk over the queue would."""
    longest = last = 0

    async def watch():
        nonlocal longest, last
        while True:
            longest, last = max(longest, steps.count - last), steps.count
            await anyio.lowlevel.checkpoint()

    with counting_steps() as steps:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            yield
            tasks.cancel_scope.cancel()
    assert 0 < max(longest, steps.count - last) < 20 * QUEUED


async def saved_queue(tmp_path, **fields):
    engine = Engine(Settings(), clock=ManualClock(), paused=True)
    for index in range(QUEUED):
        engine.submit(job(key=f"job-{index}", **fields))
    async with SqliteStore(tmp_path / "fleet.db") as store:
        await store.commit(engine.take_changes())
    return store


async def test_opening_and_the_whole_status_let_the_loop_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(status, "_AGENTS_A_PART", 20)
    store, threads = await saved_queue(tmp_path), set()

    def rater(prompt):
        threads.add(("rater", threading.get_ident()))
        return rate_difficulty(prompt)

    def listener(update):
        threads.add(("listener", threading.get_ident()))

    ports = {"process": FakeProcesses(), "store": store, "clock": ManualClock()}
    fleet = Orchestrator(Settings(), **ports, rater=rater, listener=listener)
    async with fleet:
        assert threads == {(name, threading.get_ident()) for name in ("rater", "listener")}
    fleet = Orchestrator(Settings(), **ports, paused=True)
    async with never_held(), fleet:
        whole = await fleet.whole_status()
    assert (len(whole.agents), whole) == (QUEUED, fleet.status())


async def test_large_store_and_its_clock_are_asked_in_the_loops_thread_alone():
    engine, threads = Engine(Settings(), clock=ManualClock(), paused=True), set()
    for _ in range(QUEUED):
        engine.submit(job())

    def noted(answer):
        threads.add(threading.get_ident())
        return answer

    class Clock(ManualClock):
        def now(self):
            return noted(super().now())

        def awake(self):
            return noted(super().awake())

    class View(UserDict):
        def __getitem__(self, key):
            return noted(self.data[key])

    class Store(MemoryStore):
        async def load(self):
            return View(engine.take_changes())

    clock = Clock()
    async with Orchestrator(
        Settings(), process=FakeProcesses(), store=Store(), clock=clock, paused=True
    ) as fleet:
        clock.advance(60)
        seen = fleet.status(limit=0)
    assert (seen.at, seen.counts) == (clock.now(), {State.QUEUED: QUEUED})
    assert threads == {threading.get_ident()}


async def test_cancelled_opening_of_a_large_store_loses_and_spends_nothing(tmp_path):
    store, process = await saved_queue(tmp_path), FakeProcesses()
    with anyio.CancelScope() as scope:
        ports = {"process": process, "store": store, "clock": ManualClock()}
        async with Orchestrator(Settings(), **ports, listener=lambda _: scope.cancel()):
            await anyio.sleep_forever()
    async with Orchestrator(Settings(), **ports, paused=True) as fleet:
        seen = fleet.status(limit=0)
    assert (seen.counts, seen.started_today, process.agents) == ({State.QUEUED: QUEUED}, 0, {})


async def test_closing_a_long_queue_with_no_store_alerts_nobody_and_leaves_no_pause(monkeypatch):
    monkeypatch.setattr(driver, "_STOPPED_AT_ONCE", 2)
    notifier, process = FakeNotifier(), FakeProcesses()
    fleet = Orchestrator(Settings(), process=process, notifier=notifier, clock=ManualClock())
    async with fleet:
        first = await fleet.submit(job())
        for _ in range(4):
            await fleet.submit(job(after=first))
        await anyio.wait_all_tasks_blocked()
        process.agents[first].emit(Exited(code=1))
        await anyio.wait_all_tasks_blocked()
        assert fleet.agent(first).state is State.QUEUED  # again, and so later than the others
    seen = fleet.status()
    assert (seen.counts, notifier.alerts, seen.paused) == ({State.STOPPED: 5}, [], False)


async def test_burst_of_submits_and_closing_with_no_store_let_the_loop_turn(monkeypatch):
    monkeypatch.setattr(driver, "_STOPPED_AT_ONCE", 10)
    notifier = FakeNotifier()
    fleet = Orchestrator(Settings(), process=FakeProcesses(), notifier=notifier, paused=True)
    async with never_held(), fleet:
        for index in range(QUEUED):
            await fleet.submit(job(after=f"a{index}" if index else ()))
    assert (fleet.status(limit=0).counts, notifier.alerts) == ({State.STOPPED: QUEUED}, [])


async def test_socket_gives_the_whole_or_a_part_and_the_command_asks_for_a_part(tmp_path):
    store = await saved_queue(tmp_path)
    fleet = Orchestrator(
        Settings(), process=FakeProcesses(), store=store, clock=ManualClock(), paused=True
    )
    async with fleet, offer_control(fleet, store.path):
        host = Host(store.path)
        await fleet.stop("a590")
        assert await run_sync(host.status) == fleet.status()
        assert await run_sync(partial(host.status, limit=2)) == fleet.status(limit=2)
        with pytest.raises(ConfigError, match="limit of 1000"):
            await run_sync(partial(host.status, states=["queued"]))
        seen, _ = await run_sync(look, store.path, ["a600", "job-598"])
    assert [named(seen, name).id for name in ("a590", "a600", "job-598")] == [
        "a590",
        "a600",
        "a599",
    ]
    assert dashboard(seen, 200).plain.endswith("and 97 more")


async def test_many_folders_are_resolved_off_the_loop_and_none_is_overlooked(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "used")
    async with Orchestrator(Settings(), process=FakeProcesses(), paused=True) as fleet:
        for name in [*range(QUEUED), "link/inner"]:
            await fleet.submit(job(cwd=tmp_path / str(name)))
        names, trees = ("used", "later", "use"), worktrees.Worktrees(None, fleet._services.engine)
        async with never_held():
            is_in_use = await trees._test_of_use()
            await fleet.submit(job(cwd=tmp_path / "later"))
            found = [is_in_use(Worktree(*[str(tmp_path / name)] * 5)) for name in names]
    assert found == [True, True, False]


@pytest.mark.parametrize("is_inside", [False, True])
async def test_reader_that_lags_is_bounded_in_bytes_and_reads_on_afterwards(monkeypatch, is_inside):
    monkeypatch.setattr(stream, "MAX_UNREAD_BYTES", 200_000)
    chatter, process = [Said(f"{line:9} " * 1000) for line in range(100)], FakeProcesses()
    async with Orchestrator(Settings(), process=process) as fleet:
        agent_id = await fleet.submit(job())
        await anyio.wait_all_tasks_blocked()
        with fleet.enter(agent_id) if is_inside else fleet.updates() as updates:
            process.agents[agent_id].emit(*chatter)
            await anyio.wait_all_tasks_blocked()
            kept = []
            while not isinstance(what := (await anext(updates)).what, Missed):
                kept += [what] * isinstance(what, Said)
            process.agents[agent_id].emit(Said("Still here."))
            assert (await anext(updates)).what == Said("Still here.")
    assert kept == chatter[: 100 - what.count]
    assert 20 <= len(kept) <= 20 + stream._UNWEIGHED


async def test_prompt_is_not_saved_again_with_the_transcript():
    store, transcripts, prompt = MemoryStore(), MemoryTranscripts(), "Fix this. " * 30_000
    process = FakeProcesses(lambda agent, _: agent.finish())
    async with Orchestrator(
        Settings(), process=process, store=store, transcripts=transcripts
    ) as fleet:
        await fleet.wait(await fleet.submit(job(prompt)))
    saved = len(json.dumps(await store.load())) + sum(map(len, transcripts.entries.values()))
    assert len(prompt) < saved < 1.1 * len(prompt)


async def test_a_long_conversation_adds_nothing_for_the_garbage_collector_to_visit():
    process = FakeProcesses()
    async with Orchestrator(Settings(), process=process) as fleet:
        agent_id = await fleet.submit(job())
        await anyio.wait_all_tasks_blocked()
        gc.collect()
        before = len(gc.get_objects())
        for n in range(900):
            process.agents[agent_id].emit(Said(f"Step {n}"))
            process.agents[agent_id].emit(ToolCall("read", "Read", f"{n}.py", f"x = {n}", False))
            await anyio.wait_all_tasks_blocked()
        gc.collect()

        assert len(gc.get_objects()) - before < 900
        assert [update.what for update in fleet.conversation(agent_id)[-2:]] == [
            Said("Step 899"),
            ToolCall("read", "Read", "899.py", "x = 899", False),
        ]
