"""Run a TOML file of settings and jobs on the installed CLIs, with a live view.

    python examples/run_jobs.py examples/jobs.toml [--store ~/.local/state/my-host/fleet.db]

With a store, running it again goes on where it stopped, and skips the jobs that have ended.
"""

import argparse
import hashlib
import sys
import tomllib
from pathlib import Path

import anyio
import attrs
from view import show

from agentvera_core import AgentveraError, Job, JobError, Orchestrator, Settings, Source
from agentvera_core.adapters import DesktopNotifier, LocalAgents, SqliteStore
from agentvera_core.testing import SCRIPTED


async def read(path: Path, agents: LocalAgents) -> tuple[Settings, list[Job]]:
    """Check the whole file before any job is accepted. Folders are relative to the file."""
    document = tomllib.loads(await anyio.Path(path).read_text(encoding="utf-8-sig"))
    tables = document.pop("job", None)
    if not isinstance(tables, list):
        raise JobError("It has no jobs. Begin each with a [[job]] line.")
    jobs = []
    for number, table in enumerate(tables, start=1):
        try:
            job = Job.from_mapping(table)
            folder = path.parent.joinpath(await anyio.Path(job.cwd).expanduser()).absolute()
            key = job.key or hashlib.sha256(repr((table, folder)).encode()).hexdigest()
            jobs.append(attrs.evolve(job, cwd=folder, key=key))
            await agents.check(jobs[-1])
        except JobError as error:
            raise JobError(f"Job {number}: {error}") from None
    return Settings.from_mapping(document), jobs


async def main(path: Path, store: Path | None) -> bool:
    agents = LocalAgents(SCRIPTED)
    settings, jobs = await read(path, agents)
    fleet = Orchestrator(
        settings,
        process=agents,
        notifier=DesktopNotifier(),
        store=SqliteStore(store) if store else None,
        paused=True,  # so that the order is by class, and not by place in the file
    )
    with fleet.updates() as updates:
        async with anyio.create_task_group() as tasks, fleet:
            tasks.start_soon(show, fleet, updates)
            for job in jobs:
                if not fleet.find(job.key or ""):
                    await fleet.submit(job)
            await fleet.resume()
            for agent in fleet.status().agents:
                await fleet.wait(agent.id, until_idle=agent.job.source is Source.USER)
    return all(agent.handed_in for agent in fleet.status().agents)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run a TOML file of jobs.")
    parser.add_argument("file", type=Path)
    parser.add_argument(
        "--store", type=Path, help="keeps the queue; put it outside the jobs' folders"
    )
    options = parser.parse_args()
    try:
        sys.exit(0 if anyio.run(main, options.file, options.store) else 1)
    except* (AgentveraError, OSError, UnicodeError, tomllib.TOMLDecodeError) as problems:
        sys.exit(f"{options.file}: {problems.exceptions[0]}")
