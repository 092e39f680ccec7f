"""Which step of the ladder a stuck agent can take, and who hears of it."""

import attrs

from ..decisions import Action, Finding, Rule, Step
from ..escalation import stuck_alert
from ..status import State
from ..tiers import AUTOMATIC, Tier
from .agent import Agent
from .fleet import Fleet


def climb(fleet: Fleet, agent: Agent, finding: Finding) -> Action | None:
    """The step to take, or None if the user has already been alerted in this episode."""
    redirect = obstacle_to_redirect(agent)
    switch = obstacle_to_switch(fleet, agent) or redirect
    return _climb(fleet, agent, finding, {Action.REDIRECT: redirect, Action.SWITCH_MODEL: switch})


def give_up(fleet: Fleet, agent: Agent, why: str) -> None:
    """The last step failed. The agent is out of reach or on its old model: alert a person."""
    if agent.watch.rung:  # or else the user has stepped in since, and there is no step to fail
        _climb(fleet, agent, why, dict.fromkeys((Action.REDIRECT, Action.SWITCH_MODEL), why))
        agent.watch.call_for_attention(why, fleet.clock.awake())


def switch_for_check(fleet: Fleet, agent: Agent) -> bool:
    """Whether an agent whose check keeps failing can move to the hard model. It is on record."""
    obstacle = obstacle_to_switch(fleet, agent)
    finding = Finding(Rule.CHECK, f"failed its check {agent.claim.failed_checks} times")
    step = Step(Action.SWITCH_MODEL, finding, fleet.clock.now(), obstacle)
    agent.claim.note_step(step)
    fleet.outbox.tell(step, agent)
    return not obstacle


def switch_failed(fleet: Fleet, agent: Agent, why: str) -> None:
    """It is the ladder's switch if the ladder has begun, and otherwise a failed check's."""
    if agent.claim.step and not agent.watch.rung:
        agent.claim.note_step(step := attrs.evolve(agent.claim.step, obstacle=why))
        fleet.outbox.tell(step, agent)
    give_up(fleet, agent, why)


def obstacle_to_redirect(agent: Agent) -> str:
    if not agent.conversation.abilities.message:
        return "its CLI takes no messages"
    if not agent.conversation.abilities.interrupt and agent.state is not State.IDLE:
        return "its CLI cannot be interrupted"
    return ""


def obstacle_to_switch(fleet: Fleet, agent: Agent) -> str:
    hard_model = fleet.settings.model_for(agent.job.agent, Tier.HARD)
    if agent.wanted_model(fleet.settings) != AUTOMATIC:
        return "it is not on Automatic model"
    if agent.model.tier is Tier.HARD or (hard_model and hard_model == agent.model.name):
        return "it is already on the hard model"
    if limit := fleet.accounts.limit_on_model(agent, hard_model):
        return limit.detail
    return "" if agent.conversation.abilities.switch_model else "its CLI cannot switch models"


def _climb(
    fleet: Fleet, agent: Agent, why: Finding | str, obstacles: dict[Action, str]
) -> Action | None:
    watch, before = agent.watch, agent.watch.steps
    action = watch.climb(why, obstacles, fleet.clock)
    for step in watch.steps:
        if not any(step is earlier for earlier in before):
            fleet.outbox.tell(step, agent)
    if action is Action.NOTIFY:
        fleet.outbox.alert(stuck_alert(agent.label, watch.steps[-watch.rung :]), agent)
    return action
