"""Ending and clearing away what a host that crashed has left."""

import anyio

from ...errors import AgentError
from ..temporary import remove_abandoned
from .placeholders import clear_placeholders
from .planted import disarm_planted
from .tree import end_tree, other_live_host, run_mark

_LIVE_HOST_SECONDS = 20  # one that has lost its store's lock ends its runs well within this


async def reap(run_id: str) -> None:
    await _wait_for_live_host(run_id)
    if not await end_tree(run_mark(run_id)):
        raise AgentError(f"A process of run {run_id} is still there after SIGKILL.")
    await clear_leftovers(ended_run=run_id)


async def _wait_for_live_host(run_id: str) -> None:
    """A copy of a store names the runs of a host that has not crashed, and they are its to end."""
    deadline, mark = anyio.current_time() + _LIVE_HOST_SECONDS, run_mark(run_id)
    limiter = anyio.CapacityLimiter(1)  # a host whose threads are all busy must not delay this
    while host := await anyio.to_thread.run_sync(other_live_host, mark, limiter=limiter):
        if anyio.current_time() > deadline:
            raise AgentError(f"Run {run_id} belongs to a host that is alive, process {host}.")
        await anyio.sleep(0.5)


async def clear_leftovers(*, ended_run: str | None = None) -> None:
    """The files of all runs that are over, since a host with no store reaps nothing."""

    def clear() -> None:
        clear_placeholders(ended_run=ended_run)
        disarm_planted(ended_run=ended_run)
        remove_abandoned()

    # Its own limiter, so that a host whose threads are all busy cannot delay this.
    await anyio.to_thread.run_sync(clear, limiter=anyio.CapacityLimiter(1))
