"""The one task that sleeps until the engine's next deadline."""

import math
from collections.abc import Callable

import anyio

from ..ports import AsyncClock

_JITTER_SECONDS = 0.001  # between two readings of the same deadline


class Ticker:
    def __init__(self, clock: AsyncClock, next_deadline: Callable[[], float | None]) -> None:
        self._clock = clock
        self._next_deadline = next_deadline
        self._until = -math.inf
        self._sleep = anyio.CancelScope()

    def reconsider(self) -> None:
        """Wake the task if the deadline has come nearer. One that moved away can wait."""
        deadline = self._next_deadline()
        if deadline is not None and deadline < self._until - _JITTER_SECONDS:
            self._sleep.cancel()

    async def run(self, tick: Callable[[], None]) -> None:
        while True:
            deadline = self._next_deadline()
            self._until = math.inf if deadline is None else deadline
            with anyio.CancelScope() as self._sleep:
                await self._clock.sleep_until(self._until)
            tick()
