"""Making the engine from its records, on a worker thread if that would hold the loop."""

import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import anyio.from_thread
import anyio.to_thread

from ..engine import Engine
from ..ports import Changes, Clock, Record
from ..tiers import Rater
from ..updates import Update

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
    make: Callable[..., Engine],
    loaded: list[Mapping[str, Record]],
    clock: Clock,
    rater: Rater,
    listener: Callable[[Update], None],
) -> Opening:
    """It takes the records out of `loaded`, so that they are also freed where it works. The
    host's own code is only ever called in the loop's thread."""

    def work(clock: Clock, rater: Rater, listener: Callable[[Update], None]) -> Opening:
        records = loaded.pop()
        engine = make(records=records, clock=clock, rater=rater, listener=listener)
        channels = {key: records[key] for key in records if key.startswith(_CHANNELS)}
        # Freeing is one step that no other thread can interrupt, so it is done in pieces.
        pieces = list(records.values())
        del records
        while pieces:
            del pieces[-_FREED_AT_ONCE:]
        return Opening(engine, engine.take_changes(), channels)

    if len(loaded[0]) <= MAX_RECORDS_ON_LOOP:
        return work(clock, rater, listener)
    return await anyio.to_thread.run_sync(
        work, _ClockOnLoop(clock), _kept_on_loop(rater), _kept_on_loop(listener)
    )


class _ClockOnLoop:
    """For any other thread it stands still: asking the loop for each job would take minutes."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._loop_thread = clock, threading.get_ident()
        self._now, self._awake = clock.now(), clock.awake()

    def now(self) -> float:
        return self._clock.now() if threading.get_ident() == self._loop_thread else self._now

    def awake(self) -> float:
        return self._clock.awake() if threading.get_ident() == self._loop_thread else self._awake


def _kept_on_loop(callback: Callable[[_A], _T]) -> Callable[[_A], _T]:
    loop_thread = threading.get_ident()

    def call(argument: _A) -> _T:
        if threading.get_ident() == loop_thread:
            return callback(argument)
        return anyio.from_thread.run_sync(callback, argument)

    return call
