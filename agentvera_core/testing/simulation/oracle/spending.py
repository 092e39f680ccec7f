"""Totals are exact, nothing is spent past a limit, and a job moves only where it was told."""

from datetime import datetime, time

from ....decisions import Reason
from ....effects import Send, Start
from ....events import Spent, TurnEnded
from ....spend import Spend
from ....status import State
from ....updates import Moved, StateChanged
from ..calls import Restarted
from .fleet import SLACK_SECONDS, Agent, Fleet
from .history import Tag
from .limits import zone_of
from .promise import on, require

SPENDING = (Reason.BUDGET, Reason.DAILY_BUDGET, Reason.HOURS)
_ANY_AMOUNT = Spend(10**15, 1e15)
_UNSAVED_SECONDS = 5  # of active time, which a crash may lose


def is_at_limit(fleet: Fleet, agent: Agent, *reasons: Reason, surely: bool) -> bool:
    """By the totals in the status, which `totals_are_exact` holds to what was reported."""
    job, budget = agent.parent or agent, fleet.settings.budget
    if not job.is_job:
        return False
    limits = []
    if Reason.BUDGET in reasons:
        spent, slack = fleet.spent[job.id], -SLACK_SECONDS if surely else SLACK_SECONDS
        amounts = {"usd": spent.usd, "tokens": spent.tokens, "minutes": spent.minutes + slack / 60}
        for name, amount in amounts.items():
            limits.append((amount, job.budget.get(name, getattr(budget, f"job_{name}"))))
    if Reason.DAILY_BUDGET in reasons:
        today = fleet.spent_today
        if fleet.now < fleet.elsewhere.until:
            today += fleet.elsewhere.spent or _ANY_AMOUNT
        limits += [(today.usd, budget.daily_usd), (today.tokens, budget.daily_tokens)]
    if any(limit != "unlimited" and round(used or 0, 9) >= limit for used, limit in limits):
        return True
    return Reason.HOURS in reasons and _is_outside_hours(fleet, surely)


@on(Tag.AT_REST)
def totals_are_exact(fleet: Fleet, agent: Agent, _: None) -> None:
    spent = agent.status.spent
    require((spent.tokens, spent.usd) == agent.reported, "A total is the sum of what was reported")
    lost = agent.active_seconds - spent.minutes * 60
    if abs(lost) > SLACK_SECONDS:
        is_explained = 0 < lost <= _UNSAVED_SECONDS * len(agent.find(Restarted))
        require(is_explained, "Active time is counted, but for a few seconds at a crash")


@on(Tag.AT_REST)
def a_job_held_by_its_budget_names_the_limits(fleet: Fleet, agent: Agent, _: None) -> None:
    is_held = agent.is_job and any(wait.reason is Reason.BUDGET for wait in agent.status.waits)
    require(bool(agent.status.limits_reached) == is_held, "The limits that hold a job are named")


@on(Start, Send)
def nothing_is_spent_past_a_limit(fleet: Fleet, agent: Agent, _: object) -> None:
    for reason in SPENDING:
        is_past = is_at_limit(fleet, agent, reason, surely=True)
        require(not is_past, f"No turn begins past a limit: {reason}")


@on(State.STOPPING)
def a_helper_is_told_a_true_limit(fleet: Fleet, agent: Agent, change: StateChanged) -> None:
    for wait in change.waits:
        if wait.reason in SPENDING:
            require(is_at_limit(fleet, agent, wait.reason, surely=False), "A limit named is true")


@on(Moved)
def a_job_moves_only_as_named(fleet: Fleet, agent: Agent, move: Moved) -> None:
    named, old, new = fleet.places_named(agent), agent.job, agent.status.job
    require(agent.is_job and (move.agent, move.account) in named, "A job moves only as named")
    require((new.agent, new.account) == (move.agent, move.account), "The status shows a move")
    kept = (new.cwd, new.prompt, new.check, new.budget)
    require(kept == (old.cwd, old.prompt, old.check, agent.budget), "A move keeps the job")


@on(Start)
def a_job_runs_where_it_belongs(fleet: Fleet, agent: Agent, start: Start) -> None:
    job, worktree = agent.job, agent.status.worktree
    require((start.job.agent, start.job.account) == (job.agent, job.account), "No move is untold")
    require(start.folder == (worktree.folder if worktree else job.cwd), "A job keeps its folder")
    require(not (start.resume and agent.find(Moved, since=(Start,))), "No conversation is moved")
    limit = fleet.usage(job.account).models[start.model]
    is_limited = agent.is_job and limit.is_exhausted(fleet.now, surely=True)
    require(not is_limited, "No job starts on a model that is at its limit")


def is_ending_its_turn(agent: Agent) -> bool:
    """Its last `Spent` said that the turn's end comes next."""
    return any(entry.what.ends_turn for entry in agent.find(Spent, since=(Start, TurnEnded))[-1:])


def _is_outside_hours(fleet: Fleet, surely: bool) -> bool:
    if (hours := fleet.settings.budget.hours) == "always":
        return False
    zone = zone_of(fleet.settings.scheduler.timezone)
    opens, closes = (time.fromisoformat(text.replace("24:", "00:")) for text in hours.split("-"))

    def is_outside(at: float) -> bool:
        hour = datetime.fromtimestamp(at, zone).time()
        return not opens <= hour < closes if opens < closes else closes <= hour < opens

    # An hour that summer time skips or repeats may be read either way.
    before, after = (datetime.fromtimestamp(fleet.now + s, zone).utcoffset() for s in (-3600, 3600))
    shifts = (
        -SLACK_SECONDS,
        0,
        SLACK_SECONDS,
        *(range(-3600, 3601, 300) if before != after else ()),
    )
    return (all if surely else any)(is_outside(fleet.now + shift) for shift in shifts)
