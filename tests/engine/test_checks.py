import pytest

from agentvera_core import JobError, Source, State
from agentvera_core.effects import Check, Release, Send, Start, Stop, SwitchModel
from agentvera_core.events import (
    Abilities,
    Checked,
    Exited,
    SwitchFailed,
    TurnEnded,
    TurnStarted,
    Worktree,
    WorktreeReady,
)
from tests.support.scenario import Scenario, alerts, job, kinds, only, started

ONE_SHOT = Abilities(message=False, interrupt=False, switch_model=False, resume=False)


def claim(night, agent):
    (check,) = night.see(agent, TurnEnded(text="All tests pass."))
    assert isinstance(check, Check)
    return check


def answer(night, check, passed, output="1 failed", **fields):
    return night.see(check.agent_id, Checked(check.check_id, passed, output, **fields))


def test_a_job_is_done_only_once_its_check_passes():
    night = Scenario(scheduler={"max_running": 1})
    agent, waiting = night.start(check="pytest"), night.submit()
    check = claim(night, agent)
    assert (check.job.check, check.seconds) == ("pytest", 1800)
    assert (night[agent].state, night[agent].handed_in) == (State.CHECKING, False)
    assert night.advance(minutes=29) == []
    assert kinds(answer(night, check, True)) == [Stop]
    assert started(night.see(agent, Exited())) == [waiting]
    assert (night[agent].checked, night[agent].verdict) == (True, "done, checked")


@pytest.mark.parametrize("supervised", [True, False])
def test_failures_go_back_then_buy_the_hard_model_then_need_a_person(supervised):
    night = Scenario(supervisor={"enabled": supervised})
    agent = night.start(check="pytest")
    (send,) = answer(night, claim(night, agent), False, "x\n" * 50_000 + "test_a failed")
    assert (send.text.endswith("test_a failed"), len(send.text) < 9000) == (True, True)
    assert night[agent].checked is False
    assert kinds(answer(night, claim(night, agent), False)) == [SwitchModel, Send]
    (start,) = only(Start, night.restart())
    assert start.model == "opus"
    night.ready(agent)
    assert kinds(answer(night, claim(night, agent), False)) == [Send]
    effects = answer(night, claim(night, agent), False) + night.see(agent, Exited())
    assert "its check failed 4 times: 1 failed" in alerts(effects)[0].body
    assert (night[agent].verdict, night.engine.status().running) == ("queued, check failing", 0)
    assert [step.finding.evidence for step in night[agent].steps] == ["failed its check 2 times"]

    night.do("message", agent, "The fixture is stale")
    night.ready(agent)
    assert kinds(answer(night, claim(night, agent), False)) == [Send]
    answer(night, claim(night, agent), True)
    night.see(agent, Exited())
    assert night[agent].verdict == "done, checked"


def test_a_pinned_model_stays():
    night = Scenario()
    agent = night.start(check="pytest", model="sonnet")
    for _ in range(2):
        assert kinds(answer(night, claim(night, agent), False)) == [Send]
    assert night[agent].steps[0].obstacle == "it is not on Automatic model"


def test_a_check_that_cannot_start_needs_a_person_at_once():
    night = Scenario()
    agent = night.start(check="pytets")
    effects = answer(night, claim(night, agent), False, "pytets: not found", could_start=False)
    assert (only(Send | SwitchModel, effects), len(alerts(effects))) == ([], 1)
    assert night[agent].attention == "its check could not start: pytets: not found"


def test_a_check_that_is_never_answered_has_failed():
    night = Scenario()
    check = claim(night, agent := night.start(check="pytest"))
    assert kinds(night.advance(minutes=35)) == [Stop]
    answer(night, check, True)
    (start,) = night.see(agent, Exited())
    assert "did not end in time" in start.prompt


@pytest.mark.parametrize("can", [Abilities(), Abilities(resume=False)])
def test_after_a_restart_the_check_runs_again_and_no_agent_does(can):
    night = Scenario()
    old = claim(night, agent := night.start(check="pytest", can=can))
    assert only(Check, night.restart(paused=True)) == []
    (new,) = night.do("resume")
    assert answer(night, old, True) == []
    assert (night[agent].state, night.engine.status().running) == (State.CHECKING, 1)
    assert answer(night, new, True) == [Stop(agent, new.run_id)]
    night.see(agent, Exited())
    assert (night[agent].verdict, night[agent].text) == ("done, checked", "All tests pass.")


def test_a_failure_with_no_process_left_resumes_the_conversation():
    night = Scenario()
    claim(night, agent := night.start(check="pytest"))
    (check,) = only(Check, night.restart())
    answer(night, check, False, "test_a failed")
    (start,) = night.see(agent, Exited())
    assert (start.resume, "test_a failed" in start.prompt) == (f"talk-{agent}", True)


def test_a_stop_during_the_check_is_never_done():
    night = Scenario()
    check = claim(night, agent := night.start(check="pytest"))
    night.do("stop", agent)
    answer(night, check, True)
    night.see(agent, Exited())
    assert (night[agent].state, night[agent].checked) == (State.STOPPED, None)


@pytest.mark.parametrize("event", [Exited(), Exited(9, "killed"), TurnStarted()])
def test_if_the_agent_exits_or_stirs_the_check_begins_again_in_the_same_slot(event):
    night = Scenario(scheduler={"max_running": 1})
    old = claim(night, agent := night.start(check="pytest"))
    night.submit(source=Source.MERGE_QUEUE)
    effects = night.see(agent, event, *[Exited()] * isinstance(event, TurnStarted))
    (new,) = only(Check, effects)
    assert (started(effects), new.run_id != old.run_id) == ([], True)
    assert answer(night, old, True) == []


def test_a_forgotten_server_is_gone_before_the_check():
    night = Scenario()
    agent = night.start(check="pytest")
    night.see(agent, TurnEnded(still_running=["serve"]))
    night.advance(minutes=10)
    assert kinds(night.see(agent, TurnEnded(still_running=["serve"]))) == [Stop]
    assert kinds(night.see(agent, Exited())) == [Check]


@pytest.mark.parametrize(("passed", "state"), [(True, State.DONE), (False, State.FAILED)])
def test_a_one_shot_command_is_checked_and_never_rerun(passed, state):
    night = Scenario()
    agent = night.start(check="pytest", can=ONE_SHOT)
    (check,) = only(Check, night.finish(agent))
    with pytest.raises(JobError, match="takes no messages"):
        night.engine.message(agent, "Hello")
    answer(night, check, passed)
    night.see(agent, Exited())
    assert (night[agent].state, night[agent].checked) == (state, passed)


def test_a_message_during_the_check_voids_its_pass():
    night = Scenario()
    check = claim(night, agent := night.start(check="pytest"))
    assert night.do("message", agent, "Also the docs") == []
    assert answer(night, check, True) == [Send(agent, "Also the docs")]
    assert night[agent].checked is None
    assert claim(night, agent).check_id != check.check_id


def test_an_urgent_message_ends_the_check():
    night = Scenario()
    claim(night, agent := night.start(check="pytest"))
    assert kinds(night.do("message", agent, "Wrong branch!", interrupt=True)) == [Stop]
    assert night.see(agent, Exited())[0].prompt == "Wrong branch!"


def test_nothing_is_committed_after_the_check():
    night = Scenario()
    worktree = Worktree("/w", "/w/src", "oto/a/work", "abc", "/repo/.git")
    night.see(agent := night.start(check="pytest", worktree=True), WorktreeReady(worktree))
    check = claim(night, agent)
    assert (check.folder, check.worktree) == ("/w/src", worktree)
    answer(night, check, True)
    assert night.see(agent, Exited()) == [Release(agent, worktree, commit=False)]


def test_the_hosts_check_is_for_background_jobs_and_may_have_no_opinion():
    night = Scenario()
    night.restart(host_checks=True)
    helper = night.spawn(agent := night.start())
    assert only(Check, night.finish(helper)) == []
    night.do("collect", helper)
    answer(night, claim(night, agent), None)
    night.see(agent, Exited())
    assert night[agent].verdict == "done, unchecked"


def test_a_check_that_could_mean_nothing_is_refused():
    with pytest.raises(JobError, match="always pass"):
        job(check=" ")
    with pytest.raises(JobError, match="background jobs"):
        Scenario().submit(check="pytest", source=Source.USER)


def test_a_hand_over_tells_of_the_failing_check_and_the_helpers():
    night = Scenario()
    agent = night.start(check="pytest")
    answer(night, claim(night, agent), False, "test_a failed")
    night.edit(agent)
    helper = night.spawn(agent, title="Docs")
    (start,) = only(Start, night.see(agent, TurnEnded("context_full"), Exited()))
    assert (start.prompt.count("test_a failed"), f"{helper} (Docs" in start.prompt) == (1, True)


def test_a_switch_for_the_check_that_fails_is_on_record():
    night = Scenario()
    agent = night.start(check="pytest")
    for _ in range(2):
        answer(night, claim(night, agent), False)
    night.see(agent, SwitchFailed("no such model"))
    assert night[agent].steps[0].obstacle == "the switch failed: no such model"


def test_a_message_during_the_check_reaches_a_cli_that_cannot_resume():
    night = Scenario()
    claim(night, agent := night.start(check="pytest", can=Abilities(resume=False)))
    (check,) = only(Check, night.restart())
    assert night.do("message", agent, "Also the docs", interrupt=True) == []
    answer(night, check, True)
    (start,) = night.see(agent, Exited())
    assert (start.takes_over, start.prompt.endswith("Also the docs")) == (True, True)


def test_a_failure_of_a_check_that_the_host_has_dropped_is_forgotten():
    night = Scenario()
    night.restart(host_checks=True)
    answer(night, claim(night, agent := night.start()), False)
    night.restart()
    night.ready(agent)
    night.finish(agent)
    assert (night[agent].state, night[agent].checked) == (State.DONE, None)


def test_what_an_exit_during_the_check_undid_is_listed_once():
    night = Scenario()
    claim(night, agent := night.start(check="pytest"))
    night.see(agent, Exited(undone=("renamed .mcp.json",)))
    assert night[agent].denials == ("renamed .mcp.json",)
