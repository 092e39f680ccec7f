"""A message from the user or from a parent, in whatever state it finds the agent."""

from ..errors import JobError
from ..jobs import check_prompt
from ..status import State
from ..updates import Messaged
from .agent import Agent
from .family import Family
from .lifecycle import Lifecycle
from .world import World

MAX_WAITING_MESSAGES = 100


def deliver(
    world: World, lifecycle: Lifecycle, family: Family, agent: Agent, message: Messaged
) -> None:
    """Raises `JobError` or `Refused` before anything changes."""
    check_prompt(message.text, "message")
    is_resume = agent.state.ended or agent.ending is not None
    parent = world.roster.parent_of(agent)
    if is_resume and not agent.resumable:
        raise JobError(f"Agent {agent.id} has ended, and its conversation cannot be resumed.")
    if agent.run_id and not agent.abilities.message:
        raise JobError(f"Agent {agent.id} runs on {agent.job.agent}, which takes no messages.")
    if len(agent.inbox) >= MAX_WAITING_MESSAGES:
        raise JobError(f"Agent {agent.id} has {len(agent.inbox)} messages waiting, the limit.")
    if is_resume and parent:
        family.check_place(parent, agent.job)
        family.take_place(parent, agent)
    world.tell(message, agent)

    # A stuck turn may never end by itself.
    interrupt = message.interrupt or bool(agent.attention)
    if message.by_parent:
        lifecycle.supervision.steered(agent)
    else:
        lifecycle.supervision.user_stepped_in(agent)
    was_held = agent.parked or agent.hold is not None
    agent.inbox += (message.text,)
    agent.hold, agent.parked, agent.handed_in = None, False, False
    if is_resume:
        agent.ending, agent.errors, agent.failed_launches = None, 0, 0
        agent.text = agent.error = ""

    if agent.state.ended:
        if not parent:
            world.roster.reopen(agent)
        lifecycle.enqueue(agent)
    elif agent.state is State.QUEUED and was_held:
        lifecycle.enqueue(agent)
    elif interrupt:
        lifecycle.interrupt(agent)
    lifecycle.settle(agent)
