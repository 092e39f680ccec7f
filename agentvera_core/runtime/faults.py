"""Exceptions as hosts and people want to see them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from ..errors import AgentveraError


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    return str(error) if isinstance(error, AgentveraError) else f"{type(error).__name__}: {error}"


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


@contextmanager
def ungrouped() -> Iterator[None]:
    """Around a task group: let a lone exception out as itself, as ``except`` clauses expect."""
    try:
        yield
        return
    except BaseExceptionGroup as group:
        # Trio raises Ctrl-C in any task, and what else fails then is only its echo.
        lone: BaseException = group.subgroup(KeyboardInterrupt) or group
        while isinstance(lone, BaseExceptionGroup) and len(lone.exceptions) == 1:
            lone = lone.exceptions[0]
        if lone is group:
            raise
    raise lone
