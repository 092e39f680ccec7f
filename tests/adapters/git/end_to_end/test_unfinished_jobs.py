"""The worktree of a job that has not ended is not cleared up, and its loss is not passed over."""

import shutil

import pytest

from agentvera_core.adapters.git import workspace
from agentvera_core.errors import WorkspaceError
from tests.adapters.git.end_to_end.host import Host, until
from tests.adapters.git.support import read

pytestmark = pytest.mark.anyio


@pytest.fixture
def other(repo, root, tmp_path):
    return Host(repo, root, tmp_path / "other")


async def begin(host, root):
    job = await host.submit(f"echo precious > p; {host.at_gate}", "echo rest > q", worktree=True)
    await until(lambda: any(file.read_text() for file in root.glob("*/p")))
    return job


async def test_another_host_discards_it_only_as_abandoned(host, other, root):
    async with other.open() as cleaner:
        async with host.open():
            await begin(host, root)
            (tree,) = await cleaner.worktrees()
            with pytest.raises(WorkspaceError, match="in use by a job of the process"):
                await cleaner.discard_worktree(tree, abandoned=True)
        assert [x.kept for x in await cleaner.worktrees()] == ["its job has not ended"]
        with pytest.raises(WorkspaceError, match=r"has not ended.*abandoned=True"):
            await cleaner.discard_worktree(tree)
        assert read(tree.path, "p") == "precious\n"
        await cleaner.discard_worktree(tree, abandoned=True)
        assert await cleaner.worktrees() == []
        with pytest.raises(TypeError, match="takes a Worktree, not 'a1'"):
            await cleaner.discard_worktree("a1")


async def test_a_job_whose_worktree_vanished_needs_attention_once(host, root):
    async with host.open() as fleet:
        job = await begin(host, root)
    shutil.rmtree(*root.iterdir())
    host.open_gate()
    async with host.open() as fleet:
        assert "has vanished" in (await fleet.wait(job)).attention
    async with host.open() as fleet:
        await fleet.message(job, "Go on.")
        assert host.show(await host.done(job), "q") == "rest"


async def test_a_copy_of_the_store_resumes_no_job_in_a_live_hosts_worktree(
    host, other, tmp_path, monkeypatch
):
    monkeypatch.setattr(workspace, "_CLAIM_SECONDS", 0)
    async with host.open() as fleet:
        job = await host.submit({"say": "BLOCKED: why?"}, {"end_turn": True}, worktree=True)
        await fleet.wait(job)
        await until(lambda: fleet.agent(job).state == "queued")
        await host.store.backup(tmp_path / "other/night.db")
        async with other.open() as copy:
            await copy.message(job, "Go on.")
            assert "another host has it" in (await copy.wait(job)).attention
