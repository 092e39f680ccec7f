"""What a worktree is given before its agent starts is not that agent's work."""

from pathlib import Path

import pytest

from agentvera_core.adapters import GitWorkspace
from tests.adapters.git.support import ON_ASYNCIO, exists, files_on, read, sh
from tests.support.git import commit, git, make_repo, write

pytestmark = ON_ASYNCIO

SETUP = "echo locked > a.py; rm src/b.py; echo 1 > made.txt; mkdir out; echo 1 > out/built"


@pytest.fixture
def repo(repo):
    commit(
        repo, {".gitignore": ".env\nout/\nlocal/\n", ".worktreeinclude": ".env\nlocal/\n*.txt\n"}
    )
    return repo


@pytest.fixture
def set_up(workspace):
    async def run(tree, script=SETUP):
        await workspace.before_setup(tree)
        sh(tree.path, script)
        return await workspace.after_setup(tree)

    return run


async def test_only_files_that_are_named_and_ignored_are_copied(workspace, repo, new_tree):
    copied = [".env", "src/.env", "local/deep/:odd *", "out/x.txt"]
    write(repo, dict.fromkeys([*copied, "draft.txt", "out/other", "local/night.db"], "secret"))
    (repo / ".env").chmod(0o600)
    workspace.protect([str(repo / "local/night.db")])
    tree = await new_tree()
    ignored = git(tree.path, "ls-files", "--others")
    assert (ignored.splitlines(), tree.lacks) == (sorted(copied), ("draft.txt",))
    assert Path(tree.path, ".env").stat().st_mode & 0o777 == 0o600  # noqa: ASYNC240
    helper = await workspace.create_worktree(tree.path, "helper")
    assert read(helper.path, ".env") == "secret"
    assert (await workspace.release(tree)).removed


async def test_copying_follows_no_link(repo, new_tree, tmp_path):
    (tmp_path / "outside").mkdir()
    sh(
        repo,
        "git switch -qc linked; ln -s ../../outside local; git add -f local; git commit -qm Link",
    )
    sh(repo, "git switch -q main; mkdir local; echo 1 > local/key; ln -s ../shared.env .env")
    tree = await new_tree(base="linked")
    assert list((tmp_path / "outside").iterdir()) == []
    assert sh(tree.path, "readlink .env") == str(tmp_path / "shared.env")


@pytest.mark.parametrize(
    "then", ["git add -f .env", ": > .gitignore", "echo more >> .env; : > .gitignore"]
)
async def test_a_copied_file_is_never_committed(workspace, repo, new_tree, then):
    write(repo, {".env": "secret"})
    tree = await new_tree()
    sh(tree.path, then)
    assert ".env" not in files_on(repo, (await workspace.commit(tree, "Work")).branch)
    assert (await workspace.prune(tree)).removed == ("more" not in then)


async def test_an_ignored_hooks_folder_works(workspace, repo, new_tree):
    git(repo, "config", "core.hooksPath", ".husky/_")
    assert (await new_tree()).missing == ("the hooks folder .husky/_",)
    write(repo, {".husky/_/.gitignore": "*", ".husky/_/pre-commit": "#!/bin/sh\necho No; exit 1"})
    (repo / ".husky/_/pre-commit").chmod(0o755)
    tree = await new_tree()
    assert (tree.missing, sh(tree.path, "! git commit --allow-empty -m Try 2>&1")) == ((), "No")
    assert (await workspace.release(tree)).removed


@pytest.mark.parametrize(
    "then", ["", "echo 1 > new", "git commit --allow-empty -m Mine; git checkout HEAD~"]
)
async def test_a_submodule_is_named_until_set_up_fetches_it(
    workspace, repo, new_tree, set_up, then
):
    submodule = "git -c protocol.file.allow=always submodule"
    sh(repo, f"{submodule} add {make_repo(repo.parent / 'library')} lib; git commit -qm Library")
    tree = await new_tree()
    assert tree.missing == ("the submodule lib",)
    tree = await set_up(tree, f"{submodule} update --init")
    assert tree.missing == ()
    sh(
        f"{tree.path}/lib",
        f"git config user.name T; git config user.email t@example.invalid\n{then}",
    )
    assert (await workspace.release(tree)).removed == (not then)


async def test_what_set_up_made_is_not_work(workspace, tree, set_up, root):
    tree = await set_up(tree)
    sh(tree.path, "git add --all; touch made.txt")
    assert (await workspace.inspect(tree)).changed_files == ()
    restarted = GitWorkspace(root)
    assert (await restarted.release(await restarted.commit(tree, "Work"))).removed


async def test_what_the_agent_makes_of_it_is(workspace, repo, tree, set_up):
    tree = await set_up(tree)
    sh(tree.path, "echo more >> a.py; echo 1 > out/report")
    tree = await workspace.commit(tree, "Work")
    assert git(repo, "diff", "--name-only", "main", tree.branch) == "a.py"
    assert "out/report" in (await workspace.prune(tree)).kept


@pytest.mark.parametrize("take_in", ["git add -f out/built", "echo .env > .gitignore"])
async def test_an_ignored_file_that_the_agent_takes_in_is_work(
    workspace, repo, tree, set_up, take_in
):
    await set_up(tree)
    sh(tree.path, take_in)
    assert "out/built" in files_on(repo, (await workspace.commit(tree, "Work")).branch)


async def test_going_back_to_it_after_a_commit_is_work(workspace, repo, tree, set_up):
    tree = await set_up(tree)
    sh(tree.path, "echo other > a.py; git commit -qm Other a.py; echo locked > a.py")
    await workspace.commit(tree, "Work")
    assert git(repo, "show", f"{tree.branch}:a.py") == "locked"


async def test_a_second_set_up_takes_no_work_for_its_own(workspace, tree, set_up):
    write(tree.path, {"work.py": "1"})
    assert (await workspace.release(await set_up(tree))).changed_files == ("work.py",)


@pytest.mark.parametrize("tried_again", [False, True])
async def test_a_set_up_that_was_cut_short_leaves_no_work(workspace, tree, set_up, tried_again):
    await workspace.before_setup(tree)
    write(tree.path, {"half.txt": "1"})
    if tried_again:
        await set_up(tree)
    assert (await workspace.release(tree)).removed
    assert not exists(tree.path)
