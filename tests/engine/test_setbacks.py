import pytest

from agentvera_core import Reason, Source, State
from agentvera_core.effects import Interrupt, Send, Stop, SwitchModel
from agentvera_core.events import (
    Abilities,
    Delayed,
    Exited,
    Outcome,
    Retrying,
    Said,
    TurnEnded,
    TurnStarted,
)
from tests.support.scenario import Scenario, alerts, kinds, only, started

OVERLOADED = TurnEnded(Outcome.PROVIDER_FAULT, error="overloaded")
DEAD = Exited(1, "not logged in")


def break_the_cli(scenario):
    ids = scenario.submit(3)
    for agent in ids:
        scenario.see(agent, DEAD)
    return ids


def kill_launches(scenario, seconds, is_broken=lambda agent_id: True):
    """Each launch dies in a second, or else succeeds."""
    running = started(scenario.effects())
    for _ in range(seconds):
        effects = scenario.advance(seconds=1)
        for agent in running:
            effects += scenario.see(agent, DEAD) if is_broken(agent) else scenario.finish(agent)
        running = started(effects)


def test_broken_cli_backs_off_with_one_notice_and_loses_no_job():
    scenario = Scenario()
    ids = scenario.submit(40)
    kill_launches(scenario, 50)
    assert len(started(scenario.history)) == 5  # two more had begun before the third died
    assert scenario[ids[-1]].waits[0].reason is Reason.BACK_OFF
    scenario.start(agent="codex", supervisor={"enabled": False}, budget={"minutes": 999})
    kill_launches(scenario, 4 * 3600)
    (alert,) = alerts(scenario.history)
    assert "not logged in" in alert.body
    assert {scenario[each].state for each in ids} <= {State.QUEUED, State.STARTING}


def test_two_failures_do_not_hold_the_cli():
    scenario = Scenario()
    for agent in scenario.submit(2):
        scenario.see(agent, DEAD)
    assert (scenario[scenario.submit()].state, alerts(scenario.history)) == (State.STARTING, [])


def test_job_that_alone_fails_three_launches_fails_but_not_while_its_cli_may_be_updating():
    scenario = Scenario()
    agent = scenario.submit()
    kill_launches(scenario, 120)
    assert scenario[agent].state is State.QUEUED
    kill_launches(scenario, 60)
    assert started(scenario.history) == [agent] * 3
    assert (scenario[agent].state, scenario[agent].error) == (State.FAILED, "not logged in")


def test_broken_jobs_cannot_starve_a_sound_one():
    scenario = Scenario(scheduler={"max_running": 1})
    broken = scenario.submit(3, source=Source.MERGE_QUEUE)
    sound = scenario.submit()
    kill_launches(scenario, 300, broken.__contains__)
    assert scenario[sound].state is State.DONE


def test_launch_that_never_becomes_ready_is_stopped():
    scenario = Scenario()
    agent = scenario.submit()
    scenario.effects()
    assert scenario.advance(minutes=9, seconds=59) == []
    assert kinds(scenario.advance(seconds=1)) == [Stop]
    scenario.see(agent, Exited())
    assert started(scenario.advance(seconds=5)) == [agent]


def test_ten_errors_in_a_row_fail_the_job_with_no_supervisor():
    scenario = Scenario(supervisor={"enabled": False})
    agent = scenario.start()
    for seconds in (5, 10, 20, 40, 80, 160, 300, 300, 300):
        assert scenario.see(agent, TurnEnded(Outcome.ERROR, error="bad request")) == []
        assert scenario.advance(seconds=seconds - 1) == []
        assert kinds(scenario.advance(seconds=1)) == [Send]
    scenario.see(agent, TurnEnded(Outcome.ERROR, error="bad request"), Exited())
    assert scenario[agent].state is State.FAILED
    assert "bad request" in scenario[agent].error


def test_same_error_climbs_the_ladder_and_still_fails_at_ten():
    scenario = Scenario()
    agent = scenario.start()
    for _ in range(10):
        if not only(Send, scenario.see(agent, TurnEnded(Outcome.ERROR, error="bad request"))):
            scenario.advance(minutes=5)
    assert (len(only(SwitchModel, scenario.history)), len(alerts(scenario.history))) == (1, 1)
    scenario.see(agent, Exited())
    assert scenario[agent].state is State.FAILED


def test_permanent_error_fails_at_once():
    scenario = Scenario()
    agent = scenario.start()
    scenario.see(agent, TurnEnded(Outcome.FATAL, error="unknown model"), Exited())
    assert (scenario[agent].state, scenario[agent].error) == (State.FAILED, "unknown model")


def test_crash_frees_the_slot_and_resumes_after_a_back_off_ten_times_at_most():
    scenario = Scenario()
    agent = scenario.start()
    for _ in range(9):
        scenario.edit(agent)
        assert scenario.see(agent, Exited(139)) == []
        assert scenario.engine.status().running == 0
        assert scenario.advance(minutes=5)[0].resume == f"talk-{agent}"
        scenario.ready(agent)
    scenario.edit(agent)
    scenario.see(agent, Exited(139))
    assert scenario[agent].state is State.FAILED


@pytest.mark.parametrize("has_worked", [True, False])
def test_an_end_that_is_not_the_agents_doing_neither_fails_it_nor_lengthens_its_wait(has_worked):
    scenario = Scenario()
    agent = scenario.start()
    for _ in range(12):
        if has_worked:
            scenario.edit(agent)
        assert scenario.see(agent, Exited(error="a file was replaced", blameless=True)) == []
        assert scenario.advance(seconds=5)[0].resume == (f"talk-{agent}" if has_worked else None)
        scenario.ready(agent)
    assert scenario[agent].state is State.WORKING


def test_message_that_never_arrived_is_sent_again_after_a_crash():
    scenario = Scenario()
    agent = scenario.start()
    scenario.do("message", agent, "Use tabs")
    assert scenario.see(agent, TurnEnded()) == [Send(agent, "Use tabs")]
    scenario.see(agent, Exited(1))
    assert scenario.advance(seconds=5)[0].prompt == "Use tabs"


def test_plain_exit_is_a_success_and_a_failed_only_turn_is_a_failure():
    scenario = Scenario()
    one_shot = Abilities(message=False, resume=False)
    good, bad = scenario.start(can=one_shot), scenario.start(can=one_shot)
    scenario.see(good, Exited())
    scenario.see(bad, Said("oops"), TurnEnded(Outcome.ERROR, error="exit code 2"), Exited(2))
    assert (scenario[good].state, scenario[bad].state) == (State.DONE, State.FAILED)


def test_overload_backs_off_with_no_redirect_and_no_dearer_model():
    scenario = Scenario()
    agent = scenario.start()
    scenario.edit(agent)
    for seconds in (5, 10, 20, 40):
        assert scenario.see(agent, OVERLOADED) == []
        (send,) = scenario.advance(seconds=seconds)
        assert "stuck" not in send.text
    assert scenario[agent].steps == ()


def test_ten_minutes_of_provider_faults_park_the_job_and_notify():
    scenario = Scenario(supervisor={"idle_minutes": 5})
    agent = scenario.start()
    scenario.see(agent, Retrying("connection refused"))
    assert scenario.advance(minutes=9, seconds=59) == []
    effects = scenario.advance(seconds=1)
    assert only(Stop, effects)
    assert "connection refused" in alerts(effects)[0].body
    assert scenario.see(agent, Exited()) == []
    assert started(scenario.advance(minutes=1)) == [agent]


def test_provider_that_recovers_is_forgiven():
    scenario = Scenario()
    agent = scenario.start()
    scenario.see(agent, Retrying("overloaded"))
    scenario.advance(minutes=9)
    scenario.edit(agent)
    assert (scenario.advance(minutes=19), scenario[agent].error) == ([], "")


def test_users_agent_is_not_retried():
    scenario = Scenario()
    mine = scenario.start(source=Source.USER)
    assert scenario.see(mine, OVERLOADED) + scenario.advance(hours=1) == []
    assert scenario[mine].error == "overloaded"
    scenario.see(mine, Exited(1))
    assert scenario[mine].state is State.FAILED


def test_clearing_an_account_lifts_its_back_off_and_no_others(scenario):
    break_the_cli(scenario)
    waiting = scenario.submit()
    assert scenario.do("clear_usage", "codex") == []
    assert started(scenario.do("clear_usage", "claude")) == [waiting]


def test_work_between_failed_launches_starts_their_count_again(scenario):
    first, second, sound = scenario.submit(3)
    scenario.see(first, DEAD)
    scenario.see(second, DEAD)
    scenario.edit(sound)
    assert alerts(scenario.see(scenario.submit(), DEAD)) == []


def test_failed_launches_are_counted_across_a_restart(scenario):
    for agent in scenario.submit(2):
        scenario.see(agent, DEAD)
    scenario.restart()
    (alert,) = alerts(scenario.see(agent := scenario.submit(), DEAD))
    assert alert.title == "claude on account claude keeps failing to launch"
    assert (alert.agent_id, scenario[scenario.submit()].waits[0].detail) == (agent, alert.title)


def test_resume_that_fails_to_launch_keeps_the_conversation_and_ends_interrupted(scenario):
    agent = scenario.start()
    scenario.edit(agent)
    scenario.restart()
    for seconds in (5, 120):
        scenario.see(agent, DEAD)
        assert scenario.advance(seconds=seconds)[0].resume == f"talk-{agent}"
    scenario.see(agent, DEAD)
    assert scenario[agent].state is State.INTERRUPTED


def test_conversation_with_no_work_in_it_is_dropped_after_a_failed_launch(scenario):
    scenario.see(scenario.start(), DEAD)
    (start,) = scenario.advance(seconds=5)
    assert (start.resume, start.prompt) == (None, start.job.prompt)


def test_retries_inside_a_turn_do_not_put_off_parking(scenario):
    agent = scenario.start()
    for _ in range(9):
        assert scenario.see(agent, Retrying("overloaded")) + scenario.advance(minutes=1) == []
        assert scenario[agent].waits == ()
    (alert,) = alerts(scenario.advance(minutes=1))
    assert alert.title.endswith("cannot reach its provider")


def test_idle_rule_counts_again_once_the_provider_recovers(scenario):
    agent = scenario.start()
    scenario.see(agent, Retrying("overloaded"), Said("Back again."))
    assert kinds(scenario.advance(minutes=20)) == [Interrupt]


def test_tenth_error_says_that_it_was_the_tenth():
    scenario = Scenario(supervisor={"enabled": False})
    agent = scenario.start()
    scenario.see(agent, *[TurnStarted(), TurnEnded(Outcome.ERROR, error="bad")] * 10, Exited())
    assert scenario[agent].error == "10 errors in a row. The last: bad"
    scenario.do("message", agent, "Try again")
    assert (scenario[agent].error, scenario[agent].text) == ("", "")
    scenario.see(agent, *[TurnStarted(), TurnEnded(Outcome.ERROR)] * 9)
    assert scenario[agent].waits[0].reason is Reason.BACK_OFF


def test_launch_that_must_not_be_tried_again_fails_the_job_with_its_error(scenario):
    scenario.see(agent := scenario.submit(), Exited(1, "no worktree", launched=False, fatal=True))
    assert (scenario[agent].state, scenario[agent].error) == (State.FAILED, "no worktree")
    scenario.restart()
    assert scenario.engine.status().started_today == 0


def test_repeated_end_of_a_turn_counts_one_error(scenario):
    agent = scenario.start()
    scenario.see(agent, *[TurnEnded(Outcome.ERROR, error="bad request")] * 10)
    assert (scenario[agent].state, scenario[agent].steps) == (State.IDLE, ())


def test_delayed_launches_are_not_timed_out_and_bring_one_alert_each_time(scenario):
    first, second = scenario.submit(2)
    scenario.advance(minutes=9)
    assert (
        len(alerts(scenario.see(first, Delayed("full")) + scenario.see(second, Delayed("full"))))
        == 1
    )
    assert (
        scenario.advance(minutes=9) + scenario.ready(first) + scenario.see(first, Delayed("late"))
        == []
    )
    assert len(alerts(scenario.see(second, Delayed("full again")))) == 1


def test_launch_is_tried_again_soon_after_an_outage(scenario):
    ids = scenario.submit(3)
    for agent in ids:
        scenario.see(agent, Exited(1))
    assert started(scenario.advance(seconds=64)) == []
    assert started(scenario.advance(seconds=1)) == ids


def test_provider_fault_of_an_ended_run_parks_nothing_later(scenario):
    agent = scenario.start()
    scenario.see(agent, TurnEnded(Outcome.PROVIDER_FAULT), Exited(1))
    scenario.advance(seconds=5)
    scenario.ready(agent)
    assert scenario.advance(minutes=15) == []


def test_interrupted_job_says_why(scenario):
    agent = scenario.start(can=Abilities(resume=False))
    scenario.edit(agent)
    scenario.see(agent, Exited(1, "Killed."))
    assert scenario[agent].error.startswith("Killed. It had begun work, and its CLI cannot resume")


@pytest.mark.parametrize("restarts", [False, True])
def test_clearing_an_account_starts_the_jobs_that_sat_out_its_back_off(scenario, restarts):
    ids = scenario.submit(3)
    kill_launches(scenario, 4800)
    if restarts:
        scenario.restart()
    assert scenario[ids[0]].waits[0].until - scenario.clock.now() > 1800
    assert started(scenario.do("clear_usage", "codex")) == []
    assert sorted(started(scenario.do("clear_usage", "claude"))) == ids
