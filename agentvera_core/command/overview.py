"""As much of a fleet as a person can take in, at a cost that does not grow with the queue."""

from collections.abc import Callable

import attrs

from ..status import FleetStatus, State

MAX_JOBS = 500  # of the queued, and of the others


def overview(status: Callable[..., FleetStatus]) -> FleetStatus:
    """`status` is an `Orchestrator`'s or a `Host`'s. A long queue does not crowd out the rest."""
    if is_whole(first := status(limit=MAX_JOBS)):
        return first
    others = status(states=[state for state in State if state is not State.QUEUED], limit=MAX_JOBS)
    jobs = {job.id: job for job in (*first.agents, *others.agents)}
    return attrs.evolve(others, agents=tuple(sorted(jobs.values(), key=lambda j: int(j.id[1:]))))


def count_jobs(status: FleetStatus) -> int:
    return max(len(status.agents), sum(status.counts.values()))


def is_whole(status: FleetStatus) -> bool:
    return len(status.agents) == count_jobs(status)
