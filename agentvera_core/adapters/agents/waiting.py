"""Tasks that wait for something to become true, of which a change wakes only those concerned."""

from collections.abc import Callable

import anyio


class Waiters:
    """Each condition is tested at every `reconsider`, so it must be quick."""

    def __init__(self) -> None:
        self._waiting: dict[anyio.Event, Callable[[], object]] = {}

    async def until(self, condition: Callable[[], object]) -> None:
        """Returns at once, with no checkpoint, if it holds."""
        while not condition():
            self._waiting[event := anyio.Event()] = condition
            try:
                await event.wait()
            finally:
                del self._waiting[event]

    def reconsider(self) -> None:
        for event, condition in self._waiting.items():
            if condition():
                event.set()
