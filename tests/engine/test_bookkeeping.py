"""State that is kept on the side, and shows only later or after a restart."""

import pytest

from agentvera_core import Engine, Settings, State
from agentvera_core.effects import Interrupt, Send, Start
from agentvera_core.engine import roster
from agentvera_core.events import Abilities, Delayed, Exited, Outcome, ToolCall, TurnEnded
from agentvera_core.testing import ManualClock
from tests.support.scenario import Scenario, alerts, job, kinds, only, started


@pytest.fixture
def world():
    return Scenario()


def test_reopened_job_is_not_forgotten_while_it_works(world, monkeypatch):
    monkeypatch.setattr(roster, "MAX_ENDED_JOBS", 1)
    world.finish(reopened := world.start())
    world.do("message", reopened, "One more thing")
    world.finish(world.start())
    assert (world[reopened].state, world[reopened].handed_in) == (State.STARTING, False)


def test_restart_forgets_no_waiting_job_and_the_oldest_ended_one_first(monkeypatch):
    monkeypatch.setattr(roster, "MAX_ENDED_JOBS", 2)
    world = Scenario()
    slow, quick = world.start(), world.start()
    world.finish(quick)
    world.advance(minutes=1)
    world.finish(slow)
    world.engine.pause()
    waiting, cancelled = world.submit(2)
    world.restart()
    world.do("stop", cancelled)
    assert [agent.id for agent in world.engine.status().agents] == [slow, waiting, cancelled]


def test_queue_keeps_its_order_through_two_restarts(world):
    world.engine.pause()
    ids = world.submit(2)
    world.restart()
    ids.append(world.submit())
    world.restart()
    assert started(world.do("resume")) == ids


def test_refund_survives_a_restart(world):
    agent = world.submit()
    world.effects()
    world.do("stop", agent)
    world.see(agent, Exited(launched=False))
    world.restart()
    assert world.engine.status().started_today == 0


def test_ended_helpers_take_no_place_after_a_restart():
    world = Scenario(helpers={"per_agent": 1})
    parent = world.start()
    world.finish(world.spawn(parent))
    world.restart()
    assert world[world.spawn(parent)].state is State.WORKING


def test_oldest_helper_is_not_forgotten_while_it_works():
    world = Scenario(helpers={"lifetime": 200})
    parent = world.start()
    working = world.spawn(parent)
    for _ in range(roster.MAX_HELPERS_KEPT):
        world.finish(world.spawn(parent))
    assert world[parent].helpers[0].id == working


def test_job_that_had_handed_in_is_done_after_a_restart(world):
    agent = world.start()
    world.do("enter", agent)
    world.see(agent, TurnEnded())
    assert (started(world.restart()), world[agent].state) == ([], State.DONE)


def test_task_is_restated_with_care_in_a_conversation_that_may_have_it(world):
    world.start(prompt="Merge the branch")
    (start,) = only(Start, world.restart())
    assert start.prompt.endswith("Do not redo what is already done.\n\nMerge the branch")


def test_run_ids_carry_the_hosts_prefix():
    engine = Engine(Settings(), clock=ManualClock(), run_prefix="host-")
    engine.submit(job())
    assert engine.take_effects()[0].run_id == "host-a1-1"


def test_delayed_launches_are_not_timed_out_and_bring_one_alert_each_time(world):
    first, second = world.submit(2)
    world.advance(minutes=9)
    assert len(alerts(world.see(first, Delayed("full")) + world.see(second, Delayed("full")))) == 1
    assert world.advance(minutes=9) + world.ready(first) + world.see(first, Delayed("late")) == []
    assert len(alerts(world.see(second, Delayed("full again")))) == 1


def test_launch_is_tried_again_soon_after_an_outage(world):
    ids = world.submit(3)
    for agent in ids:
        world.see(agent, Exited(1))
    assert started(world.advance(seconds=64)) == []
    assert started(world.advance(seconds=1)) == ids


def test_provider_fault_of_an_ended_run_parks_nothing_later(world):
    agent = world.start()
    world.see(agent, TurnEnded(Outcome.PROVIDER_FAULT), Exited(1))
    world.advance(seconds=5)
    world.ready(agent)
    assert world.advance(minutes=15) == []


def test_message_cuts_an_idle_agents_back_off_short(world):
    agent = world.start()
    world.see(agent, TurnEnded(Outcome.ERROR))
    assert kinds(world.do("message", agent, "Try the other endpoint")) == [Send]


def test_agent_that_is_helped_in_time_is_not_parked_later():
    world = Scenario(scheduler={"max_running": 1}, supervisor={"idle_rule": False})
    stuck = world.start()
    world.climb_to_the_top(stuck)
    world.advance(minutes=31)
    world.do("message", stuck, "Skip that test")
    world.submit()
    assert world.advance(hours=1) == []


@pytest.mark.parametrize(("access", "expected"), [("read-only", []), ("edit", [Interrupt])])
def test_reading_is_progress_only_for_a_read_only_job(world, access, expected):
    agent, effects = world.start(access=access), []
    for page in range(4):
        world.see(agent, ToolCall("read", "Read", f"page {page}", f"text {page}", False, False))
        effects += world.advance(minutes=5)
    assert kinds(effects) == expected


def test_interrupted_job_says_why(world):
    agent = world.start(can=Abilities(resume=False))
    world.edit(agent)
    world.see(agent, Exited(1, "Killed."))
    assert world[agent].error.startswith("Killed. It had begun work, and its CLI cannot resume")


def test_parent_with_no_process_resumes_at_its_first_helpers_result(world):
    parent = world.start()
    first, _ = world.spawn(parent), world.spawn(parent)
    world.see(parent, TurnEnded(), Exited())
    assert started(world.finish(first)) == [parent]
