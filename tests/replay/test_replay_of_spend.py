"""Budgets, working hours and fallback, under other settings."""

import attrs
import pytest

from agentvera_core import events as e
from agentvera_core import updates as u
from agentvera_core.effects import Start
from agentvera_core.replay.comparison import Summary, without_last_closing
from agentvera_core.replay.player import play
from tests.support.nights import Night, assert_replays_exactly, at, findings, times, what_if


def spend_a_dollar_a_minute(night, agent, minutes):
    for _ in range(minutes):
        night.work([agent], 1)
        night.see(agent, e.Spent(1000, 1))


def recorded(night):
    [history] = night.recorded()
    assert_replays_exactly(history)
    return history


@pytest.fixture
def ten_dollars(path):
    night = Night(path)
    spend_a_dollar_a_minute(night, agent := night.start(), 10)
    night.finish(agent)
    return recorded(night)


@pytest.mark.parametrize("limit", [{"job_usd": 4}, {"job_tokens": 4000}, {"job_minutes": 4.5}])
def test_job_is_parked_at_a_new_budget(ten_dollars, limit):
    result = Summary.of(what_if(ten_dollars, "budget", **limit))
    assert (result.cost, str(result.verdicts["a1"])) == ("$4.00, 4,000 tokens", "needs you")


@pytest.mark.parametrize(
    ("limit", "resumes_at"), [({"daily_usd": 7}, 720), ({"hours": "13:00-12:07"}, 60)]
)
def test_job_goes_on_where_the_day_or_the_hours_parked_it(ten_dollars, limit, resumes_at):
    replayed = what_if(ten_dollars, "budget", **limit)
    assert times(replayed, Start) == [("a1", 0), ("a1", resumes_at)]
    assert times(replayed, u.HandedIn) == [("a1", resumes_at + 3)]
    assert Summary.of(replayed).cost == "$10.00, 10,000 tokens"


def test_job_that_its_budget_parked_runs_through_with_none(path):
    night = Night(path, budget={"job_usd": 3})
    spend_a_dollar_a_minute(night, agent := night.start(), 3)
    night.see(agent, e.Exited())
    night.advance(minutes=30)
    night.do("set_budget", agent, {"usd": 9})
    night.ready(agent)
    spend_a_dollar_a_minute(night, agent, 2)
    night.finish(agent)
    replayed = what_if(recorded(night), "budget", job_usd="unlimited")
    assert (times(replayed, Start), times(replayed, u.HandedIn)) == ([(agent, 0)], [(agent, 5)])


def test_fallback_takes_a_job_on_and_spares_it_the_old_accounts_next_limit(path):
    night = Night(path)
    agent = night.start()
    for resets_at in (120, 240):
        night.work([agent], 5)
        night.see(agent, e.TurnEnded("limit", resets_at=at(resets_at)), e.Exited())
        night.advance(minutes=115)
        night.ready(agent)
    night.work([agent], 5)
    night.finish(agent)
    accounts = {"claude": {"fallback": [{"agent": "codex"}]}}
    replayed = play(
        without_last_closing(recorded(night)), lambda old: attrs.evolve(old, accounts=accounts)
    )
    assert times(replayed, u.Moved) == [(agent, 5)]
    assert times(replayed, u.HandedIn) == [(agent, 15)]
    report = findings(path, accounts=accounts)
    assert "falls back on codex." in report
    assert "Spent: unknown, as before." in report


def test_report_says_what_a_budget_saves_and_costs(ten_dollars, path):
    report = findings(path, budget={"job_usd": 4})
    assert "Spent: $4.00, 4,000 tokens; not $10.00, 10,000 tokens." in report
    assert "ends as 'needs you', not 'done, unchecked'." in report
