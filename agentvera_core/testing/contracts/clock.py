"""The clock port's contract."""

from collections.abc import Callable
from contextlib import nullcontext

import anyio
import attrs

from ...ports import AsyncClock
from .runner import PATIENCE_SECONDS, Contract, expect

_MOMENT_SECONDS = 0.05


async def check_clock(
    clock: AsyncClock,
    *,
    advance: Callable[[float], object] | None = None,
    only: str | None = None,
    patience: float = PATIENCE_SECONDS,
) -> list[str]:
    """Check a clock. For one that does not move by itself, `advance` lets seconds pass.

    >>> from agentvera_core import SystemClock
    >>> anyio.run(check_clock, SystemClock())[0]
    'now_is_in_unix_seconds'
    """
    return await CONTRACT.run(lambda: nullcontext(_Subject(clock, advance)), only, patience)


@attrs.frozen
class _Subject:
    clock: AsyncClock
    advance: Callable[[float], object] | None

    async def let_a_moment_pass(self) -> None:
        await anyio.sleep(_MOMENT_SECONDS)
        if self.advance:
            self.advance(_MOMENT_SECONDS)


CONTRACT = Contract[_Subject]()


@CONTRACT.check
async def now_is_in_unix_seconds(it: _Subject) -> None:
    """Days and usage resets are read from it: return what `time.time()` would."""
    expect(1e9 < (now := it.clock.now()) < 1e10, f"now() gave {now!r}.")


@CONTRACT.check
async def awake_keeps_pace_with_now(it: _Subject) -> None:
    """While the machine is awake, both must count forward in seconds."""
    clock = it.clock
    # The readings of now() enclose those of awake(), however long this process is held up.
    now, awake = clock.now(), clock.awake()
    await it.let_a_moment_pass()
    awake, now = clock.awake() - awake, clock.now() - now
    is_in_step = _MOMENT_SECONDS / 2 < awake < now + _MOMENT_SECONDS / 2
    expect(is_in_step, f"awake() moved by {awake:g} while now() moved by {now:g}.")


@CONTRACT.check
async def sleep_lasts_until_its_time(it: _Subject) -> None:
    """`sleep_until` takes a time as `now()` gives it, not a length, and returns once it comes."""

    async def keep_time_passing() -> None:
        while True:
            await it.let_a_moment_pass()

    when = it.clock.now() + 3 * _MOMENT_SECONDS
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_time_passing)
        await it.clock.sleep_until(when)
        early = when - it.clock.now()
        tasks.cancel_scope.cancel()
    expect(early < _MOMENT_SECONDS, f"It returned {early:g} s early.")


@CONTRACT.check
async def sleep_until_the_past_returns(it: _Subject) -> None:
    """A deadline may have passed already: return at once."""
    await it.clock.sleep_until(it.clock.now() - 60)


@CONTRACT.check
async def sleep_can_be_cancelled(it: _Subject) -> None:
    """The orchestrator cancels its sleep when a sooner deadline comes: await, and never block."""
    with anyio.move_on_after(0) as scope:
        await it.clock.sleep_until(it.clock.now() + 10 * _MOMENT_SECONDS)
    expect(scope.cancelled_caught, "It slept through a cancellation.")
