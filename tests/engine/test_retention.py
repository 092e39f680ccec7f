"""Which ended jobs and helpers are forgotten, and when."""

import pytest

from agentvera_core import State
from agentvera_core.errors import UnknownAgent
from agentvera_core.events import Exited
from tests.support import engine_limits
from tests.support.scenario import Scenario, drain


def test_ended_job_is_forgotten_after_a_week_and_its_late_events_are_harmless():
    scenario = Scenario()
    scenario.finish(old := scenario.start(key="old"))
    scenario.advance(hours=7 * 24)
    scenario.finish(scenario.start())
    assert scenario[old].state is State.DONE
    scenario.advance(seconds=1)
    scenario.finish(scenario.start())
    with pytest.raises(UnknownAgent, match="forgotten"):
        scenario[old]
    assert (scenario.engine.find("old"), f"agent/{old}" in scenario.records) == (None, False)
    assert scenario.see(old, Exited()) == []


@pytest.mark.parametrize(("seconds_more", "is_kept"), [(0, True), (1, False)])
def test_time_that_an_ended_job_is_kept_is_a_setting(seconds_more, is_kept):
    scenario = Scenario(scheduler={"keep_days": 1})
    scenario.finish(scenario.start(key="old"))
    scenario.advance(hours=24, seconds=seconds_more)
    scenario.finish(scenario.start())
    assert (scenario.engine.find("old") is not None) is is_kept


def test_number_of_ended_jobs_is_bounded(monkeypatch):
    engine_limits.lower_ended_jobs(monkeypatch, 2)
    scenario = Scenario()
    ids = scenario.submit(5)
    drain(scenario, scenario.effects())
    assert [agent.id for agent in scenario.engine.status().agents] == ids[3:]


def test_forgotten_jobs_record_is_deleted_and_its_late_events_are_harmless(scenario):
    scenario.finish(agent := scenario.start())
    assert scenario.do("forget", agent) + scenario.see(agent, Exited()) == []
    assert list(scenario.records) == ["fleet"]


def test_id_of_a_forgotten_job_is_not_given_again_even_if_it_spent_nothing(scenario):
    scenario.do("pause")
    scenario.do("stop", agent := scenario.submit())
    scenario.do("forget", agent)
    scenario.restart()
    assert scenario.submit() != agent


def test_reopened_job_is_not_forgotten_while_it_works(scenario, monkeypatch):
    engine_limits.lower_ended_jobs(monkeypatch, 1)
    scenario.finish(reopened := scenario.start())
    scenario.do("message", reopened, "One more thing")
    scenario.finish(scenario.start())
    assert (scenario[reopened].state, scenario[reopened].handed_in) == (State.STARTING, False)


def test_restart_forgets_no_waiting_job_and_the_oldest_ended_one_first(monkeypatch):
    engine_limits.lower_ended_jobs(monkeypatch, 2)
    scenario = Scenario()
    slow, quick = scenario.start(), scenario.start()
    scenario.finish(quick)
    scenario.advance(minutes=1)
    scenario.finish(slow)
    scenario.engine.pause()
    waiting, cancelled = scenario.submit(2)
    scenario.restart()
    scenario.do("stop", cancelled)
    assert [agent.id for agent in scenario.engine.status().agents] == [slow, waiting, cancelled]


def test_oldest_helper_is_not_forgotten_while_it_works():
    scenario = Scenario(helpers={"lifetime": 200})
    parent = scenario.start()
    working = scenario.spawn(parent)
    for _ in range(engine_limits.MAX_HELPERS_KEPT):
        scenario.finish(scenario.spawn(parent))
    assert scenario[parent].helpers[0].id == working


def test_forgetting_the_newest_job_of_a_key_uncovers_the_one_before(scenario):
    scenario.finish(first := scenario.start(key="nightly"))
    scenario.finish(second := scenario.start(key="nightly"))
    scenario.do("forget", second)
    assert scenario.engine.find("nightly").id == first
