import pytest

from agentvera_core import Engine, Settings, Source, State
from agentvera_core.effects import Interrupt, Notify, Send, Start, Stop, SwitchModel
from agentvera_core.errors import StoreError
from agentvera_core.events import Abilities, Exited, Outcome, TurnEnded
from agentvera_core.testing import ManualClock
from tests.support.scenario import NOON_UTC, Scenario, alerts, kinds, only, started


@pytest.fixture
def world():
    return Scenario()


def test_leftover_holds_its_slot_and_its_job_until_it_is_confirmed_gone():
    world = Scenario(scheduler={"max_running": 1})
    agent, _ = world.start(), world.submit()
    world.edit(agent)
    engine = Engine(world.engine.settings, clock=world.clock, records=world.records)
    assert engine.take_effects() == [Stop(agent, world.history[0].run_id)]
    engine.observe(agent, Exited())
    (start,) = engine.take_effects()
    assert (start.agent_id, start.resume) == (agent, f"talk-{agent}")
    assert start.run_id != world.history[0].run_id
    assert (start.job.prompt in start.prompt, engine.status().started_today) == (False, 1)


def test_ten_hours_off_bring_no_finding(world):
    ids = [world.start() for _ in range(3)]
    world.advance(minutes=19)
    assert started(world.restart(off_hours=10)) == ids
    for agent in ids:
        world.ready(agent)
    assert world.do("tick") + world.advance(minutes=19) == []


def test_stuck_agent_keeps_its_rung(world):
    agent = world.start()
    world.loop(agent)
    world.turn_stops(agent)
    world.restart()
    world.ready(agent)
    assert kinds(world.loop(agent)) == [Interrupt]
    assert kinds(world.turn_stops(agent)) == [SwitchModel, Send]
    assert world.advance(minutes=19, seconds=59) == []
    assert kinds(world.advance(seconds=1)) == [Notify]


def test_each_resume_names_its_model_and_conversation(world):
    pinned, escalated = world.start(model="sonnet-old"), world.start()
    for _ in range(2):
        world.loop(escalated)
        world.turn_stops(escalated)
    resumes = [(s.agent_id, s.model, s.resume) for s in only(Start, world.restart())]
    assert resumes == [
        (pinned, "sonnet-old", f"talk-{pinned}"),
        (escalated, "opus", f"talk-{escalated}"),
    ]


def test_job_that_cannot_resume_is_interrupted_even_with_no_work_on_record(world):
    agent = world.start(source=Source.MERGE_QUEUE, can=Abilities(resume=False))
    assert started(world.restart()) == []
    assert world[agent].state is State.INTERRUPTED


def test_job_that_was_never_prompted_starts_again_on_the_same_charge(world):
    agent = world.submit()
    (start,) = only(Start, world.restart())
    assert (start.agent_id, start.resume, start.prompt) == (agent, None, start.job.prompt)
    assert world.engine.status().started_today == 1


def test_recovered_jobs_go_through_the_gate_and_the_pause_in_their_order(world):
    running = world.start()
    world.engine.report_usage("claude", 90, resets_at=NOON_UTC + 60)
    world.engine.pause()
    queued = world.submit(2)
    assert started(world.restart()) + started(world.do("resume")) == []
    assert started(world.advance(seconds=90)) == [running, *queued]


def test_host_can_open_paused(world):
    world.start()
    assert started(world.restart(paused=True)) == []


def test_error_count_survives(world):
    agent = world.start(supervisor={"enabled": False})
    for _ in range(9):
        world.see(agent, TurnEnded(Outcome.ERROR))
        world.advance(minutes=5)
    world.restart()
    world.see(agent, TurnEnded(Outcome.ERROR), Exited())
    assert world[agent].state is State.FAILED


def test_unsent_alerts_come_again_and_a_stuck_agent_stays_parked(world):
    agent = world.start()
    world.climb_to_the_top(agent)
    (alert,) = alerts(world.history)
    effects = world.restart()
    assert (alerts(effects), started(effects)) == ([alert], [])
    world.do("alerts_sent", alert.id)
    assert world.restart() == []
    assert world[agent].attention


def test_parent_resumes_with_its_helpers_results(world):
    parent = world.start()
    done, cut_off = world.spawn(parent), world.spawn(parent)
    world.finish(done, "the answer is 42")
    (start,) = only(Start, world.restart())
    assert "the answer is 42" in start.prompt
    assert world[cut_off].state is State.INTERRUPTED
    world.ready(parent)
    assert "host restarted" in world.see(parent, TurnEnded())[0].text


def test_closing_parks_and_starts_nothing():
    world = Scenario(scheduler={"max_running": 1})
    running, queued = world.start(), world.submit()
    assert kinds(world.do("close") + world.see(running, Exited())) == [Stop]
    assert {world[running].state, world[queued].state} == {State.QUEUED}
    assert kinds(world.restart()) == [Start]


def test_ids_are_not_reused(world):
    world.finish(first := world.start())
    world.do("forget", first)
    world.restart()
    assert world.submit() != first


@pytest.mark.parametrize(
    ("records", "message"),
    [({"fleet": {"format": 2}}, "format 2"), ({"agent/a1": {"id": "a1"}}, "'agent/a1' is damaged")],
)
def test_records_that_cannot_be_read_are_refused_by_name(records, message):
    with pytest.raises(StoreError, match=message):
        Engine(Settings(), clock=ManualClock(), records=records)
