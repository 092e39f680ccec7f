"""Tasks that wait for something to become true, of which a change wakes only those concerned.

On asyncio, anyio cancels only a task that is still waiting when it looks. In a flood each wait can
be over by then, for ever, so these waits first ask whether their task has been cancelled.
"""

from collections.abc import Callable

import anyio
from anyio.lowlevel import checkpoint_if_cancelled


async def in_turn(turns: anyio.Lock, work: Callable[[], object]) -> None:
    await checkpoint_if_cancelled()
    async with turns:
        work()


class Waiters:
    """Each condition is tested at every `reconsider`, so it must be quick."""

    def __init__(self) -> None:
        self._waiting: dict[anyio.Event, Callable[[], object]] = {}

    async def until(self, condition: Callable[[], object]) -> None:
        """Returns at once, with no checkpoint, if it holds."""
        while not condition():
            await checkpoint_if_cancelled()
            self._waiting[event := anyio.Event()] = condition
            try:
                await event.wait()
            finally:
                del self._waiting[event]

    def reconsider(self) -> None:
        for event, condition in self._waiting.items():
            if condition():
                event.set()
