"""Closing and reopening. A crash is a close that nobody had time for, so both share one path."""

from collections.abc import Sequence
from operator import attrgetter

from ..effects import Notify
from ..status import State
from .agent import Agent
from .lifecycle import Lifecycle
from .world import World

_HELPER_CUT_OFF = "The host restarted while it worked. A message resumes it."


def suspend(lifecycle: Lifecycle, agent: Agent) -> None:
    """End a live agent's run so that the next host takes it up where it was."""
    if agent.state is State.STOPPING:
        return
    # Its prompt may have gone out, and what came of it may not have been saved.
    agent.began |= agent.state is not State.STARTING and not agent.abilities.resume
    is_idle = agent.state is State.IDLE
    if agent.handed_in:
        lifecycle.stop(agent, State.DONE)
    elif agent.parent_id:
        lifecycle.stop(agent, State.INTERRUPTED, _HELPER_CUT_OFF)
    elif agent.attached or (is_idle and not agent.queues):
        lifecycle.stop(agent, State.STOPPED)
    else:
        agent.parked = is_idle and bool(agent.attention) and not agent.hold
        lifecycle.stop(agent, None)


def restore(world: World, lifecycle: Lifecycle, agents: Sequence[Agent]) -> None:
    roster = world.roster
    for agent in agents:
        roster.add(agent)
        if agent.run_id:
            roster.live[agent.id] = agent
            if agent.queues:
                world.scheduler.slots.commit(agent.id)
        if agent.parent_id and not agent.state.ended:
            world.spawn_limits.commit(agent.parent_id, agent.id)
    ended_jobs = (agent for agent in agents if agent.state.ended and not agent.parent_id)
    for job in sorted(ended_jobs, key=attrgetter("since")):
        roster.keep(job)

    stopping = [agent for agent in agents if agent.state is State.STOPPING]
    queued = sorted((a for a in agents if a.state is State.QUEUED), key=attrgetter("ticket"))
    world.last_ticket = queued[-1].ticket if queued else 0
    for agent in list(roster.live.values()):
        suspend(lifecycle, agent)
    for agent in queued:
        if agent.parent_id:
            lifecycle.stop(agent, State.INTERRUPTED, _HELPER_CUT_OFF)
        else:
            lifecycle.join_queue(agent)
    for agent in stopping:
        if agent.run_id:
            lifecycle.ask_to_end(agent)
        lifecycle.settle(agent)
    for agent in agents:
        if agent.awaits_helpers:
            lifecycle.follow_up(agent)
    for alert in world.unsent_alerts:
        world.emit(Notify(alert.agent_id, alert))
