import pytest

from agentvera_core import Engine, Settings, Source, State
from agentvera_core.effects import Interrupt, Notify, Send, Start, Stop, SwitchModel
from agentvera_core.errors import StoreError
from agentvera_core.events import Abilities, Exited, Outcome, SwitchFailed, ToolCall, TurnEnded
from agentvera_core.testing import ManualClock
from tests.support.scenario import NOON_UTC, Scenario, alerts, job, kinds, only, started

DEAD = Exited(1, "not logged in")


def test_leftover_holds_its_slot_and_its_job_until_it_is_confirmed_gone():
    scenario = Scenario(scheduler={"max_running": 1})
    agent, _ = scenario.start(), scenario.submit()
    scenario.edit(agent)
    engine = Engine(scenario.engine.settings, clock=scenario.clock, records=scenario.records)
    assert engine.take_effects() == [Stop(agent, scenario.history[0].run_id)]
    engine.observe(agent, Exited())
    (start,) = engine.take_effects()
    assert (start.agent_id, start.resume) == (agent, f"talk-{agent}")
    assert start.run_id != scenario.history[0].run_id
    assert (start.job.prompt in start.prompt, engine.status().started_today) == (False, 1)


def test_ten_hours_off_bring_no_finding(scenario):
    ids = [scenario.start() for _ in range(3)]
    scenario.advance(minutes=19)
    assert started(scenario.restart(off_hours=10)) == ids
    for agent in ids:
        scenario.ready(agent)
    assert scenario.do("tick") + scenario.advance(minutes=19) == []


def test_stuck_agent_keeps_its_rung(scenario):
    agent = scenario.start()
    scenario.loop(agent)
    scenario.turn_stops(agent)
    scenario.restart()
    scenario.ready(agent)
    assert kinds(scenario.loop(agent)) == [Interrupt]
    assert kinds(scenario.turn_stops(agent)) == [SwitchModel, Send]
    assert scenario.advance(minutes=19, seconds=59) == []
    assert kinds(scenario.advance(seconds=1)) == [Notify]


def test_each_resume_names_its_model_and_conversation(scenario):
    pinned, escalated = scenario.start(model="sonnet-old"), scenario.start()
    for _ in range(2):
        scenario.loop(escalated)
        scenario.turn_stops(escalated)
    resumes = [(s.agent_id, s.model, s.resume) for s in only(Start, scenario.restart())]
    assert resumes == [
        (pinned, "sonnet-old", f"talk-{pinned}"),
        (escalated, "opus", f"talk-{escalated}"),
    ]


def test_job_that_cannot_resume_is_interrupted_even_with_no_work_on_record(scenario):
    agent = scenario.start(source=Source.MERGE_QUEUE, can=Abilities(resume=False))
    assert started(scenario.restart()) == []
    assert scenario[agent].state is State.INTERRUPTED


def test_job_that_was_never_prompted_starts_again_on_the_same_charge(scenario):
    agent = scenario.submit()
    (start,) = only(Start, scenario.restart())
    assert (start.agent_id, start.resume, start.prompt) == (agent, None, start.job.prompt)
    assert scenario.engine.status().started_today == 1


def test_recovered_jobs_go_through_the_gate_and_the_pause_in_their_order(scenario):
    running = scenario.start()
    scenario.engine.report_usage("claude", 90, resets_at=NOON_UTC + 60)
    scenario.engine.pause()
    queued = scenario.submit(2)
    assert started(scenario.restart()) + started(scenario.do("resume")) == []
    assert started(scenario.advance(seconds=90)) == [running, *queued]


def test_host_can_open_paused(scenario):
    scenario.start()
    assert started(scenario.restart(paused=True)) == []


def test_error_count_survives(scenario):
    agent = scenario.start(supervisor={"enabled": False})
    for _ in range(9):
        scenario.see(agent, TurnEnded(Outcome.ERROR))
        scenario.advance(minutes=5)
    scenario.restart()
    scenario.see(agent, TurnEnded(Outcome.ERROR), Exited())
    assert scenario[agent].state is State.FAILED


def test_unsent_alerts_come_again_and_a_stuck_agent_stays_parked(scenario):
    agent = scenario.start()
    scenario.climb_to_the_top(agent)
    (alert,) = alerts(scenario.history)
    effects = scenario.restart()
    assert (alerts(effects), started(effects)) == ([alert], [])
    scenario.do("alerts_sent", alert.id)
    assert scenario.restart() == []
    assert scenario[agent].attention


def test_parent_resumes_with_its_helpers_results(scenario):
    parent = scenario.start()
    done, cut_off = scenario.spawn(parent), scenario.spawn(parent)
    scenario.finish(done, "the answer is 42")
    (start,) = only(Start, scenario.restart())
    assert "the answer is 42" in start.prompt
    assert scenario[cut_off].state is State.INTERRUPTED
    scenario.ready(parent)
    assert "host restarted" in scenario.see(parent, TurnEnded())[0].text


def test_closing_parks_and_starts_nothing():
    scenario = Scenario(scheduler={"max_running": 1})
    running, queued = scenario.start(), scenario.submit()
    assert kinds(scenario.do("close") + scenario.see(running, Exited())) == [Stop]
    assert {scenario[running].state, scenario[queued].state} == {State.QUEUED}
    assert kinds(scenario.restart()) == [Start]


def test_ids_are_not_reused(scenario):
    scenario.finish(first := scenario.start())
    scenario.do("forget", first)
    scenario.restart()
    assert scenario.submit() != first


@pytest.mark.parametrize(
    ("records", "message"),
    [({"fleet": {"format": 3}}, "format 3"), ({"agent/a1": {"id": "a1"}}, "'agent/a1' is damaged")],
)
def test_records_that_cannot_be_read_are_refused_by_name(records, message):
    with pytest.raises(StoreError, match=message):
        Engine(Settings(), clock=ManualClock(), records=records)


def test_alerts_are_numbered_so_that_sending_one_leaves_the_next(scenario):
    first, second = (alerts(scenario.do("report_limit", name))[0] for name in ("work", "home"))
    scenario.do("alerts_sent", first.id)
    assert ((first.id, second.id), alerts(scenario.restart())) == ((1, 2), [second])


def test_restart_stops_the_users_idle_agents_and_resumes_a_job_between_turns(scenario):
    mine, backing_off = scenario.start(source=Source.USER), scenario.start()
    attached = scenario.engine.attach(job(), Abilities())
    scenario.see(mine, TurnEnded(Outcome.ERROR))
    scenario.see(backing_off, TurnEnded(Outcome.ERROR))
    assert scenario[attached].job.source is Source.USER
    assert started(scenario.restart() + scenario.advance(seconds=5)) == [backing_off]
    assert {scenario[mine].state, scenario[attached].state} == {State.STOPPED}


def test_job_on_a_cli_that_cannot_resume_starts_again_if_it_was_never_prompted(scenario):
    agent = scenario.start(can=Abilities(resume=False))
    scenario.see(agent, DEAD)
    scenario.advance(seconds=5)
    assert started(scenario.restart()) == [agent]


def test_back_off_that_ran_out_while_the_host_was_off_keeps_the_jobs_place():
    scenario = Scenario(scheduler={"max_running": 1})
    merge = scenario.start(source=Source.MERGE_QUEUE)
    scenario.engine.pause()
    scenario.submit()
    scenario.edit(merge)
    scenario.see(merge, Exited(139))
    assert started(scenario.restart(off_hours=1, paused=False)) == [merge]


def test_queue_keeps_its_order_through_two_restarts(scenario):
    scenario.engine.pause()
    ids = scenario.submit(2)
    scenario.restart()
    ids.append(scenario.submit())
    scenario.restart()
    assert started(scenario.do("resume")) == ids


def test_refund_survives_a_restart(scenario):
    agent = scenario.submit()
    scenario.effects()
    scenario.do("stop", agent)
    scenario.see(agent, Exited(launched=False))
    scenario.restart()
    assert scenario.engine.status().started_today == 0


def test_ended_helpers_take_no_place_after_a_restart():
    scenario = Scenario(helpers={"per_agent": 1})
    parent = scenario.start()
    scenario.finish(scenario.spawn(parent))
    scenario.restart()
    assert scenario[scenario.spawn(parent)].state is State.WORKING


def test_job_that_had_handed_in_is_done_after_a_restart(scenario):
    agent = scenario.start()
    scenario.do("enter", agent)
    scenario.see(agent, TurnEnded())
    assert (started(scenario.restart()), scenario[agent].state) == ([], State.DONE)


def test_task_is_restated_with_care_in_a_conversation_that_may_have_it(scenario):
    scenario.start(prompt="Merge the branch")
    (start,) = only(Start, scenario.restart())
    assert start.prompt.endswith("Do not redo what is already done.\n\nMerge the branch")


@pytest.mark.parametrize(("hours", "name"), [(0, "30-minute"), (5, "5-hour"), (168, "weekly")])
def test_usage_window_that_was_saved_in_hours_still_blocks(hours, name):
    window = {"hours": hours, "percent": 100, "until": NOON_UTC + 600}
    fleet = {"format": 1, "last_number": 0, "paused": False, "day": {}, "outages": []}
    records = {"fleet": fleet | {"accounts": {"claude": {"windows": [window]}}}}
    engine = Engine(Settings(), clock=ManualClock(NOON_UTC), records=records)
    (wait,) = engine.agent(engine.submit(job())).waits
    assert wait.detail == f"claude has used 100 % of its {name} window"
    assert wait.until == window["until"]


def test_opening_paused_holds_that_opening_only(scenario):
    agent = scenario.start()
    assert started(scenario.restart(paused=True)) == []
    assert started(scenario.restart()) == [agent]


def test_pause_outlasts_an_opening_that_was_paused_anyway_until_one_lifts_it(scenario):
    scenario.do("pause")
    agent = scenario.submit()
    assert started(scenario.restart(paused=True) + scenario.restart()) == []
    assert started(scenario.restart(paused=False)) == started(scenario.restart()) == [agent]


def test_switch_that_fails_after_a_message_leaves_the_old_model_on_record(scenario):
    agent = scenario.start()
    for _ in range(2):
        scenario.loop(agent)
        scenario.turn_stops(agent)
    scenario.do("message", agent, "Try the other parser")
    scenario.see(agent, SwitchFailed("no such model"))
    assert only(Start, scenario.restart())[0].model == "sonnet"


def test_job_is_written_once_and_a_tool_call_writes_nothing(scenario):
    agent = scenario.start()
    scenario.edit(agent)
    scenario.engine.observe(agent, ToolCall("read", input="a.py"))
    assert scenario.engine.take_changes() == {}
    scenario.engine.observe(agent, TurnEnded())
    assert list(scenario.engine.take_changes()) == [f"agent/{agent}"]
