"""The store's own thread.

A call through `anyio.to_thread` costs more than a small commit does. This takes half as much, and
calls that come together wake the thread once.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import checkpoint, current_token

T = TypeVar("T")


class WorkerThread:
    """Does one piece of work at a time, in order, for the event loop that made it."""

    def __init__(self) -> None:
        loop: Any = current_token().native_token  # asyncio's loop, or trio's token
        self._call_on_loop = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon
        self._waiting: SimpleQueue[tuple[Callable[[], None], anyio.Event] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="agentvera-store", daemon=True).start()

    async def run(self, work: Callable[[], T]) -> T:
        """Work that has been handed over is done, and waited for, even if this is cancelled."""
        done, results, errors = anyio.Event(), list[T](), list[BaseException]()

        def in_thread() -> None:
            try:
                results.append(work())
            except BaseException as error:
                errors.append(error)

        await checkpoint()  # so that other tasks prepare their calls before the thread wakes
        self._waiting.put((in_thread, done))
        with anyio.CancelScope(shield=True):
            await done.wait()
        if errors:
            raise errors.pop()
        return results.pop()

    def end(self) -> None:
        """Once the work that it has been given is done."""
        self._waiting.put(None)

    def _serve(self) -> None:
        while self._do_all_that_waits():
            pass

    def _do_all_that_waits(self) -> bool:
        """False at the end. The loop hears of none before all are done, so it too wakes once."""
        calls = [self._waiting.get()]
        calls += [self._waiting.get() for _ in range(self._waiting.qsize())]
        for work, _ in filter(None, calls):
            work()
        with suppress(RuntimeError):  # the loop has closed
            self._call_on_loop(_set_each, [done for _, done in filter(None, calls)])
        return None not in calls


def _set_each(events: list[anyio.Event]) -> None:
    for event in events:
        event.set()
