"""Keeping one machine and the queue in step, and stopping what the fleet no longer has here."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

import anyio
import attrs
from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from .._logs import masked_logger
from ..decisions import Reason
from ..errors import ConfigError, StoreError, StoreLost, UnknownAgent
from ..runtime import Orchestrator
from ..spend import Spend, excess
from ..status import AgentStatus, FleetStatus, State
from ..updates import Messaged, Update
from . import readings
from .connection import Connection
from .limits import Limits
from .messages import HARD_LIMIT, Briefing, Report, id_in, token_in
from .queue_workflow import QueueWorkflow
from .status import MachineStatus

EVERY_SECONDS = 2
_BLIND_SECONDS = 30  # for which it trusts what it last heard of the day's spend
_UNFINISHED = [state for state in State if not state.ended]

_log = masked_logger(__name__)


class Exchange:
    """Each side says how things stand, so nothing is lost with a message, or counted twice."""

    def __init__(self, connection: Connection, host: Orchestrator, machine: MachineStatus) -> None:
        self._connection, self._host, self._machine = connection, host, machine
        self.key_prefix = f"agentvera/{connection.fleet}/"  # of the fleet's jobs in this host
        self.attended = Counter[str]()  # by key: how many activities run for it
        self.cut_off: set[str] = set()  # the keys of those that were stopped for want of contact
        self._known: readings.Readings = {}
        self._elsewhere: object = None  # as the host was last told
        self._heard_at = time.time()  # and not awake time: the server's clock does not sleep
        self._lock = anyio.Lock()
        self._rounds = 0
        self._limits, self._had_namesake = Limits(), False
        self._messaged: set[str] = set()  # the keys of those that the fleet may think are over

    async def keep_in_step(self) -> None:
        while True:
            await self.until_in_step()
            await anyio.sleep(EVERY_SECONDS)

    async def until_in_step(self) -> None:
        """Once an exchange that began after this call is through. Callers may share one."""
        earlier, has_warned = self._rounds + self._lock.locked(), False
        async with self._lock:
            while self._rounds <= earlier:
                try:
                    await self._exchange()
                    self._rounds += 1
                except StoreLost:
                    raise
                except (RPCError, WorkflowQueryFailedError, StoreError) as error:
                    if not has_warned:
                        _log.warning("Out of step with the fleet, and trying again: %s", error)
                    has_warned = True
                    await anyio.sleep(EVERY_SECONDS)

    async def join(self) -> None:
        """If a worker of this name was there before, give it time to show that it still is."""
        await self.until_in_step()
        if self._had_namesake:
            await anyio.sleep(3 * EVERY_SECONDS)
            await self.until_in_step()

    async def hold_back_when_cut_off(self) -> None:
        """Soon, since others spend the same budget. And for good before the server gives the jobs
        up, so that their keys are safe to use again."""
        while True:
            lost_at = self._heard_at + self._machine.lost_minutes * 60
            if time.time() > self._heard_at + _BLIND_SECONDS:
                with suppress(StoreError):  # it holds all the same
                    await self._count_elsewhere(None, lost_at + _BLIND_SECONDS)
            if time.time() > lost_at:
                jobs = self._jobs(self._host.status(states=_UNFINISHED))
                self.cut_off |= jobs.keys()
                await self._stop(jobs.values(), "the server has been out of reach for too long")
            await anyio.sleep(1)

    async def note_local_messages(self, updates: AsyncIterator[Update]) -> None:
        """A person can resume an ended job here too, as by answering its alert."""
        async for update in updates:
            if isinstance(update.what, Messaged) and update.agent_id:
                with suppress(UnknownAgent):
                    key = self._key_of(self._host.agent(update.agent_id))
                    if key and key not in self.attended:
                        self._messaged.add(key)

    @property
    def has_new_readings(self) -> bool:
        return bool(self._new_readings(self._host.status(limit=0)))

    async def _exchange(self) -> None:
        began = time.time()
        briefing = await self._connection.ask_queue(QueueWorkflow.briefing, self._machine.name)
        self._check_name_is_ours(briefing.machine)
        if briefing.limits.is_default and not self._limits.is_default:  # the server has lost them
            await self._connection.tell_queue("configure", self._limits)
        else:
            self._limits = briefing.limits
        await self._adopt(briefing)
        await self._settle_unattended(briefing)
        await self._report(briefing)
        self._heard_at, own = began, self._host.status(limit=0).spent_today
        others = attrs.evolve(excess(briefing.spent_today, own), minutes=0)
        await self._count_elsewhere(others, briefing.day_ends_at)

    def _check_name_is_ours(self, known: MachineStatus | None) -> None:
        """Of two workers that keep reporting under one name, the later gives way."""
        own = self._machine
        if known and not self._rounds:
            self._had_namesake = True
            later = max(own.started_at, known.started_at + 1)  # whatever their clocks say
            self._machine = attrs.evolve(own, started_at=later)
        elif known and known.started_at < own.started_at:
            raise ConfigError(f"Another worker is named {own.name} already. Rename this one.")

    async def _adopt(self, briefing: Briefing) -> None:
        host, theirs = self._host, readings.by_window(briefing.readings)
        if (settings := self._limits.applied_to(host.settings)) != host.settings:
            await host.configure(settings)
        status = host.status(limit=0)
        for (account, window), new in readings.news(theirs, _readings(status), self._known).items():
            if window != HARD_LIMIT:
                await host.report_usage(account, **attrs.asdict(new))
            elif (new.resets_at or 0) > time.time() + 1:  # one that is over would count as new
                await host.report_limit(account, resets_at=new.resets_at)
        self._known |= theirs

    async def _count_elsewhere(self, spent: Spend | None, until: float) -> None:
        if self._elsewhere != (spent, until):
            self._elsewhere = spent, until
            await self._host.report_spend(spent, until=until)

    async def _settle_unattended(self, briefing: Briefing) -> None:
        """A job's workflow may have given this machine up, or have been ended by hand."""
        jobs = self._jobs(self._host.status(states=_UNFINISHED))
        self._messaged -= self.attended.keys()
        for key in (jobs.keys() | self._messaged) - self.attended.keys():
            await self._settle(key)
        for token in briefing.jobs.keys() - map(token_in, (*jobs, *self.attended)):
            found = await self._connection.look_up(id_in(token))
            if not found or found.is_abandoned or token_in(found.placed.key) != token:
                await self._connection.tell_queue("remove", token, Spend(), True)

    async def _settle(self, key: str) -> None:
        found = await self._connection.look_up(id_in(token_in(key)))
        agent = self._host.find(self.key_prefix + key)  # only now, since it may have ended since
        is_unfinished = agent is not None and not agent.state.ended
        if found and found.is_placed_as(key):
            if found.is_open:
                return
            # In any other state it had ended here too, so a person has resumed it since.
            was_given_up = found.placed.status.state is State.INTERRUPTED
            if key in self._messaged or (is_unfinished and not was_given_up):
                await self._connection.follow_again(found)
                self._messaged.discard(key)
                return
        self._messaged.discard(key)
        if agent and is_unfinished and key not in self.attended:
            await self._stop([agent], "the fleet has ended it")

    async def _report(self, briefing: Briefing) -> None:
        status = self._host.status(states=_UNFINISHED)
        jobs = {token_in(key): job for key, job in self._jobs(status).items()}
        own_running = status.running - sum(job.state is not State.QUEUED for job in jobs.values())
        is_closed = status.paused or status.started_today >= status.daily_limit
        machine = attrs.evolve(
            self._machine,
            slots=0 if is_closed else status.max_running - max(own_running, 0),
            parked=tuple(token for token, job in jobs.items() if _is_parked(job)),
        )
        spent = {token: job.spent for token, job in jobs.items() if token in briefing.jobs}
        more = [excess(total, briefing.jobs[token]) for token, total in spent.items()]
        new = self._new_readings(status)
        if new or machine != briefing.machine or any(each.tokens or each.usd for each in more):
            listed = tuple((account, reading) for (account, _), reading in new.items())
            await self._connection.tell_queue("report", Report(machine, spent, listed))
            self._known |= new

    def _new_readings(self, status: FleetStatus) -> readings.Readings:
        return {k: each for k, each in _readings(status).items() if each != self._known.get(k)}

    def _jobs(self, status: FleetStatus) -> dict[str, AgentStatus]:
        return {key: agent for agent in status.agents if (key := self._key_of(agent))}

    def _key_of(self, agent: AgentStatus) -> str:
        """Nothing, for one of the host's own."""
        key = agent.job.key or ""
        return key.removeprefix(self.key_prefix) if key.startswith(self.key_prefix) else ""

    async def _stop(self, jobs: Iterable[AgentStatus], why: str) -> None:
        async def stop(agent: AgentStatus) -> None:
            _log.warning("Stopping %s, since %s.", agent.id, why)
            with suppress(StoreError):  # it is stopped all the same
                await self._host.stop(agent.id)

        async with anyio.create_task_group() as tasks:
            for agent in jobs:
                tasks.start_soon(stop, agent)


def _readings(status: FleetStatus) -> readings.Readings:
    return readings.by_window(readings.listed(status.usage, status.limited_until))


def _is_parked(job: AgentStatus) -> bool:
    """One that only waits for a slot will take the next."""
    return job.state is State.QUEUED and any(wait.reason is not Reason.SLOTS for wait in job.waits)
