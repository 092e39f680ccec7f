"""Long queues, many accounts and long texts: what they must not cost."""

import json
from functools import partial

import pytest

from agentvera_core import ConfigError, Engine, JobError, Settings, State
from agentvera_core.engine import refusals, roster
from agentvera_core.events import Checkout, Exited, PermissionAsked, Said, Started, TurnEnded
from agentvera_core.testing import ManualClock
from tests.support.scenario import Scenario, job, started
from tests.support.steps import counting_steps

FEW, MANY = 30, 600
OTHER_SETTINGS = Settings.from_mapping({"scheduler": {"model": "hard"}, "budget": {"job_usd": 1}})
QUEUES = {
    "plain": lambda engine, index: engine.submit(job()),
    "in one checkout": lambda engine, index: engine.submit(job(), checkout=Checkout("/r", "main")),
    "each after the last": lambda engine, i: engine.submit(job(after=f"a{i}" if i else ())),
}


def run_first_job(engine):
    engine.resume()
    for event in Started(), TurnEnded(), Exited():
        engine.observe("a1", event)


def block_and_clear(engine, clock):
    engine.report_limit("claude")
    engine.resume()
    clock.advance(301)
    engine.tick()
    engine.clear_usage("claude")


CALLS = {
    "a limited status": lambda engine: engine.status(limit=10),
    "a status by state": lambda engine: engine.status(states=["working", "done"]),
    "a status of those in need": lambda engine: engine.status(attention=True),
    "configure": lambda engine: engine.configure(OTHER_SETTINGS),
    "what is in use": lambda engine: (engine.folders_in_use(), engine.bases_in_use()),
    "meeting the daily limit": run_first_job,
}


def steps_of(engine, call):
    engine.take_changes()
    with counting_steps() as steps:
        call(engine)
        engine.take_changes()
    return steps.count


@pytest.mark.parametrize("add", QUEUES.values(), ids=QUEUES)
def test_no_call_walks_the_queue(add):
    def costs(count):
        settings = Settings.from_mapping({"scheduler": {"daily_limit": 2}})
        engine = Engine(settings, clock=(clock := ManualClock()), paused=True)
        for index in range(count):
            add(engine, index)
        last = {"a blocked account": partial(block_and_clear, clock=clock), "close": Engine.close}
        return {name: steps_of(engine, call) for name, call in (CALLS | last).items()}

    few, many = costs(FEW), costs(MANY)
    assert [name for name in few if many[name] > few[name] + 50] == []


@pytest.mark.parametrize("held_by", ["usage", "the daily limit"])
def test_admission_and_its_records_do_not_depend_on_the_number_of_accounts(held_by):
    def costs(count):
        settings = Settings.from_mapping({"scheduler": {"daily_limit": 1}})
        engine = Engine(settings, clock=ManualClock())
        for index in range(count):
            engine.report_usage(f"team-{index}", 99 if held_by == "usage" else 1)
            engine.submit(job(account=f"team-{index}"))
        steps = steps_of(engine, lambda _: engine.submit(job(account="team-5")))
        steps += steps_of(engine, lambda _: engine.report_usage("team-5", 98))
        engine.report_usage("team-5", 2)
        return steps, len(json.dumps(engine.take_changes()))

    (few_steps, few_bytes), (many_steps, many_bytes) = costs(FEW), costs(MANY)
    assert many_steps <= few_steps + 50
    assert many_bytes == few_bytes


def test_limit_takes_those_in_need_then_the_running_then_the_queue_then_the_latest_ended():
    scenario = Scenario(scheduler={"max_running": 2})
    scenario.finish(first := scenario.start())
    scenario.advance(seconds=1)
    scenario.finish(second := scenario.start())
    working, asking = scenario.start(), scenario.start()
    scenario.see(scenario.spawn(asking), PermissionAsked("1", name="Bash", input="make"))
    last, front = scenario.submit(), scenario.submit(source="merge_queue")
    status, order = scenario.engine.status, [asking, working, front, last, second, first]

    whole = status()
    assert whole.counts == {State.DONE: 2, State.WORKING: 2, State.QUEUED: 2}
    for limit in (*range(8), 10**30):
        some = status(limit=limit)
        assert some.agents == tuple(each for each in whole.agents if each.id in order[:limit])
        assert some.counts == whole.counts
    assert [each.id for each in status(attention=True).agents] == [asking]
    assert [(a.id, a.jobs_ahead) for a in status(states="queued").agents] == [(last, 1), (front, 0)]
    assert [each.id for each in status(states=[State.DONE], limit=1).agents] == [second]
    assert [a for part in scenario.engine.status_in_parts() for a in part] == list(whole.agents)


@pytest.mark.parametrize("wanted", [{"limit": -1}, {"limit": "5"}, {"states": ["runing"]}])
def test_bad_selection_is_refused_by_name(scenario, wanted):
    with pytest.raises(ConfigError, match=next(iter(wanted))):
        scenario.engine.status(**wanted)


def test_long_texts_are_written_once_read_back_whole_and_deleted_with_their_job(scenario):
    prompt, message, answer = (f"{word} " * 5000 for word in ("prompt", "message", "answer"))
    written, take_changes = [], scenario.engine.take_changes
    scenario.engine.take_changes = lambda: written.append(take_changes()) or written[-1]
    agent_id = scenario.start(prompt=prompt, fallback={"agent": "codex"})
    scenario.do("message", agent_id, message)
    scenario.do("set_budget", agent_id, {"minutes": 60})
    scenario.see(agent_id, Said("Looking."), TurnEnded(text=answer))
    scenario.do("report_limit", "claude", resets_at=scenario.clock.now() + 86400)
    assert [json.dumps(written).count(text) for text in (prompt, message, answer)] == [1, 1, 1]

    [start] = [each for each in scenario.restart() if started([each])]
    assert (start.job.agent, scenario[agent_id].text) == ("codex", answer)
    assert start.prompt.startswith(prompt)
    assert start.prompt.endswith(message)
    scenario.do("stop", agent_id)
    scenario.see(agent_id, Exited())
    scenario.do("forget", agent_id)
    assert [key for key in scenario.records if key.startswith("text/")] == []


def test_queue_mail_and_ended_jobs_are_bounded_by_size(scenario, monkeypatch):
    monkeypatch.setattr(refusals, "MAX_UNFINISHED_BYTES", 25_000)
    monkeypatch.setattr(refusals, "MAX_WAITING_CHARS", 25_000)
    monkeypatch.setattr(roster, "MAX_ENDED_BYTES", 25_000)
    scenario.do("pause")
    ids = [*scenario.submit(2, prompt="x" * 10_000), scenario.submit(data=["x" * 10_000])]
    with pytest.raises(JobError, match="25,000 bytes of prompts"):
        scenario.submit()
    scenario.do("message", ids[0], "x" * 20_000)
    with pytest.raises(JobError, match="25,000 characters"):
        scenario.do("message", ids[0], "x" * 6000)

    for agent_id in ids:
        scenario.do("stop", agent_id)
    room = scenario.submit()
    assert [agent.id for agent in scenario.engine.status().agents] == [*ids[1:], room]
