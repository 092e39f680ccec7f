"""Naming a job's checkout and its base, and the git that it takes."""

import os
from pathlib import Path

import pytest

from agentvera_core.errors import WorkspaceError
from agentvera_core.events import Checkout
from tests.adapters.git.support import ON_ASYNCIO, exists, read, traces
from tests.support.git import commit, git, make_repo, write

pytestmark = ON_ASYNCIO


async def test_every_spelling_of_a_working_tree_has_one_name(workspace, repo, home):
    home.mkdir()
    (home / "link").symlink_to(repo / "src")
    for folder in (repo, f"{repo}/", repo / "src", repo / "src/../src", home / "link", "~/link"):
        assert await workspace.checkout(str(folder)) == Checkout(str(repo), "main")


async def test_a_worktree_and_a_repository_inside_are_checkouts_too(workspace, repo, tree):
    inner = make_repo(repo / "vendor")
    assert await workspace.checkout(tree.path) == Checkout(tree.path, tree.branch)
    assert (await workspace.checkout(str(inner))).path == str(inner)


async def test_a_submodule_or_an_ignored_folder_takes_turns_with_its_repository(
    workspace, repo, home
):
    inner = make_repo(repo.parent / "inner")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", str(inner), "sub")
    assert await workspace.checkout(str(repo / "sub")) == Checkout(str(repo), "main", f"{repo}/sub")
    for top in (repo, make_repo(home)):
        write(top, {".gitignore": "dist/", "dist/x": ""})
    assert await workspace.checkout(str(repo / "dist")) == Checkout(str(repo), None)
    assert await workspace.checkout(str(home / "dist")) == Checkout(str(home / "dist"), None)


async def test_the_head_is_the_commit_when_detached_and_none_without_one(workspace, repo, tmp_path):
    git(repo, "switch", "--detach")
    assert (await workspace.checkout(str(repo))).head == git(repo, "rev-parse", "HEAD")
    for folder in (tmp_path, make_repo(tmp_path / "unborn", {})):
        assert await workspace.checkout(str(folder)) == Checkout(str(folder), None)


async def test_a_tag_or_a_file_named_head_does_not_pass_for_it(workspace, repo):
    git(repo, "update-ref", "refs/tags/HEAD", "HEAD")
    write(repo, {"HEAD": ""})
    assert await workspace.checkout(str(repo)) == Checkout(str(repo), "main")


async def test_a_damaged_branch_does_not_pass_for_one_with_no_commit(workspace, repo):
    write(repo, {".git/refs/heads/main": "damaged\n"})
    with pytest.raises(WorkspaceError, match="git failed"):
        await workspace.create_worktree(str(repo), "job")


async def test_without_git_the_working_tree_is_still_named(workspace, repo, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert await workspace.checkout(str(repo / "src")) == Checkout(str(repo), None)


async def test_a_folder_typed_in_another_letter_case_is_the_same(workspace, repo, monkeypatch):
    typed = repo.with_name("REPO")
    if not typed.exists():  # stand in for a file system that ignores case
        lstat = os.lstat

        def without_case(path, **options):
            real = os.fsdecode(path).replace("/REPO", "/repo").replace("/SRC", "/src")
            return lstat(real, **options)

        monkeypatch.setattr(os, "lstat", without_case)
        monkeypatch.setattr(Path, "lstat", without_case)
    assert await workspace.checkout(str(typed / "SRC")) == Checkout(str(repo), "main")
    tree = await workspace.create_worktree(str(typed / "SRC"), "fix")
    assert tree.folder == f"{tree.path}/src"


@pytest.mark.parametrize("base", ["old", "v1", "main~1", "origin/old"])
async def test_a_worktree_starts_from_its_base(workspace, repo, new_tree, base):
    first = git(repo, "rev-parse", "HEAD")
    git(repo, "branch", "old")
    git(repo, "tag", "--annotate", "--message=One", "v1")
    git(repo, "update-ref", "refs/remotes/origin/old", first)
    commit(repo, {"a.py": "six"})
    assert (await workspace.checkout(str(repo), base)).head == "main"
    tree = await new_tree(base=base)
    assert (tree.base, read(tree.path, "a.py")) == (first, "one")


async def test_a_tag_does_not_pass_for_the_branch_of_its_name(workspace, repo, new_tree):
    git(repo, "tag", "main")
    tip = commit(repo, {"a.py": "six"})
    assert (await new_tree(base=(await workspace.checkout(str(repo))).head)).base == tip


async def test_an_unknown_base_is_refused_and_stays_text(workspace, repo, root, new_tree):
    options = "--all", "-h", f"--output={repo}/made", "$(touch made)"
    for base in ("mian", *options, "^main", "main..main", "@{u}", "main:a.py", "a\nb", "\udc80"):
        with pytest.raises(WorkspaceError, match="no branch or commit"):
            await workspace.checkout(str(repo), base)
        with pytest.raises(WorkspaceError, match="no branch or commit"):
            await new_tree(base=base)
    assert (traces(repo, root), exists(repo, "made")) == ((0, 0, 0), False)


async def test_a_base_outside_a_repository_is_refused(workspace, tmp_path):
    with pytest.raises(WorkspaceError, match="in no git repository"):
        await workspace.checkout(str(tmp_path), "main")


async def test_a_git_that_would_ignore_our_settings_is_not_used(workspace, repo, wrap_git):
    wrap_git(f'[ "$1" = version ] && echo git version 2.30.9 || touch {repo}/../used')
    with pytest.raises(WorkspaceError, match=r"need git 2\.31 or later.*2\.30\.9"):
        await workspace.create_worktree(str(repo), "fix")
    before = await workspace.fingerprint(str(repo))
    write(repo, {"a.py": "six"})
    assert await workspace.fingerprint(str(repo)) != before
    assert not exists(repo.parent, "used")


async def test_the_host_can_trust_a_folder_through_the_environment(new_tree, wrap_git, monkeypatch):
    wrap_git('GIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec $REAL "$@"')
    with pytest.raises(WorkspaceError, match="dubious ownership"):
        await new_tree()
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", "safe.directory")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "*")
    assert read((await new_tree()).path, "a.py") == "one"
