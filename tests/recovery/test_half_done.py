"""What a stop or a crash can leave half done."""

import time
from pathlib import Path

import anyio
import attrs
import psutil
import pytest

from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.adapters import GitWorkspace, LocalAgents
from tests.recovery.host import COMMAND
from tests.support.git import git, make_repo

pytestmark = pytest.mark.anyio


async def test_an_agent_never_sees_its_command_die_and_goes_on_to_the_next(tmp_path, monkeypatch):
    terminate = psutil.Process.terminate

    def terminate_on_a_busy_machine(process):
        terminate(process)
        time.sleep(0.1)

    monkeypatch.setattr(psutil.Process, "terminate", terminate_on_a_busy_machine)
    line = "sh -c 'touch testing; exec sleep 600'; touch merged"
    job = Job(line, source="merge_queue", agent="command", cwd=tmp_path, access="full")
    settings = Settings.from_mapping({"helpers": {"enabled": False}})
    async with Orchestrator(settings, process=LocalAgents(COMMAND)) as fleet:
        await fleet.submit(job)
        while not (tmp_path / "testing").exists():  # noqa: ASYNC110
            await anyio.sleep(0.01)
    assert not (tmp_path / "merged").exists()


async def test_a_worktree_that_a_crash_left_with_no_checkout_gets_one(tmp_path):
    repo, workspace = make_repo(tmp_path / "repo"), GitWorkspace(tmp_path / "worktrees")
    tree = await workspace.release(await workspace.create_worktree(str(repo), "Job"))
    git(repo, "worktree", "add", "--no-checkout", "-b", tree.branch, tree.path, tree.base)

    again = await workspace.create_worktree(str(repo), "Job", previous=tree)
    assert (again, git(again.path, "status", "--short")) == (attrs.evolve(tree, removed=False), "")

    Path(again.path, "README.md").unlink()  # noqa: ASYNC240
    await workspace.create_worktree(str(repo), "Job", previous=again)
    assert git(again.path, "status", "--short") == "D README.md"
