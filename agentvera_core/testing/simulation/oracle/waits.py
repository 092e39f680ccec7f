"""Limits are never passed, order is kept, and every wait has a true reason.

All three follow from `_holds`, so a new reason to wait is one more case there.
"""

import math

from ....decisions import Reason
from ....effects import Start
from ....jobs import Source
from ....status import State
from ....updates import Messaged, Submitted
from .fleet import Agent, Fleet
from .folders import awaited_jobs, has_begun, other_writers
from .history import Tag
from .promise import on, require

# A job joins the queue anew after these.
OWN_HOLDS = {Reason.BACK_OFF, Reason.ATTENTION, Reason.HELPERS, Reason.EARLIER_JOBS}
_LONGEST_BACK_OFF_SECONDS = 3600
_QUEUED_OR_ADMITTED = (State.QUEUED, State.STARTING, State.CHECKING)
_FAILURES = (Tag.FAILED_LAUNCH, Tag.FAULT)


def _holds(fleet: Fleet, job: Agent, reason: Reason, *, surely: bool) -> object:
    """Whether this reason surely holds the job now, or else whether it may."""
    limits, usage = fleet.settings.scheduler, fleet.usage[job.job.account]
    cli = fleet.clis[job.job.account][job.job.agent]
    match reason:
        case Reason.PAUSED:
            return fleet.is_paused
        case Reason.SLOTS:
            return sum(agent.is_job for agent in fleet.live()) >= limits.max_running
        case Reason.DAILY_QUOTA:
            return not job.is_charged and fleet.day.used(fleet.now) >= limits.daily_limit
        case Reason.USAGE:
            return usage.holds_jobs(fleet.now, limits, surely=surely)
        case Reason.EXHAUSTED:
            return usage.is_exhausted(fleet.now, surely=surely)
        case Reason.BACK_OFF if surely:  # the third failed launch, of several jobs, was just now
            failed = cli.find(Tag.DIED_AT_LAUNCH, since=(Tag.WORK, Tag.GOOD_END))
            is_just_now = len(failed) >= 3 and failed[-1].call == fleet.calls
            return is_just_now and len({entry.agent_id for entry in failed}) > 1
        case Reason.BACK_OFF:
            recent = (fleet.now < e.at + _LONGEST_BACK_OFF_SECONDS for e in cli.find(*_FAILURES))
            return job.find(Tag.ERROR, *_FAILURES, since=(Start,)) or any(recent)
        case Reason.ATTENTION if surely:
            told = job.find(State.QUEUED, since=(Messaged, Tag.RUN))
            return any(wait.reason is reason for entry in told for wait in entry.what.waits)
        case Reason.ATTENTION:
            return job.status.attention
        case Reason.HELPERS:
            return not surely and not all(helper.has_ended for helper in job.helpers)
        case Reason.FOLDER:
            return other_writers(fleet, job, surely=surely)
        case Reason.EARLIER_JOBS:
            return awaited_jobs(job) and not has_begun(job, surely=not surely)


@on(Tag.ADMITTED)
def limits_and_order_are_kept(fleet: Fleet, job: Agent, _: object) -> None:
    for reason in Reason:
        require(not _holds(fleet, job, reason, surely=True), f"No job starts while held: {reason}")
    for other in fleet.agents.values():
        # The status is the one after this call, so a job that starts later in it shows as starting.
        waits = other.status.state in _QUEUED_OR_ADMITTED and not other.is_live
        if waits and other.is_job and _place(other, latest=True) < _place(job, latest=False):
            is_held = any(_holds(fleet, other, w.reason, surely=False) for w in other.status.waits)
            require(is_held, f"Jobs start in order, and {other.id} was ahead")


@on(Tag.AT_REST)
def every_wait_has_a_true_reason(fleet: Fleet, job: Agent, _: None) -> None:
    if job.status.state is State.QUEUED and not fleet.is_closed:
        require(job.status.waits, "A job that nothing holds starts")
        for wait in job.status.waits:
            is_true = _holds(fleet, job, wait.reason, surely=False)
            require(is_true, f"Every wait has a true reason: {wait.reason}")


@on(Tag.AT_REST)
def a_job_that_cannot_go_on_says_so(fleet: Fleet, job: Agent, _: None) -> None:
    if job.status.state is State.QUEUED and job.earlier and not job.find(Start):
        require(job.is_stuck == _is_blocked(job), "A job needs attention if an earlier one failed")


def _is_blocked(job: Agent) -> bool:
    waits = any(wait.reason is Reason.EARLIER_JOBS for wait in job.status.waits)
    return waits and any(each.has_ended or _is_blocked(each) for each in awaited_jobs(job))


def _place(job: Agent, *, latest: bool) -> tuple[int, bool, float]:
    """Its class, whether it is new, and the latest or earliest call at which it can have queued."""
    call: float = job.last(Submitted, State.STOPPING).call
    if latest:
        told = job.last(State.QUEUED)
        call = math.inf if any(w.reason in OWN_HOLDS for w in told.what.waits) else told.call
    return list(Source).index(job.job.source), not job.is_charged, call
