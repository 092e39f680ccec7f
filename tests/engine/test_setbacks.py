from agentvera_core import Reason, Source, State
from agentvera_core.effects import Send, Stop, SwitchModel
from agentvera_core.events import Abilities, Exited, Outcome, Retrying, Said, TurnEnded
from tests.support.scenario import Scenario, alerts, kinds, only, started

OVERLOADED = TurnEnded(Outcome.PROVIDER_FAULT, error="overloaded")
DEAD = Exited(1, "not logged in")


def kill_launches(world, seconds, is_broken=lambda agent_id: True):
    """Each launch dies in a second, or else succeeds."""
    running = started(world.effects())
    for _ in range(seconds):
        effects = world.advance(seconds=1)
        for agent in running:
            effects += world.see(agent, DEAD) if is_broken(agent) else world.finish(agent)
        running = started(effects)


def test_broken_cli_backs_off_with_one_notice_and_loses_no_job():
    world = Scenario()
    ids = world.submit(40)
    kill_launches(world, 50)
    assert len(started(world.history)) == 5  # two more had begun before the third died
    assert world[ids[-1]].waits[0].reason is Reason.BACK_OFF
    world.start(agent="codex", supervisor={"enabled": False})
    kill_launches(world, 4 * 3600)
    (alert,) = alerts(world.history)
    assert "not logged in" in alert.body
    assert {world[each].state for each in ids} <= {State.QUEUED, State.STARTING}


def test_two_failures_do_not_hold_the_cli():
    world = Scenario()
    for agent in world.submit(2):
        world.see(agent, DEAD)
    assert (world[world.submit()].state, alerts(world.history)) == (State.STARTING, [])


def test_job_that_alone_fails_three_launches_fails():
    world = Scenario()
    agent = world.submit()
    kill_launches(world, 60)
    assert started(world.history) == [agent] * 3
    assert (world[agent].state, world[agent].error) == (State.FAILED, "not logged in")


def test_broken_jobs_cannot_starve_a_sound_one():
    world = Scenario(scheduler={"max_running": 1})
    broken = world.submit(3, source=Source.MERGE_QUEUE)
    sound = world.submit()
    kill_launches(world, 300, broken.__contains__)
    assert world[sound].state is State.DONE


def test_launch_that_never_becomes_ready_is_stopped():
    world = Scenario()
    agent = world.submit()
    world.effects()
    assert world.advance(minutes=9, seconds=59) == []
    assert kinds(world.advance(seconds=1)) == [Stop]
    world.see(agent, Exited())
    assert started(world.advance(seconds=5)) == [agent]


def test_ten_errors_in_a_row_fail_the_job_with_no_supervisor():
    world = Scenario(supervisor={"enabled": False})
    agent = world.start()
    for seconds in (5, 10, 20, 40, 80, 160, 300, 300, 300):
        assert world.see(agent, TurnEnded(Outcome.ERROR, error="bad request")) == []
        assert world.advance(seconds=seconds - 1) == []
        assert kinds(world.advance(seconds=1)) == [Send]
    world.see(agent, TurnEnded(Outcome.ERROR, error="bad request"), Exited())
    assert world[agent].state is State.FAILED
    assert "bad request" in world[agent].error


def test_same_error_climbs_the_ladder_and_still_fails_at_ten():
    world = Scenario()
    agent = world.start()
    for _ in range(10):
        if not only(Send, world.see(agent, TurnEnded(Outcome.ERROR, error="bad request"))):
            world.advance(minutes=5)
    assert (len(only(SwitchModel, world.history)), len(alerts(world.history))) == (1, 1)
    world.see(agent, Exited())
    assert world[agent].state is State.FAILED


def test_permanent_error_fails_at_once():
    world = Scenario()
    agent = world.start()
    world.see(agent, TurnEnded(Outcome.FATAL, error="unknown model"), Exited())
    assert (world[agent].state, world[agent].error) == (State.FAILED, "unknown model")


def test_crash_frees_the_slot_and_resumes_after_a_back_off_ten_times_at_most():
    world = Scenario()
    agent = world.start()
    for _ in range(9):
        world.edit(agent)
        assert world.see(agent, Exited(139)) == []
        assert world.engine.status().running == 0
        assert world.advance(minutes=5)[0].resume == f"talk-{agent}"
        world.ready(agent)
    world.edit(agent)
    world.see(agent, Exited(139))
    assert world[agent].state is State.FAILED


def test_message_that_never_arrived_is_sent_again_after_a_crash():
    world = Scenario()
    agent = world.start()
    world.do("message", agent, "Use tabs")
    assert world.see(agent, TurnEnded()) == [Send(agent, "Use tabs")]
    world.see(agent, Exited(1))
    assert world.advance(seconds=5)[0].prompt == "Use tabs"


def test_plain_exit_is_a_success_and_a_failed_only_turn_is_a_failure():
    world = Scenario()
    one_shot = Abilities(message=False, resume=False)
    good, bad = world.start(can=one_shot), world.start(can=one_shot)
    world.see(good, Exited())
    world.see(bad, Said("oops"), TurnEnded(Outcome.ERROR, error="exit code 2"), Exited(2))
    assert (world[good].state, world[bad].state) == (State.DONE, State.FAILED)


def test_overload_backs_off_with_no_redirect_and_no_dearer_model():
    world = Scenario()
    agent = world.start()
    world.edit(agent)
    for seconds in (5, 10, 20, 40):
        assert world.see(agent, OVERLOADED) == []
        (send,) = world.advance(seconds=seconds)
        assert "stuck" not in send.text
    assert world[agent].steps == ()


def test_ten_minutes_of_provider_faults_park_the_job_and_notify():
    world = Scenario(supervisor={"idle_minutes": 5})
    agent = world.start()
    world.see(agent, Retrying("connection refused"))
    assert world.advance(minutes=9, seconds=59) == []
    effects = world.advance(seconds=1)
    assert only(Stop, effects)
    assert "connection refused" in alerts(effects)[0].body
    assert world.see(agent, Exited()) == []
    assert started(world.advance(minutes=1)) == [agent]


def test_provider_that_recovers_is_forgiven():
    world = Scenario()
    agent = world.start()
    world.see(agent, Retrying("overloaded"))
    world.advance(minutes=9)
    world.edit(agent)
    assert (world.advance(minutes=19), world[agent].error) == ([], "")


def test_users_agent_is_not_retried():
    world = Scenario()
    mine = world.start(source=Source.USER)
    assert world.see(mine, OVERLOADED) + world.advance(hours=1) == []
    assert world[mine].error == "overloaded"
    world.see(mine, Exited(1))
    assert world[mine].state is State.FAILED
