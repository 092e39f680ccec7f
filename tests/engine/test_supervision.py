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
    WaitedForNothing,
)
from tests.support.scenario import Scenario, alerts, job, kinds, only, started


def obstacles(status):
    return [(step.action, step.obstacle) for step in status.steps]


# What is not stuck


def test_tests_rerun_after_each_edit_are_left_alone(scenario):
    agent = scenario.start()
    for failures in (9, 7, 4, 2, 1, 0):
        assert scenario.edit(agent) == []
        assert scenario.shell(agent, "npm test", f"{failures} failed", failed=failures > 0) == []
        assert scenario.advance(seconds=100) == []


def test_following_a_log_is_a_loop_only_when_it_stops_growing(scenario):
    agent = scenario.start()
    for line in range(8):
        assert scenario.shell(agent, "tail build.log", f"built part {line}") == []
    assert scenario.shell(agent, "tail build.log", "stalled", times=4) == []
    assert kinds(scenario.shell(agent, "tail build.log", "stalled")) == [Interrupt]


def test_runs_spread_beyond_the_window_are_no_loop():
    scenario = Scenario(supervisor={"idle_rule": False})
    agent = scenario.start()
    for _ in range(6):
        assert scenario.shell(agent) + scenario.advance(minutes=5) == []


def test_override_is_for_its_job_alone(scenario):
    patient, usual = scenario.start(supervisor={"repeat_count": 8}), scenario.start()
    assert kinds(scenario.loop(usual)) == [Interrupt]
    assert scenario.shell(patient, times=7) == []
    assert kinds(scenario.shell(patient)) == [Interrupt]


@pytest.mark.parametrize("command", ["", "agentvera-agents wait"])
def test_empty_commands_and_waits_are_no_repeats(scenario, command):
    agent = scenario.start()
    scenario.spawn(agent)
    assert scenario.shell(agent, command, "Still running.", times=10) == []


@pytest.mark.parametrize(
    ("settings", "source", "watched"),
    [
        ({}, Source.USER, False),
        ({"watch": "all"}, Source.USER, True),
        ({"enabled": False}, Source.AUTOMATION, False),
    ],
)
def test_who_is_watched_and_their_helpers_with_them(settings, source, watched):
    scenario = Scenario(supervisor=settings)
    agent = scenario.start(source=source)
    assert bool(scenario.loop(scenario.spawn(agent))) is watched
    assert bool(scenario.loop(agent)) is watched


def test_watching_follows_the_settings_live(scenario):
    mine = scenario.start(source=Source.USER)
    scenario.configure("supervisor", watch="all", idle_minutes=2)
    assert kinds(scenario.advance(minutes=2)) == [Interrupt]
    scenario.turn_stops(mine)
    scenario.configure("supervisor", enabled=False)
    assert scenario.advance(hours=1) == []


# What is


def test_tool_called_for_ever_is_caught_within_minutes(scenario):
    agent = scenario.start()
    while not scenario.see(agent, ToolCall("other", "lookup", "{}", "nothing", False, False)):
        scenario.advance(seconds=5)
    assert scenario.clock.awake() < 180


def test_one_failing_edit_is_caught_inside_a_turn(scenario):
    agent = scenario.start()
    edit = ToolCall("edit", "Edit", "a.py", "text not found", True, False)
    assert scenario.see(agent, *[edit] * 4) == []
    assert kinds(scenario.see(agent, edit)) == [Interrupt]


def test_alternating_commands_are_caught_whatever_their_times(scenario):
    agent = scenario.start()
    for lap in range(4):
        for command in ("make", "make check"):
            assert scenario.shell(agent, command, f"12:00:0{lap} {command} took 1.{lap}s") == []
    assert kinds(scenario.shell(agent, "make", "12:00:09 make took 2.5s")) == [Interrupt]


def test_flipping_between_two_contents_is_no_progress():
    scenario = Scenario(supervisor={"nowhere_rule": False})
    agent = scenario.start()
    scenario.see(agent, FilesChanged("one"))
    for minute in range(20):
        scenario.shell(agent, f"rewrite {minute}", str(minute))
        assert scenario.see(agent, FilesChanged(("two", "one")[minute % 2])) == []
        effects = scenario.advance(minutes=1)
    assert kinds(effects) == [Probe]
    assert kinds(scenario.see(agent, FilesChanged("one"))) == [Interrupt]


# The twenty minutes


def test_chatter_is_no_progress(scenario):
    agent = scenario.start()
    for _ in range(20 * 60 - 1):
        assert scenario.see(agent, Said("still thinking")) + scenario.advance(seconds=1) == []
    assert kinds(scenario.advance(seconds=1)) == [Interrupt]


def test_long_command_is_left_alone(scenario):
    agent = scenario.start()
    scenario.see(agent, ToolStarted("shell", "Bash", "make all"))
    assert scenario.advance(minutes=35) + scenario.shell(agent, "make all", "") == []
    assert scenario.advance(minutes=19, seconds=59) == []
    assert kinds(scenario.advance(seconds=1)) == [Interrupt]


def test_endless_command_is_not(scenario):
    agent = scenario.start()
    scenario.see(agent, ToolStarted("shell", "Bash", "serve"))
    assert scenario.advance(minutes=59) == []
    assert Interrupt in kinds(scenario.advance(minutes=21))


def test_sleep_does_not_count(scenario):
    scenario.start()
    scenario.advance(minutes=5)
    scenario.clock.jump(8 * 3600)
    assert scenario.do("tick") + scenario.advance(minutes=14, seconds=59) == []
    assert kinds(scenario.advance(seconds=1)) == [Interrupt]


def test_users_agent_between_turns_is_not_stuck():
    scenario = Scenario(supervisor={"watch": "all"})
    scenario.see(scenario.start(source=Source.USER), TurnEnded())
    assert scenario.advance(hours=3) == []


def test_shell_edits_are_progress(scenario):
    agent = scenario.start()
    scenario.see(agent, FilesChanged("start"))
    for version in range(12):
        scenario.shell(agent, f"echo {version} >> src/a/b.py", "")
        assert scenario.see(agent, FilesChanged(str(version))) + scenario.advance(minutes=5) == []


@pytest.mark.parametrize(("found", "expected"), [("same", [Interrupt]), ("changed", [])])
def test_folder_is_looked_at_before_the_idle_rule_fires(scenario, found, expected):
    agent = scenario.start()
    for _ in range(39):
        assert scenario.see(agent, FilesChanged("same")) + scenario.advance(seconds=30) == []
    scenario.shell(agent, "./generate &", "")
    assert kinds(scenario.advance(seconds=30)) == [Probe]
    assert kinds(scenario.see(agent, FilesChanged(found))) == expected


def test_unanswered_probe_does_not_silence_the_rule(scenario):
    scenario.see(scenario.start(), FilesChanged("same"))
    assert kinds(scenario.advance(minutes=20, seconds=30)) == [Probe, Interrupt]


def test_hung_agent_is_reported_when_its_interrupt_times_out(scenario):
    agent = scenario.start()
    assert kinds(scenario.advance(minutes=20, seconds=29)) == [Interrupt]
    (alert,) = alerts(scenario.advance(seconds=1))
    assert "did not answer an interrupt" in alert.body
    assert scenario[agent].tier is Tier.NORMAL
    (only_news,) = scenario.advance(hours=5)
    assert only_news.alert.title.endswith("has worked for 4 hours")


def test_message_to_a_hung_agent_reaches_a_new_process(scenario):
    agent = scenario.start()
    scenario.advance(minutes=21)
    assert kinds(scenario.do("message", agent, "Try the other way")) == [Interrupt]
    assert kinds(scenario.advance(seconds=30)) == [Stop]
    assert "Try the other way" in scenario.see(agent, Exited())[0].prompt


# Approvals


def test_agent_awaiting_approval_gets_no_text_and_the_user_one_notice(scenario):
    agent = scenario.start()
    scenario.see(agent, PermissionAsked("r1", "shell", "Bash", "git push"))
    assert (
        scenario.do("message", agent, "Hurry", interrupt=True) + scenario.advance(seconds=59) == []
    )
    (notify,) = scenario.advance(minutes=29)
    assert "needs your answer" in notify.alert.title
    assert scenario[agent].attention
    assert scenario.advance(seconds=1) == [Answer(agent, "r1", False)]
    assert (scenario[agent].denials, scenario[agent].attention) == (("Bash git push",), "")
    assert scenario.see(agent, TurnEnded()) == [Send(agent, "Hurry")]


def test_prompt_answer_bothers_nobody_and_counts_once(scenario):
    agent = scenario.start()
    scenario.see(agent, PermissionAsked("r1"), PermissionAsked("r1"))
    assert scenario.do("answer", agent, "r1", allow=True) == [Answer(agent, "r1", True)]
    assert scenario.do("answer", agent, "r1", allow=False) + scenario.advance(minutes=19) == []


# The ladder


def test_loop_is_redirected_then_moved_to_the_hard_model_then_reported(scenario):
    agent = scenario.start(title="Fix CI")
    scenario.submit(4, supervisor={"enabled": False})
    scenario.effects()
    assert scenario.shell(agent, times=4) == []
    assert kinds(scenario.shell(agent)) == [Interrupt]
    assert scenario.shell(agent, times=9) == []  # the same evidence
    (redirect,) = scenario.turn_stops(agent)
    assert "pytest -x" in redirect.text

    assert scenario.shell(agent, times=4) == []
    assert kinds(scenario.shell(agent)) == [Interrupt]
    switch, send = scenario.turn_stops(agent)
    assert (switch, type(send)) == (SwitchModel(agent, Tier.HARD, "opus"), Send)

    notify, interrupt = scenario.loop(agent)
    assert (notify.agent_id, interrupt) == (agent, Interrupt(agent))
    for part in ("Fix CI", "pytest -x", "Redirect", "hard model", "2 jobs wait"):
        assert part in notify.alert.title + notify.alert.body
    assert scenario.turn_stops(agent) == []
    assert (scenario[agent].state, scenario[agent].model) == (State.IDLE, "opus")
    assert obstacles(scenario[agent]) == [(action, "") for action in Action]


def test_alert_masks_secrets():
    scenario = Scenario()
    agent = scenario.start(can=Abilities(message=False), title="deploy password=hunter2")
    (alert,) = alerts(scenario.shell(agent, "API_KEY=sk-abcdefghijklmnop1234 deploy", times=5))
    assert "hunter2" not in alert.title
    assert "sk-abc" not in alert.body


def test_words_alone_climb_and_never_finish(scenario):
    agent = scenario.start()
    scenario.loop(agent)
    scenario.turn_stops(agent)
    assert kinds(scenario.see(agent, Said("ok"), TurnEnded(text="ok"))) == [SwitchModel, Send]
    assert kinds(scenario.see(agent, Said("ok"), TurnEnded(text="ok"))) == [Notify]
    assert scenario.advance(hours=2) == []
    assert (scenario[agent].state, scenario[agent].handed_in) == (State.IDLE, False)


def test_redirected_agent_that_acts_can_finish(scenario):
    agent = scenario.start()
    scenario.loop(agent)
    scenario.turn_stops(agent)
    scenario.edit(agent)
    scenario.finish(agent)
    assert (scenario[agent].state, len(scenario[agent].steps)) == (State.DONE, 1)


def test_cli_out_of_reach_is_reported_at_the_first_finding(scenario):
    agent = scenario.start(can=Abilities(message=False, interrupt=False, switch_model=False))
    assert kinds(scenario.loop(agent)) == [Notify]
    assert [bool(why) for _, why in obstacles(scenario[agent])] == [True, True, False]
    assert scenario.loop(agent) == []


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"model": "sonnet"}, "not on Automatic model"),
        ({"model": "normal"}, "not on Automatic model"),
        ({"prompt": "Redesign the architecture to fix a race condition"}, "already on the hard"),
        ({"can": Abilities(switch_model=False)}, "cannot switch"),
    ],
)
def test_switch_that_cannot_be_made_is_skipped_at_once(scenario, fields, why):
    agent = scenario.start(**fields)
    scenario.loop(agent)
    scenario.turn_stops(agent)
    assert why in alerts(scenario.loop(agent))[0].body
    assert only(SwitchModel, scenario.history + scenario.turn_stops(agent)) == []


def test_redirect_that_starts_no_turn_is_not_activity(scenario):
    agent = scenario.start()
    scenario.loop(agent)
    scenario.turn_stops(agent)
    assert kinds(scenario.advance(minutes=20, seconds=30)) == [Interrupt, Notify]


@pytest.mark.parametrize(
    ("event", "failed"),
    [
        (TurnStarted("claude-sonnet-9"), True),
        (SwitchFailed("no such model"), True),
        (TurnStarted("claude-opus-9"), False),
    ],
)
def test_failed_switch_is_recorded_and_reported(scenario, event, failed):
    agent = scenario.start()
    scenario.see(agent, TurnStarted("claude-sonnet-9"))
    for _ in range(2):
        scenario.loop(agent)
        scenario.turn_stops(agent)
    assert ["switch failed" in a.body for a in alerts(scenario.see(agent, event))] == [
        True
    ] * failed
    assert scenario[agent].tier is (Tier.NORMAL if failed else Tier.HARD)


@pytest.mark.parametrize(("turn_ends", "model"), [(False, "sonnet"), (True, "opus")])
def test_switch_can_still_fail_during_its_first_turn(scenario, turn_ends, model):
    agent = scenario.start()
    for _ in range(2):
        scenario.loop(agent)
        scenario.turn_stops(agent)
    scenario.see(agent, TurnStarted("opus"), *[TurnEnded(Outcome.ERROR)] * turn_ends)
    scenario.see(agent, SwitchFailed("no such model"))
    assert only(Start, scenario.restart() + scenario.advance(seconds=5))[0].model == model


def recover(scenario, agent, minutes):
    scenario.edit(agent)
    for _ in range(2):
        scenario.advance(minutes=minutes / 2)
        scenario.edit(agent)


@pytest.mark.parametrize(("minutes", "next_step"), [(19.5, "switch_model"), (20, "redirect")])
def test_ladder_resets_after_progress_and_twenty_quiet_minutes(scenario, minutes, next_step):
    agent = scenario.start()
    scenario.loop(agent)
    scenario.turn_stops(agent)
    recover(scenario, agent, minutes)
    scenario.loop(agent)
    assert scenario[agent].steps[-1].action == next_step


def test_ladder_resets_by_itself_three_times_at_most(scenario):
    agent = scenario.start()
    for _ in range(5):
        scenario.loop(agent)
        scenario.turn_stops(agent)
        recover(scenario, agent, 20)
    assert [step.action for step in scenario[agent].steps] == ["redirect"] * 4 + ["switch_model"]


def test_user_stepping_in_resets_the_ladder_and_the_hard_model_stays(scenario):
    agent = scenario.start()
    scenario.climb_to_the_top(agent)
    assert scenario.do("message", agent, "Skip that test") == [Send(agent, "Skip that test")]
    assert scenario[agent].attention == ""
    assert kinds(scenario.loop(agent)) == [Interrupt]
    assert (scenario[agent].steps[-1].action, scenario[agent].tier) == (Action.REDIRECT, Tier.HARD)


def test_progress_clears_the_mark_and_one_episode_has_one_alert(scenario):
    agent = scenario.start(can=Abilities(message=False, interrupt=False))
    scenario.loop(agent)
    scenario.edit(agent)
    assert scenario[agent].attention == ""
    scenario.shell(agent, "make", times=5)
    assert (bool(scenario[agent].attention), len(alerts(scenario.history))) == (True, 1)


def test_stuck_agent_gives_up_its_slot_after_thirty_minutes_until_messaged():
    scenario = Scenario(scheduler={"max_running": 1})
    stuck, waiting = scenario.start(), scenario.submit()
    scenario.climb_to_the_top(stuck)
    assert scenario.advance(minutes=29, seconds=59) == []
    assert kinds(scenario.advance(seconds=1)) == [Stop]
    assert started(scenario.see(stuck, Exited())) == [waiting]
    assert scenario.finish(waiting)[-1:] == only(Stop, scenario.history)[-1:]
    assert [wait.reason for wait in scenario[stuck].waits] == [Reason.ATTENTION]
    (start,) = scenario.do("message", stuck, "Go on")
    assert (start.resume, start.model) == (f"talk-{stuck}", "opus")


def test_stuck_agent_keeps_its_slot_while_nobody_waits():
    scenario = Scenario(scheduler={"max_running": 1})
    scenario.climb_to_the_top(scenario.start())
    assert scenario.advance(hours=3) == []
    scenario.submit()
    assert kinds(scenario.effects()) == [Stop]


def test_parking_can_be_switched_off():
    scenario = Scenario(scheduler={"max_running": 1}, supervisor={"attention_minutes": "never"})
    stuck, _ = scenario.start(), scenario.submit()
    scenario.climb_to_the_top(stuck)
    assert scenario.advance(hours=12) == []


def test_supervisor_never_ends_a_job_that_could_not_resume():
    scenario = Scenario(scheduler={"max_running": 1})
    stuck, _ = scenario.start(can=Abilities(resume=False)), scenario.submit()
    scenario.climb_to_the_top(stuck)
    assert scenario.advance(hours=12) == []


def test_entering_pauses_redirects_and_the_automatic_stop(scenario):
    agent = scenario.start()
    scenario.do("enter", agent)
    assert scenario.loop(agent) + scenario.advance(hours=1) + scenario.see(agent, TurnEnded()) == []
    assert kinds(scenario.do("enter", agent, inside=False)) == [Stop]


def test_attached_agent_is_supervised_and_never_stopped():
    scenario = Scenario(supervisor={"watch": "all"})
    mine = scenario.engine.attach(job(), Abilities(message=False, interrupt=False))
    scenario.see(mine, TurnStarted())
    assert kinds(scenario.loop(mine)) == [Notify]
    assert (scenario.do("stop", mine), scenario[mine].state) == ([], State.STOPPED)


# Steps that are skipped, late or overtaken


@pytest.mark.parametrize("outcome", [Outcome.OK, Outcome.ERROR])
def test_turn_that_ends_by_itself_as_it_is_interrupted_still_gets_its_redirect(scenario, outcome):
    agent = scenario.start()
    scenario.loop(agent)
    scenario.shell(agent)
    assert kinds(scenario.see(agent, TurnEnded(outcome))) == [Send]
    assert [step.action for step in scenario[agent].steps] == [Action.REDIRECT]
    assert only(Stop, scenario.see(agent, TurnEnded(text="ok"))) == []


def test_model_that_already_is_the_hard_one_is_not_switched_to():
    scenario = Scenario(models={"claude": {"normal": "opus"}})
    agent = scenario.start()
    scenario.loop(agent)
    scenario.turn_stops(agent)
    (alert,) = alerts(scenario.loop(agent))
    assert "Redirect: did not help." in alert.body
    assert "not taken, it is already on the hard model" in alert.body


def test_cli_that_cannot_be_interrupted_is_redirected_only_between_turns(scenario):
    looping, erring = (scenario.start(can=Abilities(interrupt=False)) for _ in range(2))
    assert kinds(scenario.loop(looping)) == [Notify]
    effects = scenario.see(erring, *[TurnStarted(), TurnEnded(Outcome.ERROR, error="bad")] * 3)
    assert kinds(effects) == [Send]


@pytest.mark.parametrize("fails", ["switch", "interrupt"])
def test_switch_that_did_not_happen_leaves_the_model_at_the_next_start(scenario, fails):
    agent = scenario.start()
    scenario.loop(agent)
    scenario.turn_stops(agent)
    scenario.loop(agent)
    if fails == "switch":
        scenario.see(agent, TurnEnded(Outcome.INTERRUPTED), SwitchFailed("no such model"))
    scenario.advance(seconds=30)
    assert only(Start, scenario.restart())[0].tier is Tier.NORMAL


def test_alert_gives_the_latest_finding(scenario):
    agent = scenario.start()
    for _ in range(2):
        scenario.loop(agent)
        scenario.turn_stops(agent)
    assert alerts(scenario.advance(minutes=20))[0].body.startswith("Why: changed no file")


def test_ignored_interrupt_does_not_end_a_run_that_has_since_made_progress(scenario):
    agent = scenario.start()
    scenario.climb_to_the_top(agent)
    scenario.see(agent, TurnStarted())
    assert kinds(scenario.loop(agent)) == [Interrupt]
    scenario.edit(agent)
    assert scenario.advance(minutes=1) == []


def test_failed_switch_after_the_user_stepped_in_does_not_mark_the_agent_in_silence(scenario):
    agent = scenario.start()
    for _ in range(2):
        scenario.loop(agent)
        scenario.turn_stops(agent)
    scenario.do("message", agent, "Try the other parser")
    assert alerts(scenario.see(agent, SwitchFailed("no such model"))) == []
    assert (scenario[agent].attention, scenario[agent].model) == ("", "sonnet")


def test_time_that_an_interrupt_may_take_is_a_setting():
    scenario = Scenario(supervisor={"interrupt_seconds": 5})
    scenario.loop(scenario.start())
    assert scenario.advance(seconds=4.5) == []
    assert len(alerts(scenario.advance(seconds=0.5))) == 1


# Parking


def test_changing_settings_does_not_put_off_parking():
    scenario = Scenario(scheduler={"max_running": 1})
    stuck, _ = scenario.start(), scenario.submit()
    scenario.climb_to_the_top(stuck)
    scenario.advance(minutes=29)
    assert scenario.configure("helpers", total=7) + scenario.advance(seconds=59) == []
    assert kinds(scenario.advance(seconds=1)) == [Stop]


def test_agent_that_is_helped_in_time_is_not_parked_later():
    scenario = Scenario(scheduler={"max_running": 1}, supervisor={"idle_rule": False})
    stuck = scenario.start()
    scenario.climb_to_the_top(stuck)
    scenario.advance(minutes=31)
    scenario.do("message", stuck, "Skip that test")
    scenario.submit()
    assert scenario.advance(hours=1) == []


# What counts as progress


def test_probe_that_finds_nothing_new_brings_the_step_at_once(scenario):
    agent = scenario.start()
    scenario.see(agent, FilesChanged("same"), FilesChanged())
    assert scenario.advance(minutes=20) == [Probe(agent)]
    assert scenario.see(agent, FilesChanged("same")) == [Interrupt(agent)]


def test_pause_that_a_long_command_earns_is_a_setting():
    scenario = Scenario(supervisor={"long_command_minutes": 10})
    scenario.see(scenario.start(), ToolStarted("shell", input="make"))
    assert scenario.advance(minutes=30, seconds=-1) == []
    assert kinds(scenario.advance(seconds=1)) == [Interrupt]


def test_command_that_died_with_its_process_does_not_pause_the_idle_rule(scenario):
    agent = scenario.start()
    scenario.see(agent, ToolStarted(input="make"), Exited(139))
    scenario.advance(seconds=5)
    scenario.ready(agent)
    assert scenario.advance(minutes=19, seconds=59) == []
    assert kinds(scenario.advance(seconds=1)) == [Interrupt]


@pytest.mark.parametrize(("access", "expected"), [("read-only", []), ("edit", [Interrupt])])
def test_reading_is_progress_only_for_a_read_only_job(scenario, access, expected):
    agent, effects = scenario.start(access=access), []
    for page in range(4):
        scenario.see(agent, ToolCall("read", "Read", f"page {page}", f"text {page}", False, False))
        effects += scenario.advance(minutes=5)
    assert kinds(effects) == expected


# Reasons


def test_every_reason_reaches_the_agent_and_the_user_and_survives_a_restart(scenario):
    agent = scenario.start()
    for _ in range(3):
        effects = scenario.shell(agent, times=5, failed=True) + scenario.turn_stops(agent)
    redirect, (alert,) = only(Send, scenario.history)[0], alerts(effects)
    steps = scenario[agent].steps
    for text in (redirect.text, alert.body, scenario[agent].attention):
        assert "ran `pytest -x` 5 times" in text
        assert "got the same error on 5 calls" in text
    scenario.restart()
    assert scenario[agent].steps == steps


def test_waiting_for_no_helper_is_a_loop(scenario):
    wait = (WaitedForNothing(), ToolCall("other", "wait_agent"))
    agent = scenario.start()
    assert scenario.see(agent, *wait * 4) == []
    assert kinds(scenario.see(agent, *wait)) == [Interrupt]
