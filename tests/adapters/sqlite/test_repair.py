"""A store whose files are deleted or replaced while it is open."""

import os
import shutil
import sqlite3

import pytest

from agentvera_core.adapters import SqliteStore
from agentvera_core.adapters.sqlite import database
from agentvera_core.errors import StoreError, StoreLost
from tests.adapters.sqlite.support import crash_after, held_by_the_first_release, load

pytestmark = pytest.mark.anyio


# Enough that some is in the file, some in its log, and not all in SQLite's cache.
RECORDS = {f"agent/a{n}": {"text": str(n) * 100_000} for n in range(25)} | {"last": {}}


async def fill(store):
    await store.commit({"gone": {}} | RECORDS)
    await store.commit({"gone": None, "last": {"n": 1}})
    assert await store.commit({"last": {}}) is None


def beside(path, suffix):
    return path.with_name(f"{path.name}-{suffix}")


async def after_a_crash(path):
    """What a host would find if this one were killed now."""
    return await load(shutil.copytree(path.parent, path.parent.with_name("crashed")) / path.name)


DELETIONS = {
    "the file": lambda path: path.unlink(),
    "the log": lambda path: beside(path, "wal").unlink(),
    "the lock": lambda path: beside(path, "lock").unlink(),
    "the folder": lambda path: shutil.rmtree(path.parent),
    "the folder, by moving it": lambda path: path.parent.rename(path.parent.with_name("moved")),
}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("changes", [{}, {"new": {}}], ids=["empty", "new"])
@pytest.mark.parametrize("what", DELETIONS)
async def test_the_next_commit_writes_a_deleted_store_again(anyio_backend, path, what, changes):
    async with SqliteStore(path) as store:
        await fill(store)
        DELETIONS[what](path)
        assert str(path) in await store.commit(changes)
        assert await after_a_crash(path) == RECORDS | changes
        with pytest.raises(sqlite3.OperationalError), held_by_the_first_release(path):
            pass
        assert await store.commit({"later": {}}) is None
        modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
        assert modes == dict.fromkeys(["fleet.db", "fleet.db-lock", "fleet.db-wal"], 0o600)
    assert list((await load(path)).items()) == list((RECORDS | changes | {"later": {}}).items())


async def test_closing_writes_a_deleted_store_again(path, caplog):
    async with SqliteStore(path) as store:
        await fill(store)
        shutil.rmtree(path.parent)
    assert await load(path) == RECORDS
    assert f"{path} was deleted while it was open" in caplog.text


@pytest.mark.parametrize("in_place", [False, True])
async def test_a_store_that_goes_during_a_commit_is_noticed(path, monkeypatch, in_place):
    def write(*args):
        path.write_text("Mine") if in_place else shutil.rmtree(path.parent)
        real_write(*args)

    async with SqliteStore(path) as store:
        await store.commit({"a": {}})
        real_write = database.write
        monkeypatch.setattr(database, "write", write)
        assert await store.commit(RECORDS)
        assert await after_a_crash(path) == {"a": {}} | RECORDS
    assert not in_place or beside(path, "replaced-1").read_text() == "Mine"


@pytest.mark.parametrize("step", ["install", "connect"])
async def test_a_deletion_that_goes_on_during_the_repair_costs_no_commit(path, monkeypatch, step):
    def delete_first(*args):
        monkeypatch.undo()
        shutil.rmtree(path.parent)
        return getattr(database, step)(*args)

    async with SqliteStore(path) as store:
        await store.commit({"a": {}})
        path.unlink()
        monkeypatch.setattr(database, step, delete_first)
        assert "was deleted" in await store.commit({"b": {}})
        assert await after_a_crash(path) == {"a": {}, "b": {}}


def restore_over_it(copy, path):
    shutil.copytree(copy, path.parent, dirs_exist_ok=True)  # as `cp -a` does, in the same files


def restore_in_its_place(copy, path):
    shutil.rmtree(path.parent)
    shutil.copytree(copy, path.parent)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("with_log", [False, True])
@pytest.mark.parametrize("restore", [restore_over_it, restore_in_its_place])
async def test_a_restored_copy_is_kept_beside_the_store(anyio_backend, path, restore, with_log):
    copy = path.parent.with_name("copy")
    async with SqliteStore(path) as store:
        await store.commit({"old": {}})
        if with_log:
            shutil.copytree(path.parent, copy)
        else:
            await store.backup(copy / path.name)
        await store.commit({"old": None})
        await fill(store)
        restore(copy, path)
        assert f"What replaced it is now {path}-replaced-1" in await store.commit({"new": {}})
        assert await after_a_crash(path) == RECORDS | {"new": {}}
    assert await load(beside(path, "replaced-1")) == {"old": {}}
    assert await load(path) == RECORDS | {"new": {}}


async def test_nothing_that_takes_its_place_is_destroyed(path):
    async with SqliteStore(path) as store:
        await store.commit({"a": {}})
        for text in ("First", "Second"):
            path.write_text(text)
            await store.commit({})
        path.unlink()
        path.mkdir()
    assert [beside(path, f"replaced-{n}").read_text() for n in (1, 2)] == ["First", "Second"]
    assert (beside(path, "replaced-3").is_dir(), await load(path)) == (True, {"a": {}})


async def test_commits_fail_until_it_can_be_written_again(path):
    async with SqliteStore(path) as store:
        await store.commit({"a": {}})
        shutil.rmtree(path.parent)
        path.parent.write_text("In the way")
        for changes in ({}, {"refused": {}}):
            with pytest.raises(StoreError, match="could not be written") as failure:
                await store.commit(changes)
            assert failure.type is StoreError
        path.parent.unlink()
        assert await store.commit({"b": {}})
    assert await load(path) == {"a": {}, "b": {}}


async def test_a_repair_that_fails_leaves_a_touched_store_in_place(path, monkeypatch):
    def disk_full(*args):
        raise sqlite3.OperationalError("database or disk is full")

    async with SqliteStore(path) as store:
        await store.commit({"a": {}})
        os.utime(path, (1, 1))
        with monkeypatch.context() as patch:
            patch.setattr(database, "make_draft", disk_full)
            with pytest.raises(StoreError, match="disk is full"):
                await store.commit({"b": {}})
        assert await after_a_crash(path) == {"a": {}}


async def test_a_store_whose_path_was_taken_is_lost_and_leaves_a_copy(path, tmp_path):
    crash_after(theirs := tmp_path / "theirs" / path.name, "await store.commit({'theirs': {}})")
    async with SqliteStore(path) as store:
        await store.commit({"ours": {}})
        restore_in_its_place(theirs.parent, path)
        with held_by_the_first_release(path), pytest.raises(StoreLost, match=f"{path}-rescued-1"):
            await store.commit({"refused": {}})
        with pytest.raises(StoreLost):
            await store.commit({})
    assert await load(path) == {"theirs": {}}
    assert await load(beside(path, "rescued-1")) == {"ours": {}}
