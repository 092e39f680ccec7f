"""Counting what agents spend, and finding which have reached a limit."""

from ..decisions import Reason, Wait
from ..effects import Alert
from ..events import Spent
from ..policy import Budget
from ..ports import Clock
from ..spend import Spend, limits_reached
from ..status import State
from .agent import Agent
from .outbox import Outbox
from .roster import Roster

_ACTIVE = (State.WORKING, State.INTERRUPTING, State.CHECKING)
_LONG_MINUTES = 4 * 60
_SAVE_EVERY_SECONDS = 5


class Spending:
    """A helper's spend is its parent's too. Only background work counts toward the limits."""

    def __init__(self, budget: Budget, roster: Roster, clock: Clock, outbox: Outbox) -> None:
        self._budget, self._roster, self._clock, self._outbox = budget, roster, clock, outbox
        self._active: dict[str, Agent] = {}
        self._saved_at = clock.awake()

    def add(self, agent: Agent, event: Spent) -> None:
        spend, family = Spend(event.tokens, event.usd, 0, event.is_estimate), self._family(agent)
        for each in family:
            each.meter.add(spend)
        if family[-1].is_background_job:
            was_spent = self._day_is_spent()
            self._budget.commit(spend)
            if not was_spent and (day := self._day_is_spent()):
                self._alert(day, "midnight, or until it is raised")
            self.judge(family[-1])

    def count_elsewhere(self, spent: Spend | None, until: float) -> None:
        before = self._day_is_spent()
        self._budget.report_elsewhere(spent, until)
        if (day := self._day_is_spent()) and not (before and before.detail == day.detail):
            self._alert(day, "midnight, or until it is raised" if spent else "that is known")

    def note_move(self, agent: Agent) -> None:
        """A job is active while it or any of its helpers is."""
        for each in self._family(agent):
            is_active = each.state in _ACTIVE
            if each.helpers and not is_active:
                is_active = any(helper.state in _ACTIVE for helper in each.helpers)
            if is_active != each.meter.is_active:
                self._count_minutes(each, is_active)
                self.judge(each)

    def catch_up(self) -> list[Agent]:
        """Every few seconds, count the minutes of those that are active, so they can be saved."""
        if not self._active or self._clock.awake() < self._saved_at + _SAVE_EVERY_SECONDS:
            return []
        self._saved_at = self._clock.awake()
        for agent in (agents := list(self._active.values())):
            self._count_minutes(agent, True)
        return agents

    def judge(self, agent: Agent) -> None:
        """Note whether a job is over its budget, and when its minutes could change that."""
        if not agent.is_background_job:
            return
        meter, awake = agent.meter, self._clock.awake()
        limits = self._budget.limits_of_job(agent.job.budget)
        if not (limits or meter.is_active or meter.over_budget or meter.due_at):
            return
        spent = meter.total(awake)
        over = self._budget.check_job(spent, agent.job.budget) if limits else None
        if not (limits or meter.is_told_as_long) and round(spent.minutes, 9) >= _LONG_MINUTES:
            meter.note_told_as_long()
            body = f"It has no budget, so it goes on. Spent: {spent}."
            self._outbox.alert(Alert(f"{agent.label} has worked for 4 hours", body), agent)
        minutes = limits.get("minutes") if limits or meter.is_told_as_long else _LONG_MINUTES
        is_due = minutes and meter.is_active and not over
        due_at = awake + ((minutes or 0) - spent.minutes) * 60 if is_due else None
        meter.plan(over.detail if over else "", due_at)

    def limits_reached(self, job: Agent) -> tuple[str, ...]:
        limits = self._budget.limits_of_job(job.job.budget)
        return limits_reached(job.meter.total(self._clock.awake()), limits)

    def unmeasured_limit(self, agent: Agent) -> str:
        """After a whole turn, and only once: a limit on the job of which nothing was reported."""
        if agent.is_background_job and not agent.meter.is_told_as_unmeasured:
            for name in self._budget.limited_amounts(agent.job.budget):
                if getattr(agent.meter.counted, name) is None:
                    agent.meter.note_told_as_unmeasured()
                    return f"{agent.job.agent} has reported no {name}, so that limit does not hold"
        return ""

    def perhaps_past_a_limit(self) -> list[Agent]:
        """Of the agents that have a run."""
        live = self._roster.live.values()
        if self._budget.can_close:
            return list(live)
        return [agent for agent in live if agent.meter.over_budget or agent.parent_id]

    def limit_on(self, agent: Agent) -> Wait | None:
        """What forbids this job or helper another model request."""
        job = self._family(agent)[-1]
        if job.meter.over_budget:
            return Wait(Reason.BUDGET, job.meter.over_budget)
        return self._budget.check() if self._budget.can_close and job.is_background_job else None

    def today(self) -> Spend:
        awake, jobs = self._clock.awake(), [a for a in self._active.values() if a.is_background_job]
        uncounted = sum(a.meter.total(awake).minutes - a.meter.counted.minutes for a in jobs)
        return self._budget.today + Spend(minutes=uncounted)

    def _count_minutes(self, agent: Agent, is_active: bool) -> None:
        minutes = agent.meter.set_active(is_active, self._clock.awake())
        if is_active:
            self._active[agent.id] = agent
        else:
            del self._active[agent.id]
        if minutes and agent.is_background_job:
            self._budget.commit(Spend(minutes=minutes))

    def _alert(self, day: Wait, until: str) -> None:
        body = f"Background jobs are parked until {until}."
        self._outbox.alert(Alert(day.detail.capitalize(), body))

    def _day_is_spent(self) -> Wait | None:
        if not self._budget.can_close:
            return None
        return next((w for w in self._budget.waits() if w.reason is Reason.DAILY_BUDGET), None)

    def _family(self, agent: Agent) -> tuple[Agent, ...]:
        """The agent, and then its parent if it has one."""
        return (agent, self._roster.agents[agent.parent_id]) if agent.parent_id else (agent,)
