"""Waking a task that has work to do."""

import anyio


class Bell:
    """Any number of rings before a `wait` count as one."""

    def __init__(self) -> None:
        self._rung = anyio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self) -> None:
        await self._rung.wait()
        self._rung = anyio.Event()
