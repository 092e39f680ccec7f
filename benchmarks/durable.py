"""Accepting jobs onto the disk, against huey. Point TMPDIR at a real disk, not at memory."""

import json
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import anyio

from agentvera_core import Engine, Orchestrator, SystemClock
from agentvera_core.adapters import SqliteStore
from agentvera_core.testing import FakeProcesses

from .harness import Bench, Figures, Row, Watch, benchmark, peer, require
from .workloads import SETTINGS, job


@benchmark(
    "µs",
    Row("Orchestrator.submit, one by one", "huey's storage"),
    Row("Orchestrator.submit, a burst of 1,000", "huey's storage"),
    Row("Orchestrator.submit, one by one", "a call of a huey task"),
    Row("SqliteStore.commit, one by one", "huey's storage"),
    Row("SqliteStore.commit, 1,000 at once", "huey's storage"),
)
def submit(bench: Bench) -> Figures:
    """Wall time per job for 1,000 jobs into a new SQLite file, synced before each call returns. The
    orchestrator is paused, and a burst is one task a job. huey has no call for a burst. Its storage
    is handed ready bytes, while a call of its task serialises the job, as ours does."""
    jobs = [job(index) for index in range(bench.size(1000))]
    fields = [{"source": each.source, "agent": each.agent, "prompt": each.prompt} for each in jobs]

    def new_file() -> Path:
        return Path(mkdtemp(dir=bench.folder), "jobs.db")

    def fleet_on(path: Path) -> Orchestrator:
        return Orchestrator(SETTINGS, process=FakeProcesses(), store=SqliteStore(path), paused=True)

    async def require_saved(path: Path) -> None:
        async with fleet_on(path) as fleet:
            require(len(fleet.status().agents) == len(jobs), "every job on disk")

    async def through_orchestrator(burst: bool) -> float:
        async with fleet_on(path := new_file()) as fleet:
            with Watch(len(jobs)) as watch:
                async with anyio.create_task_group() as tasks:
                    for each in jobs:
                        if burst:
                            tasks.start_soon(fleet.submit, each)
                        else:
                            await fleet.submit(each)
        await require_saved(path)
        return watch.wall

    async def through_store(burst: bool) -> float:
        engine, commits = Engine(SETTINGS, clock=SystemClock(), paused=True), []
        for each in jobs:
            engine.submit(each)
            if not burst or each is jobs[-1]:
                commits.append(engine.take_changes())
        async with SqliteStore(path := new_file()) as store:
            with Watch(len(jobs)) as watch:
                for changes in commits:
                    await store.commit(changes)
        await require_saved(path)
        return watch.wall

    def through_huey(as_task: bool) -> float:
        huey = peer("huey").SqliteHuey(filename=str(new_file()))
        enqueue = huey.task(name="job")(lambda job: None) if as_task else huey.storage.enqueue
        payloads = fields if as_task else [json.dumps(each).encode() for each in fields]
        with closing(huey.storage):
            with Watch(len(jobs)) as watch:
                for index, payload in enumerate(payloads):
                    enqueue(payload, priority=index % 3)
            require(huey.pending_count() == len(jobs), "every job on disk")
            require(huey.storage.conn.execute("PRAGMA synchronous").fetchone() == (2,), "syncing")
        return watch.wall

    cases = {
        "Orchestrator.submit, one by one": partial(through_orchestrator, burst=False),
        "Orchestrator.submit, a burst of 1,000": partial(through_orchestrator, burst=True),
        "SqliteStore.commit, one by one": partial(through_store, burst=False),
        "SqliteStore.commit, 1,000 at once": partial(through_store, burst=True),
        "huey's storage": partial(through_huey, as_task=False),
        "a call of a huey task": partial(through_huey, as_task=True),
    }
    return bench.compare(cases, rounds=7)
