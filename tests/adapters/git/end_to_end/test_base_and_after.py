"""Where a job's worktree starts: its base, and the branches of the jobs that it comes after."""

import pytest

from agentvera_core import State
from agentvera_core.errors import JobError
from agentvera_core.testing import script
from tests.adapters.git.end_to_end.host import until
from tests.adapters.git.support import files_on, read, sh
from tests.support.git import commit, git

pytestmark = pytest.mark.anyio


async def test_the_base_is_the_branch_that_was_checked_out_at_submit(host, repo):
    async with host.open(paused=True) as fleet:
        by_default = await host.submit("cp a.py saw", worktree=True)
        commit(repo, {"a.py": "later on main"})
        git(repo, "switch", "--create", "other")
        commit(repo, {"a.py": "on other"})
        named = await host.submit("cp a.py saw", base="main~")
        await fleet.resume()
        assert host.show(await host.done(by_default), "saw") == "later on main"
        assert host.show(await host.done(named), "saw") == "one"


@pytest.mark.parametrize("fields", [{"base": "mian"}, {"after": ["mian"]}], ids=str)
async def test_an_unknown_name_is_refused(host, fields):
    async with host.open() as fleet:
        with pytest.raises(JobError, match="'mian'"):
            await host.submit(**fields)
        assert fleet.status().agents == ()


@pytest.mark.usefixtures("far_from_midnight")
async def test_a_job_waits_at_no_cost_and_starts_from_the_earlier_ones_work(host, repo, root):
    async with host.open() as fleet:
        await host.submit(host.at_gate, "echo six > a.py", worktree=True, key="first")
        second = await host.submit("cp a.py saw", after=["first"])
        assert list(host.waits(second)) == ["earlier_jobs"]
        assert (fleet.status().running, fleet.status().started_today) == (1, 1)
    host.open_gate()
    async with host.open() as fleet:
        result = await host.done(second)
        assert (host.show(result, "saw"), result.worktree.changed_files) == ("six", ("saw",))
        assert result.worktree.builds_on == (fleet.find("first").worktree.branch,)
        git(repo, "merge", "--ff-only", result.worktree.branch)
    assert (read(repo, "a.py"), list(root.iterdir())) == ("six\n", [])


async def test_two_earlier_jobs_are_merged(host):
    async with host.open():
        earlier = [await host.submit(f"echo {x} > {x}", worktree=True) for x in ("left", "right")]
        result = await host.run("cat left right > both", after=earlier)
    assert host.show(result, "both").split() == ["left", "right"]


@pytest.mark.parametrize("who", ["a person", "the earlier job"])
async def test_a_conflict_needs_attention_until_it_is_settled(host, root, who):
    async with host.open() as fleet:
        left = await host.run("echo left > a.py", worktree=True)
        settle = f"git merge --strategy=ours --no-edit {left.worktree.branch}"
        right = await host.run("echo right > a.py", worktree=True)
        later = await host.submit("cp a.py saw", after=[left.id, right.id])
        status = await fleet.wait(later)
        assert (status.state, fleet.status().running) == (State.QUEUED, 0)
        assert "they conflict in a.py" in status.attention
        await until(lambda: any("a.py" in alert.body for alert in host.notifier.alerts))
        assert len(list(root.iterdir())) == 2
        if who == "a person":
            sh(right.worktree.path, settle)
            await fleet.message(later, "The conflict is settled.")
        else:
            await fleet.message(right.id, script({"shell": settle}, {"say": "Settled."}))
            await host.done(right.id)
        assert host.show(await host.done(later), "saw") == "right"


async def test_a_job_goes_on_when_a_failed_earlier_one_is_revived(host, repo):
    async with host.open() as fleet:
        failure = {"error": "No such model", "status": 404}
        first = await host.submit("echo 1 > half", failure, "echo 1 > rest", worktree=True)
        second = await host.submit("cat half rest > saw", after=[first])
        assert "which failed" in (await fleet.wait(second)).attention
        assert "half" not in files_on(repo, fleet.agent(first).worktree.branch)
        await fleet.message(first, "Try again.")
        await host.done(first)
        assert host.show(await host.done(second), "saw").split() == ["1", "1"]


async def test_after_a_job_in_the_checkout_the_next_works_there_too(host, repo):
    async with host.open():
        result = await host.run("cp a.py saw", after=[await host.submit("echo six > a.py")])
    assert (result.worktree, read(repo, "saw")) == (None, "six\n")
