"""What a stop or a crash can leave half done."""

import asyncio
from pathlib import Path

import anyio
import attrs
import pytest

from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.adapters import GitWorkspace, LocalAgents
from agentvera_core.testing import FakeProcesses, MemoryStore
from tests.recovery.host import COMMAND
from tests.support.git import git, make_repo
from tests.support.keepers import patch_keepers

pytestmark = pytest.mark.anyio


async def test_an_agent_never_sees_its_command_die_and_goes_on_to_the_next(tmp_path, monkeypatch):
    on_a_busy_machine = """
        import os, time
        kill = os.kill
        os.kill = lambda *arguments: (kill(*arguments), time.sleep(0.1))
    """
    patch_keepers(monkeypatch, on_a_busy_machine)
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


def test_ctrl_c_deep_inside_a_port_reaches_a_trio_host_as_itself():
    def press_ctrl_c(agent, prompt):
        raise KeyboardInterrupt  # trio raises it in whichever task is running

    async def host():
        async with Orchestrator(Settings(), process=FakeProcesses(press_ctrl_c)) as fleet:
            await fleet.wait(await fleet.submit(Job("Work", source="automation", agent="fake")))

    with pytest.raises((KeyboardInterrupt, BaseExceptionGroup)) as caught:
        anyio.run(host, backend="trio")
    assert caught.type is KeyboardInterrupt


def test_ctrl_c_while_an_asyncio_host_opens_closes_it():
    class SlowStore(MemoryStore):
        async def load(self):
            opening.cancel()  # as asyncio's handler for Ctrl-C does
            await anyio.sleep(0.05)
            return {}

    async def host():
        async with Orchestrator(Settings(), process=FakeProcesses(), store=SlowStore()):
            await anyio.sleep_forever()

    loop = asyncio.new_event_loop()
    opening = loop.create_task(host())
    loop.run_until_complete(asyncio.wait([opening], timeout=60))
    loop.close()
    assert opening.cancelled()


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_worktree_that_was_being_made_at_a_crash_is_cleared_up(tmp_path, cancelled):
    repo, trees = make_repo(tmp_path / "repo"), tmp_path / "worktrees"
    store, at_the_crash, made = MemoryStore(), MemoryStore(), anyio.Event()

    class Dying(GitWorkspace):
        async def create_worktree(self, *args, **kwargs):
            await super().create_worktree(*args, **kwargs)
            await at_the_crash.commit(await store.load())
            made.set()
            await anyio.sleep_forever()

    def host(workspace, store, paused=False):
        agents = FakeProcesses(lambda agent, prompt: agent.finish())
        return Orchestrator(
            Settings(), process=agents, workspace=workspace, store=store, paused=paused
        )

    async with host(Dying(trees), store) as fleet:
        agent_id = await fleet.submit(
            Job("Tidy", source="automation", agent="fake", cwd=repo, worktree=True)
        )
        await made.wait()
    assert len(list(trees.iterdir())) == 1
    async with host(GitWorkspace(trees), at_the_crash, paused=cancelled) as fleet:
        if cancelled:
            await fleet.stop(agent_id)
        assert (await fleet.wait(agent_id)).state == ("stopped" if cancelled else "done")
    assert (list(trees.iterdir()), git(repo, "branch", "--list", "oto/*")) == ([], "")
