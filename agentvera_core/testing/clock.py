"""A clock that moves only when told to."""

import anyio
import anyio.lowlevel


class ManualClock:
    """Drives an `Engine` or an `Orchestrator` through hours in no time.

    >>> clock = ManualClock(start=1000.0)
    >>> clock.advance(60); clock.jump(3600)
    >>> clock.now(), clock.awake()
    (4660.0, 60.0)
    """

    def __init__(self, start: float = 1_800_000_000.0) -> None:
        self._now = start
        self._awake = 0.0
        self._sleepers: list[anyio.Event] = []

    def now(self) -> float:
        return self._now

    def awake(self) -> float:
        return self._awake

    def advance(self, seconds: float) -> None:
        """Let time pass."""
        if seconds < 0:
            raise ValueError(f"Time cannot pass by {seconds} s; jump() sets the clock back.")
        self._awake += seconds
        self.jump(seconds)

    def jump(self, seconds: float) -> None:
        """Move the wall clock alone, as a suspend does, or a person who sets it either way."""
        self._now += seconds
        for sleeper in self._sleepers:
            sleeper.set()

    async def sleep_until(self, when: float) -> None:
        awake_at = self._awake + when - self._now
        await anyio.lowlevel.checkpoint()
        while self._now < when and self._awake < awake_at:
            self._sleepers.append(moved := anyio.Event())
            try:
                await moved.wait()
            finally:
                self._sleepers.remove(moved)
