"""Exceptions as hosts and people want to see them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from ..errors import AgentveraError, StoreLost


def leaves(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, however it is nested; or the one exception itself."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in leaves(member)]
    return [error]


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


@contextmanager
def ungrouped() -> Iterator[None]:
    """Around a task group: let a lone exception out as itself, as ``except`` clauses expect."""
    try:
        yield
        return
    except BaseExceptionGroup as group:
        # Trio raises Ctrl-C in any task, and what else fails then is only its echo.
        interrupts = group.subgroup(KeyboardInterrupt)
        lone, *others = leaves(interrupts or group)
        is_one_cause = all(isinstance(each, StoreLost) for each in (lone, *others))
        if others and not (interrupts or is_one_cause):
            raise
    raise lone
