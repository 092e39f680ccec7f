from pathlib import Path

import attrs
import pytest

from agentvera_core.adapters import GitWorkspace
from agentvera_core.errors import WorkspaceError
from agentvera_core.testing import check_workspace
from agentvera_core.testing.contracts.workspace import CONTRACT
from tests.contracts.support import assert_caught
from tests.support.git import git

pytestmark = pytest.mark.anyio


def fingerprint_by(describe):
    class Broken(GitWorkspace):
        async def fingerprint(self, folder):
            return repr(describe(Path(folder)))

    return Broken


BY_TIME = fingerprint_by(lambda folder: [f.stat().st_mtime_ns for f in folder.glob("*.*")])
BY_STATUS = fingerprint_by(lambda folder: git(folder, "status", "--porcelain"))


class WorksInPlace(GitWorkspace):
    async def create_worktree(self, folder, name, *, previous=None):
        return attrs.evolve(await super().create_worktree(folder, name), folder=folder)


class OneForEachName(GitWorkspace):
    async def create_worktree(self, folder, name, *, previous=None):
        made = vars(self).setdefault("made", {})
        made[name] = await super().create_worktree(folder, name, previous=made.get(name))
        return made[name]


class NeedsACommit(GitWorkspace):
    async def create_worktree(self, folder, name, *, previous=None):
        if tree := await super().create_worktree(folder, name):
            return tree
        raise WorkspaceError("invalid reference: HEAD")


class BlindToCommits(GitWorkspace):
    async def inspect(self, worktree):
        return await super().inspect(
            attrs.evolve(worktree, base=git(worktree.path, "rev-parse", "HEAD"))
        )


class RemovesByForce(GitWorkspace):
    async def release(self, worktree):
        git(worktree.repository, "worktree", "remove", "--force", worktree.path)
        return attrs.evolve(worktree, removed=True)


BROKEN = {
    "equal_content_has_one_fingerprint": (BY_TIME, "same bytes"),
    "new_content_has_a_new_fingerprint": (BY_STATUS, "'six' to a.txt"),
    "a_commit_has_a_new_fingerprint": (BY_STATUS, "as it was"),
    "ignored_files_leave_the_fingerprint": (BY_TIME, "ignored file"),
    "a_worktree_is_the_commit_on_a_branch_of_its_own": (WorksInPlace, "lacks the committed"),
    "any_name_gives_a_new_worktree": (OneForEachName, "4 worktrees share"),
    "no_commit_gives_no_worktree": (NeedsACommit, "invalid reference"),
    "inspect_lists_the_changed_files": (BlindToCommits, "listed ['b.txt']"),
    "release_removes_an_unused_worktree": (RemovesByForce, "branch is still there"),
    "release_keeps_work": (RemovesByForce, "a.txt is gone"),
    "a_previous_worktree_comes_back": (NeedsACommit, "It moved"),
}


async def test_git_workspace_passes_and_no_worktree_is_left(tmp_path):
    assert await check_workspace(GitWorkspace(tmp_path)) == list(CONTRACT.checks)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("name", CONTRACT.checks)
async def test_each_check_catches_a_broken_workspace(name, tmp_path, anyio_backend):
    broken, saying = BROKEN[name]
    await assert_caught(check_workspace, broken(tmp_path), only=name, saying=saying)
