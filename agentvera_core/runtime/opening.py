"""Making the engine from its records, on a worker thread if that would hold the loop."""

import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import anyio.from_thread
import anyio.to_thread

from ..engine import Engine
from ..ports import Changes, Record

_A = TypeVar("_A")
_T = TypeVar("_T")

MAX_RECORDS_ON_LOOP = 500
_FREED_AT_ONCE = 1000
_CHANNELS = ("channel/", "inbox/")


class Opening(NamedTuple):
    engine: Engine
    unsaved: Changes  # what opening has changed
    channels: Mapping[str, Record]  # the records of the notifiers


async def open_engine(
    make: Callable[[Mapping[str, Record]], Engine], loaded: list[Mapping[str, Record]]
) -> Opening:
    """It takes the records out of `loaded`, so that they are also freed where it works."""

    def work() -> Opening:
        records = loaded.pop()
        engine = make(records)
        channels = {key: records[key] for key in records if key.startswith(_CHANNELS)}
        # Freeing is one step that no other thread can interrupt, so it is done in pieces.
        pieces = list(records.values())
        del records
        while pieces:
            del pieces[-_FREED_AT_ONCE:]
        return Opening(engine, engine.take_changes(), channels)

    if len(loaded[0]) <= MAX_RECORDS_ON_LOOP:
        return work()
    return await anyio.to_thread.run_sync(work)


def kept_on_loop(callback: Callable[[_A], _T]) -> Callable[[_A], _T]:
    """A host's code runs in the thread that calls this, even while the engine is being made."""
    loop_thread = threading.get_ident()

    def call(argument: _A) -> _T:
        if threading.get_ident() == loop_thread:
            return callback(argument)
        return anyio.from_thread.run_sync(callback, argument)

    return call
