"""A run's start and exit, with its events late, lost or malformed."""

import pytest

from agentvera_core import Engine, JobError, Settings, Source, State
from agentvera_core.effects import Interrupt, Start, Stop
from agentvera_core.errors import UnknownAgent
from agentvera_core.events import (
    Abilities,
    Exited,
    FilesChanged,
    Outcome,
    Said,
    Started,
    ToolCall,
    TurnEnded,
    TurnStarted,
)
from agentvera_core.testing import ManualClock
from tests.support.scenario import Scenario, job, only, started


def test_start_says_who_gets_helper_tools_and_who_is_supervised(scenario):
    scenario.engine.spawn(parent := scenario.submit(), job())
    scenario.submit(source=Source.USER)
    scenario.configure("supervisor", watch="all")
    scenario.configure("helpers", enabled=False)
    scenario.submit(source=Source.USER)
    scenario.effects()
    assert [(s.parent_id, s.helper_tools, s.supervised) for s in only(Start, scenario.history)] == [
        (None, True, True),
        (parent, False, True),
        (None, True, False),
        (None, False, True),
    ]


def test_run_ids_carry_the_hosts_prefix():
    engine = Engine(Settings(), clock=ManualClock(), run_prefix="host-")
    engine.submit(job())
    assert engine.take_effects()[0].run_id == "host-a1-1"


def test_look_at_the_folder_does_not_make_a_starting_agent_ready(scenario):
    scenario.see(agent := scenario.submit(), FilesChanged("first"))
    assert scenario[agent].state is State.STARTING
    scenario.see(agent, Said("Hello."))
    assert scenario[agent].state is State.WORKING


def test_late_started_still_names_the_conversation(scenario):
    agent = scenario.submit()
    scenario.edit(agent)
    scenario.see(agent, Started("the-real-one"))
    assert only(Start, scenario.restart())[0].resume == "the-real-one"


def test_late_started_still_says_what_the_cli_cannot_do(scenario):
    agent = scenario.submit()
    scenario.see(agent, TurnStarted(), Started(abilities=Abilities(resume=False)))
    scenario.edit(agent)
    assert (started(scenario.restart()), scenario[agent].state) == ([], State.INTERRUPTED)


def test_lost_started_leaves_the_abilities_of_the_last_run(scenario):
    agent = scenario.start(can=Abilities(interrupt=False))
    scenario.restart()
    assert only(Interrupt, scenario.loop(agent)) == []


def test_started_does_not_widen_an_attached_agents_abilities(scenario):
    mine = scenario.engine.attach(job(), Abilities(interrupt=False))
    scenario.see(mine, Started(), TurnStarted())
    assert scenario.do("message", mine, "Stop that", interrupt=True) == []


def test_users_agent_that_exits_between_turns_is_done_and_a_job_that_owes_a_turn_is_not(scenario):
    mine, agent = scenario.start(source=Source.USER), scenario.start()
    for each in (mine, agent):
        scenario.edit(each)
        scenario.see(each, TurnEnded(Outcome.ERROR), Exited())
    assert (scenario[mine].state, scenario[agent].state) == (State.DONE, State.QUEUED)


@pytest.mark.parametrize("kind", ["shell", "edit", "read", "other"])
def test_call_of_which_nothing_is_known_is_taken_as_empty(kind):
    scenario = Scenario()
    agent = scenario.start()
    assert scenario.see(agent, ToolCall(kind, None, None, None, None, None)) == []


def test_unknown_kind_of_call_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match="one of shell, edit, read, other; got 'bash'"):
        ToolCall("bash")


def test_callers_mistakes_raise():
    scenario = Scenario()
    with pytest.raises(UnknownAgent, match="does not exist"):
        scenario.see("a1", Started())
    with pytest.raises(TypeError, match="events"):
        scenario.see(scenario.submit(), "started")
    with pytest.raises(JobError, match="Expected a Job"):
        scenario.engine.submit("Fix it")


@pytest.mark.parametrize("looks", [False, True])
def test_asking_for_the_next_deadline_does_not_change_the_order_of_equal_ones(looks):
    night = Scenario()
    first, second = night.start(), night.start()
    for agent_id in (first, second):
        night.do("message", agent_id, "Wait", interrupt=True)
    night.turn_stops(first)
    if looks:
        night.engine.next_deadline()
    night.do("message", first, "Wait again", interrupt=True)
    assert [stop.agent_id for stop in only(Stop, night.advance(seconds=30))] == [second, first]
