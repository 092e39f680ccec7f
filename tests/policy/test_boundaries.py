"""Promises that mutation testing showed no other policy test to hold."""

import pytest

from agentvera_core import (
    EscalationLadder,
    Reason,
    Settings,
    SlotPolicy,
    Source,
    SpawnLimits,
    UsageGate,
)
from agentvera_core.decisions import Action, Finding, Rule
from agentvera_core.errors import ConfigError
from agentvera_core.events import ONE_WEEK, UsageRead
from agentvera_core.policy import Scheduler
from agentvera_core.policy.outages import Outages
from agentvera_core.testing import ManualClock

LANE = ("claude", "work")
LOOP, STALL = Finding(Rule.REPEAT, "looped"), Finding(Rule.IDLE, "stalled")


@pytest.fixture
def clock():
    return ManualClock(start=1000)


@pytest.fixture
def gate(clock):
    return UsageGate(clock=clock)


def test_slot_is_freed_exactly_once():
    slots = SlotPolicy()
    slots.commit("job")
    assert [slots.release("job"), slots.release("job")] == [True, False]


def test_helper_that_leaves_makes_room_for_exactly_one():
    limits = SpawnLimits()
    for helper in "abc":
        limits.commit("parent", helper)
    limits.release("a")
    assert limits.check("parent") is None
    limits.commit("parent", "d")
    refusal = limits.check("parent")
    assert (refusal.reason, "3 helpers alive" in refusal.detail) == (Reason.HELPERS, True)


def test_outage_that_is_already_held_is_not_lengthened(clock):
    outages = Outages(clock=clock)
    assert [outages.hold(LANE, "down"), outages.hold(LANE, "down")] == [True, False]
    assert (outages.check(LANE).detail, outages.check(LANE).until) == ("down", 1060)
    outages.clear(LANE)
    assert outages.check(LANE) is None


def test_launches_of_several_jobs_blame_the_cli_even_if_the_first_fails_last(clock):
    outages = Outages(clock=clock)
    assert [outages.launch_failed(LANE, job) for job in "aba"] == [False, False, True]


def test_resumed_job_is_not_said_to_wait_for_the_quota(clock):
    settings = Settings().scheduler.overridden({"daily_limit": 1})
    scheduler = Scheduler(settings, clock=clock)
    scheduler.submit("first", Source.AUTOMATION, LANE)
    scheduler.start_next()
    assert [wait.reason for wait in scheduler.waits(LANE, False)] == [Reason.DAILY_QUOTA]
    assert scheduler.waits(LANE, True) == ()


def test_gate_names_the_hold_that_ends_last_and_lists_each_until_its_reset(gate, clock):
    gate.report("work", 90, resets_at=2000)
    gate.report("work", 100, resets_at=9000, window_minutes=ONE_WEEK)
    assert gate.check("work").until == 9000
    assert [wait.detail.split()[-2] for wait in gate.waits("work")] == ["weekly", "5-hour"]
    clock.advance(1000)
    assert gate.waits("work") == [gate.check("work")]
    assert gate.readings() == {"work": (UsageRead(100, 9000, ONE_WEEK),)}


def test_window_that_is_still_full_does_not_lift_a_hard_limit(gate):
    gate.report("work", 100, resets_at=2000)
    gate.report_limit("work", resets_at=9000)
    gate.report("work", 100, resets_at=2000)
    assert gate.check("work").until == 9000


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


@pytest.mark.parametrize(
    ("finding", "seconds", "action"),
    [
        (LOOP, 1199, Action.SWITCH_MODEL),
        (LOOP, 1200, Action.REDIRECT),
        (STALL, 1200, Action.SWITCH_MODEL),
    ],
)
def test_quiet_minutes_count_from_the_first_progress(clock, finding, seconds, action):
    ladder = EscalationLadder(clock=clock)
    clock.advance(5000)
    ladder.climb(LOOP)
    ladder.note_progress()
    clock.advance(seconds)
    assert ladder.climb(finding) is action


def test_only_a_redirect_or_a_switch_can_fail(clock):
    ladder = EscalationLadder(clock=clock)
    assert ladder.fail("no step yet") is None
    assert [ladder.climb(LOOP), ladder.fail("one"), ladder.fail("two")] == list(Action)
    assert ladder.fail("three") is None
    assert [step.obstacle for step in ladder.steps] == ["one", "two", ""]


@pytest.mark.parametrize("resets", [(2000, 9000), (9000, 2000)])
def test_scheduler_opens_when_the_first_of_its_holds_ends(clock, resets):
    scheduler = Scheduler(Settings().scheduler, clock=clock)
    for account, resets_at in zip(("work", "home"), resets, strict=True):
        scheduler.usage.report_limit(account, resets_at=resets_at)
        scheduler.submit(account, Source.AUTOMATION, ("claude", account))
    assert (scheduler.start_next(), scheduler.opens_at) == (None, 2000)
