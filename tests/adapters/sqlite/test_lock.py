import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import suppress

import anyio
import pytest

from agentvera_core.adapters import SqliteStore
from agentvera_core.adapters.sqlite import locks
from agentvera_core.errors import StoreError
from tests.adapters.sqlite.support import execute, held_by_the_first_release, host, load, save

pytestmark = pytest.mark.anyio


async def test_a_second_opener_is_refused_here_and_elsewhere(path, tmp_path):
    (tmp_path / "alias").symlink_to(path)
    async with SqliteStore(path) as store:
        for name in (path, tmp_path / "alias"):
            with pytest.raises(StoreError, match="another orchestrator"):
                await load(name)
        path.read_bytes()  # as a backup would; it drops this process's locks on that file
        with host(path, "pass") as second:
            assert "another orchestrator" in second.stdout.read()
        await store.commit({"a": {}})
    assert await load(path) == {"a": {}}


async def test_a_killed_host_loses_no_commit_and_its_children_hold_no_lock(path):
    body = """
        subprocess.Popen("exec sleep 60 >&- 2>&-", shell=True, close_fds=False)
        warnings.simplefilter("ignore")  # about forking with threads
        if not os.fork():
            os.close(1), os.close(2), time.sleep(60), os._exit(0)
        for n in itertools.count():
            await store.commit({f"a{n}": {}, f"b{n}": {}})
            print(n)
    """
    with host(path, body) as first:
        for n in range(200):
            assert first.stdout.readline() == f"{n}\n"
        with pytest.raises(StoreError, match="another orchestrator"):
            await load(path)
        first.kill()
        first.wait()
        confirmed = 200 + first.stdout.read().count("\n")
        os.killpg(first.pid, 0)  # the children live
        records = await load(path)
    assert len(records) in (2 * confirmed, 2 * confirmed + 2)


def refused_elsewhere(path):
    with host(path, "pass") as second:
        return "another orchestrator" in second.stdout.read()


def lock_with_sqlite(path):
    """From another process, as the first release locks ``-lock``, and any client the database."""
    script = (
        "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN EXCLUSIVE')"
    )
    command = [sys.executable, "-IS", "-c", script, path]
    return subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_locks_hold_whatever_the_host_opens_and_closes(anyio_backend, path, tmp_path):
    async with SqliteStore(path) as store:
        await store.commit({"a": {}})
        shutil.copytree(path.parent, tmp_path / "copy")
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            execute(path, "SELECT * FROM records")
        assert refused_elsewhere(path)
        for file in (path, f"{path}-lock"):
            assert "database is locked" in lock_with_sqlite(file)
        assert await store.commit({"b": {}}) is None
    assert lock_with_sqlite(path) == lock_with_sqlite(f"{path}-lock") == ""
    assert await load(path) == {"a": {}, "b": {}}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("is_linux", {False, locks._IS_LINUX})
async def test_every_spelling_of_the_path_is_locked(anyio_backend, path, monkeypatch, is_linux):
    monkeypatch.setattr(locks, "_IS_LINUX", is_linux)
    monkeypatch.chdir(top := path.parent.parent)
    async with SqliteStore(path) as store:
        (top / "linked").symlink_to(path.parent)
        (top / "hard").hardlink_to(path)
        for name in ("state/../state/fleet.db", "linked/fleet.db", "hard"):
            with pytest.raises(StoreError, match="another orchestrator"):
                await load(name)
        assert not is_linux or refused_elsewhere(top / "hard")
        assert await store.commit({"a": {}}) is None
    assert await load("hard") == {"a": {}}


async def test_a_host_of_the_first_release_keeps_this_one_out(path):
    await save(path, {})
    with held_by_the_first_release(path), pytest.raises(StoreError, match="another orchestrator"):
        await load(path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can lock a path")
async def test_the_lock_outlives_the_files(path):
    async with SqliteStore(path) as store:
        await store.commit({"a": {}})
        shutil.rmtree(path.parent)
        assert refused_elsewhere(path)
        assert not path.parent.exists()
        assert await load(path.parent.with_name("another.db")) == {}
    assert await load(path) == {"a": {}}


async def test_of_many_openers_at_one_instant_exactly_one_wins(path):
    winners = []

    async def try_to_open():
        with suppress(StoreError):
            winners.append(await SqliteStore(path).__aenter__())

    async with anyio.create_task_group() as openers:
        for _ in range(6):
            openers.start_soon(try_to_open)
    [winner] = winners
    await winner.__aexit__()
