"""Limits are never passed, order is kept, and every wait has a true reason.

All three follow from `_holds`, so a new reason to wait is one more case there.
"""

import math
from functools import partial

from ....decisions import Reason
from ....effects import Start
from ....jobs import Source
from ....status import State
from ....tiers import AUTOMATIC, Tier
from ....updates import Messaged, Moved, StateChanged, Submitted
from .fleet import Agent, Fleet
from .folders import awaited_jobs, has_begun, other_writers
from .history import Tag
from .limits import Usage
from .promise import on, require
from .spending import is_at_limit

# A job joins the queue anew after these.
OWN_HOLDS = {Reason.BACK_OFF, Reason.ATTENTION, Reason.HELPERS, Reason.EARLIER_JOBS}
_LONGEST_BACK_OFF_SECONDS = 3600
_QUEUED_OR_ADMITTED = (State.QUEUED, State.STARTING, State.CHECKING)
_OF_A_CHECK = (Reason.PAUSED, Reason.SLOTS, Reason.ATTENTION, Reason.FOLDER)  # it asks no model
_OF_A_PLACE = (Reason.USAGE, Reason.EXHAUSTED, Reason.BACK_OFF)
_FAILURES = (Tag.FAILED_LAUNCH, Tag.FAULT)


def _holds(fleet: Fleet, job: Agent, reason: Reason, *, surely: bool) -> object:
    """Whether this reason surely holds the job now, or else whether it may."""
    limits, usage = fleet.settings.scheduler, fleet.usage(job.job.account)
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
            models = (usage.models[name] for name in _models_for(fleet, job))
            is_exhausted = partial(Usage.is_exhausted, now=fleet.now, surely=surely)
            return is_exhausted(usage) or all(map(is_exhausted, models))
        case Reason.BUDGET | Reason.DAILY_BUDGET | Reason.HOURS:
            return is_at_limit(fleet, job, reason, surely=surely)
        case Reason.BACK_OFF if surely:  # the third failed launch, of several jobs, was just now
            cli = fleet.clis[job.job.account][job.job.agent]
            failed = cli.find(Tag.DIED_AT_LAUNCH, since=(Tag.WORK, Tag.GOOD_END))
            is_just_now = len(failed) >= 3 and failed[-1].call == fleet.calls
            return is_just_now and len({entry.agent_id for entry in failed}) > 1
        case Reason.BACK_OFF:
            is_recent = _has_failed_lately(fleet, job.job.agent, job.job.account)
            return job.find(Tag.ERROR, Tag.BLAMELESS, *_FAILURES, since=(Start,)) or is_recent
        case Reason.ATTENTION if surely:
            told = job.find(State.QUEUED, since=(Messaged, Tag.RUN))
            if job.earlier and not has_begun(job, surely=True):
                # An earlier job that is revived, and is done again, may have mended their conflict.
                done = (each for each in job.earlier if each.status.state is State.DONE)
                mended = max((each.last(StateChanged).call for each in done), default=0)
                told = [entry for entry in told if entry.call > mended]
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
def limits_and_order_are_kept(fleet: Fleet, job: Agent, run: object) -> None:
    for reason in Reason if isinstance(run, Start) else _OF_A_CHECK:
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
    if job.status.state is not State.QUEUED:
        return
    if any(wait.reason is Reason.BUDGET for wait in job.status.waits):
        require(job.is_stuck, "A job at its budget needs attention")
    elif job.earlier and not job.find(Start):
        require(job.is_stuck == _is_blocked(job), "A job needs attention if an earlier one failed")


@on(Moved)
def a_job_leaves_only_a_blocked_place(fleet: Fleet, job: Agent, _: Moved) -> None:
    is_blocked = any(_holds(fleet, job, reason, surely=False) for reason in _OF_A_PLACE)
    require(is_blocked, "A job moves only from a place that is blocked")


@on(Tag.AT_REST)
def a_long_block_moves_a_job(fleet: Fleet, job: Agent, _: None) -> None:
    if job.status.state is not State.QUEUED or fleet.is_closed:
        return
    limits = fleet.settings.scheduler
    soon = fleet.now + limits.fallback_minutes * 60 + 1
    if all(
        wait.reason in _OF_A_PLACE[:2] and (wait.until or 0) > soon for wait in job.status.waits
    ):
        for cli, account in fleet.places_named(job):
            usages = fleet.usage(account), *fleet.usage(account).models.values()
            may_hold = any(each.holds_jobs(fleet.now, limits, surely=False) for each in usages)
            is_closed = may_hold or _has_failed_lately(fleet, cli, account)
            require(is_closed, "A job that is blocked for long moves to an open fallback")


def _has_failed_lately(fleet: Fleet, cli: str, account: str) -> bool:
    failures = fleet.clis[account][cli].find(*_FAILURES)
    return any(fleet.now < entry.at + _LONGEST_BACK_OFF_SECONDS for entry in failures)


def _models_for(fleet: Fleet, job: Agent) -> list[str | None]:
    """Any of these would do."""
    wanted = job.job.model or fleet.settings.scheduler.model
    tiers = [tier for tier in Tier if wanted in (AUTOMATIC, tier)]
    return [fleet.settings.model_for(job.job.agent, tier) for tier in tiers] or [wanted]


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
