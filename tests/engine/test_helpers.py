import contextlib

import attrs
import pytest

from agentvera_core import Access, Reason, Source, State
from agentvera_core.effects import Interrupt, Release, Send, Start, Stop
from agentvera_core.errors import NoRoomYet, Refused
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


def test_three_helpers_a_parent_and_six_in_all_starting_ones_included(scenario):
    parents = [scenario.start() for _ in range(3)]
    for parent in parents:
        for _ in range(20):
            with contextlib.suppress(Refused):
                scenario.engine.spawn(parent, job())
    assert [len(scenario[parent].helpers) for parent in parents] == [3, 3, 0]
    with pytest.raises(Refused, match="limit per agent"):
        scenario.engine.spawn(parents[0], job())
    with pytest.raises(Refused, match="limit in all"):
        scenario.engine.spawn(parents[2], job())


def test_helpers_use_no_slot_quota_or_threshold_but_an_exhausted_account_refuses():
    scenario = Scenario(scheduler={"max_running": 1, "daily_limit": 1})
    parent = scenario.start()
    scenario.engine.report_usage("claude", 99)
    helper = scenario.spawn(parent)
    assert (scenario[parent].helpers[0].badge, scenario[parent].badge) == ("oto", None)
    assert [agent.id for agent in scenario.engine.status().walk()] == [parent, helper]
    assert scenario.engine.status().started_today == 1
    scenario.engine.report_usage("claude", 100)
    with pytest.raises(Refused, match="100 %"):
        scenario.spawn(parent)


def test_who_may_not_spawn(scenario):
    reader, remote = scenario.start(access="read-only"), scenario.start(can=Abilities(local=False))
    helper = scenario.spawn(reader, access="read-only")
    for parent, why in ((helper, "cannot open"), (remote, "computer"), (reader, "wider access")):
        with pytest.raises(Refused, match=why):
            scenario.engine.spawn(parent, job(access=Access.EDIT))
    with pytest.raises(Refused, match="not one of your helpers"):
        scenario.engine.helpers(remote, [helper])
    scenario.configure("helpers", enabled=False)
    with pytest.raises(Refused, match="switched off"):
        scenario.engine.spawn(reader, job(access="read-only"))
    assert started(scenario.effects()) == []


def test_serial_runaway_meets_a_ceiling_with_one_notice(scenario):
    parent = scenario.start()
    for _ in range(29):
        scenario.finish(helper := scenario.spawn(parent))
    scenario.do("message", helper, "Again", by_parent=True)
    for _ in range(2):
        with pytest.raises(Refused, match="ceiling"):
            scenario.spawn(parent)
    assert len(alerts(scenario.effects())) == 1


def test_users_agent_has_no_ceiling_and_a_bounded_list(scenario):
    mine = scenario.start(source=Source.USER)
    for _ in range(120):
        scenario.finish(scenario.spawn(mine))
    assert len(scenario[mine].helpers) == 100


def test_helper_is_stopped_on_hand_in_unless_that_is_off(scenario):
    parent = scenario.start()
    assert kinds(scenario.see(scenario.spawn(parent), TurnEnded(text="found it"))) == [Stop]
    scenario.configure("helpers", stop_on_hand_in=False, per_agent=2)
    assert scenario.see(kept := scenario.spawn(parent), TurnEnded(text="me too")) == []
    assert (scenario[kept].state, scenario[kept].news) == (State.IDLE, True)
    with pytest.raises(Refused):
        scenario.spawn(parent)


def test_parent_that_ends_its_turn_costs_nothing_until_the_result_comes(scenario):
    parent = scenario.start()
    helper = scenario.spawn(parent)
    assert scenario.see(parent, TurnEnded(text="waiting")) == []
    for _ in range(4):
        assert scenario.advance(minutes=5) + scenario.edit(helper) == []
    (send,) = only(Send, scenario.finish(helper, "the answer is 42"))
    assert (send.agent_id, "the answer is 42" in send.text) == (parent, True)
    scenario.finish(parent)
    assert scenario[parent].state is State.DONE


def parent_whose_process_has_gone(scenario, can=None, ending=(TurnEnded(),)):  # noqa: B008
    parent = scenario.start(can)
    helper = scenario.spawn(parent)
    scenario.see(parent, *ending, Exited())
    return parent, helper


@pytest.mark.parametrize(
    ("can", "ending"),
    [(None, [TurnEnded()]), (None, []), (Abilities(message=False), [TurnEnded()])],
)
def test_parent_whose_process_ends_with_its_turn_is_resumed_with_the_result(scenario, can, ending):
    parent, helper = parent_whose_process_has_gone(scenario, can, ending)
    assert [wait.reason for wait in scenario[parent].waits] == [Reason.HELPERS]
    assert scenario.advance(minutes=19) + scenario.edit(helper) == []
    assert (scenario[helper].state, scenario.engine.status().running) == (State.WORKING, 0)
    (start,) = only(Start, scenario.finish(helper, "the answer is 42"))
    assert (start.resume, "the answer is 42" in start.prompt) == (f"talk-{parent}", True)
    scenario.ready(parent, can)
    scenario.finish(parent)
    assert (scenario[parent].state, scenario.engine.status().started_today) == (State.DONE, 1)


def test_parent_that_cannot_resume_ends_with_its_process(scenario):
    parent, helper = parent_whose_process_has_gone(scenario, Abilities(resume=False))
    scenario.see(helper, Exited())
    assert (scenario[parent].state, scenario[helper].state) == (State.DONE, State.STOPPED)


def test_parent_that_waits_with_no_process_can_be_messaged_or_stopped(scenario):
    parent, _ = parent_whose_process_has_gone(scenario)
    assert started(scenario.do("message", parent, "Never mind")) == [parent]
    parent, helper = parent_whose_process_has_gone(scenario)
    scenario.do("stop", parent)
    assert scenario.see(helper, Exited()) == []
    assert (scenario[parent].state, scenario[parent].waits) == (State.STOPPED, ())


def test_parent_that_waits_with_no_process_is_resumed_after_a_restart(scenario):
    parent, _ = parent_whose_process_has_gone(scenario)
    (start,) = only(Start, scenario.restart())
    assert (start.agent_id, "The host restarted" in start.prompt) == (parent, True)


def test_result_that_the_parent_has_read_earns_no_extra_turn(scenario):
    parent = scenario.start()
    scenario.finish(helper := scenario.spawn(parent))
    scenario.do("collect", helper)
    assert kinds(scenario.see(parent, TurnEnded())) == [Stop]


def test_waiting_parent_is_left_alone_and_only_a_stalled_helper_climbs(scenario):
    parent = scenario.start()
    helper = scenario.spawn(parent)
    for _ in range(9):
        assert scenario.advance(minutes=5) + scenario.edit(helper) == []
    assert scenario.advance(minutes=20) == [Interrupt(helper)]


def test_looping_helper_is_redirected_and_its_parent_can_see_that(scenario):
    parent = scenario.start()
    helper = scenario.spawn(parent)
    assert scenario.shell(helper, "grep foo src", "src/a.py", times=5) == [Interrupt(helper)]
    assert kinds(scenario.turn_stops(helper)) == [Send]
    assert "grep foo src" in scenario.engine.helpers(parent)[0].steps[0].finding.evidence


def test_stuck_helper_wakes_its_idle_parent(scenario):
    parent = scenario.start()
    helper = scenario.spawn(parent)
    scenario.see(parent, TurnEnded())
    scenario.climb_to_the_top(helper)
    (send,) = [send for send in only(Send, scenario.history) if send.agent_id == parent]
    assert "needs attention" in send.text


def test_parent_ends_only_after_its_helpers(scenario):
    parent = scenario.start()
    helper = scenario.spawn(parent)
    assert [stop.agent_id for stop in scenario.do("stop", parent)] == [parent, helper]
    scenario.see(parent, Exited())
    assert (scenario[parent].state, scenario.engine.status().running) == (State.STOPPING, 0)
    scenario.see(helper, Exited())
    assert (scenario[parent].state, scenario[helper].state) == (State.STOPPED, State.STOPPED)


def test_parked_parents_helpers_go_on_and_it_resumes_with_their_results(scenario):
    parent = scenario.start()
    helper = scenario.spawn(parent, agent="codex")
    scenario.edit(parent)
    scenario.see(parent, TurnEnded(Outcome.LIMIT, resets_at=NOON_UTC + 600), Exited())
    scenario.finish(helper, "the answer is 42")
    assert "the answer is 42" in scenario.advance(minutes=10)[-1].prompt


def test_helper_at_a_limit_is_stopped_resumable_and_reported_with_the_reset(scenario):
    parent = scenario.start()
    helper = scenario.spawn(parent, agent="codex")
    scenario.see(parent, TurnEnded())
    (send,) = only(
        Send, scenario.see(helper, TurnEnded(Outcome.LIMIT, resets_at=NOON_UTC + 600), Exited())
    )
    assert "12:10 UTC" in send.text
    with pytest.raises(Refused, match="usage limit"):
        scenario.engine.message(helper, "Go on", by_parent=True)
    scenario.advance(minutes=10)
    assert scenario.do("message", helper, "Go on", by_parent=True)[0].resume == f"talk-{helper}"


def test_result_waits_for_the_worktrees_changed_files(scenario):
    parent = scenario.start()
    helper = scenario.engine.spawn(parent, job(worktree=True))
    scenario.see(helper, WorktreeReady(WORKTREE))
    scenario.ready(helper)
    scenario.see(parent, TurnEnded())
    assert kinds(scenario.finish(helper, "")) == [Stop, Release]
    released = attrs.evolve(WORKTREE, changed_files=("a.py",), kept="it has changes")
    (send,) = scenario.see(helper, WorktreeReleased(released))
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
def test_parallel_teams_get_a_worktree_where_there_can_be_one(scenario, fields, wants):
    scenario.submit(**fields)
    assert scenario.effects()[0].wants_worktree is wants


def test_refusal_is_for_now_only_if_a_leaving_helper_would_make_room():
    scenario = Scenario(helpers={"per_agent": 1, "total": 2})
    one, two, three = (scenario.start() for _ in range(3))
    leaving, _ = scenario.spawn(one), scenario.spawn(two)

    def refusal(parent):
        with pytest.raises(Refused) as caught:
            scenario.spawn(parent)
        return caught.type

    assert [refusal(parent) for parent in (one, two, three)] == [Refused] * 3
    scenario.do("stop", leaving)
    assert [refusal(parent) for parent in (one, two, three)] == [NoRoomYet, Refused, NoRoomYet]


def test_parent_that_is_ending_opens_no_helper(scenario):
    scenario.do("stop", parent := scenario.start())
    with pytest.raises(Refused, match="has ended"):
        scenario.spawn(parent)


def test_helper_has_no_key_and_a_worktree_only_if_it_asks(scenario):
    parent = scenario.start(source=Source.PARALLEL_TEAM)
    for worktree in (None, True):
        scenario.engine.spawn(parent, job(worktree=worktree, key="nightly"))
    starts = [(start.wants_worktree, start.job.key) for start in scenario.effects()]
    assert starts == [(False, None), (True, None)]


@pytest.mark.parametrize("how", ["stop it", "stop its parent", "cancel all", "restart"])
def test_helper_that_has_handed_in_ends_as_done(how):
    scenario = Scenario(helpers={"stop_on_hand_in": False})
    helper = scenario.spawn(parent := scenario.start())
    scenario.see(helper, TurnEnded(text="42"))
    if how == "restart":
        scenario.restart()
    elif how == "cancel all":
        scenario.do("close", cancel=True)
    else:
        scenario.do("stop", helper if how == "stop it" else parent)
    scenario.see(helper, Exited())
    assert (scenario[helper].state, scenario[helper].handed_in) == (State.DONE, True)


def test_parent_past_its_ceiling_is_named_in_the_alert():
    scenario = Scenario(helpers={"lifetime": 1})
    scenario.spawn(parent := scenario.start())
    with pytest.raises(Refused, match="ceiling"):
        scenario.spawn(parent)
    (alert,) = alerts(scenario.effects())
    assert (alert.agent_id, alert.title.endswith("keeps opening helpers")) == (parent, True)
    assert alert.body.startswith("It has opened 1")


def test_parent_is_not_told_of_a_helper_that_has_no_news(scenario):
    scenario.spawn(parent := scenario.start())
    scenario.do("message", parent, "Use tabs")
    assert scenario.see(parent, TurnEnded()) == [Send(parent, "Use tabs")]


def test_parent_with_no_process_resumes_at_its_first_helpers_result(scenario):
    parent = scenario.start()
    first, _ = scenario.spawn(parent), scenario.spawn(parent)
    scenario.see(parent, TurnEnded(), Exited())
    assert started(scenario.finish(first)) == [parent]
