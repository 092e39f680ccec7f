"""Taking exceptions out of the groups that task groups put them in."""

from collections.abc import Iterator
from contextlib import contextmanager

from .errors import StoreLost


def leaves(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, however it is nested; or the one exception itself."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in leaves(member)]
    return [error]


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
    # Raised here, it would get the group as its context, and its traceback would be shown twice.
    context = lone.__context__
    try:
        raise lone
    finally:
        lone.__context__ = context
