import json
from functools import cache

import pytest

from agentvera_core.adapters import SqliteStore
from agentvera_core.errors import StoreError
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
}


async def test_sqlite_store_passes(tmp_path):
    assert await check_store(lambda name: SqliteStore(tmp_path / name)) == list(CONTRACT.checks)


async def test_memory_store_passes_all_but_the_lock_which_does_not_apply():
    passed = await check_store(cache(lambda name: MemoryStore()))
    assert CONTRACT.checks.keys() - passed == {"a_second_opener_is_refused"}


@pytest.mark.parametrize("name", CONTRACT.checks)
async def test_each_check_catches_a_broken_store(name):
    new, saying = BROKEN[name]
    await assert_caught(check_store, lambda _: new(), only=name, saying=saying)
