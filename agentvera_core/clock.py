"""The system's clock: the one port with a default."""

import time
from collections.abc import Callable

import anyio
import anyio.lowlevel

__all__ = ["SystemClock"]

_NAP_SECONDS = 60.0  # so that a suspend cannot delay midnight for long


class SystemClock:
    """Wall time, and awake time even where the monotonic clock runs on through a suspend.

    A sleeper wakes at least once a minute, so a much longer silence was not spent awake.
    """

    def __init__(
        self,
        wall: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self.now = wall
        self._monotonic = monotonic
        self._sleepers = 0
        self._last_seen = 0.0
        self._suspended = 0.0

    def awake(self) -> float:
        reading = self._monotonic()
        if self._sleepers and reading - self._last_seen > 2 * _NAP_SECONDS:
            self._suspended += reading - self._last_seen
        self._last_seen = reading
        return reading - self._suspended

    async def sleep_until(self, when: float) -> None:
        # In this order, so that a pause between the two readings cannot shorten the sleep.
        awake_at = when - self.now() + self.awake()
        self._sleepers += 1
        try:
            await anyio.lowlevel.checkpoint()
            while (left := min(when - self.now(), awake_at - self.awake())) > 0:  # noqa: ASYNC110
                await anyio.sleep(min(left, _NAP_SECONDS))
        finally:
            self._sleepers -= 1
