"""The store port's contract."""

import inspect
import secrets
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import attrs

from ...errors import StoreError, StoreLost
from ...ports import Changes, Record, Store
from ...text import MAX_PROMPT_CHARS, clip
from .runner import PATIENCE_SECONDS, Contract, Unmet, expect, needs, opened


@attrs.frozen
class _Open:
    """Each call gives a store on the same data, which is new for each check."""

    store_named: Callable[[str], Store]
    lose_lock: Callable[[Any], object] | None
    name: str = attrs.Factory(lambda: "check" + secrets.token_hex(6))

    def __call__(self) -> Store:
        return self.store_named(self.name)


async def check_store(
    store_named: Callable[[str], Store],
    *,
    lose_lock: Callable[[Any], object] | None = None,
    only: str | None = None,
    patience: float = PATIENCE_SECONDS,
) -> list[str]:
    """Check a store. `store_named` gives an empty one for a new name, and for a name that it has
    had before, one on the same data. Names are letters and digits.

    `lose_lock(store)`, which may be async, takes an open store's lock away without telling it, as
    when its database server drops the connection.
    """
    return await CONTRACT.run(lambda: nullcontext(_Open(store_named, lose_lock)), only, patience)


async def _expect_to_hold(store: Store, records: Mapping[str, Record]) -> None:
    loaded = dict(await store.load())
    wanted, got = clip(ascii(records), 200), clip(ascii(loaded), 200)
    expect(loaded == records, f"load() gave {got} in place of {wanted}.")


async def _expect_after(new: _Open, *commits: Changes, holds: Mapping[str, Record]) -> None:
    async with opened(new()) as store:
        for changes in commits:
            await store.commit(changes)
        await _expect_to_hold(store, holds)


CONTRACT = Contract[_Open]()


@CONTRACT.check
async def a_new_store_is_empty(new: _Open) -> None:
    """Where nothing was ever saved, load an empty mapping."""
    await _expect_after(new, holds={})


@CONTRACT.check
async def any_json_comes_back_as_it_was(new: _Open) -> None:
    """Keep keys and records exactly. Agents' text can hold NUL and lone surrogates, which
    `json.dumps` escapes by default."""
    text = "'\"\\\n%s é🙂 \0 \ud83d"
    values: list[object] = [None, True, 2**53, 1_800_000_000.123456, "", text, {"a": []}]
    records: dict[str, Record] = {"agent/a1": {"values": values}, "channel/It's 2": {}}
    await _expect_after(new, records, holds=records)


@CONTRACT.check
async def the_longest_prompt_fits(new: _Open) -> None:
    """A record holds its job's whole prompt: allow several megabytes."""
    records = {"agent/a1": {"prompt": "é" * MAX_PROMPT_CHARS}}
    await _expect_after(new, records, holds=records)


@CONTRACT.check
async def a_commit_replaces_only_its_own_records(new: _Open) -> None:
    """Replace each given record whole, as a field left out is back at its default. Leave the
    other records alone."""
    first: Changes = {"a": {"parked": True}, "b": {"n": 1}}
    await _expect_after(new, first, {"a": {"n": 2}}, holds={"a": {"n": 2}, "b": {"n": 1}})


@CONTRACT.check
async def none_deletes(new: _Open) -> None:
    """Remove a key whose record is None, and ignore it if it was never saved."""
    await _expect_after(new, {"a": {}, "b": {}}, {"a": None, "c": None}, holds={"b": {}})


@CONTRACT.check
async def records_are_copied(new: _Open) -> None:
    """Save a record's value, not the caller's object."""
    record: dict[str, Any] = {"inbox": []}
    async with opened(new()) as store:
        await store.commit({"a": record})
        record["inbox"].append("later")
        await _expect_to_hold(store, {"a": {"inbox": []}})


@CONTRACT.check
async def a_failed_commit_changes_nothing(new: _Open) -> None:
    """Write in one transaction, and turn every failure into `StoreError`."""
    async with opened(new()) as store:
        await store.commit({"a": {"n": 1}})
        try:
            await store.commit({"a": {"n": 2}, "b": {"not JSON": object()}, "c": {}})
        except StoreError:
            await store.commit({"d": {}})
            return await _expect_to_hold(store, {"a": {"n": 1}, "d": {}})
    raise Unmet("It took a record that cannot be saved.")


@CONTRACT.check
async def records_outlive_the_store(new: _Open) -> None:
    """Have a commit on disk when it returns, and read it back at the next opening."""
    async with opened(new()) as store:
        await store.commit({"a": {"n": 1}, "b": {}})
        await store.commit({"b": None})
    await _expect_after(new, holds={"a": {"n": 1}})


@CONTRACT.check
async def a_second_opener_is_refused(new: _Open) -> None:
    """Two orchestrators would run each job twice. Take a lock in `__aenter__` that dies with its
    process, and raise `StoreError` if it is held."""
    async with opened(new()) as first:
        await first.load()
        needs((second := new()) is not first)
        try:
            async with opened(second):
                await second.load()
        except StoreError:
            return
    raise Unmet("It was opened twice at once.")


@CONTRACT.check
async def a_store_that_lost_its_lock_commits_no_more(new: _Open) -> None:
    """Another orchestrator may be running the same jobs. Test the lock in every commit, an empty
    one too, and raise `StoreLost` from then on if anyone else may have had it."""
    lose_lock = needs(new.lose_lock)
    attempts: list[Changes] = [{"a": {"by": "the first"}}, {}]
    for changes in attempts:
        async with opened(new()) as first:
            await first.commit({"a": {}})
            if inspect.isawaitable(losing := lose_lock(first)):
                await losing
            async with opened(new()) as second:
                await second.commit(kept := {"a": {"by": "the second"}})
                await _expect_to_be_lost(first, changes, "while another had it open")
            await _expect_to_be_lost(first, changes, "after another had opened it")
        await _expect_after(new, holds=kept)


async def _expect_to_be_lost(store: Store, changes: Changes, when: str) -> None:
    try:
        await store.commit(changes)
    except StoreLost:
        return
    raise Unmet(f"commit({changes}) succeeded {when}.")
