import json
import re
import sys
from typing import get_args
from unittest import mock

import anyio
import attrs
import pytest

from agentvera_core import ConfigError, Job, Orchestrator, Rating, Settings, State, Step, Tier
from agentvera_core import events as e
from agentvera_core import updates as u
from agentvera_core.adapters import LocalAgents, SqliteStore
from agentvera_core.effects import Answer, Check, Interrupt, Notify, Send, Start, SwitchModel
from agentvera_core.recording import Recorder
from agentvera_core.recording.runs import read_runs
from agentvera_core.replay import replay
from agentvera_core.replay.comparison import Summary
from agentvera_core.replay.differences import decisions, differences
from agentvera_core.replay.player import play
from agentvera_core.testing import SCRIPTED, FakeNotifier, script
from examples import sample_night
from tests.support.git import make_repo
from tests.support.nights import (
    Night,
    assert_replays_exactly,
    at,
    findings,
    random_night,
    times,
    what_if,
)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    sample_night.record(path := tmp_path_factory.mktemp("sample") / "night.jsonl")
    return path


# Under its own settings


def test_random_nights_with_every_kind_of_input_replay_exactly(tmp_path):
    seen = set()
    for seed in range(12):
        for history in random_night(tmp_path / str(seed), seed):
            real, replayed = decisions(history), play(history)
            assert decisions(replayed)[: len(real)] == real, f"seed {seed}"
            assert differences(history, replayed) == []
            seen |= {type(update.what) for update in history}
    assert seen >= {*get_args(u.Request), Check, e.Checked, e.BackgroundEnded, e.Spent, u.Moved}


def test_sample_night_replays_update_for_update(sample):
    [history] = read_runs(sample)

    def without_readings(updates):  # the replay reports them as the account's
        return [
            each for each in updates if not isinstance(each.what, e.UsageRead | u.UsageReported)
        ]

    assert without_readings(play(history)) == without_readings(history)


def test_decisions_are_made_again_and_not_copied(sample):
    [history] = read_runs(sample)
    copied = Start | Send | Interrupt | SwitchModel | Notify | Step | u.HandedIn
    stripped = [update for update in history if not isinstance(update.what, copied)]
    assert decisions(play(stripped)) == decisions(history) != decisions(stripped)


@pytest.mark.anyio
async def test_real_orchestrator_with_real_processes_replays_exactly(tmp_path, path):
    repo = make_repo(tmp_path / "repo")
    settings = Settings.from_mapping(
        {
            "scheduler": {"max_running": 2},
            "supervisor": {"repeat_count": 3},
        }
    )
    helper = {"prompt": script({"write": "h.txt", "text": "h"}, {"say": "Hi."}), "worktree": True}
    scripts = [
        [{"loop": [{"shell": "false"}], "until": "switch"}, {"shell": "true"}],
        [{"helper": "spawn_agent", "args": helper}, {"helper": "wait_agent", "args": {}}],
        [{"shell": "true"}, {"limit": True, "resets_in": 1}, {"usage": 5, "resets_in": 60}],
    ]
    stall = [{"shell": "true"}, {"sleep": 60}, {"shell": "ls"}]

    def host(recorder):
        return Orchestrator(
            settings,
            process=LocalAgents(SCRIPTED, environment=agent_environment(tmp_path)),
            store=SqliteStore(tmp_path / "state.db"),
            notifier=FakeNotifier(),
            approve=lambda agent, request: True,
            listener=recorder,
        )

    def job(steps, **fields):
        return Job(script(*steps), source="automation", agent="scripted", cwd=repo, **fields)

    async def end_the_limit(fleet):
        """If its reset had passed when the host heard of it, it would last five minutes."""
        with fleet.updates() as updates:
            async for update in updates:
                if isinstance(update.what, e.TurnEnded) and update.what.resets_at:
                    break
        await anyio.sleep(2)
        await fleet.clear_usage("scripted")

    with Recorder(path) as recorder:
        async with host(recorder) as fleet, anyio.create_task_group() as tasks:
            tasks.start_soon(end_the_limit, fleet)
            jobs = [job(stall, supervisor={"idle_minutes": 0.01}), *map(job, scripts)]
            mends = [{"say": "It passes."}, {"end_turn": True}, {"write": "ok"}, {"say": "Now."}]
            jobs += [job(mends, access="full", worktree=True, check="test -f ok", key="first")]
            jobs += [job([{"say": "Next."}], after="first")]
            for agent_id in [await fleet.submit(each) for each in jobs]:
                await fleet.wait(agent_id)
            with fleet.updates() as updates:
                last = await fleet.submit(job(stall))
                while not isinstance((await anext(updates)).what, e.ToolCall):
                    await anyio.lowlevel.checkpoint()
    with Recorder(path) as recorder:
        async with host(recorder) as fleet:
            assert (await fleet.wait(last)).state is State.DONE

    [history] = read_runs(path)
    seen = {type(update.what) for update in history}
    assert seen >= {Interrupt, SwitchModel, Answer, u.Ticked, u.Collected, e.WorktreeReleased}
    results = [each.what.passed for each in history if isinstance(each.what, e.Checked)]
    assert results == [False, True]
    assert decisions(play(history)) == decisions(history)


def agent_environment(home):
    return {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin", "HOME": str(home), "TMPDIR": str(home)}


def test_hosts_own_rater_is_replayed(path):
    night = Night(path, options={"rater": lambda prompt: Rating(Tier.HARD, ("always",))})
    night.finish(night.start())
    [history] = night.recorded()
    assert_replays_exactly(history)
    assert Summary.of(what_if(history, "scheduler", max_running=1)).models == {"a1": "opus"}


def test_recording_that_begins_on_a_store_replays_its_queue(tmp_path, path):
    before = Night(tmp_path / "before", scheduler={"max_running": 1})
    before.do("pause")
    before.submit(2)
    before.effects()
    night = Night(path, records=before.records, scheduler={"max_running": 1})
    night.do("resume")
    for agent_id in ("a1", "a2"):
        night.ready(agent_id)
        night.work([agent_id], 10)
        night.finish(agent_id)
    [history] = night.recorded()
    assert_replays_exactly(history)
    assert times(history, Start) == [("a1", 0), ("a2", 10)]
    assert times(what_if(history, "scheduler", max_running=2), Start) == [("a1", 0), ("a2", 0)]


@pytest.mark.parametrize("seconds_early", [1, 2, 3, 4])
def test_a_host_that_is_held_up_during_a_tick_replays_exactly(path, seconds_early):
    night = Night(path)
    agent_id = night.start()
    night.clock.advance(20 * 60 - seconds_early)
    read = night.clock.awake

    def read_slowly():
        night.clock.advance(1)
        return read()

    with mock.patch.object(night.clock, "awake", read_slowly):
        night.engine.tick()
    night.edit(agent_id)
    night.finish(agent_id)
    [history] = night.recorded()
    assert_replays_exactly(history)


def test_restored_agent_that_is_revived_later_keeps_its_replies(tmp_path, path):
    before = Night(tmp_path / "before")
    parent = before.start(source="user")
    before.finish(helper := before.spawn(parent))
    before.finish(parent)
    before.do("stop", parent)
    before.see(parent, e.Exited())
    night = Night(path, records=before.records)
    night.advance(minutes=1)
    night.do("message", parent, "Go on")
    night.ready(parent)
    night.do("message", helper, "More", by_parent=True)
    night.do("stop", helper)
    night.advance(minutes=5)
    night.see(helper, e.Exited())
    [history] = night.recorded()
    assert_replays_exactly(history)


@pytest.mark.parametrize("lost", ["nothing", "the last save", "everything"])
def test_restart_begins_a_new_history_only_if_records_were_lost(path, lost):
    night = Night(path)
    night.finish(night.start())
    older = dict(night.records)
    night.finish(night.start())
    night.reopen({"nothing": night.records, "the last save": older, "everything": {}}[lost])
    night.finish(night.start())
    histories = night.recorded()
    assert len(histories) == (1 if lost == "nothing" else 2)
    for history in histories:
        assert_replays_exactly(history)


def test_a_hosts_own_records_do_not_begin_a_new_history(path):
    night = Night(path, records={"host/notes": {"count": 1}})
    night.finish(night.start())
    night.reopen(night.records | {"host/notes": {"count": 2}})
    assert len(night.recorded()) == 1


def test_a_run_that_did_nothing_is_left_out_unless_it_is_the_only_one(path):
    night = Night(path)
    assert len(replay(path)) == 1
    night.finish(night.start())
    night.reopen({})
    assert len(night.recorded()) == 2
    [run] = replay(path)
    assert run.to_mapping()["decisions"] > 0


def test_what_a_killed_hosts_agents_would_have_done_next_is_no_difference(path):
    night = Night(path)
    night.finish(night.start())
    night.work([night.start()], minutes=1)
    night.start()
    [history] = night.recorded()
    history[-1] = attrs.evolve(history[-1], at=history[-1].at + 0.001)  # as a real clock moves
    assert differences(history, play(history)) == []


# Under other settings


@pytest.mark.parametrize("change", [{"max_running": 1}, {"max_running": 6}, {"daily_limit": 5}])
def test_prediction_is_what_the_same_agents_really_do(tmp_path, monkeypatch, change):
    # The readings of one night do not hold for another, so these agents use nothing up.
    monkeypatch.setattr(sample_night, "PERCENT_PER_CALL", {"claude": 0, "codex": 0})
    for name, settings in (("seen", {}), ("truth", change)):
        sample_night.record(tmp_path / name, **settings)
    [seen], [truth] = read_runs(tmp_path / "seen"), read_runs(tmp_path / "truth")
    night_ends = truth[-1].at

    def starts(updates):
        made = (each for each in updates if isinstance(each.what, Start) and each.at < night_ends)
        return [(each.what.job.prompt, each.at) for each in made]

    real = [(prompt, pytest.approx(at, abs=2)) for prompt, at in starts(truth)]
    assert starts(what_if(seen, "scheduler", **change)) == real
    assert starts(seen) != real


def test_alarm_goes_only_past_the_repeats_that_were_seen(path):
    night = Night(path)
    agent = night.start()
    night.shell(agent, times=5)
    night.turn_stops(agent)
    night.shell(agent, times=2)
    night.edit(agent)
    night.finish(agent)
    [history] = night.recorded()
    for count, alarms in ((7, 1), (8, 0)):
        result = Summary.of(what_if(history, "supervisor", repeat_count=count))
        assert (len(result.alarms), result.verdicts[agent].state) == (alarms, State.DONE)


def test_new_alarm_comes_at_a_deadline_that_the_host_never_had(path):
    night = Night(path)
    agent = night.start()
    night.advance(minutes=15)
    night.edit(agent)
    night.finish(agent)
    [history] = night.recorded()
    assert times(what_if(history, "supervisor", idle_minutes=16), Step) == []
    replayed = what_if(history, "supervisor", idle_minutes=10)
    assert times(replayed, Step) == [(agent, 10)]
    assert times(replayed, u.HandedIn) == [(agent, 15)]


def test_restart_cuts_into_other_work_when_there_are_fewer_slots(path):
    night = Night(path)
    first, second = night.start(), night.start()
    night.work([first, second], 10)
    night.finish(first), night.finish(second)
    night.advance(minutes=5)
    night.do("close")
    night.reopen(night.records, off_hours=1)
    [history] = night.recorded()
    replayed = what_if(history, "scheduler", max_running=1)
    assert times(replayed, Start) == [(first, 0), (second, 10), (second, 75)]
    assert times(replayed, u.HandedIn) == [(first, 10), (second, 80)]


def test_limit_that_has_reset_by_then_is_not_hit(path):
    night = Night(path)
    long, limited = night.start(), night.start()
    night.edit(limited)
    night.see(limited, e.TurnEnded("limit", resets_at=at(10)), e.Exited())
    night.work([long], 10)
    night.ready(limited)
    night.work([long, limited], 5)
    night.finish(long), night.finish(limited)
    [history] = night.recorded()
    assert_replays_exactly(history)
    replayed = what_if(history, "scheduler", max_running=1)
    assert times(replayed, Start) == [(long, 0), (limited, 15)]
    assert times(replayed, u.HandedIn) == [(long, 15), (limited, 20)]


def test_job_that_never_ran_takes_the_median_time_and_the_report_says_so(path):
    night = Night(path, scheduler={"daily_limit": 1})
    first, second = night.start(), night.submit()
    night.work([first], 45)
    night.finish(first)
    night.do("close")
    [history] = night.recorded()
    replayed = what_if(history, "scheduler", daily_limit=2)
    assert times(replayed, u.HandedIn) == [(first, 45), (second, 45)]
    assert times(replayed, Step) == []
    report = findings(path, scheduler={"daily_limit": 2})
    assert "The queue drains at 12:00:00, not 00:00:01." in report
    assert "as long as the median finished one: a2." in report


def test_helper_past_a_lower_limit_never_runs(sample):
    report = findings(sample, helpers={"per_agent": 1})
    assert report.count('"Add a failing test for it" never runs') == 2
    assert '"Read the logs and list the suspects" never runs' not in report


# The findings


def test_report_compares_in_sentences_and_says_what_it_assumes(sample):
    report = findings(sample, supervisor={"repeat_count": 8}, scheduler={"max_running": 6})
    assert "recorded decisions again." in report
    assert "With supervisor.repeat_count = 8, scheduler.max_running = 6:" in report
    assert "The queue drains at 02:26, not 04:15." in report
    assert "2 alarms are gone:" in report
    assert "This assumes that:" in report


def test_report_warns_when_the_engine_no_longer_decides_as_recorded(sample, path):
    path.write_text(sample.read_text().replace('"repeat_count": 5', '"repeat_count": 4'))
    report = findings(path)
    assert "Take care: under its own settings, only the first" in report
    assert "a1: now also redirected" in report
    assert "22:31 a1: no longer redirected" in report


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"max_runing": 6}, "Did you mean 'max_running'?"), ({"max_running": 60}, "1 to 12; got 60")],
)
def test_bad_settings_name_their_cause(sample, change, complaint):
    with pytest.raises(ConfigError, match=re.escape(complaint)):
        replay(sample, {"scheduler": change})


def test_findings_are_also_data(sample):
    [unchanged], [changed] = replay(sample), replay(sample, {"scheduler": {"max_running": 6}})
    assert unchanged.to_mapping()["after"] is None
    data = json.loads(json.dumps(changed.to_mapping()))
    assert (data["matching"], data["differences"]) == (data["decisions"], [])
    assert data["after"]["seconds_waited"] < data["before"]["seconds_waited"]
    assert data["before"]["verdicts"]["a1"] == "done, checked"
    assert data["text"] == str(changed)
