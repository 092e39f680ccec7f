from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agentvera_core import Engine, JobError, Rating, Reason, Settings, Source, State, Tier
from agentvera_core.effects import Start, Stop
from agentvera_core.events import Exited, TurnEnded
from agentvera_core.testing import ManualClock
from tests.support import engine_limits
from tests.support.scenario import NOON_UTC, Scenario, drain, job, kinds, only, started


def reasons(scenario, agent_id):
    return [wait.reason for wait in scenario[agent_id].waits]


def test_fifty_submissions_with_slow_launches_start_three():
    scenario = Scenario()
    ids = scenario.submit(50)
    assert started(scenario.effects()) == ids[:3]
    assert scenario.advance(seconds=2) == []


def test_slots_are_shared_by_all_projects():
    scenario = Scenario()
    for project in ("/a", "/b", "/c"):
        scenario.submit(3, cwd=project)
    assert len(started(scenario.effects())) == 3


def test_slot_is_held_until_the_process_is_gone_and_freed_once():
    scenario = Scenario(scheduler={"max_running": 1})
    first = scenario.start()
    second, _ = scenario.submit(2)
    assert kinds(scenario.see(first, TurnEnded())) == [Stop]
    assert started(scenario.see(first, Exited())) == [second]
    assert scenario.see(first, Exited()) == []


def test_stop_is_asked_for_again_until_a_lost_exit_is_reported():
    scenario = Scenario(scheduler={"max_running": 1})
    first, second = scenario.start(), scenario.submit()
    scenario.see(first, TurnEnded())
    assert scenario.advance(seconds=59) == []
    assert kinds(scenario.advance(seconds=1)) == [Stop]
    assert started(scenario.see(first, Exited())) == [second]
    assert scenario.see(first, Exited()) + scenario.advance(minutes=5) == []


def test_event_of_an_earlier_run_is_ignored():
    scenario = Scenario()
    agent = scenario.start()
    old_run = scenario.history[0].run_id
    scenario.finish(agent)
    scenario.do("message", agent, "One more thing")
    scenario.engine.observe(agent, Exited(1), old_run)
    assert scenario[agent].state is State.STARTING


def test_order_is_by_class_then_first_come():
    scenario = Scenario(scheduler={"max_running": 1})
    scenario.engine.pause()
    team = scenario.submit(source=Source.PARALLEL_TEAM)
    automations = [scenario.submit(agent=cli) for cli in ("claude", "codex", "claude")]
    merges = scenario.submit(2, source=Source.MERGE_QUEUE)
    assert scenario.effects() == []
    assert drain(scenario, scenario.do("resume")) == [*merges, *automations, team]


def test_starved_job_shows_its_reason_the_jobs_ahead_and_its_wait():
    scenario = Scenario(scheduler={"max_running": 1})
    running = scenario.start(source=Source.MERGE_QUEUE)
    team = scenario.submit(source=Source.PARALLEL_TEAM)
    for _ in range(4):
        merge = scenario.submit(source=Source.MERGE_QUEUE)
        scenario.advance(minutes=1)
        assert started(scenario.finish(running)) == [merge]
        scenario.ready(running := merge)
    scenario.submit(2, source=Source.MERGE_QUEUE)
    status = scenario.engine.status()
    waiting = next(agent for agent in status.agents if agent.id == team)
    assert [wait.reason for wait in waiting.waits] == [Reason.SLOTS]
    assert (waiting.jobs_ahead, status.at - waiting.since) == (2, 240)


def test_waiting_job_gives_every_reason():
    scenario = Scenario(scheduler={"max_running": 1, "daily_limit": 1})
    scenario.start()
    scenario.engine.pause()
    scenario.engine.report_usage("claude", 90)
    expected = [Reason.PAUSED, Reason.USAGE, Reason.DAILY_QUOTA, Reason.SLOTS]
    assert reasons(scenario, scenario.submit()) == expected


def test_users_agent_never_waits_and_counts_toward_nothing():
    scenario = Scenario(scheduler={"max_running": 1, "daily_limit": 2})
    scenario.start()
    scenario.engine.report_limit("claude")
    scenario.engine.pause()
    mine = scenario.start(source=Source.USER)
    status = scenario.engine.status()
    assert (status.running, status.started_today) == (1, 1)
    assert scenario.see(mine, TurnEnded(text="hello")) == []
    assert (scenario[mine].state, scenario[mine].text) == (State.IDLE, "hello")


def test_one_key_is_one_job_until_it_ends():
    scenario = Scenario()
    (agent,) = {scenario.submit(key="pr-7", data={"pr": 7}) for _ in range(100)}
    assert started(scenario.effects()) == [agent]
    scenario.ready(agent)
    scenario.finish(agent)
    assert (scenario.engine.find("pr-7").state, scenario.engine.find("pr-8")) == (State.DONE, None)
    assert scenario.engine.find("pr-7").job.data == {"pr": 7}
    assert scenario.submit(key="pr-7") == scenario.engine.find("pr-7").id != agent


def test_raising_a_limit_acts_at_once_and_lowering_one_stops_nobody():
    scenario = Scenario()
    ids = scenario.submit(6)
    scenario.effects()
    assert started(scenario.configure("scheduler", max_running=4)) == [ids[3]]
    assert scenario.configure("scheduler", max_running=1) == []
    assert [started(scenario.finish(each)) for each in ids[:4]] == [[], [], [], [ids[4]]]


def test_any_job_can_be_cancelled():
    scenario = Scenario(scheduler={"max_running": 1})
    running, queued, last = scenario.start(), scenario.submit(), scenario.submit()
    assert scenario.do("stop", queued) == []
    assert kinds(scenario.do("stop", running) + scenario.do("stop", running)) == [Stop]
    assert started(scenario.see(running, Exited(143))) == [last]
    assert {scenario[running].state, scenario[queued].state} == {State.STOPPED}


def test_full_queue_refuses_background_jobs_only(monkeypatch):
    assert engine_limits.MAX_UNFINISHED_JOBS >= 200_000
    engine_limits.lower_unfinished_jobs(monkeypatch, 5)
    scenario = Scenario()
    scenario.submit(5)
    with pytest.raises(JobError, match="queue is full"):
        scenario.submit()
    assert scenario[scenario.submit(source=Source.USER)].state is State.STARTING


# The day


def at(zone, *moment):
    return datetime(*moment, tzinfo=ZoneInfo(zone)).timestamp()


def test_queue_moves_at_local_midnight_not_at_utc_midnight():
    zone = "America/Los_Angeles"
    scenario = Scenario(at(zone, 2026, 7, 1, 16), scheduler={"timezone": zone})
    ids = scenario.submit(41)
    assert drain(scenario, scenario.effects()) == ids[:40]
    assert scenario[ids[40]].waits[0].until == at(zone, 2026, 7, 2)
    assert scenario.advance(hours=7, minutes=59, seconds=59) == []
    assert started(scenario.advance(seconds=1)) == [ids[40]]


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Paris", (2026, 3, 29), 23),
        ("Europe/Paris", (2026, 10, 25), 25),
        ("America/Santiago", (2026, 9, 5), 24),  # the next day has no 00:00
    ],
)
def test_day_with_a_clock_change_allows_exactly_forty(zone, day, hours):
    scenario = Scenario(at(zone, *day), scheduler={"timezone": zone})
    scenario.submit(100)
    assert len(drain(scenario, scenario.effects())) == 40
    assert scenario.advance(hours=hours, seconds=-1) == []
    assert len(drain(scenario, scenario.advance(seconds=1))) == 40


def test_restart_and_a_clock_set_back_grant_nothing():
    scenario = Scenario(scheduler={"daily_limit": 1})
    scenario.finish(scenario.start())
    scenario.submit()
    assert scenario.restart() == []
    scenario.clock.jump(-3 * 86400)
    assert scenario.do("tick") + scenario.advance(hours=72) == []


def test_day_begun_on_a_clock_years_ahead_lasts_twenty_five_hours_once_it_is_corrected():
    scenario = Scenario(scheduler={"daily_limit": 1})
    scenario.finish(scenario.start())
    scenario.clock.jump(-5 * 365 * 86400)
    first, second = scenario.submit(2)
    assert scenario.advance(hours=25, seconds=-1) == []
    assert drain(scenario, scenario.advance(seconds=1)) == [first]
    assert started(scenario.advance(hours=24))[0] == second


def test_clock_that_is_years_behind_for_a_while_grants_nothing():
    scenario = Scenario(scheduler={"daily_limit": 1})
    scenario.finish(scenario.start())
    scenario.submit()
    for seconds in (-NOON_UTC, NOON_UTC):
        scenario.clock.jump(seconds)
        assert scenario.do("tick") + scenario.advance(hours=1) == []


def test_launch_that_made_no_process_is_refunded_and_a_retry_is_free():
    scenario = Scenario()
    agent = scenario.submit()
    scenario.see(agent, Exited(1, "no such program", launched=False))
    assert scenario.engine.status().started_today == 0
    scenario.advance(seconds=5)
    scenario.see(agent, Exited(1, "crashed"))
    assert started(scenario.advance(minutes=2)) == [agent]
    assert scenario.engine.status().started_today == 1


def test_message_resumes_a_finished_job_for_free():
    scenario = Scenario(scheduler={"daily_limit": 1})
    agent = scenario.start()
    scenario.finish(agent)
    (start,) = scenario.do("message", agent, "Add a test too")
    assert (start.resume, start.prompt) == (f"talk-{agent}", "Add a test too")


# The model


@pytest.mark.parametrize(
    ("setting", "fields", "tier", "model"),
    [
        ("automatic", {"prompt": "Fix a typo in the README"}, Tier.SIMPLE, "haiku"),
        ("automatic", {}, Tier.NORMAL, "sonnet"),
        ("automatic", {"model": "Hard"}, Tier.HARD, "best"),
        ("automatic", {"model": "other"}, None, "other"),
        ("automatic", {"agent": "unmapped"}, Tier.NORMAL, None),
        ("automatic", {"source": Source.USER}, None, None),
        ("simple", {}, Tier.SIMPLE, "haiku"),
        ("other", {}, None, "other"),
        ("other", {"model": "automatic"}, Tier.NORMAL, "sonnet"),
    ],
)
def test_model_follows_the_job_then_the_settings_then_the_rating(setting, fields, tier, model):
    scenario = Scenario(scheduler={"model": setting}, models={"claude": {"hard": "best"}})
    scenario.submit(**fields)
    (start,) = only(Start, scenario.effects())
    assert (start.tier, start.model) == (tier, model)


def test_hosts_rater_replaces_ours_and_cannot_cost_a_job():
    def rater(prompt):
        return Rating(Tier.HARD, (f"{1 / (len(prompt) - 1)}",))

    own = Engine(Settings(), clock=ManualClock(), rater=rater)
    assert own.agent(own.submit(job("xx"))).rating == Rating(Tier.HARD, ("1.0",))
    fallback = own.agent(own.submit(job("x"))).rating
    assert fallback.tier is Tier.NORMAL
    assert "ZeroDivisionError" in fallback.reasons[0]


# The queue


def test_queue_limit_counts_unfinished_jobs_only(scenario, monkeypatch):
    engine_limits.lower_unfinished_jobs(monkeypatch, 2)
    scenario.finish(first := scenario.start())
    scenario.restart()
    scenario.finish(scenario.start())
    scenario.submit()
    scenario.do("message", first, "One more thing")
    with pytest.raises(JobError, match="queue is full"):
        scenario.submit()


def test_key_stays_one_job_when_an_old_job_is_reopened_beside_a_new_one(scenario):
    scenario.finish(old := scenario.start(key="nightly"))
    new = scenario.start(key="nightly")
    scenario.do("message", old, "One more thing")
    scenario.finish(new)
    assert scenario.submit(key="nightly") == old
    scenario.ready(old)
    scenario.finish(old)
    scenario.do("forget", new)
    scenario.restart()
    assert scenario.engine.find("nightly").id == old
