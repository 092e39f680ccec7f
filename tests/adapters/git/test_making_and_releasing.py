import re
import shutil
from pathlib import Path

import anyio
import attrs
import pytest

from agentvera_core.adapters import GitWorkspace
from agentvera_core.errors import WorkspaceError
from tests.adapters.git.support import exists, read, traces
from tests.support.git import commit, git, make_repo, write

pytestmark = pytest.mark.anyio


@pytest.fixture
def on_worktree_add(tmp_path, wrap_git):
    """Run a shell snippet after each real `worktree add`."""
    script = '$REAL "$@" || exit\ncase "$*" in *"worktree add"*) cd {}; {};; esac'
    return lambda snippet: wrap_git(script.format(tmp_path, snippet))


async def test_a_worktree_has_the_commit_and_lists_what_it_lacks(workspace, repo):
    write(repo, {"a.py": "edited", "new/c.py": "new", ".env": "ignored", ".bashrc": ""})
    tree = await workspace.create_worktree(str(repo), "Fix the test")
    assert re.fullmatch("oto/fix-the-test-[0-9a-f]{8}/work", tree.branch)
    assert git(tree.path, "branch", "--show-current") == tree.branch
    assert git(tree.path, "status", "--porcelain") == ""
    assert (tree.base, tree.repository) == (git(repo, "rev-parse", "HEAD"), str(repo / ".git"))
    assert (read(tree.folder, "a.py"), tree.lacks) == ("one", ("a.py", "new/c.py"))


async def test_the_default_place_is_durable_and_private(repo, home):
    tree = await GitWorkspace().create_worktree(str(repo), "fix")
    assert Path(tree.path).parent == home / ".local/share/agentvera/worktrees"
    assert Path(tree.path).parent.stat().st_mode & 0o777 == 0o700


async def test_a_place_inside_the_repository_must_be_ignored(repo):
    workspace = GitWorkspace(repo / "trees")
    with pytest.raises(WorkspaceError, match="part of the repository"):
        await workspace.create_worktree(str(repo), "fix")
    commit(repo, {".gitignore": "trees/"})
    assert await workspace.create_worktree(str(repo), "fix")


async def test_any_name_stays_text(workspace, repo, root):
    for name in ("../x", "--force", "日本語", "", "a.lock", "$(id) @{\0\n\udc80", "x" * 9999):
        tree = await workspace.create_worktree(str(repo), name)
        assert re.fullmatch("oto/[a-z0-9][a-z0-9-]{,50}/work", tree.branch)
        assert Path(tree.path).parent == root


@pytest.mark.parametrize("inner", ["src", "uncommitted"])
async def test_a_subfolder_gives_the_same_subfolder(workspace, repo, inner):
    (repo / inner).mkdir(exist_ok=True)
    tree = await workspace.create_worktree(str(repo / inner), "fix")
    assert tree.folder == f"{tree.path}/{inner}"
    assert exists(tree.folder)
    assert (await workspace.release(tree)).removed


async def test_a_sparse_checkout_stays_sparse(workspace, repo):
    commit(repo, {"docs/page.md": "text"})
    git(repo, "sparse-checkout", "set", "src")
    tree = await workspace.create_worktree(str(repo), "fix")
    assert (exists(f"{tree.path}/src"), exists(f"{tree.path}/docs")) == (True, False)
    assert (await workspace.release(tree)).removed


async def test_a_worktree_can_be_the_parent(workspace, tree):
    tip = commit(tree.path, {"a.py": "six"})
    child = await workspace.create_worktree(tree.path, "child")
    assert (child.base, child.repository) == (tip, tree.repository)
    assert read(child.path, "a.py") == "six"


async def test_no_repository_or_no_commit_gives_none(workspace, tmp_path):
    (tmp_path / "hollow" / ".git").mkdir(parents=True)
    for folder in (tmp_path, tmp_path / "hollow", make_repo(tmp_path / "unborn", {})):
        assert await workspace.create_worktree(str(folder), "fix") is None


async def test_inherited_variables_do_not_redirect_git(workspace, repo, tmp_path, monkeypatch):
    other = make_repo(tmp_path / "other")
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git" / "index"))
    tree = await workspace.create_worktree(str(repo), "fix")
    assert read(tree.path, "a.py") == "one"
    assert (git(other, "branch"), git(other, "status", "--porcelain")) == ("* main", "")


async def test_the_users_ban_on_bare_repositories_is_no_obstacle(workspace, repo, home):
    write(home, {".gitconfig": "[safe]\nbareRepository = explicit\n"})
    tree = await workspace.create_worktree(str(repo), "fix")
    assert (await workspace.release(tree)).removed


async def test_hooks_are_not_run(workspace, repo, tmp_path):
    for hook in ("post-checkout", "reference-transaction"):
        write(repo, {f".git/hooks/{hook}": f"#!/bin/sh\ntouch {tmp_path}/ran; exit 1"})
        (repo / ".git/hooks" / hook).chmod(0o755)
    assert await workspace.create_worktree(str(repo), "fix")
    assert not (tmp_path / "ran").exists()


async def test_a_branch_named_oto_is_explained(workspace, repo):
    git(repo, "branch", "oto")
    with pytest.raises(WorkspaceError, match="git branch -m oto"):
        await workspace.create_worktree(str(repo), "fix")


async def test_missing_git_is_explained(workspace, repo, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(WorkspaceError, match="is it installed"):
        await workspace.create_worktree(str(repo), "fix")


# Forty rounds, in parts, so that a busy machine takes none of them near the time limit.
@pytest.mark.parametrize(("anyio_backend", "rounds"), [*[("asyncio", 8)] * 5, ("trio", 2)])
async def test_twelve_at_once_all_succeed(anyio_backend, rounds, tmp_path):
    for turn in range(rounds):
        repo, root = make_repo(tmp_path / f"repo{turn}"), tmp_path / f"root{turn}"
        workspace = GitWorkspace(root)
        async with anyio.create_task_group() as tasks:
            for _ in range(12):
                tasks.start_soon(workspace.create_worktree, str(repo), "same name")
        assert traces(repo, root) == (12, 12, 12)
        assert len(list(root.glob("*/README.md"))) == 12


async def test_a_passing_failure_is_cleaned_up_and_retried(workspace, repo, root, on_worktree_add):
    on_worktree_add("! mkdir failed-once")
    tree = await workspace.create_worktree(str(repo), "fix")
    assert (read(tree.path, "a.py"), traces(repo, root)) == ("one", (1, 1, 1))


async def test_a_lasting_failure_leaves_nothing(workspace, repo, root, on_worktree_add):
    on_worktree_add("echo out of luck >&2; exit 1")
    with pytest.raises(WorkspaceError, match="out of luck"):
        await workspace.create_worktree(str(repo), "fix")
    assert traces(repo, root) == (0, 0, 0)


async def test_a_root_in_a_home_that_does_not_exist_is_refused(repo):
    with pytest.raises(WorkspaceError, match="~no-such-user"):
        await GitWorkspace("~no-such-user/trees").create_worktree(str(repo), "fix")


async def test_a_failed_checkout_leaves_nothing(workspace, repo, root):
    blob = git(repo, "rev-parse", "HEAD:src/b.py")
    (repo / ".git/objects" / blob[:2] / blob[2:]).unlink()
    with pytest.raises(WorkspaceError, match=r"b\.py"):
        await workspace.create_worktree(str(repo), "fix")
    assert traces(repo, root) == (0, 0, 0)


async def test_cancelling_at_any_moment_leaves_all_or_nothing(workspace, repo, root):
    delay, tree = 0.001, None
    while not tree:
        assert traces(repo, root) == (0, 0, 0)
        with anyio.move_on_after(delay := delay * 1.2):
            tree = await workspace.create_worktree(str(repo), "fix")
    assert traces(repo, root) == (1, 1, 1)
    assert not list(repo.glob(".git/**/*.lock"))


async def test_inspecting_lists_committed_and_uncommitted_changes(workspace, tree):
    commit(tree.path, {"done é.py": "new"})
    git(tree.path, "mv", "src/b.py", "c.py")
    write(tree.path, {"a.py": "six", "deep/new.py": "new", ".env": "ignored", ".bashrc": ""})
    changed = (await workspace.inspect(tree)).changed_files
    assert changed == ("a.py", "c.py", "deep/new.py", "done é.py", "src/b.py")


async def test_edits_that_were_never_committed_survive_and_are_listed(workspace, tree):
    write(tree.path, {"a.py": "six", "new.py": "new"})
    released = await workspace.release(tree)
    assert (released.removed, released.changed_files) == (False, ("a.py", "new.py"))
    assert (read(released.path, "a.py"), read(released.path, "new.py")) == ("six", "new")


def steps(*script):
    def act(path):
        for step in script:
            write(path, step) if isinstance(step, dict) else git(path, *step.split())

    return act


COMMIT = "commit --allow-empty --message=Work"
WORK = {
    "uncommitted changes, such as new": steps("config status.showUntrackedFiles no", {"new": "1"}),
    "uncommitted changes, such as a.py": steps({"a.py": "six"}, "add a.py", {"a.py": "one"}),
    "ignored files, such as .env": steps({".env": "KEY=1"}),
    "branch has commits": steps(COMMIT),
    "detached": steps("switch --detach", COMMIT),
    "the branch mine checked out": steps("switch --create mine"),
    "reflog holds": steps("switch --detach", COMMIT, "switch -"),
    "on no branch": steps(COMMIT, "reset --hard HEAD~"),
    "locked": steps("worktree lock ."),
    "overlook changes to a.py": steps("update-index --assume-unchanged a.py", {"a.py": "six"}),
    "overlook changes to src": steps("update-index --skip-worktree src/b.py", {"src/b.py": "six"}),
    "could not be shown": lambda path: write(git(path, "rev-parse", "--git-dir"), {"index": "bad"}),
}


@pytest.mark.parametrize("reason", WORK)
async def test_whatever_may_be_work_is_kept_with_the_reason(workspace, repo, root, tree, reason):
    WORK[reason](tree.path)
    released = await workspace.release(tree)
    assert reason in released.kept
    assert (released.removed, traces(repo, root)) == (False, (1, 1, 1))


@pytest.mark.parametrize("use", ["none", "files", "checkout"])
async def test_a_submodule_is_kept_once_used(workspace, repo, tmp_path, use):
    submodule = "-c", "protocol.file.allow=always", "submodule"
    git(repo, *submodule, "add", make_repo(tmp_path / "library"), "lib")
    commit(repo, {})
    tree = await workspace.create_worktree(str(repo), "fix")
    if use == "files":
        write(tree.path, {"lib/unseen-by-status": "work"})
    if use == "checkout":
        git(tree.path, *submodule, "update", "--init")
    released = await workspace.release(tree)
    assert released.removed == (use == "none") == ("submodule" not in released.kept)


async def test_a_moved_worktree_keeps_its_branch(workspace, repo, tree, tmp_path):
    git(repo, "worktree", "move", tree.path, tmp_path / "moved")
    assert "moved" in (await workspace.release(tree)).kept
    assert git(tmp_path / "moved", "rev-parse", "HEAD") == tree.base


async def test_it_is_kept_when_the_repository_is_gone(workspace, repo, tree):
    shutil.rmtree(repo)
    assert (await workspace.release(tree)).kept
    assert read(tree.path, "a.py") == "one"


async def test_of_twenty_only_the_two_with_work_stay(workspace, repo, root):
    trees = [await workspace.create_worktree(str(repo), "fix") for _ in range(20)]
    commit(trees[3].path, {"a.py": "six"})
    write(trees[7].path, {"new.py": "new"})
    kept = {}

    async def release(tree):
        if (released := await workspace.release(tree)).kept:
            kept[tree] = released.changed_files

    async with anyio.create_task_group() as tasks:
        for tree in trees:
            tasks.start_soon(release, tree)
    assert kept == {trees[3]: ("a.py",), trees[7]: ("new.py",)}
    assert traces(repo, root) == (2, 2, 2)


@pytest.mark.parametrize("gone", ["nothing", "the folder", "all but the branch"])
async def test_releasing_can_be_repeated_from_any_point(workspace, repo, root, tree, gone):
    if gone == "the folder":
        shutil.rmtree(tree.path)
    if gone == "all but the branch":
        git(repo, "worktree", "remove", tree.path)
    for _ in range(2):
        assert (await GitWorkspace(root).release(tree)).removed
        assert traces(repo, root) == (0, 0, 0)


async def test_a_kept_worktree_is_given_again_as_it_is(workspace, repo, tree):
    write(tree.path, {"a.py": "six"})
    again = await workspace.create_worktree(str(repo), "x", previous=await workspace.release(tree))
    assert (again.path, again.kept, read(again.path, "a.py")) == (tree.path, "", "six")


async def test_a_removed_worktree_is_made_again_from_its_base(workspace, repo, tree):
    released = await workspace.release(tree)
    commit(repo, {"a.py": "later"})
    assert await workspace.create_worktree(str(repo), "x", previous=released) == tree
    assert read(tree.path, "a.py") == "one"


async def test_a_folder_deleted_by_hand_comes_back_with_its_commits(workspace, repo, tree):
    commit(tree.path, {"a.py": "six"})
    shutil.rmtree(tree.path)
    await workspace.create_worktree(str(repo), "x", previous=tree)
    assert read(tree.path, "a.py") == "six"


async def test_a_failure_to_remake_keeps_the_branch(workspace, repo, tree, on_worktree_add):
    tip = commit(tree.path, {"a.py": "six"})
    git(repo, "worktree", "remove", tree.path)
    on_worktree_add("exit 1")
    with pytest.raises(WorkspaceError):
        await workspace.create_worktree(str(repo), "x", previous=tree)
    assert git(repo, "rev-parse", tree.branch) == tip


async def test_files_in_the_way_are_never_deleted(workspace, repo, tree):
    await workspace.release(tree)
    write(tree.path, {"notes": "mine"})
    with pytest.raises(WorkspaceError, match="no longer a worktree"):
        await workspace.create_worktree(str(repo), "x", previous=tree)
    assert (await workspace.release(tree)).kept
    assert read(tree.path, "notes") == "mine"


async def test_resuming_during_a_release_still_gives_a_worktree(workspace, repo, tree):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(workspace.release, tree)
        await anyio.wait_all_tasks_blocked()
        await workspace.create_worktree(str(repo), "x", previous=tree)
    assert read(tree.path, "a.py") == "one"


async def test_a_branch_with_no_folder_of_its_own_still_works(workspace, repo, root, tree):
    git(repo, "branch", "--move", tree.branch, "oto/fix-3f9a01c2")
    released = await workspace.release(attrs.evolve(tree, branch="oto/fix-3f9a01c2"))
    assert (released.removed, traces(repo, root)) == (True, (0, 0, 0))
    again = await workspace.create_worktree(str(repo), "x", previous=released)
    assert git(again.path, "branch", "--show-current") == "oto/fix-3f9a01c2"
