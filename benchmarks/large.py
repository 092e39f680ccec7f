"""Large inputs: a long queue, many accounts, a long prompt and a reader that lags."""

import gc
import json
import time
import tracemalloc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import anyio
import anyio.lowlevel
import attrs

from agentvera_core import Engine, Orchestrator, Settings
from agentvera_core.adapters import SqliteStore
from agentvera_core.control import offer_control
from agentvera_core.control.wire import address_of, line_of
from agentvera_core.events import Checkout, Said
from agentvera_core.testing import FakeProcesses, ManualClock

from .harness import Bench, Figures, Row, Watch, benchmark, require
from .workloads import SETTINGS, job

QUEUED = 200_000
OTHER_SETTINGS = Settings.from_mapping(
    {"scheduler": {"model": "hard", "daily_limit": 1}, "budget": {"job_minutes": 60}}
)
CALLS = (
    *("Opening", "A status of 100 jobs", "whole_status", "The whole status by the control socket"),
    *("configure", "Starting the first jobs", "clear_usage", "Closing"),
    *("A burst of submits", "Closing with no store"),
)
COLLECTION = "A full pass of Python's garbage collector"


class Stalls:
    """For each named stretch, the most CPU that the loop's thread used between two turns."""

    def __init__(self) -> None:
        self.longest: Figures = {}

    @asynccontextmanager
    async def of(self, name: str) -> AsyncIterator[None]:
        longest, last = 0.0, time.thread_time()

        async def watch() -> None:
            nonlocal longest, last
            while True:
                await anyio.sleep(0.001)
                longest, last = max(longest, time.thread_time() - last), time.thread_time()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            yield
            self.longest[name] = max(longest, time.thread_time() - last)
            tasks.cancel_scope.cancel()


async def save_queue(path: Path, count: int, clock: ManualClock) -> None:
    engine = Engine(SETTINGS, clock=clock, paused=True)
    for index in range(count):
        engine.submit(job(index), checkout=Checkout(f"/repository-{index % 2}", "main"))
    async with SqliteStore(path) as store:
        await store.commit(engine.take_changes())


async def count_status_bytes(path: Path) -> int:
    address, size = address_of(path), 0
    async with await anyio.connect_unix(address.socket) as stream:
        key = address.key_file.read_text()
        await stream.send(line_of({"key": key, "call": "status", "arguments": []}))
        async for piece in stream:
            size += len(piece)
    return size


async def with_store(stalls: Stalls, path: Path, count: int) -> None:
    await save_queue(path, count, clock := ManualClock())
    gc.collect()
    store, process = SqliteStore(path), FakeProcesses()
    fleet = Orchestrator(SETTINGS, process=process, store=store, clock=clock, paused=True)
    opened, closing = anyio.Event(), anyio.Event()

    async def host() -> None:
        async with fleet:
            opened.set()
            await closing.wait()
        closed.set()

    async with anyio.create_task_group() as tasks:
        closed = anyio.Event()
        async with stalls.of("Opening"):
            tasks.start_soon(host)
            await opened.wait()
        async with stalls.of("A status of 100 jobs"):
            require(fleet.status(limit=100).counts == {"queued": count}, "every job counted")
        async with stalls.of("whole_status"):
            status = await fleet.whole_status()
        require(len(status.agents) == count, "every job")
        del status
        async with offer_control(fleet, path), stalls.of("The whole status by the control socket"):
            require(await count_status_bytes(path) > 200 * count, "every job")
        async with stalls.of("configure"):
            await fleet.configure(OTHER_SETTINGS)
        await fleet.report_limit("claude")
        async with stalls.of("Starting the first jobs"):
            await fleet.resume()
        async with stalls.of("clear_usage"):
            await fleet.clear_usage("claude")
        require(fleet.status(limit=0).running == 1, "one start, which is the day's limit")
        began = time.thread_time()
        gc.collect()
        stalls.longest[COLLECTION] = time.thread_time() - began
        async with stalls.of("Closing"):
            closing.set()
            await closed.wait()


async def without_store(stalls: Stalls, count: int) -> None:
    fleet = Orchestrator(SETTINGS, process=FakeProcesses(), clock=ManualClock())
    closing, submitted, closed = anyio.Event(), anyio.Event(), anyio.Event()

    async def host() -> None:
        async with fleet:
            for index in range(count):
                await fleet.submit(job(index))
            submitted.set()
            await closing.wait()
        closed.set()

    async with anyio.create_task_group() as tasks:
        async with stalls.of("A burst of submits"):
            tasks.start_soon(host)
            await submitted.wait()
        async with stalls.of("Closing with no store"):
            closing.set()
            await closed.wait()
    require(set(fleet.status(limit=0).counts) == {"stopped"}, "every job stopped")


@benchmark("ms", *(Row(name, under=50) for name in (*CALLS, COLLECTION)))
def long_queue(bench: Bench) -> Figures:
    """With 200,000 jobs queued, the most CPU that the loop's thread uses between two turns of a
    task that sleeps for 1 ms, in one round. The collector is off, and has its own row: a pass over
    these jobs holds every thread, whenever Python chooses to make one."""
    stalls, count = Stalls(), bench.size(QUEUED, 10)
    gc.disable()
    try:
        anyio.run(with_store, stalls, bench.folder / "queue.db", count)
        gc.collect()
        anyio.run(without_store, stalls, count)
    finally:
        gc.enable()
    return stalls.longest


@benchmark(
    "µs",
    Row("Submit, 2,000 accounts wait", "10 accounts", within=1.5),
    Row("Reading and its records, 2,000 accounts", "Reading, 10 accounts", within=1.5),
)
def many_accounts(bench: Bench) -> Figures:
    """CPU for a call of the `Engine` and `take_changes`, while each account is at its limit and
    has a job waiting."""

    def cost(accounts: int, *, submits: bool) -> float:
        engine, calls = Engine(SETTINGS, clock=ManualClock()), bench.size(200)
        for index in range(bench.size(accounts)):
            engine.report_usage(f"team-{index}", 99)
            engine.submit(new := attrs.evolve(job(0), account=f"team-{index}"))
        engine.take_changes()
        with Watch(calls) as watch:
            for index in range(calls):
                engine.submit(new) if submits else engine.report_usage("team-0", 90 + index % 2)
                engine.take_changes()
        require(not engine.take_effects(), "no start")
        return watch.cpu

    cases = {
        "Submit, 2,000 accounts wait": partial(cost, 2000, submits=True),
        "10 accounts": partial(cost, 10, submits=True),
        "Reading and its records, 2,000 accounts": partial(cost, 2000, submits=False),
        "Reading, 10 accounts": partial(cost, 10, submits=False),
    }
    return bench.compare(cases, rounds=5)


class CountingStore(SqliteStore):
    written = 0

    async def commit(self, changes: dict) -> str | None:
        self.written += len(json.dumps(changes))
        return await super().commit(changes)

    async def save_transcripts(self, changes: dict) -> None:
        self.written += sum(len(entry or b"") for entry in changes.values())
        await super().save_transcripts(changes)


@benchmark(
    "MiB",
    Row("Given to the store for a prompt of 1 MB", under=1.1),
    Row("Kept for a reader that lags behind 600 MB", under=80),
)
def large_texts(bench: Bench) -> Figures:
    """The job with the long prompt gets a new budget, and runs to its end. The reader reads
    nothing while an agent talks; its figure is the growth of Python's heap."""

    async def prompt() -> float:
        store = CountingStore(Path(mkdtemp(dir=bench.folder), "prompt.db"))
        process = FakeProcesses(lambda agent, _: agent.finish())
        async with Orchestrator(SETTINGS, process=process, store=store, paused=True) as fleet:
            text = "Fix this. " * bench.size(100_000)
            agent_id = await fleet.submit(attrs.evolve(job(0), prompt=text))
            await fleet.set_budget(agent_id, {"minutes": 60})
            await fleet.resume()
            require((await fleet.wait(agent_id)).state == "done", "a job done")
        return store.written

    async def reader() -> float:
        process = FakeProcesses()
        async with Orchestrator(SETTINGS, process=process) as fleet:
            await fleet.submit(job(0))
            while not (agent := process.agents.get("a1")):
                await anyio.lowlevel.checkpoint()
            tracemalloc.start()
            with fleet.updates():
                for index in range(bench.size(6000)):
                    agent.emit(Said(f"{index:9} " * 10_000))
                    while not fleet.agent("a1").last_output.startswith(f"{index} "):
                        await anyio.lowlevel.checkpoint()
                kept, _ = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        return kept

    cases = {
        "Given to the store for a prompt of 1 MB": prompt,
        "Kept for a reader that lags behind 600 MB": reader,
    }
    return bench.compare(cases, rounds=1)
