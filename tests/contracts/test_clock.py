import time

import anyio
import pytest

from agentvera_core import ConfigError, SystemClock
from agentvera_core.testing import ContractViolation, ManualClock, check_clock
from agentvera_core.testing.contracts.clock import CONTRACT
from tests.contracts.support import STILL_WAITING, assert_caught

pytestmark = pytest.mark.anyio


async def never_sleep(when):
    pass


async def miss_the_past(when):
    await anyio.sleep(abs(when - time.time()))


async def block(when):
    time.sleep(max(0, when - time.time()))  # noqa: ASYNC251


# With a time that stands still, or a pause of this process could pass for the sleep.
SLEEPLESS = {"sleep_until": never_sleep, "now": lambda: 1_800_000_000}
BROKEN = {
    "now_is_in_unix_seconds": ({"now": lambda: time.time() * 1000}, "now() gave"),
    "awake_keeps_pace_with_now": ({"awake": time.monotonic_ns}, "awake() moved by"),
    "sleep_lasts_until_its_time": (SLEEPLESS, "s early"),
    "sleep_until_the_past_returns": ({"sleep_until": miss_the_past}, STILL_WAITING),
    "sleep_can_be_cancelled": ({"sleep_until": block}, "slept through"),
}


def clock_with(**methods):
    vars(clock := SystemClock()).update(methods)
    return clock


async def test_our_clocks_pass():
    manual = ManualClock()
    assert await check_clock(SystemClock()) == list(CONTRACT.checks)
    assert await check_clock(manual, advance=manual.advance) == list(CONTRACT.checks)


@pytest.mark.parametrize("name", CONTRACT.checks)
async def test_each_check_catches_a_broken_clock(name):
    methods, saying = BROKEN[name]
    await assert_caught(check_clock, clock_with(**methods), only=name, saying=saying)


async def test_one_error_names_every_failure_with_its_cause_and_its_remedy():
    with pytest.raises(ContractViolation) as caught:
        await check_clock(clock_with(**SLEEPLESS, awake=lambda: 1 / 0))
    assert len(caught.value.failures) == 3
    assert (
        "\n- awake_keeps_pace_with_now: It raised ZeroDivisionError('division by zero'). "
        "While the machine is awake, both must count forward in seconds.\n"
    ) in str(caught.value)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


async def test_a_misspelt_check_is_refused():
    with pytest.raises(ConfigError, match="Did you mean 'sleep_can_be_cancelled'"):
        await check_clock(SystemClock(), only="sleep_can_be_canceled")
