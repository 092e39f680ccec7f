import asyncio
import os
import threading
from types import MappingProxyType

import anyio
import anyio.lowlevel
import pytest

from agentvera_core.adapters import SqliteStore
from agentvera_core.adapters.sqlite.database import Database
from agentvera_core.errors import StoreError
from agentvera_core.ports import MinutesOnly
from tests.adapters.sqlite.support import contents, crash_after, execute, host, load, save

pytestmark = pytest.mark.anyio


async def test_records_are_added_replaced_and_deleted_across_openings(path):
    await save(path, {"c": {"n": 1}, "b": {"n": 2}, "a": MappingProxyType({})})
    await save(path, {"c": {"n": [3, None]}, "b": None, "unknown": None})
    assert list((await load(path)).items()) == [("c", {"n": [3, None]}), ("a", {})]


@pytest.mark.parametrize("text", ["", "a\0b", "\udc80", "\ud83d\ude00", "😀", "'; DROP TABLE x"])
async def test_any_string_comes_back_as_it_was(path, text):
    records = {text: {text: text}, text + "\0": {}}
    await save(path, records)
    assert await load(path) == records


async def test_each_commit_is_synced_unless_it_holds_only_minutes(path):
    async with SqliteStore(path) as store:
        connection, levels = store._database._connection, []
        for changes in ({"a": {}}, MinutesOnly({"b": {}}), {"c": {}}):
            await store.commit(changes)
            levels += connection.execute("PRAGMA synchronous").fetchone()
            await store.save_transcripts({("a1", len(levels)): b"0 []"})
    assert levels == [2, 1, 2]  # full, normal, full
    assert list(await load(path)) == ["a", "b", "c"]


async def test_its_thread_ends_when_it_closes_or_is_refused(path):
    before = set(threading.enumerate())
    async with SqliteStore(path) as store:
        for second in (store, SqliteStore(path)):
            with pytest.raises(StoreError, match="another orchestrator has it open"):
                await second.__aenter__()
        await store.commit({"a": {}})
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


@pytest.mark.parametrize("steps", range(6))
async def test_a_call_that_crosses_closing_is_answered_or_refused(path, steps):
    outcomes = []

    async def load_after_some_steps():
        for _ in range(steps):
            await anyio.lowlevel.checkpoint()
        try:
            outcomes.append(await store.load())
        except StoreError as error:
            outcomes.append(str(error))

    async with anyio.create_task_group() as tasks, SqliteStore(path) as store:
        tasks.start_soon(load_after_some_steps)
        await anyio.lowlevel.checkpoint()
    assert outcomes == [{}] or "could not be read" in outcomes[0]


async def test_a_commit_behind_slow_work_can_be_cancelled(path, monkeypatch):
    may_end = threading.Event()
    monkeypatch.setattr(Database, "back_up", lambda *_: may_end.wait(60))
    async with SqliteStore(path) as store, anyio.create_task_group() as tasks:
        tasks.start_soon(store.backup, path.with_name("copy.db"))
        await anyio.wait_all_tasks_blocked()
        with anyio.move_on_after(0.05) as waiting:
            await store.commit({"a": {}})
        assert waiting.cancelled_caught
        may_end.set()
    assert await load(path) == {}


def test_a_store_entered_on_one_loop_works_on_another(path):
    store = asyncio.run(SqliteStore(path).__aenter__())
    asyncio.run(store.commit({"a": {}}))
    asyncio.run(store.__aexit__())
    assert asyncio.run(load(path)) == {"a": {}}


def test_closing_is_finished_however_often_it_is_cancelled(path, monkeypatch):
    began, may_end = threading.Event(), threading.Event()
    monkeypatch.setattr(Database, "back_up", lambda *_: began.set() or may_end.wait(60))

    async def back_up(store):
        async with store:
            await store.backup(path.with_name("copy.db"))

    async def main():
        task = asyncio.create_task(back_up(store := SqliteStore(path)))
        await asyncio.to_thread(began.wait)
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0.01)
        may_end.set()
        while not task.done():
            task.cancel()
            await asyncio.sleep(0.001)
        async with store:
            assert task.cancelled()

    asyncio.run(main())


async def test_a_path_is_not_read_as_a_uri(tmp_path):
    path = tmp_path / "a b?mode=ro#%41é.db"
    await save(path, {"a": {}})
    assert set(contents(tmp_path)) == {path.name, f"{path.name}-lock"}


async def test_a_commit_with_one_bad_record_changes_nothing(path):
    async with SqliteStore(path) as store:
        await store.commit({"a": {}})
        with pytest.raises(StoreError, match="not JSON serializable"):
            await store.commit({"a": None, "b": {}, "c": {"bad": object()}})
        await store.commit({"d": {}})
        assert await store.load() == {"a": {}, "d": {}}


async def test_a_closed_store_says_so_and_can_be_entered_again(path):
    store = SqliteStore(path)
    for _ in range(2):
        with pytest.raises(StoreError, match="not open"):
            await store.load()
        async with store:
            await store.commit({"a": {}})


async def test_a_cancelled_host_still_lets_go(path):
    with anyio.CancelScope() as scope:
        async with SqliteStore(path) as store:
            await store.commit({"a": {}})
            scope.cancel()
            await anyio.sleep_forever()
    assert await load(path) == {"a": {}}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_opening_cancelled_by_asyncio_lets_go(anyio_backend, path):
    store = SqliteStore(path)
    opening = asyncio.ensure_future(store.__aenter__())
    await anyio.wait_all_tasks_blocked()
    if not opening.cancel():
        await store.__aexit__()
    await asyncio.wait([opening])
    await anyio.sleep(0.05)  # time for a thread that was left behind to take the lock
    assert await load(path) == {}


async def test_every_file_is_private(path):
    for _ in range(2):
        async with SqliteStore(path) as store:
            await store.commit({"a": {}})
            modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
        assert modes == dict.fromkeys(["fleet.db", "fleet.db-lock", "fleet.db-wal"], 0o600)
        path.chmod(0o644)
    assert path.parent.stat().st_mode & 0o777 == 0o700


async def test_an_empty_file_becomes_a_store(tmp_path):
    (tmp_path / "empty").touch()
    assert await load(tmp_path / "empty") == {}


async def test_a_home_that_does_not_exist_is_refused():
    with pytest.raises(StoreError, match="~no-such-user"):
        await load("~no-such-user/fleet.db")


async def test_a_folder_is_refused(tmp_path):
    with pytest.raises(StoreError, match="not a file"):
        await load(tmp_path)


@pytest.mark.parametrize("kind", ["text", "database"])
async def test_another_programs_file_is_refused_untouched(tmp_path, kind):
    path = tmp_path / "theirs"
    if kind == "text":
        path.write_text("notes")
    else:
        execute(path, "PRAGMA journal_mode = WAL; CREATE TABLE records (key, json)")
    before, mode = contents(tmp_path), path.stat().st_mode
    with pytest.raises(StoreError, match=r"theirs.*another program's"):
        await load(path)
    assert (contents(tmp_path), path.stat().st_mode) == (before, mode)


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


DAMAGE = {
    "newer": lambda path: overwrite(path, 60, (2).to_bytes(4)),
    "cut short": lambda path: os.truncate(path, 20_000),
    "emptied header": lambda path: overwrite(path, 0, bytes(100)),
    "bad page": lambda path: overwrite(path, 4096 * 8, b"\xff" * 4096),
    "bad record": lambda path: overwrite(path, path.read_bytes().index(b'{"n":250,'), b"?"),
}


@pytest.mark.parametrize("crashed", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_newer_or_corrupt_store_is_refused_untouched(path, damage, crashed):
    await save(path, {str(n): {"n": n, "text": "x" * 200} for n in range(500)})
    if crashed:
        crash_after(path, "await store.commit({'0': {'n': 0, 'text': 'y' * 200}})")
    DAMAGE[damage](path)
    before = contents(path.parent)
    with pytest.raises(StoreError, match=r"fleet\.db.*(newer|corrupt)") as refusal:
        await load(path)
    assert ("format 2 is newer" in str(refusal.value)) == (damage == "newer")
    assert contents(path.parent) == before


async def test_a_deleted_store_does_not_come_back_from_its_log(path):
    crash_after(path, "await store.commit({'a': {}})")
    path.unlink()
    assert await load(path) == {}


async def test_a_full_disk_fails_the_commit_and_loses_nothing(path):
    body = """
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, before[1]))
        try:
            for n in itertools.count():
                await store.commit({f"a{n}": {"text": "x" * 5000}, f"b{n}": {}})
        except StoreError:
            print(n, len(await store.load()))
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        await store.commit({"later": {}})
        os._exit(0)
    """
    with host(path, body) as process:
        accepted, readable = map(int, process.stdout.read().split())
        assert process.wait() == 0
    assert readable == 2 * accepted > 0
    assert set(await load(path)) == {f"{k}{n}" for k in "ab" for n in range(accepted)} | {"later"}


async def test_the_files_stop_growing_under_steady_use(path):
    sizes = []
    async with SqliteStore(path) as store:
        for turn in range(300):
            added = {f"{turn}/{n}": {"text": "x" * 2000} for n in range(20)}
            await store.commit(added | {f"{turn - 5}/{n}": None for n in range(20)})
            sizes.append(sum(file.stat().st_size for file in path.parent.iterdir()))
    assert sizes[-1] < 1.1 * sizes[75]


async def test_a_path_may_begin_with_the_home_and_lack_its_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    store = SqliteStore("~/.local/state/fleet/night.db")
    named_before_opening = store.own_files
    async with store:
        await store.commit({"a": {}})
        made = {str(file) for file in tmp_path.rglob("*") if file.is_file()}
        assert store.own_files == named_before_opening
    assert str(tmp_path / ".local/state/fleet/night.db") in made <= set(store.own_files)
