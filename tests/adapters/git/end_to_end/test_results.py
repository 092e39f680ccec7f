"""What a job in a worktree leaves: a branch with its work, and nothing that piles up."""

import pytest

from agentvera_core import State
from agentvera_core.errors import WorkspaceError
from agentvera_core.testing import ManualClock
from tests.adapters.git.end_to_end.host import until
from tests.adapters.git.support import exists, files_on, read, traces
from tests.support.git import commit, git, write

pytestmark = pytest.mark.anyio


async def test_the_branch_has_the_agents_work_and_none_of_the_set_ups(host, repo, root):
    commit(repo, {".worktreeinclude": ".env\n"})
    write(repo, {".env": "KEY=1"})
    async with host.open() as fleet:
        fields = {"worktree": True, "setup": "cp .env made.txt", "title": "Count the keys"}
        result = await host.run("grep -c KEY made.txt > count", **fields)
        branch = result.worktree.branch
        assert git(repo, "log", "--format=%s", "--name-only", f"main..{branch}").split("\n\n") == [
            "Count the keys",
            "count",
        ]
        git(repo, "merge", branch)
        await host.run(cwd=repo.parent)
        await until(lambda: fleet.agent(result.id).worktree.removed)
    assert (read(repo, "count"), traces(repo, root)) == ("1\n", (0, 0, 0))


async def test_the_branch_holds_what_was_checked_and_nothing_of_the_checks(host, repo, root):
    # Like a formatter, it mends the file itself and fails if it had to.
    check = "echo 1 > report; echo 1 > .env; grep -q tidy a.py || { echo tidy > a.py; exit 1; }"
    turns = "echo 1 > b.py", {"say": "Done."}, {"end_turn": True}, "cp a.py saw"
    async with host.open():
        result = await host.run(*turns, "echo tidy > a.py", worktree=True, check=check)
        assert (result.checked, host.show(result, "saw")) == (True, "one")
        assert result.worktree.changed_files == ("a.py", "b.py", "saw")
        git(repo, "merge", result.worktree.branch)
    assert (read(repo, "a.py"), traces(repo, root)) == ("tidy\n", (0, 0, 0))


async def test_a_failed_set_up_starts_no_agent_and_leaves_nothing(host, repo, root):
    async with host.open() as fleet:
        setup = "touch half; echo No such package; exit 3"
        result = await fleet.wait(await host.submit(worktree=True, setup=setup))
    assert (result.state, result.conversation) == (State.FAILED, None)
    assert ("No such package" in result.error, traces(repo, root)) == (True, (0, 0, 0))


async def test_a_job_that_cannot_be_committed_says_so_and_holds_up_the_next(host, repo):
    async with host.open() as fleet:
        first = await host.run("git bisect start; echo six > a.py", worktree=True)
        assert "Nothing was committed" in first.worktree.kept
        later = await fleet.wait(await host.submit(after=[first.id]))
    assert "lacks some of the work" in later.attention


async def test_the_result_names_work_in_a_stash_or_on_another_branch(host, repo):
    aside = "git switch -qc side; git commit --allow-empty -qm Side; git switch -q -"
    async with host.open():
        result = await host.run(aside, "echo six > a.py; git stash -q", worktree=True)
    stash = git(repo, "rev-parse", "--short=12", "stash")
    assert result.worktree.elsewhere == ("the branch side", f"the stash {stash}")


async def test_of_forgotten_jobs_only_branches_and_uncommitted_work_stay(host, repo, root):
    clock = ManualClock()
    async with host.open(clock=clock) as fleet:
        cached = await host.run("mkdir __pycache__; echo 1 > __pycache__/a.pyc", worktree=True)
        clean = await host.run("echo 1 > new.py", worktree=True)
        dirty = await host.run("echo KEY=1 > .env", worktree=True)
        assert (cached.worktree.removed, clean.worktree.removed) == (True, False)
        clock.advance(8 * 24 * 3600)
        await host.run()
        await until(lambda: not exists(clean.worktree.path))
    async with host.open(clock=clock) as fleet:
        (left,) = await fleet.worktrees()
        assert (left.path, len(fleet.status().agents)) == (dirty.worktree.path, 1)
        assert left.kept == "it has ignored files, such as .env"
        await fleet.discard_worktree(left)
    assert "new.py" in files_on(repo, clean.worktree.branch)
    assert traces(repo, root) == (1, 0, 0)


async def test_a_worktree_in_use_is_not_discarded(host):
    async with host.open() as fleet:
        agent_id = await host.submit(host.at_gate, worktree=True)
        await until(lambda: fleet.agent(agent_id).state is State.WORKING)
        with pytest.raises(WorkspaceError, match="in use"):
            await fleet.discard_worktree(fleet.agent(agent_id).worktree)
