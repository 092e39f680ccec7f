"""Snapshots of the engine's state."""

import heapq
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice

from .._validation import read_member
from ..decisions import Reason, Step, Wait
from ..errors import ConfigError
from ..status import AgentStatus, FleetStatus, State
from ..text import excerpt
from .agent import Agent
from .fleet import Fleet
from .roster import number_of

SharedWaits = dict[object, tuple[Wait, ...]]  # worked out once for each snapshot
_AGENTS_A_PART, _PLACES_A_PART = 200, 10_000


def waits_of(fleet: Fleet, agent: Agent, known: SharedWaits | None = None) -> tuple[Wait, ...]:
    if agent.state is State.QUEUED and agent.is_background_job:
        job, known = agent.job, {} if known is None else known
        is_check, is_charged = agent.starts_with_check, agent.admission.is_charged
        if (key := (job.agent, job.account, job.model, is_check, is_charged)) not in known:
            known[key] = fleet.scheduler.waits(
                None if is_check else fleet.places.of(job), is_charged
            )
        return (*agent.holds.waits, *_own_gates(fleet, agent), *known[key])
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


def agent_status(
    fleet: Fleet, agent: Agent, jobs_ahead: int | None = None, known: SharedWaits | None = None
) -> AgentStatus:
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
        begun=agent.conversation.has_begun,
        handed_in=result.is_accepted,
        checked=agent.claim.checked,
        tier=agent.model.tier,
        model=agent.model.name or agent.model.reported,
        rating=agent.model.rating,
        model_note=agent.model.note,
        spent=agent.meter.total(fleet.clock.awake()),
        conversation=agent.conversation.id,
        waits=waits_of(fleet, agent, known),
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
        helpers=tuple([agent_status(fleet, helper) for helper in agent.helpers]),
    )


def _steps(agent: Agent) -> tuple[Step, ...]:
    if agent.claim.step is None:
        return agent.watch.steps
    return tuple(sorted((*agent.watch.steps, agent.claim.step), key=lambda step: step.at))


def fleet_status(
    fleet: Fleet, states: Iterable[State | str] | str | None, attention: bool, limit: int | None
) -> FleetStatus:
    limit = _read_limit(limit)
    if states is None and not attention and limit is None:
        jobs = [agent for agent in fleet.roster.agents.values() if agent.parent_id is None]
    else:
        chosen = islice(_most_pressing(fleet, _read_states(states), attention), limit)
        jobs = sorted(chosen, key=lambda agent: number_of(agent.id))
    queue, known = fleet.scheduler.queue, SharedWaits()
    reach = len(jobs) if attention else limit  # how far back in the queue places are counted
    if not any(job.id in queue for job in jobs):
        reach = 0
    places = {agent_id: place for place, agent_id in enumerate(islice(queue, reach))}
    return _with_agents(fleet, [agent_status(fleet, a, places.get(a.id), known) for a in jobs])


def status_in_parts(fleet: Fleet) -> Iterator[list[AgentStatus]]:
    """Inputs may come between two parts. Some parts are empty."""
    queued, agents = fleet.scheduler.queue.in_order(), list(fleet.roster.agents)
    places: dict[str, int] = {}
    for start in range(0, len(queued), _PLACES_A_PART):
        places.update(zip(queued[start : start + _PLACES_A_PART], count(start)))
        yield []
    for start in range(0, len(agents), _AGENTS_A_PART):
        found = map(fleet.roster.agents.get, agents[start : start + _AGENTS_A_PART])
        known = SharedWaits()
        yield [
            agent_status(fleet, a, places.get(a.id) if a.state is State.QUEUED else None, known)
            for a in found
            if a and a.parent_id is None
        ]


def _read_states(states: Iterable[State | str] | str | None) -> set[State]:
    names = State if states is None else [states] if isinstance(states, str) else states
    return {read_member(State, "states", name, ConfigError) for name in names}


def _read_limit(limit: object) -> int | None:
    if limit is None or (type(limit) is int and limit >= 0):
        return limit and min(limit, sys.maxsize)
    raise ConfigError(f"limit must be a whole number from 0, or None; got {limit!r}.")


def _most_pressing(fleet: Fleet, states: set[State], attention: bool) -> Iterator[Agent]:
    """Those that need a person, those that run, the queue in its order, the latest to end."""
    roster, queue, seen = fleet.roster, fleet.scheduler.queue, set[str]()
    asking = (a for a in roster.live.values() if a.run and a.run.approvals.open)
    in_need = chain(asking, roster.needing_attention.values())
    groups: list[Iterable[Agent]] = [(roster.parent_of(agent) or agent for agent in in_need)]
    if not attention:
        running = (state for state in State if not (state.ended or state is State.QUEUED))
        groups += [roster.by_state[state].values() for state in running]
        if State.QUEUED in states:
            groups += [(a for a in roster.set_apart.values() if a.id not in queue)]
            groups += [map(roster.agents.__getitem__, queue)]
        ended = [reversed(roster.by_state[s].values()) for s in State if s.ended and s in states]
        groups += [heapq.merge(*ended, key=lambda agent: -agent.since)]
    for agent in chain.from_iterable(groups):
        if agent.state in states and agent.id not in seen:
            seen.add(agent.id)
            yield agent


def _with_agents(fleet: Fleet, agents: list[AgentStatus]) -> FleetStatus:
    scheduler, limits = fleet.scheduler, fleet.settings.scheduler
    return FleetStatus(
        at=fleet.clock.now(),
        paused=scheduler.paused,
        running=len(scheduler.slots.holders),
        max_running=limits.max_running,
        started_today=scheduler.quota.used,
        daily_limit=limits.daily_limit,
        spent_today=fleet.spending.today(),
        usage=scheduler.usage.readings(),
        limited_until=scheduler.usage.limits(),
        agents=tuple(agents),
        counts={state: len(jobs) for state, jobs in fleet.roster.by_state.items() if jobs},
    )
