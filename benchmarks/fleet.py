"""What a shared queue on Temporal adds to a job, and how many machines it could serve.

The server is Temporal's development one, on disk, and shares this computer with the workers.
"""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import attrs

from agentvera_core import Job, Spend, State

from .harness import Bench, Figures, MissingPeer, Row, benchmark, peer, require

JOB = Job("Tidy up", source="automation", agent="any", access="full", worktree=True)
FLEET, ONE_HOST = "a fleet of three workers", "one Orchestrator"

RunJob = Callable[[], Awaitable[Any]]


@asynccontextmanager
async def _cluster(bench: Bench, *workers: str) -> AsyncIterator[Any]:
    support = peer("tests.support.cluster")
    if not support.TEMPORAL:
        raise MissingPeer("make install-temporal has not been run")
    async with support.new_cluster(Path(mkdtemp(dir=bench.folder)), on_disk=True) as cluster:
        await cluster.configure({"daily_limit": 1500})
        await cluster.start_quick_workers(*workers)
        yield cluster


async def _in_fleet(bench: Bench, timed: Callable[[RunJob], Awaitable[float]]) -> float:
    async with _cluster(bench, *("one", "two", "three")[: bench.size(3, 1)]) as cluster:

        async def run_job() -> Any:
            return await cluster.fleet.wait(await cluster.fleet.submit(JOB, repository="app"))

        return await timed(run_job)


async def _on_one_host(bench: Bench, timed: Callable[[RunJob], Awaitable[float]]) -> float:
    quick_host = peer("tests.support.quick_workers").quick_host
    async with quick_host(Path(mkdtemp(dir=bench.folder), "store.db")) as host:
        await host.configure(host.settings.updated({"scheduler": {"daily_limit": 500}}))

        async def run_job() -> Any:
            return await host.wait(await host.submit(JOB))

        return await timed(run_job)


def _both(bench: Bench, timed: Callable[[RunJob], Awaitable[float]]) -> Figures:
    cases = {FLEET: partial(_in_fleet, bench, timed), ONE_HOST: partial(_on_one_host, bench, timed)}
    return bench.compare(cases, rounds=1)


@benchmark("ms", Row(FLEET, ONE_HOST))
def fleet_delay(bench: Bench) -> Figures:
    """From `submit` until `wait` returns, for one job at a time: the median of 30. Its agent and
    worktree live in memory, and it hands in at once."""

    async def timed(run_job: RunJob) -> float:
        seconds = []
        for _ in range(bench.size(30)):
            began = time.perf_counter()
            require((await run_job()).state is State.DONE, "a job that is done")
            seconds.append(time.perf_counter() - began)
        return statistics.median(seconds)

    return _both(bench, timed)


@benchmark("ms", Row(FLEET, ONE_HOST))
def fleet_throughput(bench: Bench) -> Figures:
    """Wall time for each of 400 such jobs, submitted at once. Its inverse is the jobs a second."""

    async def timed(run_job: RunJob) -> float:
        count, began = bench.size(400), time.perf_counter()
        results = await asyncio.gather(*(run_job() for _ in range(count)))
        require({each.state for each in results} == {State.DONE}, "jobs that are done")
        return (time.perf_counter() - began) / count

    return _both(bench, timed)


@benchmark("ms", Row("an exchange with the queue"))
def fleet_exchange(bench: Bench) -> Figures:
    """Wall time for each of 2,000 exchanges, by 100 pretended machines that never pause. A busy
    machine makes one every two seconds: a query, and then a report."""

    async def case() -> float:
        connection = peer("agentvera_core.temporal.connection")
        messages = peer("agentvera_core.temporal.messages")
        machines, rounds = bench.size(100), bench.size(20)
        async with _cluster(bench, "one") as cluster:
            fleet = connection.Connection(cluster.client, "default")
            (real,) = (await cluster.fleet.status()).machines

            async def be_machine(name: str) -> None:
                machine = attrs.evolve(real, name=name)
                report = messages.Report(machine, {f"{name}#{n}": Spend(1, 1) for n in "abc"}, ())
                for _ in range(rounds):
                    await fleet.ask_queue(connection.QueueWorkflow.briefing, name)
                    await fleet.tell_queue("report", report)

            began = time.perf_counter()
            await asyncio.gather(*(be_machine(f"machine-{n}") for n in range(machines)))
            seconds = time.perf_counter() - began
            require(len((await cluster.fleet.status()).machines) == machines + 1, "each machine")
        return seconds / (machines * rounds)

    return bench.compare({"an exchange with the queue": case}, rounds=1)
