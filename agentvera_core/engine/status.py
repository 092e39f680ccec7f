"""Snapshots of the engine's state."""

from ..decisions import Reason, Wait
from ..status import AgentStatus, FleetStatus, State
from ..text import excerpt
from .agent import Agent
from .world import World

_PARKED = Wait(Reason.ATTENTION, "parked until the user messages it")


def waits_of(world: World, agent: Agent) -> tuple[Wait, ...]:
    own = (_PARKED,) if agent.parked else (agent.hold,) if agent.hold else ()
    if agent.state is State.QUEUED and agent.queues:
        return own + world.scheduler.waits(agent.lane, agent.charged)
    return own


def agent_status(world: World, agent: Agent, jobs_ahead: int | None = None) -> AgentStatus:
    return AgentStatus(
        id=agent.id,
        job=agent.job,
        state=agent.state,
        submitted_at=agent.submitted_at,
        since=agent.since,
        parent_id=agent.parent_id,
        text=agent.text,
        last_output=excerpt(agent.latest_output) if agent.latest_output else agent.last_output,
        error=agent.error,
        handed_in=agent.handed_in,
        tier=agent.tier,
        model=agent.model or agent.turn_model,
        rating=agent.rating,
        conversation=agent.conversation,
        waits=waits_of(world, agent),
        jobs_ahead=jobs_ahead,
        attention=agent.needs,
        approvals=tuple(request for request, _ in agent.approvals),
        denials=agent.denials,
        steps=agent.climb.steps if agent.climb else (),
        entered=agent.entered > 0,
        working=agent.parent_id is not None and agent.is_working,
        news=agent.has_news,
        worktree=agent.worktree,
        helpers=tuple(agent_status(world, helper) for helper in agent.helpers),
    )


def fleet_status(world: World) -> FleetStatus:
    scheduler, limits = world.scheduler, world.settings.scheduler
    places = {agent_id: place for place, agent_id in enumerate(scheduler.queue)}
    return FleetStatus(
        at=world.clock.now(),
        paused=scheduler.paused,
        running=len(scheduler.slots.holders),
        max_running=limits.max_running,
        started_today=scheduler.quota.used,
        daily_limit=limits.daily_limit,
        usage=scheduler.usage.readings(),
        agents=tuple(
            agent_status(world, agent, places.get(agent.id))
            for agent in world.roster.agents.values()
            if agent.parent_id is None
        ),
    )
