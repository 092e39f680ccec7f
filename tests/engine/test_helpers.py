import contextlib

import attrs
import pytest

from agentvera_core import Access, Reason, Source, State
from agentvera_core.effects import Interrupt, Release, Send, Start, Stop
from agentvera_core.errors import Refused
from agentvera_core.events import (
    Abilities,
    Exited,
    Outcome,
    TurnEnded,
    Worktree,
    WorktreeReady,
    WorktreeReleased,
)
from tests.support.scenario import NOON_UTC, Scenario, alerts, job, kinds, only, started

WORKTREE = Worktree("/trees/x", "/trees/x", "oto/x", "abc123", "/repo/.git")


@pytest.fixture
def world():
    return Scenario()


def test_three_helpers_a_parent_and_six_in_all_starting_ones_included(world):
    parents = [world.start() for _ in range(3)]
    for parent in parents:
        for _ in range(20):
            with contextlib.suppress(Refused):
                world.engine.spawn(parent, job())
    assert [len(world[parent].helpers) for parent in parents] == [3, 3, 0]
    with pytest.raises(Refused, match="limit per agent"):
        world.engine.spawn(parents[0], job())
    with pytest.raises(Refused, match="limit in all"):
        world.engine.spawn(parents[2], job())


def test_helpers_use_no_slot_quota_or_threshold_but_an_exhausted_account_refuses():
    world = Scenario(scheduler={"max_running": 1, "daily_limit": 1})
    parent = world.start()
    world.engine.report_usage("claude", 99)
    helper = world.spawn(parent)
    assert (world[parent].helpers[0].badge, world[parent].badge) == ("oto", None)
    assert [agent.id for agent in world.engine.status().walk()] == [parent, helper]
    assert world.engine.status().started_today == 1
    world.engine.report_usage("claude", 100)
    with pytest.raises(Refused, match="100 %"):
        world.spawn(parent)


def test_who_may_not_spawn(world):
    reader, remote = world.start(access="read-only"), world.start(can=Abilities(local=False))
    helper = world.spawn(reader, access="read-only")
    for parent, why in ((helper, "cannot open"), (remote, "computer"), (reader, "wider access")):
        with pytest.raises(Refused, match=why):
            world.engine.spawn(parent, job(access=Access.EDIT))
    with pytest.raises(Refused, match="not one of your helpers"):
        world.engine.helpers(remote, [helper])
    world.configure("helpers", enabled=False)
    with pytest.raises(Refused, match="switched off"):
        world.engine.spawn(reader, job(access="read-only"))
    assert started(world.effects()) == []


def test_serial_runaway_meets_a_ceiling_with_one_notice(world):
    parent = world.start()
    for _ in range(29):
        world.finish(helper := world.spawn(parent))
    world.do("message", helper, "Again", by_parent=True)
    for _ in range(2):
        with pytest.raises(Refused, match="ceiling"):
            world.spawn(parent)
    assert len(alerts(world.effects())) == 1


def test_users_agent_has_no_ceiling_and_a_bounded_list(world):
    mine = world.start(source=Source.USER)
    for _ in range(120):
        world.finish(world.spawn(mine))
    assert len(world[mine].helpers) == 100


def test_helper_is_stopped_on_hand_in_unless_that_is_off(world):
    parent = world.start()
    assert kinds(world.see(world.spawn(parent), TurnEnded(text="found it"))) == [Stop]
    world.configure("helpers", stop_on_hand_in=False, per_agent=2)
    assert world.see(kept := world.spawn(parent), TurnEnded(text="me too")) == []
    assert (world[kept].state, world[kept].news) == (State.IDLE, True)
    with pytest.raises(Refused):
        world.spawn(parent)


def test_parent_that_ends_its_turn_costs_nothing_until_the_result_comes(world):
    parent = world.start()
    helper = world.spawn(parent)
    assert world.see(parent, TurnEnded(text="waiting")) == []
    for _ in range(4):
        assert world.advance(minutes=5) + world.edit(helper) == []
    (send,) = only(Send, world.finish(helper, "the answer is 42"))
    assert (send.agent_id, "the answer is 42" in send.text) == (parent, True)
    world.finish(parent)
    assert world[parent].state is State.DONE


def parent_whose_process_has_gone(world, can=None, ending=(TurnEnded(),)):  # noqa: B008
    parent = world.start(can)
    helper = world.spawn(parent)
    world.see(parent, *ending, Exited())
    return parent, helper


@pytest.mark.parametrize(
    ("can", "ending"),
    [(None, [TurnEnded()]), (None, []), (Abilities(message=False), [TurnEnded()])],
)
def test_parent_whose_process_ends_with_its_turn_is_resumed_with_the_result(world, can, ending):
    parent, helper = parent_whose_process_has_gone(world, can, ending)
    assert [wait.reason for wait in world[parent].waits] == [Reason.HELPERS]
    assert world.advance(minutes=19) + world.edit(helper) == []
    assert (world[helper].state, world.engine.status().running) == (State.WORKING, 0)
    (start,) = only(Start, world.finish(helper, "the answer is 42"))
    assert (start.resume, "the answer is 42" in start.prompt) == (f"talk-{parent}", True)
    world.ready(parent, can)
    world.finish(parent)
    assert (world[parent].state, world.engine.status().started_today) == (State.DONE, 1)


def test_parent_that_cannot_resume_ends_with_its_process(world):
    parent, helper = parent_whose_process_has_gone(world, Abilities(resume=False))
    world.see(helper, Exited())
    assert (world[parent].state, world[helper].state) == (State.DONE, State.STOPPED)


def test_parent_that_waits_with_no_process_can_be_messaged_or_stopped(world):
    parent, _ = parent_whose_process_has_gone(world)
    assert started(world.do("message", parent, "Never mind")) == [parent]
    parent, helper = parent_whose_process_has_gone(world)
    world.do("stop", parent)
    assert world.see(helper, Exited()) == []
    assert (world[parent].state, world[parent].waits) == (State.STOPPED, ())


def test_parent_that_waits_with_no_process_is_resumed_after_a_restart(world):
    parent, _ = parent_whose_process_has_gone(world)
    (start,) = only(Start, world.restart())
    assert (start.agent_id, "The host restarted" in start.prompt) == (parent, True)


def test_result_that_the_parent_has_read_earns_no_extra_turn(world):
    parent = world.start()
    world.finish(helper := world.spawn(parent))
    world.do("collect", helper)
    assert kinds(world.see(parent, TurnEnded())) == [Stop]


def test_waiting_parent_is_left_alone_and_only_a_stalled_helper_climbs(world):
    parent = world.start()
    helper = world.spawn(parent)
    for _ in range(9):
        assert world.advance(minutes=5) + world.edit(helper) == []
    assert world.advance(minutes=20) == [Interrupt(helper)]


def test_looping_helper_is_redirected_and_its_parent_can_see_that(world):
    parent = world.start()
    helper = world.spawn(parent)
    assert world.shell(helper, "grep foo src", "src/a.py", times=5) == [Interrupt(helper)]
    assert kinds(world.turn_stops(helper)) == [Send]
    assert "grep foo src" in world.engine.helpers(parent)[0].steps[0].finding.evidence


def test_stuck_helper_wakes_its_idle_parent(world):
    parent = world.start()
    helper = world.spawn(parent)
    world.see(parent, TurnEnded())
    world.climb_to_the_top(helper)
    (send,) = [send for send in only(Send, world.history) if send.agent_id == parent]
    assert "needs attention" in send.text


def test_parent_ends_only_after_its_helpers(world):
    parent = world.start()
    helper = world.spawn(parent)
    assert [stop.agent_id for stop in world.do("stop", parent)] == [parent, helper]
    world.see(parent, Exited())
    assert (world[parent].state, world.engine.status().running) == (State.STOPPING, 0)
    world.see(helper, Exited())
    assert (world[parent].state, world[helper].state) == (State.STOPPED, State.STOPPED)


def test_parked_parents_helpers_go_on_and_it_resumes_with_their_results(world):
    parent = world.start()
    helper = world.spawn(parent, agent="codex")
    world.edit(parent)
    world.see(parent, TurnEnded(Outcome.LIMIT, resets_at=NOON_UTC + 600), Exited())
    world.finish(helper, "the answer is 42")
    assert "the answer is 42" in world.advance(minutes=10)[-1].prompt


def test_helper_at_a_limit_is_stopped_resumable_and_reported_with_the_reset(world):
    parent = world.start()
    helper = world.spawn(parent, agent="codex")
    world.see(parent, TurnEnded())
    (send,) = only(
        Send, world.see(helper, TurnEnded(Outcome.LIMIT, resets_at=NOON_UTC + 600), Exited())
    )
    assert "12:10 UTC" in send.text
    with pytest.raises(Refused, match="usage limit"):
        world.engine.message(helper, "Go on", by_parent=True)
    world.advance(minutes=10)
    assert world.do("message", helper, "Go on", by_parent=True)[0].resume == f"talk-{helper}"


def test_result_waits_for_the_worktrees_changed_files(world):
    parent = world.start()
    helper = world.engine.spawn(parent, job(worktree=True))
    world.see(helper, WorktreeReady(WORKTREE))
    world.ready(helper)
    world.see(parent, TurnEnded())
    assert kinds(world.finish(helper, "")) == [Stop, Release]
    released = attrs.evolve(WORKTREE, changed_files=("a.py",), kept="it has changes")
    (send,) = world.see(helper, WorktreeReleased(released))
    for part in ("oto/x", "abc123", "a.py", "finished without a result"):
        assert part in send.text


@pytest.mark.parametrize(
    ("fields", "wants"),
    [
        ({}, False),
        ({"worktree": True}, True),
        ({"source": Source.PARALLEL_TEAM}, None),
        ({"source": Source.PARALLEL_TEAM, "worktree": False}, False),
    ],
)
def test_parallel_teams_get_a_worktree_where_there_can_be_one(world, fields, wants):
    world.submit(**fields)
    assert world.effects()[0].wants_worktree is wants
