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
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        return await _read_in_callbacks(pipe, take)
    while True:
        await anyio.wait_readable(pipe)
        data = pipe.read(_READ_BYTES)  # None if there is nothing yet
        if data is not None and not (data and take(data)):
            return data


async def _read_in_callbacks(pipe: FileIO, take: Callable[[bytes], bool]) -> bytes:
    def on_readable() -> None:
        try:
            data = None if result.done() else pipe.read(_READ_BYTES)
            if data is not None and not (data and take(data)):
                result.set_result(data)
        except Exception as error:
            result.set_exception(error)

    # Outside a task, anyio would not know which event loop `take` runs on.
    if sniffio := sys.modules.get("sniffio"):
        sniffio.current_async_library_cvar.set("asyncio")
    loop = asyncio.get_running_loop()
    result: asyncio.Future[bytes] = loop.create_future()
    loop.add_reader(pipe, on_readable)
    try:
        return await result
    finally:
        loop.remove_reader(pipe)
