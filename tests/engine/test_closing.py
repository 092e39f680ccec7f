"""What closing the engine does to its jobs and its deadlines."""

from agentvera_core import State
from agentvera_core.effects import Start
from agentvera_core.events import Exited
from tests.support.scenario import NOON_UTC, Scenario, only, started


def test_closing_with_cancel_stops_waiting_jobs_too():
    scenario = Scenario(scheduler={"max_running": 1})
    running, queued = scenario.start(), scenario.submit()
    scenario.do("close", cancel=True)
    scenario.see(running, Exited())
    assert {scenario[running].state, scenario[queued].state} == {State.STOPPED}


def test_closed_engine_asks_for_no_tick_on_behalf_of_its_queue():
    scenario = Scenario(scheduler={"daily_limit": 1})
    scenario.finish(scenario.start())
    scenario.submit()
    assert scenario.engine.next_deadline() == NOON_UTC + 12 * 3600
    scenario.do("close")
    assert scenario.engine.next_deadline() is None


def test_work_reported_while_stopping_is_not_rerun(scenario):
    agent = scenario.start()
    scenario.do("close")
    scenario.edit(agent)
    (start,) = only(Start, scenario.restart())
    assert start.job.prompt not in start.prompt


def test_work_in_an_unknown_conversation_is_not_continued_in_a_new_one(scenario):
    agent = scenario.submit()
    scenario.do("close")
    scenario.edit(agent)
    assert (started(scenario.restart()), scenario[agent].state) == ([], State.INTERRUPTED)
