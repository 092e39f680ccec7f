import pytest

from agentvera_core import Action, Reason, Source, State, Tier
from agentvera_core.effects import Answer, Interrupt, Notify, Probe, Send, Start, Stop, SwitchModel
from agentvera_core.events import (
    Abilities,
    Exited,
    FilesChanged,
    Outcome,
    PermissionAsked,
    Said,
    SwitchFailed,
    ToolCall,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from tests.support.scenario import Scenario, alerts, job, kinds, only, started


@pytest.fixture
def world():
    return Scenario()


def obstacles(status):
    return [(step.action, step.obstacle) for step in status.steps]


# What is not stuck


def test_tests_rerun_after_each_edit_are_left_alone(world):
    agent = world.start()
    for failures in (9, 7, 4, 2, 1, 0):
        assert world.edit(agent) == []
        assert world.shell(agent, "npm test", f"{failures} failed", failed=failures > 0) == []
        assert world.advance(seconds=100) == []


def test_following_a_log_is_a_loop_only_when_it_stops_growing(world):
    agent = world.start()
    for line in range(8):
        assert world.shell(agent, "tail build.log", f"built part {line}") == []
    assert world.shell(agent, "tail build.log", "stalled", times=4) == []
    assert kinds(world.shell(agent, "tail build.log", "stalled")) == [Interrupt]


def test_runs_spread_beyond_the_window_are_no_loop():
    world = Scenario(supervisor={"idle_rule": False})
    agent = world.start()
    for _ in range(6):
        assert world.shell(agent) + world.advance(minutes=5) == []


def test_override_is_for_its_job_alone(world):
    patient, usual = world.start(supervisor={"repeat_count": 8}), world.start()
    assert kinds(world.loop(usual)) == [Interrupt]
    assert world.shell(patient, times=7) == []
    assert kinds(world.shell(patient)) == [Interrupt]


@pytest.mark.parametrize("command", ["", "agentvera-agents wait"])
def test_empty_commands_and_waits_are_no_repeats(world, command):
    agent = world.start()
    world.spawn(agent)
    assert world.shell(agent, command, "Still running.", times=10) == []


@pytest.mark.parametrize(
    ("settings", "source", "watched"),
    [
        ({}, Source.USER, False),
        ({"watch": "all"}, Source.USER, True),
        ({"enabled": False}, Source.AUTOMATION, False),
    ],
)
def test_who_is_watched_and_their_helpers_with_them(settings, source, watched):
    world = Scenario(supervisor=settings)
    agent = world.start(source=source)
    assert bool(world.loop(world.spawn(agent))) is watched
    assert bool(world.loop(agent)) is watched


def test_watching_follows_the_settings_live(world):
    mine = world.start(source=Source.USER)
    world.configure("supervisor", watch="all", idle_minutes=2)
    assert kinds(world.advance(minutes=2)) == [Interrupt]
    world.turn_stops(mine)
    world.configure("supervisor", enabled=False)
    assert world.advance(hours=1) == []


# What is


def test_tool_called_for_ever_is_caught_within_minutes(world):
    agent = world.start()
    while not world.see(agent, ToolCall("other", "lookup", "{}", "nothing", False, False)):
        world.advance(seconds=5)
    assert world.clock.awake() < 180


def test_one_failing_edit_is_caught_inside_a_turn(world):
    agent = world.start()
    edit = ToolCall("edit", "Edit", "a.py", "text not found", True, False)
    assert world.see(agent, *[edit] * 4) == []
    assert kinds(world.see(agent, edit)) == [Interrupt]


def test_alternating_commands_are_caught_whatever_their_times(world):
    agent = world.start()
    for lap in range(4):
        for command in ("make", "make check"):
            assert world.shell(agent, command, f"12:00:0{lap} {command} took 1.{lap}s") == []
    assert kinds(world.shell(agent, "make", "12:00:09 make took 2.5s")) == [Interrupt]


def test_flipping_between_two_contents_is_no_progress():
    world = Scenario(supervisor={"nowhere_rule": False})
    agent = world.start()
    world.see(agent, FilesChanged("one"))
    for minute in range(20):
        world.shell(agent, f"rewrite {minute}", str(minute))
        assert world.see(agent, FilesChanged(("two", "one")[minute % 2])) == []
        effects = world.advance(minutes=1)
    assert kinds(effects) == [Probe]
    assert kinds(world.see(agent, FilesChanged("one"))) == [Interrupt]


# The twenty minutes


def test_chatter_is_no_progress(world):
    agent = world.start()
    for _ in range(20 * 60 - 1):
        assert world.see(agent, Said("still thinking")) + world.advance(seconds=1) == []
    assert kinds(world.advance(seconds=1)) == [Interrupt]


def test_long_command_is_left_alone(world):
    agent = world.start()
    world.see(agent, ToolStarted("shell", "Bash", "make all"))
    assert world.advance(minutes=35) + world.shell(agent, "make all", "") == []
    assert world.advance(minutes=19, seconds=59) == []
    assert kinds(world.advance(seconds=1)) == [Interrupt]


def test_endless_command_is_not(world):
    agent = world.start()
    world.see(agent, ToolStarted("shell", "Bash", "serve"))
    assert world.advance(minutes=59) == []
    assert Interrupt in kinds(world.advance(minutes=21))


def test_sleep_does_not_count(world):
    world.start()
    world.advance(minutes=5)
    world.clock.jump(8 * 3600)
    assert world.do("tick") + world.advance(minutes=14, seconds=59) == []
    assert kinds(world.advance(seconds=1)) == [Interrupt]


def test_users_agent_between_turns_is_not_stuck():
    world = Scenario(supervisor={"watch": "all"})
    world.see(world.start(source=Source.USER), TurnEnded())
    assert world.advance(hours=3) == []


def test_shell_edits_are_progress(world):
    agent = world.start()
    world.see(agent, FilesChanged("start"))
    for version in range(12):
        world.shell(agent, f"echo {version} >> src/a/b.py", "")
        assert world.see(agent, FilesChanged(str(version))) + world.advance(minutes=5) == []


@pytest.mark.parametrize(("found", "expected"), [("same", [Interrupt]), ("changed", [])])
def test_folder_is_looked_at_before_the_idle_rule_fires(world, found, expected):
    agent = world.start()
    for _ in range(39):
        assert world.see(agent, FilesChanged("same")) + world.advance(seconds=30) == []
    world.shell(agent, "./generate &", "")
    assert kinds(world.advance(seconds=30)) == [Probe]
    assert kinds(world.see(agent, FilesChanged(found))) == expected


def test_unanswered_probe_does_not_silence_the_rule(world):
    world.see(world.start(), FilesChanged("same"))
    assert kinds(world.advance(minutes=20, seconds=30)) == [Probe, Interrupt]


def test_hung_agent_is_reported_when_its_interrupt_times_out(world):
    agent = world.start()
    assert kinds(world.advance(minutes=20, seconds=29)) == [Interrupt]
    (alert,) = alerts(world.advance(seconds=1))
    assert "did not answer an interrupt" in alert.body
    assert world[agent].tier is Tier.NORMAL
    assert world.advance(hours=5) == []


def test_message_to_a_hung_agent_reaches_a_new_process(world):
    agent = world.start()
    world.advance(minutes=21)
    assert kinds(world.do("message", agent, "Try the other way")) == [Interrupt]
    assert kinds(world.advance(seconds=30)) == [Stop]
    assert "Try the other way" in world.see(agent, Exited())[0].prompt


# Approvals


def test_agent_awaiting_approval_gets_no_text_and_the_user_one_notice(world):
    agent = world.start()
    world.see(agent, PermissionAsked("r1", "shell", "Bash", "git push"))
    assert world.do("message", agent, "Hurry", interrupt=True) + world.advance(seconds=59) == []
    (notify,) = world.advance(minutes=29)
    assert "needs your answer" in notify.alert.title
    assert world[agent].attention
    assert world.advance(seconds=1) == [Answer(agent, "r1", False)]
    assert (world[agent].denials, world[agent].attention) == (("Bash git push",), "")
    assert world.see(agent, TurnEnded()) == [Send(agent, "Hurry")]


def test_prompt_answer_bothers_nobody_and_counts_once(world):
    agent = world.start()
    world.see(agent, PermissionAsked("r1"), PermissionAsked("r1"))
    assert world.do("answer", agent, "r1", allow=True) == [Answer(agent, "r1", True)]
    assert world.do("answer", agent, "r1", allow=False) + world.advance(minutes=19) == []


# The ladder


def test_loop_is_redirected_then_moved_to_the_hard_model_then_reported(world):
    agent = world.start(title="Fix CI")
    world.submit(4, supervisor={"enabled": False})
    world.effects()
    assert world.shell(agent, times=4) == []
    assert kinds(world.shell(agent)) == [Interrupt]
    assert world.shell(agent, times=9) == []  # the same evidence
    (redirect,) = world.turn_stops(agent)
    assert "pytest -x" in redirect.text

    assert world.shell(agent, times=4) == []
    assert kinds(world.shell(agent)) == [Interrupt]
    switch, send = world.turn_stops(agent)
    assert (switch, type(send)) == (SwitchModel(agent, Tier.HARD, "opus"), Send)

    notify, interrupt = world.loop(agent)
    assert (notify.agent_id, interrupt) == (agent, Interrupt(agent))
    for part in ("Fix CI", "pytest -x", "Redirect", "hard model", "2 jobs wait"):
        assert part in notify.alert.title + notify.alert.body
    assert world.turn_stops(agent) == []
    assert (world[agent].state, world[agent].model) == (State.IDLE, "opus")
    assert obstacles(world[agent]) == [(action, "") for action in Action]


def test_alert_masks_secrets():
    world = Scenario()
    agent = world.start(can=Abilities(message=False), title="deploy password=hunter2")
    (alert,) = alerts(world.shell(agent, "API_KEY=sk-abcdefghijklmnop1234 deploy", times=5))
    assert "hunter2" not in alert.title
    assert "sk-abc" not in alert.body


def test_words_alone_climb_and_never_finish(world):
    agent = world.start()
    world.loop(agent)
    world.turn_stops(agent)
    assert kinds(world.see(agent, Said("ok"), TurnEnded(text="ok"))) == [SwitchModel, Send]
    assert kinds(world.see(agent, Said("ok"), TurnEnded(text="ok"))) == [Notify]
    assert world.advance(hours=2) == []
    assert (world[agent].state, world[agent].handed_in) == (State.IDLE, False)


def test_redirected_agent_that_acts_can_finish(world):
    agent = world.start()
    world.loop(agent)
    world.turn_stops(agent)
    world.edit(agent)
    world.finish(agent)
    assert (world[agent].state, len(world[agent].steps)) == (State.DONE, 1)


def test_cli_out_of_reach_is_reported_at_the_first_finding(world):
    agent = world.start(can=Abilities(message=False, interrupt=False, switch_model=False))
    assert kinds(world.loop(agent)) == [Notify]
    assert [bool(why) for _, why in obstacles(world[agent])] == [True, True, False]
    assert world.loop(agent) == []


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"model": "sonnet"}, "not on Automatic model"),
        ({"model": "normal"}, "not on Automatic model"),
        ({"prompt": "Redesign the architecture to fix a race condition"}, "already on the hard"),
        ({"can": Abilities(switch_model=False)}, "cannot switch"),
    ],
)
def test_switch_that_cannot_be_made_is_skipped_at_once(world, fields, why):
    agent = world.start(**fields)
    world.loop(agent)
    world.turn_stops(agent)
    assert why in alerts(world.loop(agent))[0].body
    assert only(SwitchModel, world.history + world.turn_stops(agent)) == []


def test_redirect_that_starts_no_turn_is_not_activity(world):
    agent = world.start()
    world.loop(agent)
    world.turn_stops(agent)
    assert kinds(world.advance(minutes=20, seconds=30)) == [Interrupt, Notify]


@pytest.mark.parametrize(
    ("event", "failed"),
    [
        (TurnStarted("claude-sonnet-9"), True),
        (SwitchFailed("no such model"), True),
        (TurnStarted("claude-opus-9"), False),
    ],
)
def test_failed_switch_is_recorded_and_reported(world, event, failed):
    agent = world.start()
    world.see(agent, TurnStarted("claude-sonnet-9"))
    for _ in range(2):
        world.loop(agent)
        world.turn_stops(agent)
    assert ["switch failed" in a.body for a in alerts(world.see(agent, event))] == [True] * failed
    assert world[agent].tier is (Tier.NORMAL if failed else Tier.HARD)


@pytest.mark.parametrize(("turn_ends", "model"), [(False, "sonnet"), (True, "opus")])
def test_switch_can_still_fail_during_its_first_turn(world, turn_ends, model):
    agent = world.start()
    for _ in range(2):
        world.loop(agent)
        world.turn_stops(agent)
    world.see(agent, TurnStarted("opus"), *[TurnEnded(Outcome.ERROR)] * turn_ends)
    world.see(agent, SwitchFailed("no such model"))
    assert only(Start, world.restart() + world.advance(seconds=5))[0].model == model


def recover(world, agent, minutes):
    world.edit(agent)
    for _ in range(2):
        world.advance(minutes=minutes / 2)
        world.edit(agent)


@pytest.mark.parametrize(("minutes", "next_step"), [(19.5, "switch_model"), (20, "redirect")])
def test_ladder_resets_after_progress_and_twenty_quiet_minutes(world, minutes, next_step):
    agent = world.start()
    world.loop(agent)
    world.turn_stops(agent)
    recover(world, agent, minutes)
    world.loop(agent)
    assert world[agent].steps[-1].action == next_step


def test_ladder_resets_by_itself_three_times_at_most(world):
    agent = world.start()
    for _ in range(5):
        world.loop(agent)
        world.turn_stops(agent)
        recover(world, agent, 20)
    assert [step.action for step in world[agent].steps] == ["redirect"] * 4 + ["switch_model"]


def test_user_stepping_in_resets_the_ladder_and_the_hard_model_stays(world):
    agent = world.start()
    world.climb_to_the_top(agent)
    assert world.do("message", agent, "Skip that test") == [Send(agent, "Skip that test")]
    assert world[agent].attention == ""
    assert kinds(world.loop(agent)) == [Interrupt]
    assert (world[agent].steps[-1].action, world[agent].tier) == (Action.REDIRECT, Tier.HARD)


def test_progress_clears_the_mark_and_one_episode_has_one_alert(world):
    agent = world.start(can=Abilities(message=False, interrupt=False))
    world.loop(agent)
    world.edit(agent)
    assert world[agent].attention == ""
    world.shell(agent, "make", times=5)
    assert (bool(world[agent].attention), len(alerts(world.history))) == (True, 1)


def test_stuck_agent_gives_up_its_slot_after_thirty_minutes_until_messaged():
    world = Scenario(scheduler={"max_running": 1})
    stuck, waiting = world.start(), world.submit()
    world.climb_to_the_top(stuck)
    assert world.advance(minutes=29, seconds=59) == []
    assert kinds(world.advance(seconds=1)) == [Stop]
    assert started(world.see(stuck, Exited())) == [waiting]
    assert world.finish(waiting)[-1:] == only(Stop, world.history)[-1:]
    assert [wait.reason for wait in world[stuck].waits] == [Reason.ATTENTION]
    (start,) = world.do("message", stuck, "Go on")
    assert (start.resume, start.model) == (f"talk-{stuck}", "opus")


def test_stuck_agent_keeps_its_slot_while_nobody_waits():
    world = Scenario(scheduler={"max_running": 1})
    world.climb_to_the_top(world.start())
    assert world.advance(hours=3) == []
    world.submit()
    assert kinds(world.effects()) == [Stop]


def test_parking_can_be_switched_off():
    world = Scenario(scheduler={"max_running": 1}, supervisor={"attention_minutes": "never"})
    stuck, _ = world.start(), world.submit()
    world.climb_to_the_top(stuck)
    assert world.advance(hours=12) == []


def test_supervisor_never_ends_a_job_that_could_not_resume():
    world = Scenario(scheduler={"max_running": 1})
    stuck, _ = world.start(can=Abilities(resume=False)), world.submit()
    world.climb_to_the_top(stuck)
    assert world.advance(hours=12) == []


def test_entering_pauses_redirects_and_the_automatic_stop(world):
    agent = world.start()
    world.do("enter", agent)
    assert world.loop(agent) + world.advance(hours=1) + world.see(agent, TurnEnded()) == []
    assert kinds(world.do("enter", agent, inside=False)) == [Stop]


def test_attached_agent_is_supervised_and_never_stopped():
    world = Scenario(supervisor={"watch": "all"})
    mine = world.engine.attach(job(), Abilities(message=False, interrupt=False))
    world.see(mine, TurnStarted())
    assert kinds(world.loop(mine)) == [Notify]
    assert (world.do("stop", mine), world[mine].state) == ([], State.STOPPED)
