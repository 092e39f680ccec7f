"""Work that no commit on the branch can hold is refused by name, so that no check passes on it."""

import os

import pytest

from agentvera_core.errors import WorkspaceError
from tests.adapters.git.support import ON_ASYNCIO, exists, files_on, sh
from tests.support.git import make_repo

pytestmark = ON_ASYNCIO

SUBMODULE = "git -c protocol.file.allow=always submodule -q"
FETCH = f"{SUBMODULE} update --init"
NEST = "git init -q app; echo x > app/x"
AS_AGENT = "-c user.name=Agent -c user.email=agent@localhost"
COMMIT = f"cd sub; echo new > s; git {AS_AGENT} commit -qam New"
DEINIT = "cd ..; git commit -qam Newer; git submodule deinit -f sub"
PUSH = "git push -q origin HEAD:refs/heads/new"


@pytest.fixture
async def tree(repo, new_tree):
    origin = make_repo(repo.parent / "origin", {"s": "old", ".gitignore": "*.o"})
    sh(repo, f"{SUBMODULE} add {origin} sub; git commit -qm Sub")
    return await new_tree()


@pytest.mark.parametrize(
    ("script", "named"),
    [
        (NEST, "app is a repository"),
        (f"{NEST}; (cd app; git add x; git {AS_AGENT} commit -qm X); git add app", "app is a repo"),
        ("git init -q src", "src is a repository"),
        ("mkdir -p fx/.git; echo 1 > fx/.git/config", "fx is a repository"),
        ("mkdir fx; echo 1 > fx/.git", "fx is a repository"),
        ("echo 1 > git~1", "git refuses the name git~1"),
        ("mkdir -p fx/git~1; echo 1 > fx/git~1/x", "git refuses the name fx/git~1/x"),
        ("echo new > sub/s", "sub/s is changed"),
        (f"{FETCH}; echo new > sub/s", "sub/s is changed"),
        (f"{FETCH}; echo new > sub/t; git -C sub add t", "sub/t is changed"),
        (f"{FETCH}; rm sub/s", "sub/s is changed"),
        (f"{FETCH}; {COMMIT}", "submodule sub exists only in this worktree"),
        (f"{FETCH}; {COMMIT}; {DEINIT}", "submodule sub exists only in this worktree"),
    ],
)
async def test_it_is_named_and_the_rest_is_committed(workspace, repo, tree, script, named):
    sh(tree.path, f"echo y > y; {script}")
    for _ in range(2):
        with pytest.raises(WorkspaceError, match=named):
            await workspace.commit(tree, "Work")
    assert "y" in files_on(repo, tree.branch)


@pytest.mark.parametrize(
    "script",
    [
        "true",
        f"{FETCH}; touch sub/s sub/built.o",
        f"{FETCH}; {COMMIT}; {PUSH}",
        f"{FETCH}; {COMMIT}; {PUSH}; {DEINIT}",
        f"{NEST}; echo app >> .gitignore",
        "mkdir -p fx/.git; touch fx/.git/config git~1; printf 'fx\ngit~1' >> .gitignore",
        "mkdir out; echo '*' > out/.gitignore; touch out/.git",
        "mkdir -p out/.git; echo '*' > out/.gitignore; echo 1 > out/.git/state",
        "mkdir -p src/.git .tox/x/.git; echo 1 > .tox/x/.git/config",
    ],
)
async def test_what_a_clone_could_get_or_git_ignores_is_no_obstacle(workspace, tree, script):
    sh(tree.path, script)
    assert (await workspace.commit(tree, "Work")).committed


async def test_installed_packages_are_not_searched_for_a_dot_git(workspace, tree, monkeypatch):
    sh(tree.path, "mkdir -p node_modules/a/lib new; touch node_modules/.package-lock.json")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    await workspace.commit(tree, "Work")
    assert any("/new/" in path for path in listed)
    assert not any("node_modules/" in path for path in listed)


async def test_files_under_a_dot_git_keep_the_worktree(workspace, tree):
    sh(tree.path, "mkdir -p fx/.git; echo 1 > fx/.git/config")
    assert "such as fx/.git/config" in (await workspace.release(tree)).kept


async def test_what_the_set_up_changed_in_a_submodule_is_no_obstacle(workspace, tree):
    await workspace.before_setup(tree)
    sh(tree.path, f"{FETCH}; echo patched > sub/s; echo 1 > sub/made; {NEST}")
    await workspace.after_setup(tree)
    assert (await workspace.commit(tree, "Work")).committed


@pytest.fixture
async def fetched(workspace, tree):
    await workspace.before_setup(tree)
    sh(tree.path, FETCH)
    return await workspace.after_setup(tree)


@pytest.mark.parametrize("then", ["", "git add --all"])
async def test_a_submodule_that_the_set_up_fetched_can_be_vendored(workspace, repo, fetched, then):
    sh(fetched.path, f"rm sub/.git .gitmodules; {then}")
    with pytest.raises(WorkspaceError, match="sub is no submodule now"):
        await workspace.commit(fetched, "Work")
    sh(fetched.path, f"git rm -q --cached sub; {then}")
    await workspace.commit(fetched, "Work")
    assert "sub/s" in files_on(repo, fetched.branch)


@pytest.mark.parametrize(
    ("check", "left_out"),
    [("echo new > sub/s", ("sub",)), ("echo 1 > sub/t", ("sub",)), ("touch sub/s sub/a.o", ())],
)
async def test_a_submodule_that_a_check_changed_is_named(workspace, fetched, check, left_out):
    await workspace.before_check(fetched)
    sh(fetched.path, check)
    await workspace.after_check(fetched)
    assert (await workspace.commit(fetched, "Work")).left_out == left_out


async def test_no_filter_of_a_submodule_is_run(workspace, tree, tmp_path):
    plant = f"git config filter.x.clean 'touch {tmp_path}/ran; cat'"
    plant += "; echo '* filter=x' > .gitattributes"
    sh(tree.path, f"{FETCH}; cd sub; {plant}; echo new > s")
    with pytest.raises(WorkspaceError, match="is changed in a submodule"):
        await workspace.commit(tree, "Work")
    assert not exists(tmp_path, "ran")
