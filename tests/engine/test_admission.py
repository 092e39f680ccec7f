from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agentvera_core import JobError, Rating, Reason, Settings, Source, State, Tier
from agentvera_core.effects import Start, Stop
from agentvera_core.engine import Engine, engine, roster
from agentvera_core.errors import UnknownAgent
from agentvera_core.events import Exited, Started, TurnEnded
from agentvera_core.testing import ManualClock
from tests.support.scenario import NOON_UTC, Scenario, job, kinds, only, started


def drain(world, effects):
    """Finish every job that starts, and return them in the order they started."""
    order, running = [], started(effects)
    while running:
        order.append(agent_id := running.pop(0))
        world.ready(agent_id)
        running += started(world.finish(agent_id))
    return order


def reasons(world, agent_id):
    return [wait.reason for wait in world[agent_id].waits]


def test_fifty_submissions_with_slow_launches_start_three():
    world = Scenario()
    ids = world.submit(50)
    assert started(world.effects()) == ids[:3]
    assert world.advance(seconds=2) == []


def test_slots_are_shared_by_all_projects():
    world = Scenario()
    for project in ("/a", "/b", "/c"):
        world.submit(3, cwd=project)
    assert len(started(world.effects())) == 3


def test_slot_is_held_until_the_process_is_gone_and_freed_once():
    world = Scenario(scheduler={"max_running": 1})
    first = world.start()
    second, _ = world.submit(2)
    assert kinds(world.see(first, TurnEnded())) == [Stop]
    assert started(world.see(first, Exited())) == [second]
    assert world.see(first, Exited()) == []


def test_stop_is_asked_for_again_until_a_lost_exit_is_reported():
    world = Scenario(scheduler={"max_running": 1})
    first, second = world.start(), world.submit()
    world.see(first, TurnEnded())
    assert world.advance(seconds=59) == []
    assert kinds(world.advance(seconds=1)) == [Stop]
    assert started(world.see(first, Exited())) == [second]
    assert world.see(first, Exited()) + world.advance(minutes=5) == []


def test_event_of_an_earlier_run_is_ignored():
    world = Scenario()
    agent = world.start()
    old_run = world.history[0].run_id
    world.finish(agent)
    world.do("message", agent, "One more thing")
    world.engine.observe(agent, Exited(1), old_run)
    assert world[agent].state is State.STARTING


def test_order_is_by_class_then_first_come():
    world = Scenario(scheduler={"max_running": 1})
    world.engine.pause()
    team = world.submit(source=Source.PARALLEL_TEAM)
    automations = [world.submit(agent=cli) for cli in ("claude", "codex", "claude")]
    merges = world.submit(2, source=Source.MERGE_QUEUE)
    assert world.effects() == []
    assert drain(world, world.do("resume")) == [*merges, *automations, team]


def test_starved_job_shows_its_reason_the_jobs_ahead_and_its_wait():
    world = Scenario(scheduler={"max_running": 1})
    running = world.start(source=Source.MERGE_QUEUE)
    team = world.submit(source=Source.PARALLEL_TEAM)
    for _ in range(4):
        merge = world.submit(source=Source.MERGE_QUEUE)
        world.advance(minutes=1)
        assert started(world.finish(running)) == [merge]
        world.ready(running := merge)
    world.submit(2, source=Source.MERGE_QUEUE)
    status = world.engine.status()
    waiting = next(agent for agent in status.agents if agent.id == team)
    assert [wait.reason for wait in waiting.waits] == [Reason.SLOTS]
    assert (waiting.jobs_ahead, status.at - waiting.since) == (2, 240)


def test_waiting_job_gives_every_reason():
    world = Scenario(scheduler={"max_running": 1, "daily_limit": 1})
    world.start()
    world.engine.pause()
    world.engine.report_usage("claude", 90)
    expected = [Reason.PAUSED, Reason.USAGE, Reason.DAILY_QUOTA, Reason.SLOTS]
    assert reasons(world, world.submit()) == expected


def test_users_agent_never_waits_and_counts_toward_nothing():
    world = Scenario(scheduler={"max_running": 1, "daily_limit": 2})
    world.start()
    world.engine.report_limit("claude")
    world.engine.pause()
    mine = world.start(source=Source.USER)
    status = world.engine.status()
    assert (status.running, status.started_today) == (1, 1)
    assert world.see(mine, TurnEnded(text="hello")) == []
    assert (world[mine].state, world[mine].text) == (State.IDLE, "hello")


def test_one_key_is_one_job_until_it_ends():
    world = Scenario()
    (agent,) = {world.submit(key="pr-7", data={"pr": 7}) for _ in range(100)}
    assert started(world.effects()) == [agent]
    world.ready(agent)
    world.finish(agent)
    assert (world.engine.find("pr-7").state, world.engine.find("pr-8")) == (State.DONE, None)
    assert world.engine.find("pr-7").job.data == {"pr": 7}
    assert world.submit(key="pr-7") == world.engine.find("pr-7").id != agent


def test_raising_a_limit_acts_at_once_and_lowering_one_stops_nobody():
    world = Scenario()
    ids = world.submit(6)
    world.effects()
    assert started(world.configure("scheduler", max_running=4)) == [ids[3]]
    assert world.configure("scheduler", max_running=1) == []
    assert [started(world.finish(each)) for each in ids[:4]] == [[], [], [], [ids[4]]]


def test_any_job_can_be_cancelled():
    world = Scenario(scheduler={"max_running": 1})
    running, queued, last = world.start(), world.submit(), world.submit()
    assert world.do("stop", queued) == []
    assert kinds(world.do("stop", running) + world.do("stop", running)) == [Stop]
    assert started(world.see(running, Exited(143))) == [last]
    assert {world[running].state, world[queued].state} == {State.STOPPED}


def test_full_queue_refuses_background_jobs_only(monkeypatch):
    assert engine.MAX_UNFINISHED_JOBS >= 200_000
    monkeypatch.setattr(engine, "MAX_UNFINISHED_JOBS", 5)
    world = Scenario()
    world.submit(5)
    with pytest.raises(JobError, match="queue is full"):
        world.submit()
    assert world[world.submit(source=Source.USER)].state is State.STARTING


# The day


def at(zone, *moment):
    return datetime(*moment, tzinfo=ZoneInfo(zone)).timestamp()


def test_queue_moves_at_local_midnight_not_at_utc_midnight():
    zone = "America/Los_Angeles"
    world = Scenario(at(zone, 2026, 7, 1, 16), scheduler={"timezone": zone})
    ids = world.submit(41)
    assert drain(world, world.effects()) == ids[:40]
    assert world[ids[40]].waits[0].until == at(zone, 2026, 7, 2)
    assert world.advance(hours=7, minutes=59, seconds=59) == []
    assert started(world.advance(seconds=1)) == [ids[40]]


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Paris", (2026, 3, 29), 23),
        ("Europe/Paris", (2026, 10, 25), 25),
        ("America/Santiago", (2026, 9, 5), 24),  # the next day has no 00:00
    ],
)
def test_day_with_a_clock_change_allows_exactly_forty(zone, day, hours):
    world = Scenario(at(zone, *day), scheduler={"timezone": zone})
    world.submit(100)
    assert len(drain(world, world.effects())) == 40
    assert world.advance(hours=hours, seconds=-1) == []
    assert len(drain(world, world.advance(seconds=1))) == 40


def test_restart_and_a_clock_set_back_grant_nothing():
    world = Scenario(scheduler={"daily_limit": 1})
    world.finish(world.start())
    world.submit()
    assert world.restart() == []
    world.clock.jump(-3 * 86400)
    assert world.do("tick") + world.advance(hours=72) == []


def test_day_begun_on_a_clock_years_ahead_lasts_twenty_five_hours_once_it_is_corrected():
    world = Scenario(scheduler={"daily_limit": 1})
    world.finish(world.start())
    world.clock.jump(-5 * 365 * 86400)
    first, second = world.submit(2)
    assert world.advance(hours=25, seconds=-1) == []
    assert drain(world, world.advance(seconds=1)) == [first]
    assert started(world.advance(hours=24))[0] == second


def test_clock_that_is_years_behind_for_a_while_grants_nothing():
    world = Scenario(scheduler={"daily_limit": 1})
    world.finish(world.start())
    world.submit()
    for seconds in (-NOON_UTC, NOON_UTC):
        world.clock.jump(seconds)
        assert world.do("tick") + world.advance(hours=1) == []


def test_launch_that_made_no_process_is_refunded_and_a_retry_is_free():
    world = Scenario()
    agent = world.submit()
    world.see(agent, Exited(1, "no such program", launched=False))
    assert world.engine.status().started_today == 0
    world.advance(seconds=5)
    world.see(agent, Exited(1, "crashed"))
    assert started(world.advance(seconds=5)) == [agent]
    assert world.engine.status().started_today == 1


def test_message_resumes_a_finished_job_for_free():
    world = Scenario(scheduler={"daily_limit": 1})
    agent = world.start()
    world.finish(agent)
    (start,) = world.do("message", agent, "Add a test too")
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
    world = Scenario(scheduler={"model": setting}, models={"claude": {"hard": "best"}})
    world.submit(**fields)
    (start,) = only(Start, world.effects())
    assert (start.tier, start.model) == (tier, model)


def test_hosts_rater_replaces_ours_and_cannot_cost_a_job():
    def rater(prompt):
        return Rating(Tier.HARD, (f"{1 / (len(prompt) - 1)}",))

    own = Engine(Settings(), clock=ManualClock(), rater=rater)
    assert own.agent(own.submit(job("xx"))).rating == Rating(Tier.HARD, ("1.0",))
    fallback = own.agent(own.submit(job("x"))).rating
    assert fallback.tier is Tier.NORMAL
    assert "ZeroDivisionError" in fallback.reasons[0]


# Retention


def test_ended_job_is_forgotten_after_a_week_and_its_late_events_are_harmless():
    world = Scenario()
    world.finish(old := world.start(key="old"))
    world.advance(hours=7 * 24)
    world.finish(world.start())
    assert world[old].state is State.DONE
    world.advance(seconds=1)
    world.finish(world.start())
    with pytest.raises(UnknownAgent, match="forgotten"):
        world[old]
    assert (world.engine.find("old"), f"agent/{old}" in world.records) == (None, False)
    assert world.see(old, Exited()) == []


def test_number_of_ended_jobs_is_bounded(monkeypatch):
    monkeypatch.setattr(roster, "MAX_ENDED_JOBS", 2)
    world = Scenario()
    ids = world.submit(5)
    drain(world, world.effects())
    assert [agent.id for agent in world.engine.status().agents] == ids[3:]


def test_callers_mistakes_raise():
    world = Scenario()
    with pytest.raises(UnknownAgent, match="does not exist"):
        world.see("a1", Started())
    with pytest.raises(TypeError, match="events"):
        world.see(world.submit(), "started")
    with pytest.raises(JobError, match="Expected a Job"):
        world.engine.submit("Fix it")
