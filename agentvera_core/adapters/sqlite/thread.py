"""The store's own thread.

A call through `anyio.to_thread` costs more than a small commit does. Here, calls that come together
wake the thread once.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import checkpoint, current_token

T = TypeVar("T")


class WorkerThread:
    """Does one piece of work at a time, in order."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._has_ended = False
        threading.Thread(target=self._serve, name="agentvera-store", daemon=True).start()

    async def run(self, work: Callable[[], T]) -> T:
        """If this is cancelled, work that has not begun is dropped, and any other waited for."""
        await checkpoint()  # so that other tasks prepare their calls before the thread wakes
        result, done = self._hand_over(work)
        try:
            await done.wait()
        except BaseException:
            if not result.cancel():
                await _wait_even_if_cancelled(done)
            raise
        return result.result()

    async def end(self, last_work: Callable[[], T]) -> T:
        """This work is done, and waited for, even if the caller is cancelled."""
        result, done = self._hand_over(last_work)
        self._has_ended = True
        self._waiting.put(None)
        await _wait_even_if_cancelled(done)
        return result.result()

    def _hand_over(self, work: Callable[[], T]) -> tuple[Future[T], anyio.Event]:
        if self._has_ended:
            raise RuntimeError("it has been closed")
        loop: Any = current_token().native_token  # asyncio's loop, or trio's token
        call_on_loop = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon
        result, done = Future[T](), anyio.Event()

        def in_thread() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(work())
                except BaseException as error:
                    result.set_exception(error)
                with suppress(RuntimeError):  # the loop has closed
                    call_on_loop(done.set)

        self._waiting.put(in_thread)
        return result, done

    def _serve(self) -> None:
        while work := self._waiting.get():
            work()
            del work  # it may hold every record of a large store


async def _wait_even_if_cancelled(done: anyio.Event) -> None:
    """asyncio's own cancellation goes through a shield. It is raised once the wait is over."""
    try:
        with anyio.CancelScope(shield=True):
            await done.wait()
    except anyio.get_cancelled_exc_class():
        await _wait_even_if_cancelled(done)
        raise
