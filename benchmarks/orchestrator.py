"""The orchestrator on SQLite, small and large. Its agents live in memory."""

import json
import random
import shutil
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import anyio
import anyio.to_thread
import attrs

from agentvera_core import Orchestrator, Source, State, SupervisorSettings
from agentvera_core.adapters import SqliteStore
from agentvera_core.events import ToolCall
from agentvera_core.server import HelperServer
from agentvera_core.server.client import Exchange, Identity
from agentvera_core.testing import FakeAgent, FakeProcesses, ManualClock

from .harness import Bench, Figures, Row, Watch, benchmark, peer, require, tenfold
from .workloads import SETTINGS, Host, job

PATIENCE = 120
WATCH_ALL = attrs.evolve(SETTINGS, supervisor=SupervisorSettings(watch="all"))
NextAgent = Callable[[], Awaitable[FakeAgent]]


class Saved:
    """A store of jobs: half are done, three were starting when the host died, the rest wait."""

    def __init__(self, bench: Bench, count: int) -> None:
        self.count = count = bench.size(count, 10)
        self._folder, host = Path(mkdtemp(dir=bench.folder)), Host(count // 2 - 3)
        for index in range(count // 2):
            if index % 400 == 0:
                host.next_day()
            host.cycle(job(index))
        self._now = host.clock.now()

        async def save() -> None:
            async with SqliteStore(self._folder / "saved.db") as store:
                await store.commit(host.engine.take_changes())

        anyio.run(save)

    def fleet(self, process: FakeProcesses) -> Orchestrator:
        """On a fresh copy of the store, paused. Its clock stands still, so polling would hang."""
        store = SqliteStore(shutil.copy(self._folder / "saved.db", mkdtemp(dir=self._folder)))
        clock = ManualClock(self._now)
        return Orchestrator(WATCH_ALL, process=process, store=store, clock=clock, paused=True)

    @asynccontextmanager
    async def playing(self) -> AsyncIterator[tuple[Orchestrator, NextAgent]]:
        """The fleet, and a wait for the next agent to get a prompt."""
        send, receive = anyio.create_memory_object_stream(100)

        def on_prompt(agent: FakeAgent, _: str) -> None:
            if len(agent.prompts) == 1:
                send.send_nowait(agent)

        with send, receive, anyio.fail_after(PATIENCE):
            async with self.fleet(FakeProcesses(on_prompt)) as fleet:
                yield fleet, receive.receive


@benchmark("ms", tenfold("400 jobs through the Orchestrator", "40 jobs"))
def jobs(bench: Bench) -> Figures:
    """Wall time to submit, run and wait for them all, 3 at a time, with agents that answer at
    once."""

    async def run(count: int) -> float:
        batch = [job(index) for index in range(bench.size(count))]
        store = SqliteStore(Path(mkdtemp(dir=bench.folder), "jobs.db"))
        process = FakeProcesses(lambda agent, _: agent.finish())
        async with Orchestrator(SETTINGS, process=process, store=store) as fleet:
            with Watch() as watch, anyio.fail_after(PATIENCE):
                ids = [await fleet.submit(each) for each in batch]
                results = [await fleet.wait(each) for each in ids]
        require(all(each.state is State.DONE for each in results), "jobs done")
        return watch.wall

    cases = {"400 jobs through the Orchestrator": partial(run, 400), "40 jobs": partial(run, 40)}
    return bench.compare(cases, rounds=5)


async def settle() -> None:
    """For an uneven time, so that no poll could keep in step with the samples."""
    await anyio.sleep(random.uniform(0.01, 0.03))


async def repeat_to_interrupt(fleet: Orchestrator, next_agent: NextAgent) -> float:
    agent_id = await fleet.submit(job(0, Source.USER))
    agent, interrupted = await next_agent(), anyio.Event()
    call = ToolCall("shell", "Bash", "pytest -x", "1 failed, 41 passed", failed=True)

    async def interrupt() -> None:
        interrupted.set()

    agent.interrupt = interrupt
    agent.emit(*[call] * 4)
    await settle()
    require(not interrupted.is_set(), "no interrupt before the fifth repeat")
    began = time.perf_counter()
    agent.emit(call)
    await interrupted.wait()
    delay = time.perf_counter() - began
    await fleet.stop(agent_id)
    return delay


async def hand_in_to_wait(fleet: Orchestrator, next_agent: NextAgent) -> float:
    peer("mcp")
    call = {"name": "wait_agent", "arguments": {}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
    times = []

    def wait(identity: Identity) -> None:
        answer = Exchange(identity, request.encode()).answer()
        times.append(time.perf_counter())
        require("Found it." in answer["result"]["content"][0]["text"], "the helper's result")

    async with (
        fleet.attach(job(0)) as parent,
        HelperServer() as server,
        server.grant(parent.tools) as grant,
        anyio.create_task_group() as tasks,
    ):
        await parent.tools.spawn("Find the cause.")
        helper = await next_agent()
        tasks.start_soon(anyio.to_thread.run_sync, wait, Identity.from_environment(grant.variables))
        await anyio.sleep(0.05)  # for the request to arrive
        await settle()
        times.append(time.perf_counter())
        helper.finish("Found it.")
    return times[1] - times[0]


@benchmark(
    "ms",
    Row("Fifth repeat to interrupt, 10 jobs", under=20),
    Row("Fifth repeat to interrupt, 10,000 jobs", under=20),
    Row("Hand-in to wait_agent returning, 10 jobs", under=20),
    Row("Hand-in to wait_agent returning, 10,000 jobs", under=20),
)
def delays(bench: Bench) -> Figures:
    """Wall time from the agent's event, with the save before acting, as the median of 11: a minimum
    would hide polling. `wait_agent` is called over HTTP, on the real server."""

    async def median(saved: Saved, delay: Callable) -> float:
        async with saved.playing() as fleet_and_agents:
            samples = [await delay(*fleet_and_agents) for _ in range(bench.size(11, 1))]
        return statistics.median(samples)

    cases = {}
    for count in (10, 10_000):
        run = partial(median, Saved(bench, count))
        cases[f"Fifth repeat to interrupt, {count:,} jobs"] = partial(run, repeat_to_interrupt)
        cases[f"Hand-in to wait_agent returning, {count:,} jobs"] = partial(run, hand_in_to_wait)
    return bench.compare(cases, rounds=2)


def on_saved_jobs(bench: Bench, what: str, case: Callable) -> Figures:
    cases = {f"{what} {n:,} jobs": partial(case, Saved(bench, n)) for n in (1000, 10_000)}
    return bench.compare(cases, rounds=5)


@benchmark("ms", tenfold("Status of 10,000 jobs", "Status of 1,000 jobs"))
def status(bench: Bench) -> Figures:
    """CPU for `Orchestrator.status()`. Half of the jobs are done and half wait."""

    async def look(saved: Saved) -> float:
        async with saved.fleet(FakeProcesses()) as fleet:
            with Watch() as watch:
                agents = fleet.status().agents
        require(len(agents) == saved.count, "every job")
        return watch.cpu

    return on_saved_jobs(bench, "Status of", look)


@benchmark("ms", tenfold("Recovery of 10,000 jobs", "Recovery of 1,000 jobs"))
def recovery(bench: Bench) -> Figures:
    """Wall time to open an orchestrator on a store of the same jobs."""

    async def reopen(saved: Saved) -> float:
        closed = saved.fleet(FakeProcesses())
        watch = Watch().start()
        async with closed as fleet:
            watch.stop()
            require(len(fleet.status().agents) == saved.count, "every job")
        return watch.wall

    return on_saved_jobs(bench, "Recovery of", reopen)
