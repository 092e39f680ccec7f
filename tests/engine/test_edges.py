"""Promises that no scenario in the other engine tests would miss if they were broken."""

import pytest

from agentvera_core import Engine, Reason, Settings, Source, State, Tier, updates
from agentvera_core.decisions import Action, Step
from agentvera_core.effects import (
    Answer,
    Effect,
    Interrupt,
    Notify,
    Probe,
    Release,
    Send,
    Start,
    Stop,
)
from agentvera_core.engine import engine as engine_module
from agentvera_core.errors import JobError, NoRoomYet, Refused
from agentvera_core.events import (
    Abilities,
    Exited,
    FilesChanged,
    Outcome,
    PermissionAsked,
    PermissionWithdrawn,
    Retrying,
    Said,
    SwitchFailed,
    ToolCall,
    ToolStarted,
    TurnEnded,
    TurnStarted,
    UsageRead,
    Worktree,
    WorktreeReady,
    WorktreeReleased,
)
from agentvera_core.testing import ManualClock
from tests.support.scenario import NOON_UTC, Scenario, alerts, job, kinds, only, started

DEAD = Exited(1, "not logged in")
WORKTREE = Worktree("/w", "/w", "oto/job", "base", "/repo/.git")


@pytest.fixture
def world():
    return Scenario()


def break_the_cli(world):
    ids = world.submit(3)
    for agent in ids:
        world.see(agent, DEAD)
    return ids


# Accounts


def test_clearing_an_account_lifts_its_back_off_and_no_others(world):
    break_the_cli(world)
    waiting = world.submit()
    assert world.do("clear_usage", "codex") == []
    assert started(world.do("clear_usage", "claude")) == [waiting]


def test_work_between_failed_launches_starts_their_count_again(world):
    first, second, sound = world.submit(3)
    world.see(first, DEAD)
    world.see(second, DEAD)
    world.edit(sound)
    assert alerts(world.see(world.submit(), DEAD)) == []


def test_failed_launches_are_counted_across_a_restart(world):
    for agent in world.submit(2):
        world.see(agent, DEAD)
    world.restart()
    (alert,) = alerts(world.see(agent := world.submit(), DEAD))
    assert alert.title == "claude on account claude keeps failing to launch"
    assert (alert.agent_id, world[world.submit()].waits[0].detail) == (agent, alert.title)


def test_limit_with_a_senseless_reset_time_blocks_for_five_minutes(world):
    agent = world.start()
    limit = TurnEnded(Outcome.LIMIT, error="out of credit", resets_at=NOON_UTC * 1000)
    (alert,) = alerts(world.see(agent, limit, Exited()))
    assert alert.title == "Account claude has hit a usage limit"
    assert alert.body.startswith("out of credit\nNo reset time is known.")
    assert world[agent].waits[0].until == NOON_UTC + 300


def test_limit_that_comes_between_turns_still_parks(world):
    agent = world.start()
    world.see(agent, TurnEnded(Outcome.ERROR))
    assert only(Stop, world.see(agent, TurnEnded(Outcome.LIMIT, resets_at=NOON_UTC + 900)))
    world.see(agent, Exited())
    assert [wait.reason for wait in world[agent].waits] == [Reason.EXHAUSTED]


def test_alerts_are_numbered_so_that_sending_one_leaves_the_next(world):
    first, second = (alerts(world.do("report_limit", name))[0] for name in ("work", "home"))
    world.do("alerts_sent", first.id)
    assert ((first.id, second.id), alerts(world.restart())) == ((1, 2), [second])


# Setbacks


def test_resume_that_fails_to_launch_keeps_the_conversation_and_ends_interrupted(world):
    agent = world.start()
    world.edit(agent)
    world.restart()
    for _ in range(2):
        world.see(agent, DEAD)
        assert world.advance(seconds=5)[0].resume == f"talk-{agent}"
    world.see(agent, DEAD)
    assert world[agent].state is State.INTERRUPTED


def test_conversation_with_no_work_in_it_is_dropped_after_a_failed_launch(world):
    world.see(world.start(), DEAD)
    (start,) = world.advance(seconds=5)
    assert (start.resume, start.prompt) == (None, start.job.prompt)


def test_work_reported_while_stopping_is_not_rerun(world):
    agent = world.start()
    world.do("close")
    world.edit(agent)
    (start,) = only(Start, world.restart())
    assert start.job.prompt not in start.prompt


def test_retries_inside_a_turn_do_not_put_off_parking(world):
    agent = world.start()
    for _ in range(9):
        assert world.see(agent, Retrying("overloaded")) + world.advance(minutes=1) == []
        assert world[agent].waits == ()
    (alert,) = alerts(world.advance(minutes=1))
    assert alert.title.endswith("cannot reach its provider")


def test_idle_rule_counts_again_once_the_provider_recovers(world):
    agent = world.start()
    world.see(agent, Retrying("overloaded"), Said("Back again."))
    assert kinds(world.advance(minutes=20)) == [Interrupt]


def test_tenth_error_says_that_it_was_the_tenth():
    world = Scenario(supervisor={"enabled": False})
    agent = world.start()
    world.see(agent, *[TurnStarted(), TurnEnded(Outcome.ERROR, error="bad")] * 10, Exited())
    assert world[agent].error == "10 errors in a row. The last: bad"
    world.do("message", agent, "Try again")
    assert (world[agent].error, world[agent].text) == ("", "")
    world.see(agent, *[TurnStarted(), TurnEnded(Outcome.ERROR)] * 9)
    assert world[agent].waits[0].reason is Reason.BACK_OFF


# Approvals


def test_requests_are_settled_one_by_one(world):
    agent = world.start()
    asked = [PermissionAsked(name) for name in "abc"]
    world.see(agent, *asked, PermissionWithdrawn("a"))
    assert world.do("answer", agent, "b", allow=True) == [Answer(agent, "b", True)]
    assert world[agent].approvals == (asked[2],)


def test_request_past_the_hundredth_is_denied(world):
    agent = world.start()
    assert world.see(agent, *(PermissionAsked(str(n)) for n in range(100))) == []
    assert world.see(agent, PermissionAsked("more")) == [Answer(agent, "more", False)]


def test_users_own_request_is_never_denied_and_brings_no_alert(world):
    mine = world.start(source=Source.USER)
    assert world.see(mine, PermissionAsked("a")) + world.advance(hours=2) == []


def test_unwatched_helpers_request_is_told_to_the_user_and_to_its_parent():
    world = Scenario(supervisor={"enabled": False})
    helper = world.spawn(world.start())
    world.see(helper, PermissionAsked("a", name="Bash", input="git push"))
    (alert,) = alerts(world.advance(minutes=1))
    assert (alert.agent_id, "Bash git push" in alert.body, world[helper].news) == (
        helper,
        True,
        True,
    )
    world.do("answer", helper, "a", allow=True)
    assert not world[helper].news


# Messages


def test_waiting_messages_arrive_together_up_to_a_hundred(world):
    agent = world.start()
    for number in range(100):
        world.do("message", agent, str(number))
    with pytest.raises(JobError, match="100 messages waiting"):
        world.do("message", agent, "one more")
    assert world.see(agent, TurnEnded())[0].text.split() == [str(n) for n in range(100)]


def test_message_is_not_lost_to_a_redirect_nor_sent_again_once_acted_on(world):
    agent = world.start()
    world.do("message", agent, "Use tabs")
    world.loop(agent)
    assert world.turn_stops(agent)[0].text.startswith("Use tabs\n\nThe supervisor")
    world.edit(agent)
    assert "tabs" not in only(Start, world.restart())[0].prompt


@pytest.mark.parametrize("outcome", [Outcome.OK, Outcome.ERROR])
def test_turn_that_ends_by_itself_as_it_is_interrupted_still_gets_its_redirect(world, outcome):
    agent = world.start()
    world.loop(agent)
    world.shell(agent)
    assert kinds(world.see(agent, TurnEnded(outcome))) == [Send]
    assert [step.action for step in world[agent].steps] == [Action.REDIRECT]
    assert only(Stop, world.see(agent, TurnEnded(text="ok"))) == []


def test_parents_message_interrupts_on_request_and_leaves_the_ladder(world):
    helper = world.spawn(world.start())
    world.loop(helper)
    world.turn_stops(helper)
    assert kinds(world.do("message", helper, "Hurry", interrupt=True, by_parent=True)) == [
        Interrupt
    ]
    world.turn_stops(helper)
    world.loop(helper)
    assert world[helper].steps[-1].action is Action.SWITCH_MODEL


def test_message_keeps_a_waiting_jobs_place(world):
    world.engine.pause()
    ids = world.submit(2)
    world.do("message", ids[0], "Use tabs")
    assert started(world.do("resume")) == ids


def test_message_calls_off_a_stop_that_is_under_way(world):
    agent = world.start()
    world.do("stop", agent)
    world.do("message", agent, "Carry on after all")
    assert started(world.see(agent, Exited())) == [agent]


def test_queue_limit_counts_unfinished_jobs_only(world, monkeypatch):
    monkeypatch.setattr(engine_module, "MAX_UNFINISHED_JOBS", 2)
    world.finish(first := world.start())
    world.restart()
    world.finish(world.start())
    world.submit()
    world.do("message", first, "One more thing")
    with pytest.raises(JobError, match="queue is full"):
        world.submit()


# The ladder


def test_model_that_already_is_the_hard_one_is_not_switched_to():
    world = Scenario(models={"claude": {"normal": "opus"}})
    agent = world.start()
    world.loop(agent)
    world.turn_stops(agent)
    (alert,) = alerts(world.loop(agent))
    assert "Redirect: did not help." in alert.body
    assert "not taken, it is already on the hard model" in alert.body


def test_cli_that_cannot_be_interrupted_is_redirected_only_between_turns(world):
    looping, erring = (world.start(can=Abilities(interrupt=False)) for _ in range(2))
    assert kinds(world.loop(looping)) == [Notify]
    effects = world.see(erring, *[TurnStarted(), TurnEnded(Outcome.ERROR, error="bad")] * 3)
    assert kinds(effects) == [Send]


@pytest.mark.parametrize("fails", ["switch", "interrupt"])
def test_switch_that_did_not_happen_leaves_the_model_at_the_next_start(world, fails):
    agent = world.start()
    world.loop(agent)
    world.turn_stops(agent)
    world.loop(agent)
    if fails == "switch":
        world.see(agent, TurnEnded(Outcome.INTERRUPTED), SwitchFailed("no such model"))
    world.advance(seconds=30)
    assert only(Start, world.restart())[0].tier is Tier.NORMAL


def test_alert_gives_the_latest_finding(world):
    agent = world.start()
    for _ in range(2):
        world.loop(agent)
        world.turn_stops(agent)
    assert alerts(world.advance(minutes=20))[0].body.startswith("Why: changed no file")


def test_probe_that_finds_nothing_new_brings_the_step_at_once(world):
    agent = world.start()
    world.see(agent, FilesChanged("same"), FilesChanged())
    assert world.advance(minutes=20) == [Probe(agent)]
    assert world.see(agent, FilesChanged("same")) == [Interrupt(agent)]


# Helpers and closing


def test_refusal_is_for_now_only_if_a_leaving_helper_would_make_room():
    world = Scenario(helpers={"per_agent": 1, "total": 2})
    one, two, three = (world.start() for _ in range(3))
    leaving, _ = world.spawn(one), world.spawn(two)

    def refusal(parent):
        with pytest.raises(Refused) as caught:
            world.spawn(parent)
        return caught.type

    assert [refusal(parent) for parent in (one, two, three)] == [Refused] * 3
    world.do("stop", leaving)
    assert [refusal(parent) for parent in (one, two, three)] == [NoRoomYet, Refused, NoRoomYet]


def test_parent_that_is_ending_opens_no_helper(world):
    world.do("stop", parent := world.start())
    with pytest.raises(Refused, match="has ended"):
        world.spawn(parent)


def test_helper_has_no_key_and_a_worktree_only_if_it_asks(world):
    parent = world.start(source=Source.PARALLEL_TEAM)
    for worktree in (None, True):
        world.engine.spawn(parent, job(worktree=worktree, key="nightly"))
    starts = [(start.wants_worktree, start.job.key) for start in world.effects()]
    assert starts == [(False, None), (True, None)]


def test_resumed_agents_worktree_is_released_again(world):
    agent = world.start(worktree=True)
    for _ in range(2):
        world.see(agent, WorktreeReady(WORKTREE))
        assert world.finish(agent)[-1] == Release(agent, WORKTREE)
        world.see(agent, WorktreeReleased(WORKTREE))
        assert world[agent].state is State.DONE
        world.do("message", agent, "One more thing")


@pytest.mark.parametrize("how", ["stop it", "stop its parent", "cancel all", "restart"])
def test_helper_that_has_handed_in_ends_as_done(how):
    world = Scenario(helpers={"stop_on_hand_in": False})
    helper = world.spawn(parent := world.start())
    world.see(helper, TurnEnded(text="42"))
    if how == "restart":
        world.restart()
    elif how == "cancel all":
        world.do("close", cancel=True)
    else:
        world.do("stop", helper if how == "stop it" else parent)
    world.see(helper, Exited())
    assert (world[helper].state, world[helper].handed_in) == (State.DONE, True)


def test_closing_with_cancel_stops_waiting_jobs_too():
    world = Scenario(scheduler={"max_running": 1})
    running, queued = world.start(), world.submit()
    world.do("close", cancel=True)
    world.see(running, Exited())
    assert {world[running].state, world[queued].state} == {State.STOPPED}


def test_restart_stops_the_users_idle_agents_and_resumes_a_job_between_turns(world):
    mine, backing_off = world.start(source=Source.USER), world.start()
    attached = world.engine.attach(job(), Abilities())
    world.see(mine, TurnEnded(Outcome.ERROR))
    world.see(backing_off, TurnEnded(Outcome.ERROR))
    assert world[attached].job.source is Source.USER
    assert started(world.restart() + world.advance(seconds=5)) == [backing_off]
    assert {world[mine].state, world[attached].state} == {State.STOPPED}


def test_job_on_a_cli_that_cannot_resume_starts_again_if_it_was_never_prompted(world):
    agent = world.start(can=Abilities(resume=False))
    world.see(agent, DEAD)
    world.advance(seconds=5)
    assert started(world.restart()) == [agent]


def test_forgotten_jobs_record_is_deleted_and_its_late_events_are_harmless(world):
    world.finish(agent := world.start())
    assert world.do("forget", agent) + world.see(agent, Exited()) == []
    assert list(world.records) == ["fleet"]


# What a host is shown


def test_status_shows_what_each_agent_is_doing():
    world = Scenario(scheduler={"daily_limit": 1})
    helper = world.spawn(parent := world.start())
    world.see(helper, Said("Reading."), UsageRead(12, NOON_UTC + 60))
    world.shell(parent, output="1 failed")
    world.engine.enter(helper)
    world.engine.pause()
    status = world.engine.status()
    assert (status.paused, status.max_running, status.daily_limit) == (True, 3, 1)
    assert status.usage == {"claude": (UsageRead(12, NOON_UTC + 60),)}
    shown = [
        (a.submitted_at, a.conversation, a.last_output, a.entered, a.working, a.handed_in, a.waits)
        for a in status.walk()
    ]
    assert shown == [
        (NOON_UTC, "talk-a1", "1 failed", False, False, False, ()),
        (NOON_UTC, "talk-a2", "Reading.", True, True, False, ()),
    ]
    world.see(helper, Exited(1))
    world.restart()
    assert world[helper].last_output == "Reading."
    assert [wait.reason for wait in world[parent].waits] == [Reason.PAUSED]


def test_listener_hears_each_request_first_and_whom_it_is_about():
    heard, settings = [], Settings()
    engine = Engine(settings, clock=ManualClock(), listener=heard.append)
    agent = engine.submit(job())
    requests = [
        (lambda: engine.enter(agent), updates.Entered(True), agent),
        (lambda: engine.message(agent, "Hi"), updates.Messaged("Hi"), agent),
        (lambda: engine.answer(agent, "a", allow=True), updates.Answered("a", True), agent),
        (lambda: engine.observe(agent, Said("ok")), Said("ok"), agent),
        (lambda: engine.stop(agent), updates.StopAsked(), agent),
        (lambda: engine.report_usage("a", 5), updates.UsageReported("a", UsageRead(5)), None),
        (
            lambda: engine.report_limit("a", resets_at=1.81e9),
            updates.LimitReported("a", 1.81e9),
            None,
        ),
        (lambda: engine.clear_usage("a"), updates.UsageCleared("a"), None),
        (lambda: engine.configure(settings), updates.Configured(settings), None),
        (lambda: engine.alerts_sent(1), updates.AlertsSent(1), None),
        (engine.resume, updates.Paused(False), None),
        (engine.tick, updates.Ticked(), None),
        (engine.close, updates.Closed(False), None),
    ]
    for call, request, about in requests:
        heard.clear()
        call()
        assert (heard[0].what, heard[0].agent_id) == (request, about)


def test_listener_hears_every_effect_and_notice_under_its_agent(world):
    heard = []
    world.restart(listener=heard.append)
    agent = world.start(worktree=True)
    world.see(agent, WorktreeReady(WORKTREE), FilesChanged("same"), PermissionAsked("a"))
    world.advance(minutes=1)
    world.do("answer", agent, "a", allow=False)
    world.advance(minutes=20)
    world.climb_to_the_top(agent)
    world.do("message", agent, "Hand in")
    world.finish(agent, "42")
    world.see(agent, WorktreeReleased(WORKTREE))
    steps = list(world[agent].steps)
    world.do("forget", agent)
    told = [update.what for update in heard if update.agent_id == agent]
    assert (only(Effect, told), only(Step, told)) == (world.history, steps)
    whys = [change.why for change in only(updates.AttentionChanged, told)]
    assert whys == ["it waits for an approval", "", steps[-1].finding.evidence, ""]
    assert only(updates.HandedIn, told) == [updates.HandedIn("42")]
    assert told[-2:] == [updates.ForgetAsked(), updates.Forgotten()]


# Exits and deadlines


def test_users_agent_that_exits_between_turns_is_done_and_a_job_that_owes_a_turn_is_not(world):
    mine, agent = world.start(source=Source.USER), world.start()
    for each in (mine, agent):
        world.edit(each)
        world.see(each, TurnEnded(Outcome.ERROR), Exited())
    assert (world[mine].state, world[agent].state) == (State.DONE, State.QUEUED)


def test_reading_from_a_working_agent_opens_the_gate_at_once(world):
    running = world.start()
    world.edit(running)
    world.see(running, UsageRead(90))
    waiting = world.submit()
    assert started(world.see(running, UsageRead(10))) == [waiting]


def test_closed_engine_asks_for_no_tick_on_behalf_of_its_queue():
    world = Scenario(scheduler={"daily_limit": 1})
    world.finish(world.start())
    world.submit()
    assert world.engine.next_deadline() == NOON_UTC + 12 * 3600
    world.do("close")
    assert world.engine.next_deadline() is None


def test_id_of_a_forgotten_job_is_not_given_again_even_if_it_spent_nothing(world):
    world.do("pause")
    world.do("stop", agent := world.submit())
    world.do("forget", agent)
    world.restart()
    assert world.submit() != agent


def test_parent_past_its_ceiling_is_named_in_the_alert():
    world = Scenario(helpers={"lifetime": 1})
    world.spawn(parent := world.start())
    with pytest.raises(Refused, match="ceiling"):
        world.spawn(parent)
    (alert,) = alerts(world.effects())
    assert (alert.agent_id, alert.title.endswith("keeps opening helpers")) == (parent, True)
    assert alert.body.startswith("It has opened 1")


# Starts and ends


def test_start_says_who_gets_helper_tools_and_who_is_supervised(world):
    world.engine.spawn(parent := world.submit(), job())
    world.submit(source=Source.USER)
    world.configure("supervisor", watch="all")
    world.configure("helpers", enabled=False)
    world.submit(source=Source.USER)
    world.effects()
    assert [(s.parent_id, s.helper_tools, s.supervised) for s in only(Start, world.history)] == [
        (None, True, True),
        (parent, False, True),
        (None, True, False),
        (None, False, True),
    ]


def test_resumed_job_goes_back_to_its_worktree(world):
    agent = world.start(source=Source.PARALLEL_TEAM)
    world.see(agent, WorktreeReady(WORKTREE))
    world.edit(agent)
    (start,) = only(Start, world.restart())
    assert (start.wants_worktree, start.worktree, start.folder) == (True, WORKTREE, "/w")


def test_launch_that_must_not_be_tried_again_fails_the_job_with_its_error(world):
    world.see(agent := world.submit(), Exited(1, "no worktree", launched=False, fatal=True))
    assert (world[agent].state, world[agent].error) == (State.FAILED, "no worktree")
    world.restart()
    assert world.engine.status().started_today == 0


def test_look_at_the_folder_does_not_make_a_starting_agent_ready(world):
    world.see(agent := world.submit(), FilesChanged("first"))
    assert world[agent].state is State.STARTING
    world.see(agent, Said("Hello."))
    assert world[agent].state is State.WORKING


def test_parent_is_not_told_of_a_helper_that_has_no_news(world):
    world.spawn(parent := world.start())
    world.do("message", parent, "Use tabs")
    assert world.see(parent, TurnEnded()) == [Send(parent, "Use tabs")]


@pytest.mark.parametrize("kind", ["shell", "edit", "read", "other"])
def test_call_of_which_nothing_is_known_is_taken_as_empty(kind):
    world = Scenario()
    agent = world.start()
    assert world.see(agent, ToolCall(kind, None, None, None, None, None)) == []


def test_unknown_kind_of_call_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match="one of shell, edit, read, other; got 'bash'"):
        ToolCall("bash")


def test_time_that_an_interrupt_may_take_is_a_setting():
    world = Scenario(supervisor={"interrupt_seconds": 5})
    world.loop(world.start())
    assert world.advance(seconds=4.5) == []
    assert len(alerts(world.advance(seconds=0.5))) == 1


def test_pause_that_a_long_command_earns_is_a_setting():
    world = Scenario(supervisor={"long_command_minutes": 10})
    world.see(world.start(), ToolStarted("shell", input="make"))
    assert world.advance(minutes=30, seconds=-1) == []
    assert kinds(world.advance(seconds=1)) == [Interrupt]


@pytest.mark.parametrize(("seconds_more", "is_kept"), [(0, True), (1, False)])
def test_time_that_an_ended_job_is_kept_is_a_setting(seconds_more, is_kept):
    world = Scenario(scheduler={"keep_days": 1})
    world.finish(world.start(key="old"))
    world.advance(hours=24, seconds=seconds_more)
    world.finish(world.start())
    assert (world.engine.find("old") is not None) is is_kept
