"""Jobs that may write take turns in a checkout."""

import time

import pytest

from agentvera_core import State
from tests.adapters.git.end_to_end.host import until
from tests.adapters.git.support import exists, read
from tests.support.git import git

pytestmark = pytest.mark.anyio


async def test_one_job_cannot_wipe_anothers_edit(host, repo):
    async with host.open():
        edit = f"git checkout -qb fix-a; echo fixed > a.py; {host.at_gate}; git commit -qam Fix"
        first = await host.submit(edit, title="Fix a")
        second = await host.submit("git checkout -qfb fix-b main")
        why = host.waits(second)["folder"]
        assert ("Fix a" in why, "worktree=True" in why) == (True, True)
        host.open_gate()
        await host.done(first)
        await host.done(second)
    assert git(repo, "show", "fix-a:a.py") == "fixed"
    assert git(repo, "branch", "--show-current") == "fix-b"


@pytest.mark.parametrize("has_git", [True, False])
async def test_every_spelling_of_the_folder_waits(host, repo, home, monkeypatch, has_git):
    if not has_git:
        (repo / ".git").rename(repo.parent / "aside")
    home.mkdir()
    (home / "link").symlink_to(repo)
    monkeypatch.chdir(repo)
    spellings = [".", f"{repo}/", repo / "src/..", "~/link", *[repo / "src"] * has_git]
    async with host.open():
        await host.submit(host.at_gate)
        for cwd in spellings:
            assert list(host.waits(await host.submit(cwd=cwd))) == ["folder"], cwd


@pytest.mark.parametrize(
    "fields",
    [
        {"worktree": True},
        {"source": "parallel_team"},
        {"shared_folder": True},
        {"access": "read-only"},
        {"source": "user"},
    ],
    ids=str,
)
async def test_those_that_need_no_turn_pass_the_ones_that_wait(host, fields):
    async with host.open() as fleet:
        holder, waiting = await host.submit(host.at_gate), await host.submit()
        result = await fleet.wait(await host.submit(**fields), until_idle=True)
        assert (result.text, list(host.waits(waiting))) == ("Done.", ["folder"])
        await fleet.stop(holder)
        await host.done(waiting)


async def test_a_parked_job_keeps_its_turn_across_a_restart(host, repo):
    limit = {"limit": True, "resets_at": time.time() + 3600}
    async with host.open():
        first = await host.submit("echo first >> log", limit, "echo again >> log")
        second = await host.submit("echo second >> log", account="other", source="merge_queue")
        await until(lambda: "exhausted" in host.waits(first))
    async with host.open() as fleet:
        assert list(host.waits(second)) == ["folder"]
        await fleet.clear_usage("scripted")
        await host.done(second)
    assert read(repo, "log").split() == ["first", "again", "second"]


async def test_a_job_that_is_sent_into_anothers_worktree_waits_for_it(host):
    async with host.open() as fleet:
        owner = await host.submit(host.at_gate, "echo six > a.py", worktree=True)
        await until(lambda: fleet.agent(owner).state is State.WORKING)
        path = fleet.agent(owner).worktree.path
        guest = await host.submit("cp a.py copy.py", cwd=path)
        assert list(host.waits(guest)) == ["folder"]
        host.open_gate()
        await host.done(guest)
    assert read(path, "copy.py") == "six\n"


@pytest.mark.parametrize("leaves_work", [False, True])
async def test_an_unchanged_worktree_stays_for_a_job_that_was_sent_into_it(host, leaves_work):
    async with host.open() as fleet:
        owner = await host.submit(host.at_gate, worktree=True)
        await until(lambda: fleet.agent(owner).state is State.WORKING)
        path = fleet.agent(owner).worktree.path
        guest = await host.submit("touch notes" if leaves_work else "true", cwd=path)
        host.open_gate()
        assert (await host.done(owner)).worktree.kept == "another agent needs it"
        await host.done(guest)
    assert exists(path) == leaves_work
