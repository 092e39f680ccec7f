"""The transcript store's contract."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial

from ...ports import EntryKey, TranscriptStore
from ...text import MAX_PROMPT_CHARS, clip
from .runner import PATIENCE_SECONDS, Contract, expect, opened

_Open = Callable[[], TranscriptStore]  # each call gives a store on the same data


async def check_transcripts(
    store_named: Callable[[str], TranscriptStore],
    *,
    only: str | None = None,
    patience: float = PATIENCE_SECONDS,
) -> list[str]:
    """Check a transcript store. `store_named` is as for `check_store`."""
    return await CONTRACT.run(
        lambda: nullcontext(partial(store_named, "check" + secrets.token_hex(6))), only, patience
    )


async def _expect_after(
    new: _Open, *saves: Mapping[EntryKey, bytes | None], holds: Mapping[EntryKey, bytes]
) -> None:
    """At the next opening, which is the only time that an orchestrator loads."""
    async with opened(new()) as store:
        for changes in saves:
            await store.save_transcripts(changes)
    async with opened(new()) as store:
        loaded = dict(await store.load_transcripts())
    wanted, got = clip(repr(holds), 200), clip(repr(loaded), 200)
    is_bytes = all(isinstance(entry, bytes) for entry in loaded.values())
    expect(loaded == holds and is_bytes, f"load_transcripts() gave {got} in place of {wanted}.")


CONTRACT = Contract[_Open]()


@CONTRACT.check
async def a_new_store_is_empty(new: _Open) -> None:
    """Where nothing was ever saved, load an empty mapping."""
    await _expect_after(new, holds={})


@CONTRACT.check
async def entries_outlive_the_store_as_they_were(new: _Open) -> None:
    """Keep each entry's bytes, which need not be UTF-8, under a tuple of its agent and number."""
    first, second = {("a1", 1): bytes(range(256))}, {("a2", 2): b"[]", ("a1", 2**40): b"[1]"}
    await _expect_after(new, first, second, holds=first | second)


@CONTRACT.check
async def the_longest_prompt_fits(new: _Open) -> None:
    """An entry holds a whole prompt: allow several megabytes."""
    entries = {("a1", 1): "🙂".encode() * MAX_PROMPT_CHARS}
    await _expect_after(new, entries, holds=entries)


@CONTRACT.check
async def none_deletes(new: _Open) -> None:
    """Remove a key whose entry is None, and ignore it if it was never saved."""
    first, second = {("a1", 1): b"1", ("a1", 2): b"2"}, {("a1", 1): None, ("a1", 3): None}
    await _expect_after(new, first, second, holds={("a1", 2): b"2"})


@CONTRACT.check
async def saving_twice_is_harmless(new: _Open) -> None:
    """A save that raised or took too long comes again, so replace an entry that is there."""
    entries = {("a1", 1): b"1"}
    await _expect_after(new, entries, entries, holds=entries)
