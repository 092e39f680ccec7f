"""A message to an agent arrives once, whatever the agent is doing."""

import pytest

from agentvera_core import State
from agentvera_core.decisions import Action
from agentvera_core.effects import Interrupt, Send, Start
from agentvera_core.errors import JobError
from agentvera_core.events import Abilities, Exited, Outcome, TurnEnded
from tests.support.scenario import kinds, only, started


def test_waiting_messages_arrive_together_up_to_a_hundred(scenario):
    agent = scenario.start()
    for number in range(100):
        scenario.do("message", agent, str(number))
    with pytest.raises(JobError, match="100 messages waiting"):
        scenario.do("message", agent, "one more")
    assert scenario.see(agent, TurnEnded())[0].text.split() == [str(n) for n in range(100)]


def test_message_is_not_lost_to_a_redirect_nor_sent_again_once_acted_on(scenario):
    agent = scenario.start()
    scenario.do("message", agent, "Use tabs")
    scenario.loop(agent)
    assert scenario.turn_stops(agent)[0].text.startswith("Use tabs\n\nThe supervisor")
    scenario.edit(agent)
    assert "tabs" not in only(Start, scenario.restart())[0].prompt


def test_parents_message_interrupts_on_request_and_leaves_the_ladder(scenario):
    helper = scenario.spawn(scenario.start())
    scenario.loop(helper)
    scenario.turn_stops(helper)
    assert kinds(scenario.do("message", helper, "Hurry", interrupt=True, by_parent=True)) == [
        Interrupt
    ]
    scenario.turn_stops(helper)
    scenario.loop(helper)
    assert scenario[helper].steps[-1].action is Action.SWITCH_MODEL


def test_message_keeps_a_waiting_jobs_place(scenario):
    scenario.engine.pause()
    ids = scenario.submit(2)
    scenario.do("message", ids[0], "Use tabs")
    assert started(scenario.do("resume")) == ids


def test_message_calls_off_a_stop_that_is_under_way(scenario):
    agent = scenario.start()
    scenario.do("stop", agent)
    scenario.do("message", agent, "Carry on after all")
    assert started(scenario.see(agent, Exited())) == [agent]


def test_message_sent_as_the_process_exits_is_not_lost(scenario):
    agent = scenario.start()
    scenario.do("message", agent, "Use tabs")
    scenario.see(agent, TurnEnded())
    (start,) = scenario.see(agent, Exited())
    assert start.prompt == "Use tabs"
    scenario.see(agent, Exited())
    assert scenario[agent].state is State.DONE


@pytest.mark.parametrize(("resume", "state"), [(True, State.STARTING), (False, State.INTERRUPTED)])
@pytest.mark.parametrize("ending", [[TurnEnded(), Exited()], [Exited()]])
def test_job_with_a_message_that_its_cli_cannot_take_is_not_done(scenario, ending, resume, state):
    agent = scenario.submit()
    scenario.do("message", agent, "Use tabs")
    scenario.ready(agent, Abilities(message=False, resume=resume))
    prompts = [start.prompt for start in scenario.see(agent, *ending) if isinstance(start, Start)]
    assert (scenario[agent].state, prompts) == (state, ["Use tabs"] * resume)


def test_message_cuts_an_idle_agents_back_off_short(scenario):
    agent = scenario.start()
    scenario.see(agent, TurnEnded(Outcome.ERROR))
    assert kinds(scenario.do("message", agent, "Try the other endpoint")) == [Send]
