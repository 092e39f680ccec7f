"""Snapshots of the engine's state."""

from collections.abc import Iterator
from itertools import islice

from ..decisions import Reason, Step, Wait
from ..status import AgentStatus, FleetStatus, State
from ..text import excerpt
from .agent import Agent
from .fleet import Fleet


def waits_of(fleet: Fleet, agent: Agent) -> tuple[Wait, ...]:
    if agent.state is State.QUEUED and agent.is_background_job:
        place = None if agent.starts_with_check else fleet.places.of(agent.job)
        shared = fleet.scheduler.waits(place, agent.admission.is_charged)
        return (*agent.holds.waits, *_own_gates(fleet, agent), *shared)
    return agent.holds.waits


def _own_gates(fleet: Fleet, agent: Agent) -> Iterator[Wait]:
    if agent.waits_for_budget:
        yield Wait(Reason.BUDGET, agent.meter.over_budget)
    if agent.waits_for_earlier:
        unfinished = agent.earlier.unfinished
        names = ", ".join(islice(unfinished, 5)) + (", and more" if len(unfinished) > 5 else "")
        yield Wait(Reason.EARLIER_JOBS, agent.earlier.problem or f"it comes after {names}")
    if holder := fleet.scheduler.turns.other_holder(agent.checkout_to_write, agent.id):
        yield Wait(
            Reason.FOLDER,
            f"{fleet.roster[holder].label} has its turn in that checkout; "
            "with worktree=True, jobs run side by side",
        )


def agent_status(fleet: Fleet, agent: Agent, jobs_ahead: int | None = None) -> AgentStatus:
    run, result = agent.run, agent.result
    return AgentStatus(
        id=agent.id,
        job=agent.job,
        state=agent.state,
        submitted_at=agent.submitted_at,
        since=agent.since,
        parent_id=agent.parent_id,
        text=result.text,
        last_output=excerpt(run.latest_output) if run and run.latest_output else result.last_output,
        error=result.error,
        handed_in=result.is_accepted,
        checked=agent.claim.checked,
        tier=agent.model.tier,
        model=agent.model.name or agent.model.reported,
        rating=agent.model.rating,
        model_note=agent.model.note,
        spent=agent.meter.total(fleet.clock.awake()),
        conversation=agent.conversation.id,
        waits=waits_of(fleet, agent),
        jobs_ahead=jobs_ahead,
        attention=agent.attention,
        limits_reached=fleet.spending.limits_reached(agent) if agent.waits_for_budget else (),
        takes_messages=agent.takes_messages,
        approvals=run.approvals.open if run else (),
        cut_short=result.cut_short,
        denials=result.denials,
        steps=_steps(agent),
        entered=agent.entered > 0,
        working=agent.parent_id is not None and agent.is_worth_waiting_for,
        news=agent.has_news,
        worktree=agent.folder.worktree,
        helpers=tuple(agent_status(fleet, helper) for helper in agent.helpers),
    )


def _steps(agent: Agent) -> tuple[Step, ...]:
    if agent.claim.step is None:
        return agent.watch.steps
    return tuple(sorted((*agent.watch.steps, agent.claim.step), key=lambda step: step.at))


def fleet_status(fleet: Fleet) -> FleetStatus:
    scheduler, limits = fleet.scheduler, fleet.settings.scheduler
    places = {agent_id: place for place, agent_id in enumerate(scheduler.queue)}
    return FleetStatus(
        at=fleet.clock.now(),
        paused=scheduler.paused,
        running=len(scheduler.slots.holders),
        max_running=limits.max_running,
        started_today=scheduler.quota.used,
        daily_limit=limits.daily_limit,
        spent_today=fleet.spending.today(),
        usage=scheduler.usage.readings(),
        agents=tuple(
            agent_status(fleet, agent, places.get(agent.id))
            for agent in fleet.roster.agents.values()
            if agent.parent_id is None
        ),
    )
