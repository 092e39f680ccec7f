"""What a shared queue on Temporal adds to a job, and how many machines it could serve.

The server is Temporal's development one, on disk, and shares this computer with the workers.
"""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import attrs

from agentvera_core import Job, Spend, State

from .harness import Bench, Figures, MissingPeer, Row, benchmark, peer, require

JOB = Job("Tidy up", source="automation", agent="any", access="full", worktree=True)
FLEET, ONE_HOST = "a fleet of three workers", "one Orchestrator"
CROWDS = {f"{count} machines": count for count in (20, 35, 50)}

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


@benchmark("ms", *map(Row, CROWDS))
def fleet_exchange(bench: Bench) -> Figures:
    """How long a busy machine's exchange with the queue takes, at the 99th percentile: a query,
    asked again if the server turns it away, and a report. Each pretended machine makes ten, at a
    real one's pace."""

    async def case(count: int) -> float:
        exchange = peer("agentvera_core.temporal.exchange")
        pause, seconds = 0 if bench.tiny else exchange.EVERY_SECONDS, []
        async with _cluster(bench, "one") as cluster:
            fleet = exchange.Connection(cluster.client, "default")
            (real,) = (await cluster.fleet.status()).machines

            async def is_answered(name: str) -> bool:
                with suppress(exchange.RPCError):
                    return await fleet.ask_queue(exchange.QueueWorkflow.briefing, name)
                return False

            async def be_machine(number: int) -> None:
                machine = attrs.evolve(real, name=f"machine-{number}")
                spent = {f"{number}{job}#1": Spend(1, 1) for job in "abc"}
                await asyncio.sleep(pause * number / count)
                for _ in range(bench.size(10)):
                    began = time.perf_counter()
                    while not await is_answered(machine.name):  # noqa: ASYNC110
                        await asyncio.sleep(pause)
                    await fleet.tell_queue("report", exchange.Report(machine, spent, ()))
                    seconds.append(time.perf_counter() - began)
                    await asyncio.sleep(pause)

            await asyncio.gather(*map(be_machine, range(count)))
            require(len((await cluster.fleet.status()).machines) == count + 1, "each machine")
        return statistics.quantiles(seconds, n=100, method="inclusive")[-1]

    cases = {name: partial(case, bench.size(count)) for name, count in CROWDS.items()}
    return bench.compare(cases, rounds=1)
