"""Which open orchestrator a worktree belongs to.

A copy of a store names the same worktrees as the original, so the records alone cannot tell.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import attrs

from ..temporary import is_locked, temporary_folder


@attrs.frozen
class Claim:
    pid: int
    lock: str  # a folder that is locked until the orchestrator closes, or its process dies

    def holds(self) -> bool:
        """The process id alone may have been recycled, and the lock alone kept by a fork."""
        with suppress(OSError):  # another user's process is no host of this private folder
            os.kill(self.pid, 0)
            return Path(self.lock).exists() and is_locked(Path(self.lock))
        return False


@asynccontextmanager
async def new_claim() -> AsyncIterator[Claim]:
    async with temporary_folder() as folder:
        yield Claim(os.getpid(), str(folder))
