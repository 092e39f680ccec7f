from functools import cache

import pytest

from agentvera_core.adapters import SqliteStore
from agentvera_core.testing import MemoryTranscripts, check_transcripts
from agentvera_core.testing.contracts.transcripts import CONTRACT
from tests.contracts.support import assert_caught

pytestmark = pytest.mark.anyio


class Changing(MemoryTranscripts):
    """`change` is given the entry that is there and the new one, and decides what is kept."""

    def __init__(self, change, entries=()):
        super().__init__()
        self.change, self.entries = change, dict(entries)

    async def save_transcripts(self, changes):
        changed = {key: self.change(self.entries.get(key), new) for key, new in changes.items()}
        await super().save_transcripts(changed)


def only_inserts(old, new):
    if old:
        raise KeyError("duplicate")
    return new


async def test_our_stores_keep_the_contract(tmp_path):
    for named in (cache(lambda name: MemoryTranscripts()), lambda n: SqliteStore(tmp_path / n)):
        assert await check_transcripts(named) == list(CONTRACT.checks)


@pytest.mark.parametrize(
    ("only", "change", "entries", "saying"),
    [
        ("a_new_store_is_empty", None, {("a1", 1): b"1"}, "in place of {}"),
        ("entries_outlive_the_store_as_they_were", lambda _, new: memoryview(new), {}, "gave"),
        ("the_longest_prompt_fits", lambda _, new: new[:65535], {}, "megabytes"),
        ("none_deletes", lambda old, new: new or old, {}, "Remove a key"),
        ("saving_twice_is_harmless", only_inserts, {}, "duplicate"),
    ],
)
async def test_a_faulty_store_is_caught(only, change, entries, saying):
    named = cache(lambda name: Changing(change, entries))
    await assert_caught(check_transcripts, named, only=only, saying=saying)
