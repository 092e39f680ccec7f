"""Exceptions as hosts and people want to see them."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import AgentveraError


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    return str(error) if isinstance(error, AgentveraError) else f"{type(error).__name__}: {error}"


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
