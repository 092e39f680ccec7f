"""What all machines share: one host's `Scheduler`, and which machine has which job. No I/O."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import attrs

from ..decisions import Reason, Wait
from ..errors import ConfigError
from ..jobs import Job, fallbacks_of
from ..policy import Scheduler
from ..policy.budget import SpendingDay
from ..policy.groups import Place, Route
from ..policy.quota import Day
from ..policy.usage import Account
from ..ports import Clock
from ..spend import Spend, excess
from . import readings
from .limits import Limits
from .messages import HARD_LIMIT, Briefing, Need, Report, Setback, Ticket, id_in
from .status import MachineStatus, QueueStatus
from .wire import encoded

MAX_BYTES = 1_400_000  # of tickets. Temporal takes a state of 2 MB at most.
_BUSY_SECONDS = 30
_FORGET_SECONDS = 7 * 86400


@attrs.frozen
class QueueState:
    fleet: str
    limits: Limits = Limits()
    tickets: tuple[Ticket, ...] = ()  # as they came
    machines: tuple[MachineStatus, ...] = ()
    starts: Day = attrs.Factory(Day)
    spending: SpendingDay = SpendingDay()
    accounts: dict[str, Account] = attrs.Factory(dict)


class SharedQueue:
    def __init__(self, state: QueueState, clock: Clock) -> None:
        self._fleet, self._limits, self._clock = state.fleet, state.limits, clock
        settings = state.limits.settings
        self._scheduler = scheduler = Scheduler(settings.scheduler, clock=clock)
        scheduler.restore(state.starts, state.accounts, {})
        scheduler.quota.limit = state.limits.daily_limit
        scheduler.budget.restore(state.spending)
        scheduler.budget.configure(settings.budget, settings.scheduler.timezone)
        scheduler.usage.allow_overage(settings.paying_accounts)
        self._machines = {
            machine.name: machine
            for machine in state.machines
            if self._seconds_silent(machine) < _FORGET_SECONDS
        }
        self._tickets: dict[str, Ticket] = {}
        self._sizes: dict[str, int] = {}
        self._bytes = 0
        self._placed = defaultdict[str, dict[str, None]](dict)  # tokens, by machine
        self._routes: dict[str, Route] = {}
        self._busy_until: dict[tuple[str, Need], float] = {}
        for ticket in state.tickets:
            self._put(ticket)

    @property
    def state(self) -> QueueState:
        scheduler, machines = self._scheduler, tuple(self._machines.values())
        days = scheduler.quota.day, scheduler.budget.day
        tickets, accounts = tuple(self._tickets.values()), scheduler.usage.accounts
        return QueueState(self._fleet, self._limits, tickets, machines, *days, accounts)

    # From jobs

    def add(self, ticket: Ticket) -> bool:
        """False if there is no room. A ticket that is here already keeps its place."""
        if ticket.token not in self._tickets:
            if not ticket.machine and self._bytes >= MAX_BYTES:
                return False
            self._put(ticket)
        return True

    def take_back(self, ticket: Ticket, machine: str, setback: Setback) -> None:
        """It goes ahead of its class, and is not charged again."""
        now = self._clock.now()
        if setback is Setback.BUSY:
            self._busy_until[machine, ticket.need] = now + _BUSY_SECONDS
        elif setback is Setback.SILENT and (known := self._machines.get(machine)):
            since = known.silent_since or now
            self._machines[machine] = attrs.evolve(known, slots=0, silent_since=since)
        old = self._pop(ticket.token)
        self._put(attrs.evolve(ticket, receipt=old.receipt if old else None))

    def remove(self, token: str, spent: Spend, *, has_begun: bool) -> None:
        self._count(token, spent)
        if (ticket := self._pop(token)) and ticket.receipt is not None and not has_begun:
            self._scheduler.quota.refund(ticket.receipt)

    def is_wanted(self, need: Need) -> bool:
        """Whether some machine would take it, if only once that is back or has a slot."""
        return any(
            need.is_met_by(machine) and self._seconds_silent(machine) < machine.lost_minutes * 60
            for machine in self._machines.values()
        )

    # From machines

    def take_report(self, report: Report) -> None:
        machine, gate = report.machine, self._scheduler.usage
        self._machines[machine.name] = machine
        for token, spent in report.spent.items():
            self._count(token, spent)
        for account, reading in report.readings:
            with suppress(ConfigError):  # the last good reading stays
                if reading.window_minutes != HARD_LIMIT:
                    gate.report(account, **attrs.asdict(reading))
                elif (reading.resets_at or 0) > self._clock.now():
                    gate.report_limit(account, resets_at=reading.resets_at)

    # Deciding

    def place_jobs(self) -> Iterator[Ticket]:
        """Each job that starts now, already charged, with its machine."""
        scheduler, now = self._scheduler, self._clock.now()
        self._busy_until = {key: at for key, at in self._busy_until.items() if now < at}
        while token := scheduler.start_next(lambda need, _: bool(self._machine_for(need))):
            scheduler.finish(token)  # its slot is the machine's
            ticket = self._tickets[token]
            receipt = scheduler.quota.day.ends_at if ticket.receipt is None else ticket.receipt
            ticket = attrs.evolve(ticket, machine=self._machine_for(ticket.need), receipt=receipt)
            self._tickets[token], self._placed[ticket.machine][token] = ticket, None
            yield ticket

    @property
    def opens_at(self) -> float | None:
        """When time alone may let `place_jobs` place another."""
        times = self._scheduler.opens_at, *self._busy_until.values()
        return min((at for at in times if at is not None), default=None)

    def _machine_for(self, need: Need) -> str:
        """The one with the most free slots, or nothing."""
        free = {
            name: machine.slots - len(self._placed[name].keys() - machine.parked)
            for name, machine in self._machines.items()
            if need.is_met_by(machine) and (name, need) not in self._busy_until
        }
        return max((name for name in free if free[name] > 0), key=free.__getitem__, default="")

    # Looking

    def briefing(self, machine: str) -> Briefing:
        usage, budget = self._scheduler.usage, self._scheduler.budget
        return Briefing(
            self._limits,
            self._machines.get(machine),
            {token: self._tickets[token].spent for token in self._placed.get(machine, ())},
            readings.listed(usage.readings(), usage.limits()),
            budget.today,
            budget.day.ends_at,
        )

    def waits(self, token: str) -> tuple[Wait, ...]:
        if (ticket := self._tickets.get(token)) is None or ticket.machine:
            return ()
        waits = self._scheduler.waits((ticket.agent, ticket.account), ticket.receipt is not None)
        if self._machine_for(ticket.need):
            return waits
        return *waits, Wait(Reason.SLOTS, f"no machine has a free slot for {ticket.need}")

    def status(self) -> QueueStatus:
        scheduler = self._scheduler
        return QueueStatus(
            queued=tuple(map(id_in, scheduler.queue)),
            placed={id_in(token): name for name, held in self._placed.items() for token in held},
            machines=tuple(self._machines.values()),
            started_today=scheduler.quota.used,
            daily_limit=self._limits.daily_limit,
            spent_today=scheduler.budget.today,
            usage=scheduler.usage.readings(),
            limited_until=scheduler.usage.limits(),
        )

    # Keeping tickets

    def _put(self, ticket: Ticket) -> None:
        token = ticket.token
        self._tickets[token], self._sizes[token] = ticket, len(encoded(ticket))
        self._bytes += self._sizes[token]
        if ticket.machine:
            self._placed[ticket.machine][token] = None
        else:
            route, is_charged = self._route_of(ticket), ticket.receipt is not None
            self._scheduler.submit_routed(
                token, ticket.source, route, is_charged, None, ticket.need
            )

    def _pop(self, token: str) -> Ticket | None:
        if ticket := self._tickets.pop(token, None):
            self._bytes -= self._sizes.pop(token)
            self._scheduler.withdraw(token)
            self._placed.get(ticket.machine, {}).pop(token, None)
        return ticket

    def _route_of(self, ticket: Ticket) -> Route:
        """Its own account and its fallback. The machine has the same readings, and moves it."""
        where = {"agent": ticket.agent, "account": ticket.account, "fallback": ticket.fallback}
        if (name := repr(where)) not in self._routes:  # Temporal gives a full queue two seconds
            job = Job.from_mapping({"prompt": "any", "source": ticket.source, **where})
            jobs = job, *fallbacks_of(job, self._limits.settings)
            self._routes[name] = Route(tuple(Place(each.agent, each.account) for each in jobs))
        return self._routes[name]

    def _count(self, token: str, total: Spend) -> None:
        """Totals, and not steps, so that a report may come twice, late or never."""
        if ticket := self._tickets.get(token):
            more = excess(total, ticket.spent)
            self._scheduler.budget.commit(more)
            self._tickets[token] = attrs.evolve(ticket, spent=ticket.spent + more)

    def _seconds_silent(self, machine: MachineStatus) -> float:
        return 0 if machine.silent_since is None else self._clock.now() - machine.silent_since
