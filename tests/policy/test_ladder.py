"""The steps that are taken for a stuck agent, and when they start again."""

import pytest

from agentvera_core import Action, EscalationLadder, Finding, Rule

LOOP, STALL = Finding(Rule.REPEAT, "looped"), Finding(Rule.IDLE, "stalled")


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


def test_only_a_redirect_or_a_switch_can_fail(clock):
    ladder = EscalationLadder(clock=clock)
    assert ladder.fail("no step yet") is None
    assert [ladder.climb(LOOP), ladder.fail("one"), ladder.fail("two")] == list(Action)
    assert ladder.fail("three") is None
    assert [step.obstacle for step in ladder.steps] == ["one", "two", ""]


def test_quiet_minutes_without_progress_or_spent_stalling_do_not_reset_the_ladder(clock):
    ladder = EscalationLadder(clock=clock)
    ladder.climb(LOOP)
    clock.advance(3600)
    assert ladder.climb(LOOP) is Action.SWITCH_MODEL
    ladder.note_progress()
    clock.advance(1200)
    assert ladder.climb(Finding(Rule.IDLE, "changed no file")) is Action.NOTIFY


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
