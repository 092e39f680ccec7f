"""From a process's pipe to the code that wants its output, with no task woken in between.

An agent writes seldom, so each read finds the caches cold. On asyncio, anyio's streams then cost
several times what parsing does, so here the event loop itself calls the reader.
"""

import asyncio
import os
import sys
from collections.abc import Callable
from io import FileIO

import anyio

_READ_BYTES = 65_536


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

    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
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

    # Outside a task, anyio would not know which event loop `read` runs on.
    if sniffio := sys.modules.get("sniffio"):
        sniffio.current_async_library_cvar.set("asyncio")
    loop = asyncio.get_running_loop()
    result: asyncio.Future[bytes] = loop.create_future()
    loop.add_reader(pipe, on_readable)
    try:
        return await result
    finally:
        loop.remove_reader(pipe)
