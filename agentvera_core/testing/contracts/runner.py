"""Running a port's checks. A check's docstring is the advice that its failure comes with."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Generic, TypeVar

import anyio

from ..._groups import leaves
from ...errors import ConfigError
from ...text import did_you_mean

T = TypeVar("T")
Check = Callable[[T], Awaitable[None]]

PATIENCE_SECONDS = 30.0


class ContractViolation(AssertionError):
    """`failures` says, for each check that failed, what it saw and what to mend."""

    def __init__(self, failures: Mapping[str, str]) -> None:
        super().__init__("".join(f"\n- {name}: {why}" for name, why in failures.items()))
        self.failures = failures


class Unmet(Exception):
    """What a check saw."""


class DoesNotApply(Exception):
    """The adapter does not claim this, or its author gave no means to check it."""


def expect(condition: object, seen: str) -> None:
    if not condition:
        raise Unmet(seen)


def needs(means: T | None) -> T:
    if not means:
        raise DoesNotApply
    return means


def chosen(checks: Mapping[str, object], only: str | None) -> list[str]:
    if only is not None and only not in checks:
        hint = did_you_mean(only, checks) or f" Choose from: {', '.join(checks)}."
        raise ConfigError(f"There is no check {only!r}.{hint}")
    return [only] if only else list(checks)


@asynccontextmanager
async def opened(port: T) -> AsyncIterator[T]:
    """Entered if it is a context manager, as the orchestrator does it."""
    if isinstance(port, AbstractAsyncContextManager):
        async with port:
            yield port
    else:
        yield port


class Contract(Generic[T]):
    def __init__(self) -> None:
        self.checks: dict[str, Check[T]] = {}

    def check(self, check: Check[T]) -> Check[T]:
        self.checks[check.__name__] = check
        return check

    async def run(
        self,
        fresh_subject: Callable[[], AbstractAsyncContextManager[T]],
        only: str | None,
        patience: float,
    ) -> list[str]:
        passed, failures = [], {}
        for name in chosen(self.checks, only):
            try:
                with anyio.move_on_after(patience) as wait:
                    async with fresh_subject() as subject:
                        await self.checks[name](subject)
                expect(not wait.cancelled_caught, f"It was still waiting after {patience:g} s.")
                passed.append(name)
            except Exception as error:
                if not isinstance(cause := leaves(error)[0], DoesNotApply):
                    failures[name] = cause
        if failures:
            told = {name: _advice(self.checks[name], cause) for name, cause in failures.items()}
            crashes = (cause for cause in failures.values() if not isinstance(cause, Unmet))
            raise ContractViolation(told) from next(crashes, None)
        return passed


def _advice(check: Check[T], cause: BaseException) -> str:
    seen = str(cause) if isinstance(cause, Unmet) else f"It raised {cause!r}."
    return " ".join([seen, *(check.__doc__ or "").split()])
