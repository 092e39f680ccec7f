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
    world = Scenario(scheduler={"usage_threshold_percent": threshold})
    world.engine.report_usage("claude", percent=percent)
    world.submit()
    assert bool(started(world.effects())) is starts


def test_gate_stops_no_running_agent():
    world = Scenario()
    assert world.see(world.start(), UsageRead(99)) == []
    assert world[world.submit()].state is State.QUEUED


def test_blocked_account_keeps_its_place_spends_nothing_and_holds_up_nobody():
    world = Scenario(scheduler={"max_running": 1})
    world.engine.report_limit("a", resets_at=IN_TWO_HOURS)
    held = world.submit(account="a")
    world.finish(world.start(account="b"))
    assert started(world.advance(hours=2, seconds=-1)) == []
    assert world.engine.status().started_today == 1
    running, _ = world.start(account="b"), world.submit(account="b")
    world.advance(seconds=1)
    assert started(world.finish(running)) == [held]


@pytest.mark.parametrize(("resets_at", "hours"), [(IN_TWO_HOURS, 2), (None, 5)])
def test_reading_holds_until_its_reset_or_for_five_hours(resets_at, hours):
    world = Scenario()
    world.engine.report_usage("claude", 95, resets_at=resets_at)
    agent = world.submit()
    assert started(world.advance(hours=hours, seconds=-1)) == []
    assert started(world.advance(seconds=1)) == [agent]


@pytest.mark.parametrize("bad", [math.nan, -1, math.inf, "90", True])
def test_bad_reading_is_rejected_and_the_last_good_one_stays(bad):
    world = Scenario()
    running = world.start()
    world.engine.report_usage("claude", 90)
    with pytest.raises(ConfigError, match="percent must be 0 to 100"):
        world.engine.report_usage("claude", bad)
    world.see(running, UsageRead(bad))
    assert world[world.submit()].waits[0].reason is Reason.USAGE


def test_reset_in_milliseconds_is_rejected():
    with pytest.raises(ConfigError, match="Unix seconds"):
        Scenario().engine.report_usage("claude", 90, resets_at=IN_TWO_HOURS * 1000)


def weekly_exhausted():
    world = Scenario()
    world.engine.report_usage("claude", 5)
    world.engine.report_usage(
        "claude", 100, resets_at=NOON_UTC + 4 * 86400, window_minutes=ONE_WEEK
    )
    return world, world.submit()


def test_exhausted_week_is_named_and_a_five_hour_reading_does_not_clear_it():
    world, agent = weekly_exhausted()
    assert world.do("report_usage", "claude", 1) == []
    (wait,) = world[agent].waits
    assert "weekly" in wait.detail
    assert (wait.reason, wait.until) == (Reason.EXHAUSTED, NOON_UTC + 4 * 86400)


def test_blocked_account_is_asked_for_readings_and_a_lower_one_opens_it():
    world, agent = weekly_exhausted()
    assert world.advance(minutes=4, seconds=59) == []
    assert world.advance(minutes=10, seconds=1) == [ReadUsage("claude", "claude")] * 3
    assert started(world.do("report_usage", "claude", 0, window_minutes=ONE_WEEK)) == [agent]
    assert only(ReadUsage, world.advance(minutes=9)) == []


def test_user_can_clear_a_block():
    world, agent = weekly_exhausted()
    assert started(world.do("clear_usage", "claude")) == [agent]


def test_weekly_window_has_no_threshold_unless_given_one():
    world = Scenario()
    world.engine.report_usage("claude", 91, window_minutes=ONE_WEEK)
    world.start()
    world.configure("scheduler", weekly_threshold_percent=90)
    assert world[world.submit()].state is State.QUEUED


def test_raising_the_threshold_releases_every_job_at_once():
    world = Scenario()
    world.engine.report_usage("claude", 90)
    ids = world.submit(3)
    assert started(world.configure("scheduler", usage_threshold_percent=90)) == ids


def test_undated_limit_tells_the_user_once_and_backs_off_to_an_hour():
    world = Scenario()
    agent = world.start()
    for minutes in (5, 10, 20, 40, 60, 60):
        limit = TurnEnded(Outcome.LIMIT, error="credits exhausted")
        world.see(agent, limit, UsageRead(1), Exited())
        assert started(world.advance(minutes=minutes, seconds=-1)) == []
        assert started(world.advance(seconds=1)) == [agent]
        world.ready(agent)
    (alert,) = alerts(world.history)
    assert "credits exhausted" in alert.body
    world.see(agent, Said("back"), TurnEnded(Outcome.LIMIT, resets_at=NOON_UTC), Exited())
    assert world[agent].waits[0].until == world.clock.now() + 300


def test_words_about_limits_are_not_a_limit():
    world = Scenario()
    world.finish(world.start(), "added rate limit handling for 429 at line 529")
    assert world[world.submit()].state is State.STARTING


def test_job_cut_off_by_a_limit_is_parked_and_resumes_first_and_for_free():
    world = Scenario(scheduler={"max_running": 1})
    agent = world.start(cwd="/repo")
    world.submit()
    world.edit(agent)
    assert kinds(world.see(agent, TurnEnded(Outcome.LIMIT, resets_at=IN_TWO_HOURS))) == [Stop]
    assert world.see(agent, Exited()) == []
    assert (world[agent].state, world.engine.status().running) == (State.QUEUED, 0)
    start = world.advance(hours=2)[-1]
    assert (start.agent_id, start.resume, start.folder) == (agent, f"talk-{agent}", "/repo")
    assert start.job.prompt not in start.prompt
    assert (world.engine.status().started_today, alerts(world.history)) == (1, [])


def test_job_that_cannot_resume_is_interrupted_not_rerun():
    world = Scenario()
    agent = world.start(can=Abilities(resume=False))
    world.edit(agent)
    world.see(agent, TurnEnded(Outcome.LIMIT, resets_at=IN_TWO_HOURS), Exited())
    assert world[agent].state is State.INTERRUPTED
    assert started(world.advance(hours=3)) == []


def test_users_agent_at_a_limit_stays_open_and_blocks_the_account():
    world = Scenario()
    mine = world.start(source=Source.USER)
    assert world.see(mine, TurnEnded(Outcome.LIMIT, resets_at=IN_TWO_HOURS)) == []
    assert (world[mine].state, world[world.submit()].state) == (State.IDLE, State.QUEUED)


def reopened():
    world = Scenario(scheduler={"max_running": 12})
    world.engine.report_usage("claude", 95, resets_at=IN_TWO_HOURS)
    world.submit(30)
    (scout,) = started(world.advance(hours=2))
    return world, scout


@pytest.mark.parametrize(("percent", "followers"), [(90, 0), (10, 11)])
def test_one_job_scouts_a_reopened_gate(percent, followers):
    world, scout = reopened()
    assert len(started(world.see(scout, UsageRead(percent)))) == followers
    assert started(world.advance(minutes=1)) == []


def test_others_follow_a_silent_scout_after_thirty_seconds():
    world, _ = reopened()
    assert started(world.advance(seconds=29)) == []
    assert len(started(world.advance(seconds=1))) == 11
