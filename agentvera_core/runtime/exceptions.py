"""What a host's ports and callbacks raise: catching it, and putting it into words."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from .._groups import leaves
from ..errors import AgentveraError


def describe(error: BaseException) -> str:
    return "; ".join(
        str(leaf) if isinstance(leaf, AgentveraError) else f"{type(leaf).__name__}: {leaf}"
        for leaf in leaves(error)
    )


@contextmanager
def calling_port(seconds: float | None = None) -> Iterator[None]:
    """Around a host's code: taking too long, or a cancellation of its own, becomes an exception.

    On asyncio, awaiting a future that someone cancelled raises `CancelledError` in a task that
    nobody cancelled. Let out, it would end that task's whole group in silence.
    """
    with anyio.move_on_after(seconds) as limit:
        try:
            yield
        except anyio.get_cancelled_exc_class() as error:
            if _is_own_cancellation(error):
                raise
            raise AgentveraError("Something that it awaited was cancelled.") from error
    if limit.cancelled_caught:
        raise TimeoutError(f"no answer in {seconds:g} s")


def _is_own_cancellation(error: BaseException) -> bool:
    import asyncio  # a trio host need not load it

    if not isinstance(error, asyncio.CancelledError):
        return True
    task = asyncio.current_task()
    return bool(task and task.cancelling()) or anyio.current_effective_deadline() == -math.inf
