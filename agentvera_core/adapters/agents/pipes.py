"""From a process's pipe to the task that wants its output, in as few steps as can be.

An agent writes seldom, so each read finds the caches cold. On asyncio, anyio's streams and events
then cost several times what parsing does. So this module, and no other, uses asyncio's own means.
"""

import asyncio
import os
from collections.abc import Callable
from io import FileIO

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

_READ_BYTES = 65_536
_WAITS_UNCHECKED = 16


def new_pipe() -> tuple[FileIO, FileIO]:
    """The end for `read_while`, and the end for a child to write to."""
    ours, theirs = os.pipe()
    os.set_blocking(ours, False)
    return FileIO(ours), FileIO(theirs, "w")


async def read_while(pipe: FileIO, take: Callable[[bytes], bool]) -> bytes:
    """Offer `take` each read. Returns the first that it refuses, or nothing at the pipe's end.

    `take` may be called outside any task.
    """

    def read() -> bytes | None:
        data = pipe.read(_READ_BYTES)  # None if there is nothing yet
        return None if data and take(data) else data

    if _is_asyncio():
        return await _call_when_readable(pipe, read)
    while True:
        await anyio.wait_readable(pipe)
        if (data := read()) is not None:
            return data


async def _call_when_readable(pipe: FileIO, read: Callable[[], bytes | None]) -> bytes:
    def on_readable() -> None:
        try:
            if not result.done() and (data := read()) is not None:
                result.set_result(data)
        except Exception as error:
            result.set_exception(error)

    loop = asyncio.get_running_loop()
    result: asyncio.Future[bytes] = loop.create_future()
    loop.add_reader(pipe, on_readable)
    try:
        return await result
    finally:
        loop.remove_reader(pipe)


class OneWaiter:
    """Wakes the one task that waits for it. With none waiting, `wake` does nothing."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop() if _is_asyncio() else None
        self._woken: asyncio.Future[None] | anyio.Event | None = None
        self._waits = 0

    def wake(self) -> None:
        woken, self._woken = self._woken, None
        if isinstance(woken, asyncio.Future):
            if not woken.done():  # or else its task was cancelled
                woken.set_result(None)
        elif woken:
            woken.set()

    async def wait(self) -> None:
        if self._loop is None:
            self._woken = anyio.Event()
            return await self._woken.wait()
        self._waits += 1
        if self._waits % _WAITS_UNCHECKED == 0:  # waiting.py says why
            await checkpoint_if_cancelled()
        self._woken = self._loop.create_future()
        return await self._woken


def _is_asyncio() -> bool:
    return anyio.get_cancelled_exc_class() is asyncio.CancelledError
