"""A job does not start without work that it builds on, unless a person has been told."""

import pytest

from tests.adapters.git.support import files_on, sh
from tests.support.git import git

pytestmark = pytest.mark.anyio

COMMIT = "echo s > schema; git add .; git commit -m Schema"
ON_SIDE = f"git switch -c side; {COMMIT}; git switch -"


@pytest.mark.parametrize(
    ("script", "where"),
    [
        (ON_SIDE, "the branch side"),
        ("echo s > schema; git stash -u", "the stash"),
        ("git init app; echo s > app/schema", "app is a repository"),
        (f"echo mine > a.py; {COMMIT}; git rebase other", "middle of a rebase"),
    ],
)
async def test_it_needs_attention_once(host, repo, script, where):
    sh(repo, "git switch -qc other; echo theirs > a.py; git commit -qam Other; git switch -q -")
    async with host.open() as fleet:
        first = await host.run(script, worktree=True)
        assert "the branch other" not in first.worktree.elsewhere
        later = await host.submit("touch api", after=first.id)
        assert where in (await fleet.wait(later)).attention
    async with host.open() as fleet:
        await fleet.message(later, "Go on.")
        result = await host.done(later)
    assert (result.worktree.changed_files, result.worktree.missing) == (("api",), ())


async def test_it_gets_what_was_put_on_the_branch_even_after_a_stop(host, repo):
    async with host.open() as fleet:
        first = await host.run(ON_SIDE, worktree=True)
        later = await host.submit("touch api", after=first.id)
        await fleet.wait(later)
        await fleet.stop(later)
        await fleet.wait(later, until_ended=True)
        git(repo, "branch", first.worktree.branch, "side")
        await fleet.message(later, "Go on.")
        assert "schema" in files_on(repo, (await host.done(later)).worktree.branch)
        await host.run("true", after=first.id)


async def test_a_merged_branch_stays_while_a_job_names_it_as_its_base(host, repo):
    async with host.open() as fleet:
        branch = (await host.run(COMMIT, worktree=True)).worktree.branch
        await fleet.pause()
        later = await host.submit("cp schema api", base=branch)
        git(repo, "merge", branch)
    async with host.open(paused=False):
        assert host.show(await host.done(later), "api") == "s"
    assert git(repo, "branch", "--list", branch) == ""
