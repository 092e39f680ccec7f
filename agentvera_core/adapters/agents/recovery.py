"""Ending and clearing away what a host that crashed has left."""

import anyio

from ...errors import AgentError
from ..temporary import remove_abandoned
from .placeholders import clear_placeholders
from .tree import end_tree, run_mark


async def reap(run_id: str) -> None:
    if not await end_tree(run_mark(run_id)):
        raise AgentError(f"A process of run {run_id} is still there after SIGKILL.")
    await clear_leftovers(ended_run=run_id)


async def clear_leftovers(*, ended_run: str | None = None) -> None:
    """The files of all runs that are over, since a host with no store reaps nothing."""

    def clear() -> None:
        clear_placeholders(ended_run=ended_run)
        remove_abandoned()

    # Its own limiter, so that a host whose threads are all busy cannot delay this.
    await anyio.to_thread.run_sync(clear, limiter=anyio.CapacityLimiter(1))
