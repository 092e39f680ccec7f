import anyio
import pytest

from agentvera_core import SystemClock
from agentvera_core.testing import ManualClock

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("monotonic_runs_in_sleep", [False, True])
async def test_suspend_is_not_awake_time_on_either_kind_of_monotonic_clock(monotonic_runs_in_sleep):
    machine = ManualClock()
    clock = SystemClock(machine.now, machine.awake)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(clock.sleep_until, machine.now() + 86400)
        await anyio.wait_all_tasks_blocked()
        machine.advance(60)
        assert clock.awake() == 60
        (machine.advance if monotonic_runs_in_sleep else machine.jump)(8 * 3600)
        assert clock.awake() == 60
        tasks.cancel_scope.cancel()


async def test_long_silence_counts_for_a_host_that_never_sleeps_on_the_clock():
    machine = ManualClock()
    clock = SystemClock(machine.now, machine.awake)
    machine.advance(1200)
    assert clock.awake() == 1200


async def test_system_clock_sleeps_until_the_time_has_come():
    clock = SystemClock()
    when = clock.now() + 0.01
    await clock.sleep_until(when)
    assert clock.now() >= when - 0.001


async def test_a_pause_between_two_readings_does_not_shorten_a_sleep():
    machine, pauses = ManualClock(), [0.05]

    def monotonic():
        reading = machine.awake()
        machine.advance(pauses.pop() if pauses else 0.01)
        return reading

    when = machine.now() + 0.1
    await SystemClock(machine.now, monotonic).sleep_until(when)
    assert machine.now() >= when


async def test_manual_sleeper_wakes_on_time_though_the_clock_was_set_back():
    clock, woken = ManualClock(start=1000), []

    async def sleep():
        await clock.sleep_until(1060)
        woken.append(clock.awake())

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(sleep)
        for move, seconds in ((clock.jump, -500), (clock.advance, 59), (clock.advance, 1)):
            await anyio.wait_all_tasks_blocked()
            move(seconds)
    assert woken == [60]
