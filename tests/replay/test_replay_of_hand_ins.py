"""Checks, background commands, hand-overs and jobs that wait for others, under other settings."""

import pytest

from agentvera_core import events as e
from agentvera_core import updates as u
from agentvera_core.effects import Check, Start
from agentvera_core.replay.comparison import Summary
from tests.support.nights import Night, assert_replays_exactly, times, what_if


def recorded(night):
    [history] = night.recorded()
    assert_replays_exactly(history)
    return history


def verdict(updates, agent):
    return str(Summary.of(updates).verdicts[agent])


@pytest.mark.parametrize("host_checks", [False, True])
def test_checks_hold_the_slot_for_as_long_as_they_did_and_end_as_they_did(path, host_checks):
    night = Night(path, options={"host_checks": host_checks})
    fields = {} if host_checks else {"check": "make test"}
    for agent in [night.start(**fields), night.start(**fields)]:
        for passed in (False, True):
            night.work([agent], 2)
            night.check(agent, minutes=3, passed=passed)
    replayed = what_if(recorded(night), "scheduler", max_running=1)
    assert times(replayed, Check) == [("a1", 2), ("a1", 7), ("a2", 22), ("a2", 27)]
    assert times(replayed, u.HandedIn) == [("a1", 10), ("a2", 30)]
    assert verdict(replayed, "a2") == "done, checked"


def test_check_that_a_restart_now_cuts_short_runs_again_with_its_recorded_result(path):
    night = Night(path, hand_in={"check_attempts": 1})
    first, second = night.start(), night.start(check="make test")
    night.work([first, second], 5)
    night.finish(first)
    night.check(second, minutes=6, passed=False)
    night.advance(minutes=1)
    night.do("close")
    night.reopen(night.records, off_hours=1)
    replayed = what_if(recorded(night), "scheduler", max_running=1)
    assert times(replayed, Check) == [(second, 10), (second, 72)]
    assert times(replayed, e.Checked) == [(second, 78)]
    assert verdict(replayed, second) == "needs you"


def test_check_that_a_restart_cut_short_now_ends_before_it(path):
    night = Night(path, scheduler={"max_running": 1})
    first, second = night.start(), night.submit(check="make test")
    night.work([first], 10)
    night.finish(first)
    night.ready(second)
    night.work([second], 1)
    night.finish(second)
    night.advance(minutes=2)
    night.do("close")
    night.see(second, e.Exited())
    night.reopen(night.records, off_hours=1)
    night.check(second, minutes=4, passed=True)
    replayed = what_if(recorded(night), "scheduler", max_running=2)
    assert times(replayed, Check) == [(second, 1)]
    assert times(replayed, u.HandedIn) == [(second, 5), (first, 10)]


@pytest.mark.parametrize(
    ("change", "ends_as", "results_at"),
    [
        ({"check_attempts": 1}, "needs you", [6]),
        ({"check_minutes": 5}, "done, checked", [6, 12]),
        ({"check_minutes": 4}, "needs you", [5, 10, 14, 18]),
    ],
)
def test_lower_limits_on_checks(path, change, ends_as, results_at):
    night = Night(path)
    agent = night.start(check="make test")
    for passed in (False, True):
        night.work([agent], 1)
        night.check(agent, minutes=5, passed=passed)
    replayed = what_if(recorded(night), "hand_in", **change)
    assert [minute for _, minute in times(replayed, e.Checked)] == results_at
    assert verdict(replayed, agent) == ends_as


def test_more_attempts_do_not_make_up_a_pass(path):
    night = Night(path, hand_in={"check_attempts": 1})
    night.check(agent := night.start(check="make test"), minutes=5, passed=False)
    replayed = what_if(recorded(night), "hand_in", check_attempts=3)
    assert len(times(replayed, e.Checked)) == 3
    assert verdict(replayed, agent) == "needs you"


def test_background_command_and_hand_over_move_with_their_job(path):
    night = Night(path)
    first, second = night.start(), night.start()
    night.see(second, e.TurnEnded(still_running=["npm test"]))
    night.work([first], 8)
    night.finish(first)
    night.see(second, e.BackgroundEnded("It passed."))
    night.work([second], 2)
    night.see(second, e.TurnEnded("context_full"), e.Exited())
    night.ready(second)
    night.work([second], 3)
    night.finish(second)
    replayed = what_if(recorded(night), "scheduler", max_running=1)
    assert times(replayed, e.BackgroundEnded) == [(second, 16)]
    assert times(replayed, Start) == [(first, 0), (second, 8), (second, 18)]
    assert [each.what for each in replayed if isinstance(each.what, Start)][-1].takes_over
    assert times(replayed, u.HandedIn) == [(first, 8), (second, 21)]


def test_more_slots_do_not_help_jobs_that_share_a_checkout(path):
    night = Night(path, scheduler={"max_running": 1})
    for agent in [*night.submit(2, checkout=e.Checkout("/repo")), night.submit()]:
        night.ready(agent)
        night.work([agent], 5)
        night.finish(agent)
    replayed = what_if(recorded(night), "scheduler", max_running=3)
    assert times(replayed, Start) == [("a1", 0), ("a3", 0), ("a2", 5)]


def test_after_follows_a_job_whose_id_is_another_this_time(path):
    night = Night(path)
    parent = night.start()
    for helper in [night.spawn(parent), night.spawn(parent)]:
        night.finish(helper)
    night.advance(minutes=1)
    earlier = night.start()
    later = night.submit(after=earlier)
    night.work([parent, earlier], 5)
    night.finish(earlier)
    night.ready(later)
    night.finish(later)
    replayed = what_if(recorded(night), "helpers", per_agent=1)
    assert times(replayed, Start)[2:] == [(earlier, 1), (later, 6)]
