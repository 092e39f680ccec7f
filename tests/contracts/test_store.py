import json
from functools import cache
from pathlib import Path

import pytest

from agentvera_core.adapters import SqliteStore
from agentvera_core.adapters.sqlite.locks import Locks
from agentvera_core.errors import StoreError, StoreLost
from agentvera_core.testing import MemoryStore, check_store
from agentvera_core.testing.contracts.store import CONTRACT
from tests.contracts.support import assert_caught

pytestmark = pytest.mark.anyio


class Naive:
    """A dictionary for each opening, where `put` decides what is kept."""

    def __init__(self, put=lambda old, new: new, **records):
        self.put, self.records = put, records

    async def load(self):
        return self.records

    async def commit(self, changes):
        for key, record in changes.items():
            try:
                self.records[key] = self.put(self.records.get(key, {}), record)
            except TypeError as error:
                raise StoreError(error) from error


def as_utf8(old, new):
    return json.loads(json.dumps(new, ensure_ascii=False).encode(errors="replace"))


def in_a_short_column(old, new):
    return {field: value[:65535] for field, value in new.items()}


class Server:
    """A database server whose lock belongs to a connection, which it may drop."""

    def __init__(self):
        self.data, self.holder = MemoryStore(), None


class Client:
    """`is_lost` decides whether a commit is refused."""

    def __init__(self, server, is_lost):
        self.server, self.is_lost, self.load = server, is_lost, server.data.load

    async def __aenter__(self):
        if self.server.holder:
            raise StoreError("It is open elsewhere.")
        self.server.holder = self

    async def __aexit__(self, *_):
        if self.server.holder is self:
            self.server.holder = None

    async def commit(self, changes):
        if self.is_lost(self, changes):
            raise StoreLost("The lock is gone.")
        await self.server.data.commit(changes)

    async def drop_connection(self):
        await self.__aexit__()


def clients(is_lost):
    servers = cache(lambda name: Server())
    return lambda name: Client(servers(name), is_lost)


LOST_LOCK = "a_store_that_lost_its_lock_commits_no_more"
BROKEN = {
    "a_new_store_is_empty": (lambda: Naive(schema={"version": 1}), "schema"),
    "any_json_comes_back_as_it_was": (lambda: Naive(as_utf8), "load() gave"),
    "the_longest_prompt_fits": (lambda: Naive(in_a_short_column), "load() gave"),
    "a_commit_replaces_only_its_own_records": (lambda: Naive(dict.__or__), "parked"),
    "none_deletes": (Naive, "'a': None"),
    "records_are_copied": (Naive, "later"),
    "a_failed_commit_changes_nothing": (lambda: Naive(as_utf8), "gave {'a': {'n': 2}"),
    "records_outlive_the_store": (MemoryStore, "gave {} in"),
    "a_second_opener_is_refused": (MemoryStore, "twice at once"),
    LOST_LOCK: (MemoryStore, "succeeded while another had it open"),
}


async def test_sqlite_store_passes(tmp_path, monkeypatch):
    def delete_files(store):
        for file in store.own_files:
            Path(file).unlink(missing_ok=True)

    monkeypatch.setattr(Locks, "hold_name", lambda *_: None)  # as on systems that lack that lock
    passed = await check_store(lambda name: SqliteStore(tmp_path / name), lose_lock=delete_files)
    assert passed == list(CONTRACT.checks)


async def test_memory_store_passes_all_but_the_lock_which_does_not_apply():
    passed = await check_store(cache(lambda name: MemoryStore()))
    assert CONTRACT.checks.keys() - passed == {"a_second_opener_is_refused", LOST_LOCK}


@pytest.mark.parametrize("name", CONTRACT.checks)
async def test_each_check_catches_a_broken_store(name):
    new, saying = BROKEN[name]
    await assert_caught(check_store, lambda _: new(), lose_lock=id, only=name, saying=saying)


async def test_a_store_on_a_server_passes_if_it_tests_its_lock():
    sound = clients(lambda client, _: client.server.holder is not client)
    assert await check_store(sound, lose_lock=Client.drop_connection) == list(CONTRACT.checks)


@pytest.mark.parametrize(
    ("is_lost", "saying"),
    [
        (lambda client, changes: False, "'the first'}}) succeeded while"),
        (lambda client, changes: changes and client.server.holder is not client, "({}) succeeded"),
        (lambda client, changes: client.server.holder not in (client, None), "succeeded after"),
    ],
    ids=["reconnects", "skips empty commits", "takes a free lock again"],
)
async def test_a_store_on_a_server_that_outlives_its_lock_is_caught(is_lost, saying):
    await assert_caught(
        check_store,
        clients(is_lost),
        lose_lock=Client.drop_connection,
        only=LOST_LOCK,
        saying=saying,
    )
