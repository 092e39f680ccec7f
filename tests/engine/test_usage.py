import math

import pytest

from agentvera_core import ConfigError, Reason, Source, State
from agentvera_core.effects import ReadUsage, Stop
from agentvera_core.events import ONE_WEEK, Abilities, Exited, Outcome, Said, TurnEnded, UsageRead
from tests.support.scenario import NOON_UTC, Scenario, alerts, kinds, only, started

IN_TWO_HOURS = NOON_UTC + 2 * 3600


@pytest.mark.parametrize(
    ("threshold", "percent", "starts"),
    [
        (85, 85.0, True),
        (85, 85.01, False),
        (85, 1.0, True),
        (85, 0.86, True),
        (50, 50.01, False),
        (95, 95, True),
        ("unlimited", 99.9, True),
        ("unlimited", 100, False),
    ],
)
def test_job_waits_strictly_above_the_threshold(threshold, percent, starts):
    scenario = Scenario(scheduler={"usage_threshold_percent": threshold})
    scenario.engine.report_usage("claude", percent=percent)
    scenario.submit()
    assert bool(started(scenario.effects())) is starts


def test_gate_stops_no_running_agent():
    scenario = Scenario()
    assert scenario.see(scenario.start(), UsageRead(99)) == []
    assert scenario[scenario.submit()].state is State.QUEUED


def test_blocked_account_keeps_its_place_spends_nothing_and_holds_up_nobody():
    scenario = Scenario(scheduler={"max_running": 1})
    scenario.engine.report_limit("a", resets_at=IN_TWO_HOURS)
    held = scenario.submit(account="a")
    scenario.finish(scenario.start(account="b"))
    assert started(scenario.advance(hours=2, seconds=-1)) == []
    assert scenario.engine.status().started_today == 1
    running, _ = scenario.start(account="b"), scenario.submit(account="b")
    scenario.advance(seconds=1)
    assert started(scenario.finish(running)) == [held]


@pytest.mark.parametrize(("resets_at", "hours"), [(IN_TWO_HOURS, 2), (None, 5)])
def test_reading_holds_until_its_reset_or_for_five_hours(resets_at, hours):
    scenario = Scenario()
    scenario.engine.report_usage("claude", 95, resets_at=resets_at)
    agent = scenario.submit()
    assert started(scenario.advance(hours=hours, seconds=-1)) == []
    assert started(scenario.advance(seconds=1)) == [agent]


@pytest.mark.parametrize("bad", [math.nan, -1, math.inf, "90", True])
def test_bad_reading_is_rejected_and_the_last_good_one_stays(bad):
    scenario = Scenario()
    running = scenario.start()
    scenario.engine.report_usage("claude", 90)
    with pytest.raises(ConfigError, match="percent must be 0 to 100"):
        scenario.engine.report_usage("claude", bad)
    scenario.see(running, UsageRead(bad))
    assert scenario[scenario.submit()].waits[0].reason is Reason.USAGE


def test_reset_in_milliseconds_is_rejected():
    with pytest.raises(ConfigError, match="Unix seconds"):
        Scenario().engine.report_usage("claude", 90, resets_at=IN_TWO_HOURS * 1000)


def weekly_exhausted():
    scenario = Scenario()
    scenario.engine.report_usage("claude", 5)
    scenario.engine.report_usage(
        "claude", 100, resets_at=NOON_UTC + 4 * 86400, window_minutes=ONE_WEEK
    )
    return scenario, scenario.submit()


def test_exhausted_week_is_named_and_a_five_hour_reading_does_not_clear_it():
    scenario, agent = weekly_exhausted()
    assert scenario.do("report_usage", "claude", 1) == []
    (wait,) = scenario[agent].waits
    assert "weekly" in wait.detail
    assert (wait.reason, wait.until) == (Reason.EXHAUSTED, NOON_UTC + 4 * 86400)


def test_blocked_account_is_asked_for_readings_and_a_lower_one_opens_it():
    scenario, agent = weekly_exhausted()
    assert scenario.advance(minutes=4, seconds=59) == []
    assert scenario.advance(minutes=10, seconds=1) == [ReadUsage("claude", "claude")] * 3
    assert started(scenario.do("report_usage", "claude", 0, window_minutes=ONE_WEEK)) == [agent]
    assert only(ReadUsage, scenario.advance(minutes=9)) == []


def test_user_can_clear_a_block():
    scenario, agent = weekly_exhausted()
    assert started(scenario.do("clear_usage", "claude")) == [agent]


def test_weekly_window_has_no_threshold_unless_given_one():
    scenario = Scenario()
    scenario.engine.report_usage("claude", 91, window_minutes=ONE_WEEK)
    scenario.start()
    scenario.configure("scheduler", weekly_threshold_percent=90)
    assert scenario[scenario.submit()].state is State.QUEUED


def test_raising_the_threshold_releases_every_job_at_once():
    scenario = Scenario()
    scenario.engine.report_usage("claude", 90)
    ids = scenario.submit(3)
    assert started(scenario.configure("scheduler", usage_threshold_percent=90)) == ids


def test_undated_limit_tells_the_user_once_and_backs_off_to_an_hour():
    scenario = Scenario()
    agent = scenario.start()
    for minutes in (5, 10, 20, 40, 60, 60):
        limit = TurnEnded(Outcome.LIMIT, error="credits exhausted")
        scenario.see(agent, limit, UsageRead(1), Exited())
        assert started(scenario.advance(minutes=minutes, seconds=-1)) == []
        assert started(scenario.advance(seconds=1)) == [agent]
        scenario.ready(agent)
    (alert,) = alerts(scenario.history)
    assert "credits exhausted" in alert.body
    scenario.see(agent, Said("back"), TurnEnded(Outcome.LIMIT, resets_at=NOON_UTC), Exited())
    assert scenario[agent].waits[0].until == scenario.clock.now() + 300


def test_words_about_limits_are_not_a_limit():
    scenario = Scenario()
    scenario.finish(scenario.start(), "added rate limit handling for 429 at line 529")
    assert scenario[scenario.submit()].state is State.STARTING


def test_job_cut_off_by_a_limit_is_parked_and_resumes_first_and_for_free():
    scenario = Scenario(scheduler={"max_running": 1})
    agent = scenario.start(cwd="/repo")
    scenario.submit()
    scenario.edit(agent)
    assert kinds(scenario.see(agent, TurnEnded(Outcome.LIMIT, resets_at=IN_TWO_HOURS))) == [Stop]
    assert scenario.see(agent, Exited()) == []
    assert (scenario[agent].state, scenario.engine.status().running) == (State.QUEUED, 0)
    start = scenario.advance(hours=2)[-1]
    assert (start.agent_id, start.resume, start.folder) == (agent, f"talk-{agent}", "/repo")
    assert start.job.prompt not in start.prompt
    assert (scenario.engine.status().started_today, alerts(scenario.history)) == (1, [])


def test_job_that_cannot_resume_is_interrupted_not_rerun():
    scenario = Scenario()
    agent = scenario.start(can=Abilities(resume=False))
    scenario.edit(agent)
    scenario.see(agent, TurnEnded(Outcome.LIMIT, resets_at=IN_TWO_HOURS), Exited())
    assert scenario[agent].state is State.INTERRUPTED
    assert started(scenario.advance(hours=3)) == []


def test_users_agent_at_a_limit_stays_open_and_blocks_the_account():
    scenario = Scenario()
    mine = scenario.start(source=Source.USER)
    assert scenario.see(mine, TurnEnded(Outcome.LIMIT, resets_at=IN_TWO_HOURS)) == []
    assert (scenario[mine].state, scenario[scenario.submit()].state) == (State.IDLE, State.QUEUED)


def reopened():
    scenario = Scenario(scheduler={"max_running": 12})
    scenario.engine.report_usage("claude", 95, resets_at=IN_TWO_HOURS)
    scenario.submit(30)
    (scout,) = started(scenario.advance(hours=2))
    return scenario, scout


@pytest.mark.parametrize(("percent", "followers"), [(90, 0), (10, 11)])
def test_one_job_scouts_a_reopened_gate(percent, followers):
    scenario, scout = reopened()
    assert len(started(scenario.see(scout, UsageRead(percent)))) == followers
    assert started(scenario.advance(minutes=1)) == []


def test_others_follow_a_silent_scout_after_thirty_seconds():
    scenario, _ = reopened()
    assert started(scenario.advance(seconds=29)) == []
    assert len(started(scenario.advance(seconds=1))) == 11


def test_limit_with_a_senseless_reset_time_blocks_for_five_minutes(scenario):
    agent = scenario.start()
    limit = TurnEnded(Outcome.LIMIT, error="out of credit", resets_at=NOON_UTC * 1000)
    (alert,) = alerts(scenario.see(agent, limit, Exited()))
    assert alert.title == "Account claude has hit a usage limit"
    assert alert.body.startswith("out of credit\nNo reset time is known.")
    assert scenario[agent].waits[0].until == NOON_UTC + 300


def test_limit_that_comes_between_turns_still_parks(scenario):
    agent = scenario.start()
    scenario.see(agent, TurnEnded(Outcome.ERROR))
    assert only(Stop, scenario.see(agent, TurnEnded(Outcome.LIMIT, resets_at=NOON_UTC + 900)))
    scenario.see(agent, Exited())
    assert [wait.reason for wait in scenario[agent].waits] == [Reason.EXHAUSTED]


def test_reading_from_a_working_agent_opens_the_gate_at_once(scenario):
    running = scenario.start()
    scenario.edit(running)
    scenario.see(running, UsageRead(90))
    waiting = scenario.submit()
    assert started(scenario.see(running, UsageRead(10))) == [waiting]


def test_limit_that_now_ends_earlier_brings_the_deadline_forward(scenario):
    scenario.engine.report_limit("claude", resets_at=NOON_UTC + 4 * 3600)
    agent = scenario.submit()
    scenario.engine.report_limit("claude", resets_at=NOON_UTC + 60)
    assert started(scenario.advance(minutes=1)) == [agent]
