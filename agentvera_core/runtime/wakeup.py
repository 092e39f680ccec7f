"""Waking a task that has work to do."""

import anyio


class Wakeup:
    """An event that `wait` clears again. Any number of `set`s before a `wait` count as one."""

    def __init__(self) -> None:
        self._event = anyio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, seconds: float | None = None) -> None:
        """For so long at most."""
        if seconds is None:
            await self._event.wait()
        else:
            with anyio.move_on_after(seconds):
                await self._event.wait()
        self._event = anyio.Event()
