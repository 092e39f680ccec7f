"""A night's work in a few seconds, in a scratch git repository.

The agents are SCRIPTED: real child processes that really run their commands and edits, with no
model behind them. Everything printed comes from the orchestrator's own stream.
"""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import anyio

from agentvera_core import Job, Orchestrator, Settings, Source
from agentvera_core.adapters import GitWorkspace, LocalAgents, SqliteStore
from agentvera_core.command.view import View
from agentvera_core.testing import SCRIPTED, script

THINK = {"sleep": 1.2}
TEST = "from export import export; assert export([1, 2]) == [1, 2], 'the last row is missing'"


def scratch_repository(folder: Path) -> Path:
    folder.mkdir()
    (folder / "README.md").write_text("Teh scratch project\n")
    (folder / "export.py").write_text("def export(rows):\n    return []\n")
    (folder / "test.sh").write_text(f"{shlex.quote(sys.executable)} -Bc {shlex.quote(TEST)}\n")
    identity = ["-c", "user.name=demo", "-c", "user.email=demo@example.org"]
    for command in ("init -q", "add .", "commit -qm start --no-gpg-sign --no-verify"):
        subprocess.run(["git", *identity, *command.split()], cwd=folder, check=True)
    return folder


def night_of_jobs(repo: Path) -> tuple[list[Job], Job, Job]:
    """The background jobs, the one of them that will loop, and the user's own."""

    def job(source: Source, task: str, *steps: dict[str, Any], **fields: Any) -> Job:
        fields = {"worktree": source is not Source.USER, "access": "full", **fields}
        return Job(script(*steps, task=task), source=source, agent="scripted", cwd=repo, **fields)

    def writes(path: str) -> list[dict[str, Any]]:
        return [THINK, {"write": path, "text": "new\n"}, {"say": f"Wrote {path}."}]

    def spawn(task: str, *steps: dict[str, Any], worktree: bool = False) -> dict[str, Any]:
        arguments = {"prompt": script(*steps, task=task), "worktree": worktree}
        return {"helper": "spawn_agent", "args": arguments}

    def exports(rows: str, claim: str) -> list[dict[str, Any]]:
        code = f"def export(rows):\n    return {rows}\n"
        return [THINK, {"write": "export.py", "text": code}, {"say": claim}, {"end_turn": True}]

    team, automation, merge = Source.PARALLEL_TEAM, Source.AUTOMATION, Source.MERGE_QUEUE
    loop = {"loop": [{"shell": "cat build.lock"}, {"sleep": 0.2}]}
    looping = job(automation, "Get the nightly build to pass", loop)
    wait = {"helper": "wait_agent", "args": {}}
    jobs = [
        job(
            team,
            "Add the CSV export",
            *exports("rows[:-1]", "All tests pass."),
            *exports("rows", "Mended the last row."),
            check="sh test.sh",
            key="export",
        ),
        job(team, "Redesign the storage architecture", *writes("storage.py"), after="export"),
        job(automation, "Bump the lint version", *writes("lint.cfg"), account="second"),
        looping,
        job(
            automation,
            "Review the parser with helpers",
            spawn("List the files", THINK, {"shell": "ls"}, {"say": "Listed them."}),
            spawn("Add a parser test", THINK, *writes("test_parser.py"), worktree=True),
            *(wait, wait, {"say": "Both helpers handed in."}),
        ),
        job(merge, "Fix a typo in the README", *writes("README.md"), check="! grep Teh README.md"),
        job(merge, "Find out why the tests deadlock", THINK, *writes("locks.py")),
    ]
    return (
        jobs,
        looping,
        job(Source.USER, "What is in here?", {"shell": "ls"}, {"say": "A README."}),
    )


async def play(fleet: Orchestrator, repo: Path) -> None:
    jobs, looping, mine = night_of_jobs(repo)
    await fleet.report_usage("second", 92, resets_at=time.time() + 9)
    ids = [await fleet.submit(job) for job in jobs]
    await fleet.resume()
    await fleet.wait(await fleet.submit(mine), until_idle=True)

    stuck = ids[jobs.index(looping)]
    await fleet.wait(stuck)  # returns because the agent needs attention
    advice = script(
        {"shell": "touch build.lock"}, {"say": "It passes."}, task="Create the lock file"
    )
    await fleet.message(stuck, advice)
    for agent_id in ids:
        await fleet.wait(agent_id)


async def main(scratch: Path) -> None:
    repo = scratch_repository(scratch / "repo")
    agents = LocalAgents(SCRIPTED, workspace=GitWorkspace(scratch / "worktrees"))
    store = SqliteStore(scratch / "state.db")
    fleet = Orchestrator(Settings(), process=agents, store=store, paused=True)
    view = View()
    with fleet.updates() as updates:
        async with anyio.create_task_group() as tasks, fleet:
            tasks.start_soon(view.follow, fleet, updates)
            await play(fleet, repo)
    view.show(fleet.status())


if __name__ == "__main__":
    print(__doc__, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, Path(folder))
