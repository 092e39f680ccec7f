"""Run a TOML file of settings and jobs on the installed CLIs, with a live view.

    python examples/run_jobs.py examples/jobs.toml [--store ~/.local/state/my-host/fleet.db]

It ends when every job has ended, needs a person, or waits behind one that does.
With a store, running it again goes on where it stopped, and skips the jobs that have ended.
"""

import argparse
import hashlib
import math
import sys
import tomllib
from pathlib import Path

import anyio
import attrs
from view import outcome, show

from agentvera_core import (
    AgentStatus,
    AgentveraError,
    Job,
    JobError,
    Orchestrator,
    Reason,
    Settings,
    Source,
    State,
)
from agentvera_core.adapters import DesktopNotifier, LocalAgents, SqliteStore
from agentvera_core.testing import SCRIPTED
from agentvera_core.text import excerpt


async def read(path: Path, agents: LocalAgents) -> tuple[Settings, list[Job]]:
    """Check the whole file before any job is accepted. Folders are relative to the file."""
    document = tomllib.loads(await anyio.Path(path).read_text(encoding="utf-8-sig"))
    tables = document.pop("job", None)
    if not isinstance(tables, list):
        raise JobError("It has no jobs. Begin each with a [[job]] line.")
    jobs: list[Job] = []
    for number, table in enumerate(tables, start=1):
        try:
            job = Job.from_mapping(table)
            folder = path.parent.joinpath(await anyio.Path(job.cwd).expanduser()).absolute()
            key = job.key or hashlib.sha256(repr((table, folder)).encode()).hexdigest()
            if unknown := set(job.after) - {earlier.key for earlier in jobs}:
                raise JobError(f"after names {min(unknown)!r}, which is no key of a job above it.")
            jobs.append(attrs.evolve(job, cwd=folder, key=key))
            await agents.check(jobs[-1])
        except JobError as error:
            raise JobError(f"Job {number}: {error}") from None
    return Settings.from_mapping(document), jobs


def goes_on_by_itself(agent: AgentStatus) -> bool:
    """One that waits for another job does not: it is that job which must go on."""
    has_answered = agent.job.source is Source.USER and agent.state is State.IDLE
    needs_person = agent.attention and agent.state is not State.STOPPING  # its slot is soon free
    is_behind = any(wait.reason in (Reason.FOLDER, Reason.EARLIER_JOBS) for wait in agent.waits)
    return not (agent.state.ended or needs_person or has_answered or is_behind)


async def until_nothing_goes_on(fleet: Orchestrator) -> None:
    # A stuck job gives its slot up after this long, if it ever does.
    minutes = fleet.settings.supervisor.attention_minutes
    patience, deadline = 0 if minutes == "never" else minutes * 60 + 60, math.inf
    while going_on := list(filter(goes_on_by_itself, fleet.status().agents)):
        if all(Reason.SLOTS in (wait.reason for wait in agent.waits) for agent in going_on):
            deadline = min(deadline, anyio.current_time() + patience)
        else:
            deadline = math.inf
        if anyio.current_time() > deadline:
            return
        await anyio.sleep(0.2)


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
    left = []
    with fleet.updates() as updates:
        async with anyio.create_task_group() as tasks, fleet:
            tasks.start_soon(show, fleet, updates)
            for job in jobs:
                if not fleet.find(job.key or ""):
                    await fleet.submit(job)
            await fleet.resume()
            await until_nothing_goes_on(fleet)
            left = [agent for agent in fleet.status().agents if not agent.handed_in]
    for agent in left:  # as it stood before the closing, which with no store stops it
        print(f"Not done: {agent.id} {agent.job.name}: {excerpt(outcome(agent) or agent.state)}")
    return not left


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
