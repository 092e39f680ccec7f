"""The one timer for all that is saved with time, since each waking costs as much as a save."""

from collections.abc import Callable

import anyio

from .wakeup import Wakeup

ROUND_SECONDS = 5  # what a crash can lose of transcripts and active minutes


class Rounds:
    """Calls `save` every few seconds, until it returns False, and again after the next `begin`."""

    def __init__(self) -> None:
        self._due = Wakeup()

    def begin(self) -> None:
        self._due.set()

    async def run(self, save: Callable[[], bool]) -> None:
        while True:
            await self._due.wait()
            await anyio.sleep(ROUND_SECONDS)
            if save():
                self._due.set()
