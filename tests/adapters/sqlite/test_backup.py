import shutil

import anyio
import pytest

from agentvera_core.adapters import SqliteStore
from agentvera_core.errors import StoreError
from tests.adapters.sqlite.support import contents, load

pytestmark = pytest.mark.anyio


async def test_a_backup_is_one_private_file_that_opens_whole(path, tmp_path):
    copy = tmp_path / "backups" / "copy.db"
    async with SqliteStore(path) as store:
        for records in ({"a": {"n": 1}}, {"a": {"n": 2}, "b": {}}):
            await store.commit(records)
            await store.backup(copy)
            assert (list(contents(copy.parent)), copy.stat().st_mode & 0o777) == (
                ["copy.db"],
                0o600,
            )
            assert await load(shutil.copy(copy, tmp_path)) == records
        assert await store.commit({"c": {}}) is None


async def test_backups_among_commits_each_hold_whole_commits(path, tmp_path):
    async def count():
        for n in range(30):
            await store.commit({"a": {"n": n}, "b": {"n": n}})

    async with SqliteStore(path) as store, anyio.create_task_group() as tasks:
        await store.commit({"a": {}, "b": {}})
        tasks.start_soon(count)
        for n in range(5):
            await store.backup(tmp_path / str(n))
            records = await load(tmp_path / str(n))
            assert records["a"] == records["b"]


async def test_a_backup_overwrites_no_open_store_and_no_other_file(path):
    notes, other = path.with_name("notes"), path.with_name("other.db")
    async with SqliteStore(path) as store, SqliteStore(other):
        await store.commit({"a": {}})
        notes.write_text("Mine")
        before = contents(path.parent)
        refusals = dict.fromkeys(store.own_files, "its own files")
        refusals |= {notes: "another program's", other: "has it open", path.parent: "not a file"}
        for target, why in refusals.items():
            with pytest.raises(StoreError, match=f"could not be backed up to {target}: .*{why}"):
                await store.backup(target)
        assert contents(path.parent) == before
