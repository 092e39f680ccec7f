"""Worktrees go once they hold no work: at release, when merged, and when forgotten."""

import pickle
import shutil
import subprocess
import sys
import time

import anyio
import attrs
import pytest

from agentvera_core.adapters import GitWorkspace
from agentvera_core.errors import WorkspaceError
from tests.adapters.agents.support import alive, pids_in
from tests.adapters.git.support import ON_ASYNCIO, exists, read, sh, traces
from tests.support.git import commit, git, write

pytestmark = ON_ASYNCIO

DAY = 24 * 3600


def always(tree):
    return True


def never(tree):
    return False


@pytest.fixture
def kept(workspace, new_tree):
    async def finish(name="new.py"):
        tree = await new_tree()
        commit(tree.path, {name: "1"})
        return await workspace.release(tree)

    return finish


@pytest.mark.parametrize("ignored", [False, True])
async def test_caches_and_scratch_are_not_work(workspace, repo, root, new_tree, ignored):
    litter = ["src/__pycache__/b.pyc", ".claude/.cc-writes/1", "target/CACHEDIR.TAG", "target/x"]
    if ignored:
        commit(
            repo, {".gitignore": "__pycache__/\n.claude/\ntarget/\nnode_modules/\n*.egg-info/\n"}
        )
        write(repo, {".git/info/exclude": "coverage/\nhtmlcov/\n"})
        litter += ["node_modules/x/index.js", "src/b.egg-info/PKG-INFO"]
        litter += ["coverage/lcov.info", "coverage/lcov-report/index.html", "htmlcov/index.html"]
    tree = await new_tree()
    write(tree.path, dict.fromkeys(litter, "1") | {".mcp.json": ""})
    sh(tree.path, "chmod a-w target")
    assert (await workspace.release(tree)).removed
    assert (traces(repo, root), list(repo.glob(".git/agentvera/*"))) == ((0, 0, 0), [])


@pytest.mark.parametrize(
    "merge",
    [
        "git merge $B",
        "git merge --no-ff --no-edit $B; git switch -c elsewhere main~",
        "git remote add origin ../none; git update-ref refs/remotes/origin/main $B;"
        "git branch -u origin/main",
    ],
)
async def test_a_merged_worktree_goes_with_its_branch(repo, root, kept, new_tree, merge):
    tree = await kept()
    sh(repo, f"B={tree.branch}; {merge}")
    tree = await GitWorkspace(root).release(tree)
    assert (tree.removed, tree.changed_files, traces(repo, root)) == (True, ("new.py",), (0, 0, 0))
    again = await new_tree(previous=tree)
    assert (again.path, read(again.path, "new.py")) == (tree.path, "1")


async def test_drafts_of_merged_commits_do_not_keep_it(workspace, repo, kept):
    tree = await kept()
    commit(repo, {"later.py": "1"})
    sh(tree.path, "git commit --amend -m Better; git rebase main; git commit --amend -m Best")
    git(repo, "merge", tree.branch)
    assert (await workspace.release(tree)).removed


@pytest.mark.parametrize(
    "script",
    [
        "git branch copy $B",
        "git switch -c trial; git merge $B",
        "git update-ref refs/remotes/origin/review $B",
        "git merge $B; echo more > $TREE/draft.py",
        "git merge $B; git -C $TREE commit --allow-empty -m More",
    ],
)
async def test_a_copy_is_no_merge_and_later_work_stays(workspace, repo, root, kept, script):
    tree = await kept()
    sh(repo, f"B={tree.branch}; TREE={tree.path}; {script}")
    assert await workspace.tidy(always, never, DAY) == []
    assert ((await workspace.release(tree)).removed, traces(repo, root)) == (False, (1, 1, 1))


async def test_pruning_removes_a_clean_worktree_and_keeps_its_branch(workspace, repo, root, kept):
    clean, dirty = await kept(), await kept()
    write(dirty.path, {"draft.py": "1"})
    assert (await workspace.prune(clean)).removed
    assert "draft.py" in (await workspace.prune(dirty)).kept
    assert (git(repo, "rev-parse", clean.branch), traces(repo, root)) == (clean.commit, (2, 1, 1))


async def test_tidying_takes_only_what_is_merged_released_and_ours(workspace, repo, kept, new_tree):
    unmerged, *merged = [await kept(f"{n}.py") for n in range(5)]
    ours, anothers, visited, resumed = merged
    git(repo, "merge", "--no-edit", *(tree.branch for tree in merged))
    await new_tree(previous=resumed)
    removed = await workspace.tidy(
        lambda tree: tree.path != anothers.path, lambda tree: tree.path == visited.path, DAY
    )
    assert [tree.path for tree in removed] == [ours.path]
    left = {tree.path for tree in await workspace.worktrees()}
    assert left == {tree.path for tree in (unmerged, anothers, visited, resumed)}


async def test_a_merged_worktree_with_other_work_is_looked_at_only_hourly(
    workspace, repo, kept, monkeypatch
):
    tree = await kept()
    git(repo, "merge", tree.branch)
    write(tree.path, {"draft.py": "1"})
    assert await workspace.tidy(always, never, DAY) == []
    sh(tree.path, "rm draft.py")
    now = time.time()
    for minutes, removed in ((59, 0), (61, 1)):
        monkeypatch.setattr(time, "time", lambda minutes=minutes: now + minutes * 60)
        assert len(await workspace.tidy(always, never, DAY)) == removed


async def test_an_oddly_named_branch_does_not_stop_the_tidying(workspace, repo, kept):
    tree = await kept()
    git(repo, "branch", f"{tree.branch}\u2028copy")
    git(repo, "merge", tree.branch)
    assert len(await workspace.tidy(always, never, DAY)) == 1


async def test_any_host_prunes_what_its_owner_has_forgotten(
    workspace, repo, root, kept, monkeypatch
):
    tree, dirty = await kept(), await kept()
    write(dirty.path, {"draft.py": "1"})
    await workspace.tidy(always, never, 30 * DAY)
    now, other = time.time(), GitWorkspace(root)
    for days, removed in ((29, []), (31, [tree.path])):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * DAY)
        assert [each.path for each in await other.tidy(never, never, DAY)] == removed
    assert traces(repo, root) == (2, 1, 1)


async def test_a_deletion_that_was_cut_short_is_finished(workspace, root, tree):
    shutil.move(tree.path, tree.path + ".removing")
    assert await workspace.worktrees() == []
    await workspace.tidy(never, never, DAY)
    assert list(root.iterdir()) == []


@pytest.mark.parametrize("with_branch", [False, True])
async def test_the_host_can_list_and_discard_the_rest(repo, root, kept, with_branch):
    tree = await kept()
    write(tree.path, {"draft.py": "1"})
    workspace = GitWorkspace(root)
    assert await workspace.worktrees() == [tree]
    assert (await workspace.discard(tree, with_branch=with_branch)).removed
    assert traces(repo, root) == (0 if with_branch else 1, 0, 0)


@pytest.mark.parametrize("gone", [".git/agentvera", ""])
async def test_one_with_no_note_or_no_repository_can_be_discarded(
    workspace, repo, root, kept, gone
):
    tree = await kept()
    shutil.rmtree(repo / gone)
    assert await workspace.tidy(always, never, 0) == []
    (listed,) = await workspace.worktrees()
    assert (listed.path, listed.branch) == (tree.path, tree.branch if gone else "")
    await workspace.discard(listed)
    assert list(root.iterdir()) == []
    assert not gone or git(repo, "rev-parse", tree.branch) == tree.commit


async def test_only_an_unused_worktree_of_its_own_is_discarded(workspace, repo, root, tree):
    async with workspace:
        await workspace.create_worktree(str(repo), "fix", previous=tree)
        with pytest.raises(WorkspaceError, match="in use"):
            await GitWorkspace(root).discard(tree)
    for path in (repo, root / ".."):
        with pytest.raises(WorkspaceError, match="not one of the worktrees"):
            await workspace.discard(attrs.evolve(tree, path=str(path)))
    assert exists(tree.path) and exists(repo, "a.py")


HOST = """
import anyio, pickle, sys
from agentvera_core.adapters import GitWorkspace

async def main(root, repo):
    async def save(tree):
        await anyio.Path(repo, "../record").write_bytes(pickle.dumps(tree))
    await GitWorkspace(root).create_worktree(repo, "fix", on_planned=save)

anyio.run(main, *sys.argv[1:])
"""


@pytest.mark.parametrize("then", ["released", "given again"])
async def test_a_checkout_ends_with_its_host_and_is_cleared_up(workspace, repo, root, then):
    commit(repo, {".gitattributes": "src/b.py filter=slow"})
    git(repo, "config", "filter.slow.smudge", "echo $PPID > ../pid; sleep 600")
    with subprocess.Popen([sys.executable, "-c", HOST, root, repo]) as host:  # noqa: ASYNC220
        with anyio.move_on_after(60):
            (checkout,) = await pids_in(repo.parent / "pid")
        host.kill()
    with anyio.fail_after(60):
        while alive(checkout):  # noqa: ASYNC110
            await anyio.sleep(0.01)
    git(repo, "config", "--remove-section", "filter.slow")
    planned = pickle.loads((repo.parent / "record").read_bytes())
    if then == "released":
        assert (await workspace.release(planned)).removed
        assert traces(repo, root) == (0, 0, 0)
    else:  # as when the host was remaking a removed worktree
        previous = attrs.evolve(planned, planned=False)
        tree = await workspace.create_worktree(str(repo), "fix", previous=previous)
        assert (read(tree.path, "src/b.py"), git(tree.path, "status", "--short")) == ("two", "")
