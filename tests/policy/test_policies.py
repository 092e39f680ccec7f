"""Each policy alone. How they work together is tested on the engine."""

import time

import pytest

from agentvera_core import (
    Action,
    ConfigError,
    DailyQuota,
    EscalationLadder,
    Finding,
    JobError,
    PriorityQueue,
    Reason,
    Rule,
    SlotPolicy,
    Source,
    SpawnLimits,
    UsageGate,
)
from agentvera_core.testing import ManualClock

LOOP = Finding(Rule.REPEAT, "ran `make` 5 times")


@pytest.fixture
def clock():
    return ManualClock(start=0)


@pytest.mark.parametrize(
    ("make", "low", "high"),
    [
        (SlotPolicy, 1, 12),
        (lambda limit: DailyQuota(limit, clock=ManualClock()), 1, 500),
        (lambda percent: UsageGate(percent, clock=ManualClock()), 50, 95),
        (lambda limit: SpawnLimits(per_agent=limit), 1, 8),
        (lambda limit: SpawnLimits(total=limit), 1, 20),
    ],
)
def test_policy_keeps_to_its_range(make, low, high):
    make(low), make(high)
    for value in (low - 1, high + 1):
        with pytest.raises(ConfigError, match=f"{low} to {high}"):
            make(value)


def test_three_slots_and_asking_takes_none():
    slots = SlotPolicy()
    for holder in "abc":
        assert slots.check() is slots.check() is None
        slots.commit(holder)
    assert slots.check().reason is Reason.SLOTS
    slots.configure(1)
    assert slots.holders == ("a", "b", "c")


def test_forty_a_day(clock):
    quota = DailyQuota(clock=clock, timezone="UTC")
    for _ in range(40):
        assert quota.check() is None
        quota.commit()
    clock.advance(86399)
    assert (quota.check().reason, quota.used) == (Reason.DAILY_QUOTA, 40)
    clock.advance(1)
    assert (quota.check(), quota.used) == (None, 0)


def test_yesterdays_refund_gives_today_nothing(clock):
    quota = DailyQuota(1, clock=clock, timezone="UTC")
    receipt = quota.commit()
    clock.advance(86400)
    quota.commit()
    quota.refund(receipt)
    assert quota.used == 1


def test_day_is_the_local_one_by_default(clock, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        ends_at = DailyQuota(clock=clock).commit()
    time.tzset()
    assert ends_at == 15 * 3600


def test_newest_reading_of_a_window_wins_and_a_window_is_known_by_its_length(clock):
    gate = UsageGate(clock=clock)
    gate.report("a", 90, window_minutes=299)
    assert (gate.check("a").reason, gate.check("b")) == (Reason.USAGE, None)
    gate.report("a", 10, window_minutes=300)
    assert gate.check("a") is None


def test_hard_limit_outlasts_a_low_reading_unless_its_window_has_emptied(clock):
    gate = UsageGate("unlimited", clock=clock)
    gate.report_limit("a", resets_at=600)
    gate.report("a", 1)
    assert gate.check("a").until == 600
    gate.report("a", 100)
    assert len(gate.waits("a")) == 2
    gate.report("a", 0)
    assert gate.check("a") is None


def test_agents_that_hit_one_limit_together_count_once(clock):
    gate = UsageGate(clock=clock)
    assert [gate.report_limit("a") for _ in range(3)] == [True, False, False]
    assert gate.check("a").until == 300


def test_queue_is_by_class_then_resumed_then_arrival_across_lanes():
    queue = PriorityQueue()
    queue.push("team", Source.PARALLEL_TEAM)
    for item, lane in (("one", "a"), ("two", "b"), ("three", "a"), ("one", "b")):
        queue.push(item, Source.AUTOMATION, lane)
    queue.push("parked", Source.AUTOMATION, "b", resumed=True)
    queue.push("merge", Source.MERGE_QUEUE)
    order = ["merge", "parked", "one", "two", "three", "team"]
    assert (list(queue), len(queue)) == (order, 6)
    assert list(iter(queue.pop, None)) == order


def test_closed_lane_keeps_its_place():
    queue = PriorityQueue()
    for item, lane in (("one", "a"), ("two", "b"), ("three", "b")):
        queue.push(item, Source.AUTOMATION, lane)
    assert queue.pop(lambda lane, resumed: lane == "b") == "two"
    assert queue.pop(lambda lane, resumed: False) is None
    assert queue.pop() == "one"


def test_removing_is_harmless_twice_and_the_users_agent_never_queues():
    queue = PriorityQueue()
    queue.push("one", Source.AUTOMATION, "a")
    assert ("one" in queue, queue.remove("one"), queue.remove("one")) == (True, True, False)
    assert (queue.lanes(), queue.pop()) == ([], None)
    with pytest.raises(JobError):
        queue.push("mine", Source.USER)


def test_three_helpers_each_and_six_in_all():
    limits = SpawnLimits()
    for parent in "ab":
        for number in range(3):
            assert limits.check(parent) is None
            limits.commit(parent, f"{parent}{number}")
        assert "per agent" in limits.check(parent).detail
    assert "in all" in limits.check("c").detail
    limits.release("a0"), limits.release("a0")
    limits.commit("c", "c0")
    assert "in all" in limits.check("a").detail


def test_ladder_has_three_steps_and_ends(clock):
    ladder = EscalationLadder(clock=clock)
    assert [ladder.climb(LOOP) for _ in range(4)] == [*Action, None]
    ladder.reset()
    assert (ladder.climb(LOOP), len(ladder.steps), len(ladder.episode)) == (Action.REDIRECT, 4, 1)


def test_failed_step_is_recorded_and_the_next_comes_at_once(clock):
    ladder = EscalationLadder(clock=clock)
    assert ladder.fail("nothing was tried") is None
    ladder.climb(LOOP)
    assert ladder.fail("no answer") is Action.SWITCH_MODEL
    assert [step.obstacle for step in ladder.steps] == ["no answer", ""]


def test_quiet_minutes_without_progress_or_spent_stalling_do_not_reset_the_ladder(clock):
    ladder = EscalationLadder(clock=clock)
    ladder.climb(LOOP)
    clock.advance(3600)
    assert ladder.climb(LOOP) is Action.SWITCH_MODEL
    ladder.note_progress()
    clock.advance(1200)
    assert ladder.climb(Finding(Rule.IDLE, "changed no file")) is Action.NOTIFY


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("limit", lambda clock: SlotPolicy(limit=16)),
        ("limit", lambda clock: SlotPolicy().configure(limit=None)),
        ("limit", lambda clock: DailyQuota(limit="40", clock=clock)),
        ("timezone", lambda clock: DailyQuota(timezone="Mars/Olympus", clock=clock)),
        ("threshold_percent", lambda clock: UsageGate(threshold_percent=0.85, clock=clock)),
        ("weekly_threshold_percent", lambda c: UsageGate(weekly_threshold_percent=5, clock=c)),
        ("per_agent", lambda clock: SpawnLimits(per_agent=True)),
        ("total", lambda clock: SpawnLimits(total=21)),
        ("quiet_minutes", lambda clock: EscalationLadder(quiet_minutes=-1, clock=clock)),
    ],
)
def test_bad_argument_is_refused_by_its_own_name(clock, name, make):
    with pytest.raises(ConfigError, match=f"^{name} must be"):
        make(clock)


def test_refused_change_leaves_every_limit_as_it_was(clock):
    limits, quota = SpawnLimits(), DailyQuota(clock=clock)
    with pytest.raises(ConfigError):
        limits.configure(per_agent=1, total=0)
    with pytest.raises(ConfigError):
        quota.configure(1, "Mars/Olympus")
    limits.commit("parent", "helper")
    quota.commit()
    assert (limits.check("parent"), quota.check()) == (None, None)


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


def test_short_window_with_no_reset_holds_for_its_own_length(clock):
    gate = UsageGate(clock=clock)
    gate.report("a", 100, window_minutes=15)
    assert gate.check("a").until == 900
