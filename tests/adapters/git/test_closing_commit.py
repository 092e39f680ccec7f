"""What an agent left uncommitted goes on its branch, and nothing else does."""

import shutil
import sys

import pytest

from agentvera_core.errors import WorkspaceError
from tests.adapters.git.support import ON_ASYNCIO, files_on, read, sh
from tests.support.git import commit, git, make_repo, write

pytestmark = ON_ASYNCIO

BASE_FILES = [".gitignore", "a.py", "src/b.py"]


async def test_the_branch_gets_exactly_what_the_folder_holds(workspace, repo, tree):
    sh(
        tree.path,
        """echo draft > a.py; git add a.py; printf six > a.py; chmod +x a.py
        rm -r src; echo file > src; mkdir empty; touch empty/.gitkeep; ln -s a.py link
        echo 1 > ':(odd) *'; echo 1 > ./--force; echo KEY=1 > .env""",
    )
    tree = await workspace.commit(tree, "--amend $(id)\n\udc80")
    expected = ["--force", ".gitignore", ":(odd) *", "a.py", "empty/.gitkeep", "link", "src"]
    assert files_on(repo, tree.branch) == expected
    assert git(repo, "show", f"{tree.branch}:a.py") == "six"
    assert git(tree.path, "status", "--porcelain") == ""
    assert git(repo, "log", "-1", "--format=%H %P %an %s", tree.branch) == (
        f"{tree.commit} {tree.base} Test --amend $(id) ?"
    )
    assert await workspace.commit(tree, "Again") == tree


async def test_a_folder_may_move_and_leave_a_link(workspace, repo, tree):
    sh(tree.path, "mv src lib; ln -s lib src")
    await workspace.commit(tree, "Work")
    assert files_on(repo, tree.branch) == [".gitignore", "a.py", "lib/b.py", "src"]


async def test_with_nothing_to_commit_there_is_no_commit(workspace, tree):
    tree = await workspace.commit(tree, "Work")
    assert tree.commit == tree.base
    released = await workspace.release(tree)
    assert released.removed
    assert await workspace.commit(released, "Again, after a crash") == released


async def test_it_needs_no_identity_and_no_signing_key(workspace, repo, tree, monkeypatch):
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.delenv(f"GIT_{name}", raising=False)
    sh(repo, "git config --remove-section user; git config user.useConfigOnly true")
    git(repo, "config", "commit.gpgSign", "true")
    write(tree.path, {"a.py": "six"})
    await workspace.commit(tree, "Work")
    assert git(repo, "log", "-1", "--format=%an", tree.branch) == "agentvera"


@pytest.mark.parametrize("then", ["", "git add --all"])
async def test_litter_and_the_librarys_files_stay_out(workspace, repo, tree, then):
    workspace.protect([f"{tree.path}/night.jsonl"])
    litter = [".claude/.cc-writes/1", "src/__pycache__/b.pyc", "env/pyvenv.cfg", "env/bin/activate"]
    write(tree.path, dict.fromkeys([*litter, "night.jsonl", "new.py"], "1") | {".bashrc": ""})
    sh(tree.path, then)
    await workspace.commit(tree, "Work")
    assert files_on(repo, tree.branch) == sorted([*BASE_FILES, "new.py"])


async def test_work_that_only_looks_like_a_cache_goes_in(workspace, repo, tree):
    work = ["tests/node_modules/x.js", "venv/create.py", "tests/env/pyvenv.cfg", "src/CACHEDIR.TAG"]
    write(tree.path, dict.fromkeys([*work, ".claude/agents/review.md", "src/c.py"], "1"))
    assert len((await workspace.release(await workspace.commit(tree, "Work"))).changed_files) == 6
    assert git(tree.path, "status", "--porcelain") == ""


async def test_a_project_inside_a_virtual_environment_is_work(workspace, repo, tree):
    sh(tree.path, f"{sys.executable} -m venv --without-pip service")
    work = ["service/.gitignore", "service/app.py", "service/lib/util.py"]
    write(tree.path, dict.fromkeys([*work, "service/CACHEDIR.TAG"], "1"))
    await workspace.commit(tree, "Work")
    assert files_on(repo, tree.branch) == sorted([*BASE_FILES, *work])


@pytest.mark.parametrize("ignores_itself", ["echo '*' > env/.gitignore", "rm -f env/.gitignore"])
async def test_a_virtual_environment_alone_is_not(workspace, tree, ignores_itself):
    sh(tree.path, f"{sys.executable} -m venv --without-pip env; {ignores_itself}")
    sh(tree.path, "cd env/lib/*/site-packages; echo 1 > installed.py")
    assert (await workspace.release(await workspace.commit(tree, "Work"))).removed


async def test_what_the_agent_told_git_stands(workspace, repo, tree):
    sh(
        tree.path,
        "git rm -q --cached a.py; echo a.py >> .gitignore; echo 1 > .env; git add -f .env",
    )
    await workspace.commit(tree, "Work")
    assert files_on(repo, tree.branch) == [".env", ".gitignore", "src/b.py"]


@pytest.mark.parametrize(
    "hide",
    [
        "git update-index --assume-unchanged a.py",
        "git update-index --skip-worktree a.py",
        "git config core.ignoreStat true; echo draft > a.py; git add a.py",
    ],
)
async def test_an_edit_that_git_overlooks_goes_in(workspace, repo, tree, hide):
    sh(tree.path, f"{hide}; echo six > a.py")
    await workspace.commit(tree, "Work")
    assert git(repo, "show", f"{tree.branch}:a.py") == "six"


async def test_a_sparse_checkout_deletes_nothing(workspace, repo, new_tree):
    commit(repo, {"docs/page.md": "text"})
    git(repo, "sparse-checkout", "set", "src")
    tree = await new_tree()
    write(tree.path, {"src/b.py": "six"})
    tree = await workspace.release(await workspace.commit(tree, "Work"))
    assert (tree.changed_files, git(tree.path, "status", "--porcelain")) == (("src/b.py",), "")


async def test_a_repository_inside_is_kept_and_not_committed_hollow(workspace, repo, tree):
    make_repo(f"{tree.path}/vendor")
    with pytest.raises(WorkspaceError, match="vendor is a repository of its own"):
        await workspace.commit(tree, "Work")
    tree = await workspace.release(tree)
    assert (files_on(repo, tree.branch), "vendor/" in tree.kept) == (BASE_FILES, True)


@pytest.mark.parametrize("leave", ["switch --detach", "switch --create mine", "branch --move mine"])
async def test_the_branch_follows_a_head_that_is_ahead_of_it(workspace, repo, tree, leave):
    git(tree.path, *leave.split())
    theirs = commit(tree.path, {"one.py": "1"})
    write(tree.path, {"two.py": "2"})
    tree = await workspace.release(await workspace.commit(tree, "Work"))
    assert files_on(repo, tree.branch) == sorted([*BASE_FILES, "one.py", "two.py"])
    assert git(tree.path, "branch", "--show-current") == tree.branch
    if "mine" in leave:
        assert (git(repo, "rev-parse", "mine"), tree.elsewhere) == (theirs, ("the branch mine",))


@pytest.mark.parametrize(
    ("why", "script"),
    [
        ("middle of a merge", "! git merge main"),
        ("middle of a merge", "git merge main || git add a.py"),
        ("middle of a rebase", "! git rebase main"),
        ("middle of a cherry-pick", "! git cherry-pick main"),
        ("unresolved conflicts", "git cherry-pick --no-commit main || true"),
        ("HEAD is detached, which lacks commits", "git switch --detach HEAD~"),
        ("branch other checked out, which lacks commits", "git switch --create other main"),
        ("on no commit", "git switch --orphan fresh"),
    ],
)
async def test_where_a_commit_would_do_harm_nothing_changes(workspace, repo, tree, why, script):
    commit(repo, {"a.py": "theirs"})
    tip = commit(tree.path, {"a.py": "ours"})
    sh(tree.path, f"{script}; echo new > new.py")
    before = git(tree.path, "status"), git(repo, "for-each-ref")
    with pytest.raises(WorkspaceError, match=why):
        await workspace.commit(tree, "Work")
    assert (await workspace.release(tree)).commit == tip
    assert (await workspace.prune(tree)).kept
    assert (git(tree.path, "status"), git(repo, "for-each-ref")) == before
    assert read(tree.path, "new.py") == "new\n"


async def test_the_lock_that_a_killed_agent_left_is_no_obstacle(workspace, repo, tree):
    sh(tree.path, "echo six > a.py; touch $(git rev-parse --git-path index.lock)")
    await workspace.commit(tree, "Work")
    assert git(repo, "show", f"{tree.branch}:a.py") == "six"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="Git LFS is not installed")
async def test_large_files_go_through_git_lfs(workspace, repo, new_tree):
    sh(repo, "git lfs install --local; git lfs track '*.bin'; echo small > x.bin; git add .")
    sh(repo, "git commit -qm Large")
    tree = await new_tree()
    assert read(tree.path, "x.bin") == "small\n"
    write(tree.path, {"x.bin": "large" * 9999})
    tree = await workspace.commit(tree, "Work")
    assert "size 49995" in git(repo, "show", f"{tree.branch}:x.bin")
    sh(repo, f"git merge {tree.branch}")
    assert (read(repo, "x.bin"), (await workspace.release(tree)).removed) == ("large" * 9999, True)


async def test_a_repository_from_a_disk_that_ignores_case_loses_no_file(workspace, repo, tree):
    if (repo / "A.PY").exists():
        pytest.skip("This disk ignores case.")
    git(repo, "config", "core.ignoreCase", "true")
    sh(tree.path, "mv a.py A.py; echo new > src/B.py")
    await workspace.commit(tree, "Work")
    assert files_on(repo, tree.branch) == [".gitignore", "A.py", "src/B.py", "src/b.py"]
