"""Having the process port keep the computer awake while there is work."""

from collections.abc import Awaitable, Callable

import anyio

from .exceptions import calling_port
from .wakeup import Wakeup

_LINGER_SECONDS = 10  # so that a series of short jobs asks once


class AwakeWhileBusy:
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self._was_busy = False
        self._changed = Wakeup()

    def reconsider(self) -> None:
        if self._is_busy() != self._was_busy:
            self._was_busy = not self._was_busy
            self._changed.set()

    async def run(
        self, keep_awake: Callable[[], Awaitable[None]], on_error: Callable[[Exception], None]
    ) -> None:
        async def hold() -> None:
            try:
                with calling_port():
                    await keep_awake()
            except Exception as error:
                on_error(error)

        while True:
            while not self._was_busy:
                await self._changed.wait()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(hold)
                while self._was_busy:
                    await self._changed.wait()
                    with anyio.move_on_after(_LINGER_SECONDS):
                        while not self._was_busy:
                            await self._changed.wait()
                tasks.cancel_scope.cancel()
