"""Readings, limits and outages: what holds a whole account, and who is told."""

import contextlib

from ..decisions import Wait
from ..effects import Alert, ReadUsage
from ..errors import ConfigError
from ..events import UsageRead
from ..policy import Scheduler
from ..policy.usage import one_model
from ..ports import Clock
from ..text import excerpt
from .agent import Agent
from .outbox import Outbox
from .places import DEFAULT_MODEL

_READ_EVERY_SECONDS = 300


class Accounts:
    def __init__(self, scheduler: Scheduler, clock: Clock, outbox: Outbox) -> None:
        self._scheduler, self._usage, self._outages = scheduler, scheduler.usage, scheduler.outages
        self._clock, self._outbox = clock, outbox
        self.next_reading_at: float | None = None  # awake time; None while nothing is blocked

    def read(self, account: str, reading: UsageRead) -> None:
        self._usage.report(
            account,
            reading.percent,
            resets_at=reading.resets_at,
            window_minutes=reading.window_minutes,
        )
        self.plan_reading(account)

    def limit(self, account: str, resets_at: float | None, error: str = "") -> None:
        if self._usage.report_limit(account, resets_at=resets_at):
            body = "No reset time is known. Its jobs wait, and are tried less and less often."
            title = f"Account {excerpt(account)} has hit a usage limit"
            self._outbox.alert(Alert(title, f"{excerpt(error)}\n{body}".lstrip()))
        self.plan_reading(account)

    def clear(self, account: str) -> None:
        self._usage.clear(account)
        for lane in self._outages.lanes_of(account):
            self._outages.clear(lane)
        self.plan_reading(account)

    # What an agent's run shows of its account

    def agent_hit_limit(
        self, agent: Agent, resets_at: float | None, error: str, *, of_model: bool = False
    ) -> None:
        name = _with_model(agent, agent.model.name) if of_model else agent.job.account
        with contextlib.suppress(ConfigError):
            self.limit(name, resets_at, error)
        if not self._usage.check(name):  # its reset time made no sense
            self.limit(name, None, error)

    def limit_on_model(self, agent: Agent, model: str | None) -> Wait | None:
        return self._usage.check(_with_model(agent, model))

    def limit_on(self, agent: Agent) -> Wait | None:
        """On its account, or else on its model."""
        return self._usage.check(agent.job.account) or self.limit_on_model(agent, agent.model.name)

    def agent_works(self, agent: Agent) -> None:
        self._outages.clear(agent.lane)
        self._usage.report_work(agent.job.account)
        self._usage.report_work(_with_model(agent, agent.model.name))
        self.plan_reading(agent.job.account)

    def launch_failed(self, agent: Agent) -> bool:
        """True if its CLI and account are to blame, and not the job. Then they back off."""
        self.plan_reading(agent.job.account)
        if is_outage := self._outages.launch_failed(agent.lane, agent.id):
            self.begin_outage(agent, "keeps failing to launch")
        return is_outage

    def begin_outage(self, agent: Agent, what: str) -> None:
        """Back off the agent's CLI and account, and tell the user the first time."""
        why = excerpt(f"{agent.job.agent} on account {agent.job.account} {what}")
        if self._outages.hold(agent.lane, why):
            body = (
                f"{excerpt(agent.result.error)}\nIts jobs stay queued, and are tried again later."
            )
            self._outbox.alert(Alert(why, body.lstrip()), agent)
        self.plan_reading(agent.job.account)

    def outage_seconds_left(self, agent: Agent) -> float:
        outage = self._outages.check(agent.lane)
        return (outage.until or 0) - self._clock.now() if outage else 0

    # Fresh readings

    def ask_for_readings(self) -> None:
        for cli, account in self._scheduler.waiting_lanes():
            if self._usage.check(account):
                self._outbox.emit(ReadUsage(cli, account))
        self.next_reading_at = None
        self.plan_reading(*self._usage.accounts)

    def plan_reading(self, *accounts: str) -> None:
        if self.next_reading_at is None and any(map(self._usage.check, accounts)):
            self.next_reading_at = self._clock.awake() + _READ_EVERY_SECONDS


def _with_model(agent: Agent, model: str | None) -> str:
    return one_model(agent.job.account, model or DEFAULT_MODEL)
