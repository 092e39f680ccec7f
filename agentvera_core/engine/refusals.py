"""What the engine refuses, before anything has changed.

A refusal about helpers is written for the model that asked: the limit, and what to do instead.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..decisions import Reason
from ..errors import ConfigError, JobError, NoRoomYet, Refused
from ..jobs import Job, Source, check_prompt, with_budget
from ..settings import Settings
from ..spend import Spend
from ..text import excerpt
from .agent import Agent
from .fleet import Fleet

MAX_UNFINISHED_JOBS = 250_000
MAX_UNFINISHED_BYTES = 1_000_000_000  # of their prompts and data
MAX_WAITING_MESSAGES = 100
MAX_WAITING_CHARS = 10_000_000  # of those messages


def check_settings(settings: Settings) -> None:
    if not isinstance(settings, Settings):
        got = excerpt(repr(settings), 80)
        raise ConfigError(f"Expected Settings, as from Settings.from_mapping; got {got}.")


def check_spend(spent: Spend, until: float) -> None:
    numbers = (spent.tokens or 0, spent.usd or 0, until) if isinstance(spent, Spend) else (None,)
    if not all(isinstance(each, int | float) and 0 <= each < math.inf for each in numbers):
        raise ConfigError(f"Expected a Spend, and a Unix time; got {spent!r} and {until!r}.")


def check_new_job(fleet: Fleet, job: Job) -> None:
    for field in ("check", "budget", "fallback") if job.source is Source.USER else ():
        if getattr(job, field):
            raise JobError(f"{field} is for background jobs, and not for the user's own agent.")
    if fleet.roster.unfinished_jobs >= MAX_UNFINISHED_JOBS and job.source is not Source.USER:
        raise JobError(f"The queue is full: its limit is {MAX_UNFINISHED_JOBS:,} jobs.")
    if fleet.roster.unfinished_bytes >= MAX_UNFINISHED_BYTES and job.source is not Source.USER:
        raise JobError(
            f"The queue is full: its limit is {MAX_UNFINISHED_BYTES:,} bytes of prompts and "
            "data. Put the bulk in files and name those."
        )


def check_budget_change(agent: Agent, budget: Mapping[str, Any]) -> None:
    if not agent.is_background_job:
        raise JobError(f"Only a background job has a budget, and agent {agent.id} is not one.")
    with_budget(agent.job, budget)


def check_forgetting(agent: Agent) -> None:
    if not agent.state.ended:
        raise JobError(f"Agent {agent.id} is {agent.state}; stop it first.")


def check_message(fleet: Fleet, agent: Agent, text: str) -> None:
    check_prompt(text, "message")
    if agent.is_over_for_good:
        raise JobError(f"Agent {agent.id} has ended, and its conversation cannot be resumed.")
    if not agent.takes_messages:
        raise JobError(f"Agent {agent.id} runs on {agent.job.agent}, which takes no messages.")
    if (waiting := len(agent.mailbox.waiting)) >= MAX_WAITING_MESSAGES:
        raise JobError(f"Agent {agent.id} has {waiting} messages waiting, the limit.")
    if sum(map(len, (text, *agent.mailbox.waiting))) > MAX_WAITING_CHARS:
        raise JobError(
            f"The messages waiting for agent {agent.id} would pass {MAX_WAITING_CHARS:,} "
            "characters, the limit."
        )
    is_resume = agent.state.ended or agent.ending is not None
    if is_resume and (parent := fleet.roster.parent_of(agent)):
        _check_room_for_helper(fleet, parent, agent.job)


def check_helper(fleet: Fleet, parent: Agent, job: Job) -> None:
    if parent.parent_id:
        raise Refused("Helpers cannot open agents. Do the work yourself.")
    if not parent.conversation.abilities.local:
        raise Refused("Only agents on the host's computer can open helpers.")
    if job.budget or job.fallback:
        raise Refused("A helper has no budget or fallback of its own: it spends its parent's.")
    own = parent.job
    if not job.access.within(own.access) or job.network > own.network:
        raise Refused(f"A helper cannot have wider access than yours, which is {own.access}.")
    _check_room_for_helper(fleet, parent, job)


def own_helpers(parent: Agent, ids: Sequence[str]) -> list[Agent]:
    """These helpers of the parent, or with no ids, all of them."""
    own = {helper.id: helper for helper in parent.helpers}
    for helper_id in ids:
        if helper_id not in own:
            known = f"Yours are: {', '.join(own)}." if own else "You have none."
            raise Refused(f"{helper_id[:40]!r} is not one of your helpers. {known}")
    return [own[helper_id] for helper_id in dict.fromkeys(ids or own)]


class PastCeiling(Exception):
    """Becomes a `Refused`, once the user has been told of the runaway."""

    def __init__(self, parent: Agent, job: Job) -> None:
        self.parent, self.job = parent, job
        super().__init__(
            f"You have opened or resumed {parent.admission.helpers_opened} helpers, the ceiling "
            "for one background job. Do the rest yourself."
        )


def is_at_ceiling(fleet: Fleet, parent: Agent) -> bool:
    opened = parent.admission.helpers_opened
    return parent.is_background_job and opened >= fleet.settings.helpers.lifetime


def _check_room_for_helper(fleet: Fleet, parent: Agent, job: Job) -> None:
    limits = fleet.settings.helpers
    if not limits.enabled:
        raise Refused("Helpers are switched off. Do the work yourself.")
    if parent.state.ended or parent.ending or parent.folder.is_releasing or fleet.is_closed:
        raise Refused(f"Agent {parent.id} has ended, so it can have no helpers.")
    if is_at_ceiling(fleet, parent):
        raise PastCeiling(parent, job)
    if limit := fleet.spending.limit_on(parent):
        raise Refused(f"No helper now, since your job may spend no more: {limit.detail}.")
    for hold in fleet.scheduler.usage.waits(job.account):
        if hold.reason is Reason.EXHAUSTED:
            raise Refused(f"No helper now: {hold.detail}. Choose another CLI, or do without.")
    if full := fleet.spawn_limits.check(parent.id):
        leaving = (a for a in fleet.roster.live.values() if a.parent_id and a.ending)
        is_own_limit = sum(helper.run is not None for helper in parent.helpers) >= limits.per_agent
        soon = any(helper.parent_id == parent.id or not is_own_limit for helper in leaving)
        raise (NoRoomYet if soon else Refused)(
            f"No helper now: {full.detail}. Wait for one with wait_agent, stop one with "
            "stop_agent, or do the work yourself."
        )
