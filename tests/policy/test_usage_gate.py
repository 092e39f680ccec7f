"""Readings and hard limits of an account's usage."""

import pytest

from agentvera_core import ConfigError, Reason, UsageGate
from agentvera_core.events import ONE_WEEK, UsageRead
from agentvera_core.testing import ManualClock


@pytest.fixture
def gate(clock):
    return UsageGate(clock=clock)


def test_newest_reading_of_a_window_wins_and_a_window_is_known_by_its_length(clock):
    gate = UsageGate(clock=clock)
    gate.report("a", 90, window_minutes=299)
    assert (gate.check("a").reason, gate.check("b")) == (Reason.USAGE, None)
    gate.report("a", 10, window_minutes=300)
    assert gate.check("a") is None


@pytest.mark.parametrize(
    ("full", "other", "name"),
    [
        (15, 1, "15-minute"),
        (1, 15, "1-minute"),
        (60, 45, "1-hour"),
        (90, 120, "90-minute"),
        (299, 280, "5-hour"),
        (1440, 1410, "24-hour"),
        (10079, 300, "weekly"),
    ],
)
def test_windows_of_different_lengths_are_two_with_true_names(clock, full, other, name):
    gate = UsageGate(clock=clock)
    gate.report("a", 100, window_minutes=full)
    gate.report("a", 5, window_minutes=other)
    assert gate.check("a").detail == f"a has used 100 % of its {name} window"
    assert gate.readings()["a"][1].window_minutes == other


def test_short_window_with_no_reset_holds_for_five_hours_too():
    gate = UsageGate(clock=ManualClock(start=0))
    gate.report("a", 100, window_minutes=15)
    assert gate.check("a").until == 5 * 3600


def test_gate_names_the_hold_that_ends_last_and_lists_each_until_its_reset(gate, clock):
    gate.report("work", 90, resets_at=2000)
    gate.report("work", 100, resets_at=9000, window_minutes=ONE_WEEK)
    assert gate.check("work").until == 9000
    assert [wait.detail.split()[-2] for wait in gate.waits("work")] == ["weekly", "5-hour"]
    clock.advance(1000)
    assert gate.waits("work") == [gate.check("work")]
    assert gate.readings() == {"work": (UsageRead(100, 9000, ONE_WEEK),)}


def test_hard_limit_outlasts_a_low_reading_unless_its_window_has_emptied():
    gate = UsageGate("unlimited", clock=ManualClock(start=0))
    gate.report_limit("a", resets_at=600)
    gate.report("a", 1)
    assert gate.check("a").until == 600
    gate.report("a", 100)
    assert len(gate.waits("a")) == 2
    gate.report("a", 0)
    assert gate.check("a") is None


def test_window_that_is_still_full_does_not_lift_a_hard_limit(gate):
    gate.report("work", 100, resets_at=2000)
    gate.report_limit("work", resets_at=9000)
    gate.report("work", 100, resets_at=2000)
    assert gate.check("work").until == 9000


def test_agents_that_hit_one_limit_together_count_once():
    gate = UsageGate(clock=ManualClock(start=0))
    assert [gate.report_limit("a") for _ in range(3)] == [True, False, False]
    assert gate.check("a").until == 300


def test_limit_that_resets_this_instant_blocks_for_five_minutes(gate):
    assert gate.report_limit("work", resets_at=1000)
    assert gate.check("work").until == 1300


def test_limit_is_not_of_unknown_length_while_a_full_window_explains_it(gate):
    gate.report("work", 100, resets_at=2000)
    assert not gate.report_limit("work")


def test_reset_time_in_milliseconds_is_refused_by_name(gate):
    with pytest.raises(ConfigError, match="resets_at must be Unix seconds"):
        gate.report_limit("work", resets_at=1_800_000_000_000)
    gate.clear("work")
    assert gate.check("work") is None
