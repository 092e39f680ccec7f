"""The queue and all its gates, joined into one answer: who starts next?"""

from typing import NamedTuple

from ..decisions import Reason, Wait
from ..jobs import Source
from ..ports import Clock
from ..settings import SchedulerSettings
from .budget import Budget
from .outages import Lane, Outage, Outages
from .queue import PriorityQueue
from .quota import DailyQuota, Day
from .slots import SlotPolicy
from .turns import FolderTurns
from .usage import Account, UsageGate, one_model

_PAUSED = Wait(Reason.PAUSED, "background starts are paused")
_NOT_READY = "not ready"  # with a job's id, the gate of that job alone


class Place(NamedTuple):
    cli: str
    account: str
    models: tuple[str, ...] = ()  # any of which would do


Route = tuple[Place, ...]  # a job's own place, and then its fallback; none if it needs no model


class Scheduler:
    """Admission. Every policy is asked before any is charged, so a refusal costs nothing.

    >>> from agentvera_core.testing import ManualClock
    >>> scheduler = Scheduler(SchedulerSettings(max_running=1), clock=ManualClock())
    >>> scheduler.submit("docs", Source.AUTOMATION, ("claude", "work"))
    >>> scheduler.submit("merge", Source.MERGE_QUEUE, ("claude", "work"))
    >>> scheduler.start_next(), scheduler.start_next()
    ('merge', None)
    """

    def __init__(self, settings: SchedulerSettings, *, clock: Clock) -> None:
        self.slots = SlotPolicy()
        self.quota = DailyQuota(clock=clock)
        self.budget = Budget(clock=clock)
        self.usage = UsageGate(clock=clock)
        self.outages = Outages(clock=clock)
        self.turns = FolderTurns()
        self.queue: PriorityQueue[str, Route] = PriorityQueue()
        self.paused = False
        self.version = 0  # goes up with each start and refund, which change the quota and the gate
        self.opens_at: float | None = None  # when `start_next`, having said no, may say yes
        self.last_place: Place | None = None  # where the job that `start_next` last gave is to run
        self._clock = clock
        self._waiting: dict[str, tuple[Route, bool, str | None]] = {}
        self._not_ready: set[str] = set()
        self._receipts: dict[str, float] = {}
        self._plain_routes: dict[Lane, Route] = {}
        self.configure(settings)

    def configure(self, settings: SchedulerSettings) -> None:
        self.slots.configure(settings.max_running)
        self.quota.configure(settings.daily_limit, settings.timezone)
        self.usage.configure(settings.usage_threshold_percent, settings.weekly_threshold_percent)
        self._long_block_seconds = settings.fallback_minutes * 60

    def restore(self, day: Day, accounts: dict[str, Account], outages: dict[Lane, Outage]) -> None:
        """Go on from what an earlier host saved. Call `configure` next."""
        self.quota.day, self.usage.accounts, self.outages.lanes = day, accounts, outages

    def submit(self, job_id: str, source: Source, lane: Lane, resumed: bool = False) -> None:
        """Queue a job for a CLI and an account. A resumed one goes ahead of its class and spends
        no quota."""
        if (route := self._plain_routes.get(lane)) is None:
            route = self._plain_routes[lane] = (Place(*lane),)
        self.queue.push(job_id, source, route, resumed)
        self._waiting[job_id] = route, resumed, None

    def submit_routed(
        self, job_id: str, source: Source, route: Route, resumed: bool, checkout: str | None
    ) -> None:
        """The same, for a job with a choice of places and models. With a `checkout`, it has the
        turn there from its start until `end_turn`. One that waits already keeps its place."""
        if (waiting := self._waiting.get(job_id)) and waiting[0] != route:
            self.queue.change_lane(job_id, route)
        self.queue.push(job_id, source, route, resumed)
        self._waiting[job_id] = route, resumed, checkout

    def set_ready(self, job_id: str, is_ready: bool) -> None:
        """A queued job that is not ready, as when it comes after others, only keeps its place."""
        if not is_ready:
            self._not_ready.add(job_id)
        elif job_id in self._not_ready:
            self._not_ready.remove(job_id)
            self.queue.reopen((_NOT_READY, job_id))

    @property
    def has_ready_jobs(self) -> bool:
        return len(self.queue) > len(self._not_ready)

    def end_turn(self, job_id: str) -> None:
        if checkout := self.turns.release(job_id):
            self.queue.reopen((Reason.FOLDER, checkout))

    def withdraw(self, job_id: str) -> None:
        self.queue.remove(job_id)
        self._waiting.pop(job_id, None)
        self._not_ready.discard(job_id)

    def start_next(self) -> str | None:
        """The job that starts now, already charged, or None."""
        self.opens_at = None
        if self.paused or self.slots.check():
            return None
        may_be_gated = self._not_ready or self.turns.holders
        job_id = self.queue.pop(self._is_open, self._closed_gate if may_be_gated else None)
        if job_id is None:
            return None
        _, resumed, checkout = self._waiting.pop(job_id)
        if checkout:
            self.turns.commit(checkout, job_id)
        self.version += 1
        self.slots.commit(job_id)
        if self.last_place:
            self.usage.commit(self.last_place.account)
        if not resumed:
            self._receipts[job_id] = self.quota.commit()
        return job_id

    def finish(self, job_id: str, launched: bool = True) -> bool:
        """Free the job's slot. True if its start, having made no process, was refunded."""
        self.slots.release(job_id)
        receipt = self._receipts.pop(job_id, None)
        if launched or receipt is None:
            return False
        self.version += 1
        self.quota.refund(receipt)
        return True

    def waits(self, lane: Lane | Place | None, resumed: bool) -> tuple[Wait, ...]:
        """Each thing that holds every such job now."""
        holds = [_PAUSED if self.paused else None]
        if lane:
            place = Place(*lane)
            holds += [*self.budget.waits(), *self.usage.waits(place.account)]
            holds += [self._limit_on_models(place), self.outages.check(place[:2])]
        holds += [None if resumed else self.quota.check(), self.slots.check()]
        return tuple(hold for hold in holds if hold)

    def _closed_gate(self, job_id: str) -> tuple[str, str | None] | None:
        if job_id in self._not_ready:
            return _NOT_READY, job_id
        checkout = self._waiting[job_id][2]
        return (Reason.FOLDER, checkout) if self.turns.other_holder(checkout, job_id) else None

    def _is_open(self, route: Route, resumed: bool) -> bool:
        """The queue asks last about the job that it gives, so `last_place` is then that job's."""
        if not route:
            self.last_place = None
            return True
        if self.budget.can_close and (closed := self.budget.check()):
            self._note_end(closed)
            return False
        for place in route:
            block = self.usage.check(place.account)
            if block is None and (self.outages.lanes or place.models):
                block = self.outages.check(place[:2]) or self._limit_on_models(place)
            if block is None:
                if resumed or (block := self.quota.check()) is None:
                    self.last_place = place
                    return True
                self._note_end(block)
                break
            self._note_end(block)
            ends_soon = (block.until or 0) - self._clock.now() <= self._long_block_seconds
            if place is route[0] and ends_soon:
                break
        return False

    def _limit_on_models(self, place: Place) -> Wait | None:
        """The one that ends first, if every model that would do has one."""
        limits = []
        for model in place.models:
            if (limit := self.usage.check(one_model(place.account, model))) is None:
                return None
            limits.append(limit)
        return min(limits, key=lambda limit: limit.until or 0, default=None)

    def _note_end(self, block: Wait) -> None:
        if self.opens_at is None or (block.until or 0) < self.opens_at:
            self.opens_at = block.until
