"""Readings, limits and outages: what holds a whole account, and who is told."""

from ..effects import Alert, ReadUsage
from ..events import UsageRead
from ..text import excerpt
from .agent import Agent
from .timers import Timer
from .world import World

_READ_EVERY_SECONDS = 300


class Accounts:
    def __init__(self, world: World) -> None:
        self._world = world
        self._usage = world.scheduler.usage
        self._outages = world.scheduler.outages

    def read(self, account: str, reading: UsageRead) -> None:
        self._usage.report(
            account,
            reading.percent,
            resets_at=reading.resets_at,
            window_minutes=reading.window_minutes,
        )
        self._changed()
        self.watch_blocks()

    def limit(self, account: str, resets_at: float | None, error: str = "") -> None:
        if self._usage.report_limit(account, resets_at=resets_at):
            body = "No reset time is known. Its jobs wait, and are tried less and less often."
            title = f"Account {excerpt(account)} has hit a usage limit"
            self._world.alert(Alert(title, f"{excerpt(error)}\n{body}".lstrip()))
        self._changed()
        self.watch_blocks()

    def outage(self, agent: Agent, what: str) -> None:
        """Back off the agent's CLI and account, and tell the user the first time."""
        why = excerpt(f"{agent.job.agent} on account {agent.job.account} {what}")
        if self._outages.hold(agent.lane, why):
            body = f"{excerpt(agent.error)}\nIts jobs stay queued, and are tried again later."
            self._world.alert(Alert(why, body.lstrip()), agent)
        self._changed()

    def working(self, agent: Agent) -> None:
        self._outages.clear(agent.lane)
        self._usage.report_work(agent.job.account)
        self._changed()

    def clear(self, account: str) -> None:
        self._usage.clear(account)
        for lane in [lane for lane in self._outages.lanes if lane[1] == account]:
            self._outages.clear(lane)
        self._changed()

    def watch_blocks(self) -> None:
        if any(self._usage.check(account) for account in self._usage.accounts):
            due = self._world.clock.awake() + _READ_EVERY_SECONDS
            self._world.timers.no_later_than(Timer.USAGE, "", due)

    def ask_for_readings(self) -> None:
        for cli, account in self._world.scheduler.queue.lanes():
            if self._usage.check(account):
                self._world.emit(ReadUsage(cli, account))
        self.watch_blocks()

    def _changed(self) -> None:
        self._world.fleet_changed = self._world.gates_changed = True
