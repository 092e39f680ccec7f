"""A store and a recording that lie inside a repository."""

import pytest

from agentvera_core import Engine, Settings
from agentvera_core.adapters import GitWorkspace, SqliteStore
from agentvera_core.recording import Recorder
from agentvera_core.testing import ManualClock
from tests.support.git import git, make_repo, write
from tests.support.scenario import job

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


def in_a_checkout(repo):
    return repo


def in_a_worktree(repo):
    git(repo, "worktree", "add", "../tree")
    return repo.with_name("tree")


def in_a_submodule(repo):
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", repo, "inner")
    return repo / "inner"


@pytest.mark.parametrize("name", ["night", "new/folder/night", "#! [a]*\\é\n "])
@pytest.mark.parametrize("place", [in_a_checkout, in_a_worktree, in_a_submodule])
async def test_git_and_looks_at_the_folder_pass_them_by(anyio_backend, tmp_path, place, name):
    top, workspace = place(make_repo(tmp_path / "repo")), GitWorkspace(tmp_path / "trees")
    before = await workspace.fingerprint(str(top))
    async with SqliteStore(top / f"{name}.db") as store:
        with Recorder(top / name) as recorder:
            Engine(Settings(), clock=ManualClock(), listener=lambda u: recorder(u)).submit(job())
            await store.commit({"a": {}})
            await store.backup(top / "backup")
            assert await workspace.fingerprint(str(top)) == before

            write(top, {"work": "New", f"{name}.db-notes": "The user's own"})
            git(top, "add", "-A")
            added = git(top, "diff", "--cached", "--name-only", "-z").strip("\0").split("\0")
            assert sorted(added) == [f"{name}.db-notes", "work"]
            git(top, "-c", "user.name=A", "-c", "user.email=a@example.invalid", "stash", "-u")
            git(top, "clean", "-fd")
            assert ((top / name).exists(), await store.commit({})) == (True, None)


async def test_each_file_is_listed_once_after_the_users_own_lines(anyio_backend, tmp_path):
    repo = make_repo(tmp_path / "repo")
    write(repo, {".git/info/exclude": "*.log"})
    for _ in range(2):
        Recorder(repo / "night.jsonl").close()
    assert (repo / ".git/info/exclude").read_text() == "*.log\n/night.jsonl\n"
