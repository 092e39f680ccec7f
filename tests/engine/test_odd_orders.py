"""Events and requests in orders that the simulator found, or that lie next to them."""

import pytest

from agentvera_core import Source, State
from agentvera_core.effects import Interrupt, Release, Start, Stop
from agentvera_core.errors import Refused
from agentvera_core.events import (
    Abilities,
    Exited,
    Outcome,
    Started,
    SwitchFailed,
    ToolStarted,
    TurnEnded,
    TurnStarted,
    Worktree,
    WorktreeReady,
)
from tests.support.scenario import NOON_UTC, Scenario, alerts, job, kinds, only, started


@pytest.fixture
def world():
    return Scenario()


def test_late_started_still_names_the_conversation(world):
    agent = world.submit()
    world.edit(agent)
    world.see(agent, Started("the-real-one"))
    assert only(Start, world.restart())[0].resume == "the-real-one"


def test_late_started_still_says_what_the_cli_cannot_do(world):
    agent = world.submit()
    world.see(agent, TurnStarted(), Started(abilities=Abilities(resume=False)))
    world.edit(agent)
    assert (started(world.restart()), world[agent].state) == ([], State.INTERRUPTED)


def test_lost_started_leaves_the_abilities_of_the_last_run(world):
    agent = world.start(can=Abilities(interrupt=False))
    world.restart()
    assert only(Interrupt, world.loop(agent)) == []


def test_started_does_not_widen_an_attached_agents_abilities(world):
    mine = world.engine.attach(job(), Abilities(interrupt=False))
    world.see(mine, Started(), TurnStarted())
    assert world.do("message", mine, "Stop that", interrupt=True) == []


def test_work_in_an_unknown_conversation_is_not_continued_in_a_new_one(world):
    agent = world.submit()
    world.do("close")
    world.edit(agent)
    assert (started(world.restart()), world[agent].state) == ([], State.INTERRUPTED)


def test_changing_settings_does_not_put_off_parking():
    world = Scenario(scheduler={"max_running": 1})
    stuck, _ = world.start(), world.submit()
    world.climb_to_the_top(stuck)
    world.advance(minutes=29)
    assert world.configure("helpers", total=7) + world.advance(seconds=59) == []
    assert kinds(world.advance(seconds=1)) == [Stop]


def test_back_off_that_ran_out_while_the_host_was_off_keeps_the_jobs_place():
    world = Scenario(scheduler={"max_running": 1})
    merge = world.start(source=Source.MERGE_QUEUE)
    world.engine.pause()
    world.submit()
    world.edit(merge)
    world.see(merge, Exited(139))
    assert started(world.restart(off_hours=1, paused=False)) == [merge]


def test_key_stays_one_job_when_an_old_job_is_reopened_beside_a_new_one(world):
    world.finish(old := world.start(key="nightly"))
    new = world.start(key="nightly")
    world.do("message", old, "One more thing")
    world.finish(new)
    assert world.submit(key="nightly") == old
    world.ready(old)
    world.finish(old)
    world.do("forget", new)
    world.restart()
    assert world.engine.find("nightly").id == old


def test_message_sent_as_the_process_exits_is_not_lost(world):
    agent = world.start()
    world.do("message", agent, "Use tabs")
    world.see(agent, TurnEnded())
    (start,) = world.see(agent, Exited())
    assert start.prompt == "Use tabs"
    world.see(agent, Exited())
    assert world[agent].state is State.DONE


@pytest.mark.parametrize(("resume", "state"), [(True, State.STARTING), (False, State.INTERRUPTED)])
@pytest.mark.parametrize("ending", [[TurnEnded(), Exited()], [Exited()]])
def test_job_with_a_message_that_its_cli_cannot_take_is_not_done(world, ending, resume, state):
    agent = world.submit()
    world.do("message", agent, "Use tabs")
    world.ready(agent, Abilities(message=False, resume=resume))
    prompts = [start.prompt for start in world.see(agent, *ending) if isinstance(start, Start)]
    assert (world[agent].state, prompts) == (state, ["Use tabs"] * resume)


def test_ignored_interrupt_does_not_end_a_run_that_has_since_made_progress(world):
    agent = world.start()
    world.climb_to_the_top(agent)
    world.see(agent, TurnStarted())
    assert kinds(world.loop(agent)) == [Interrupt]
    world.edit(agent)
    assert world.advance(minutes=1) == []


def test_failed_switch_after_the_user_stepped_in_does_not_mark_the_agent_in_silence(world):
    agent = world.start()
    for _ in range(2):
        world.loop(agent)
        world.turn_stops(agent)
    world.do("message", agent, "Try the other parser")
    assert alerts(world.see(agent, SwitchFailed("no such model"))) == []
    assert (world[agent].attention, world[agent].model) == ("", "sonnet")


def test_command_that_died_with_its_process_does_not_pause_the_idle_rule(world):
    agent = world.start()
    world.see(agent, ToolStarted(input="make"), Exited(139))
    world.advance(seconds=5)
    world.ready(agent)
    assert world.advance(minutes=19, seconds=59) == []
    assert kinds(world.advance(seconds=1)) == [Interrupt]


def test_limit_that_now_ends_earlier_brings_the_deadline_forward(world):
    world.engine.report_limit("claude", resets_at=NOON_UTC + 4 * 3600)
    agent = world.submit()
    world.engine.report_limit("claude", resets_at=NOON_UTC + 60)
    assert started(world.advance(minutes=1)) == [agent]


def test_no_helper_starts_in_a_worktree_that_is_being_released(world):
    helper = world.spawn(parent := world.start(worktree=True))
    world.see(parent, WorktreeReady(Worktree("/w", "/w", "oto/job", "base", "/repo/.git")))
    world.finish(helper)
    world.do("stop", parent)
    assert kinds(world.see(parent, Exited())) == [Release]
    world.do("message", parent, "Carry on after all")
    with pytest.raises(Refused):
        world.do("message", helper, "You too")


def test_repeated_end_of_a_turn_counts_one_error(world):
    agent = world.start()
    world.see(agent, *[TurnEnded(Outcome.ERROR, error="bad request")] * 10)
    assert (world[agent].state, world[agent].steps) == (State.IDLE, ())
