"""The queue and all its gates, joined into one answer: who starts next?"""

from collections.abc import Callable, Hashable
from typing import Any

from ..decisions import Reason, Wait
from ..jobs import Source
from ..ports import Clock
from ..settings import SchedulerSettings
from .budget import Budget
from .groups import Group, Groups, Place, Route
from .outages import Lane, Outage, Outages
from .queue import PriorityQueue
from .quota import DailyQuota, Day
from .slots import SlotPolicy
from .turns import FolderTurns
from .usage import Account, UsageGate, account_of, one_model

_PAUSED = Wait(Reason.PAUSED, "background starts are paused")
_NOT_READY = "not ready"  # a gate that never opens


class Scheduler:
    """Admission. Every policy is asked before any is charged, so a refusal costs nothing.

    Jobs wait in groups, each behind a gate of the queue. A group that is held is asked about again
    only once something may have changed for it, so the cost grows with neither jobs nor accounts.

    >>> from agentvera_core.testing import ManualClock
    >>> scheduler = Scheduler(SchedulerSettings(max_running=1), clock=ManualClock())
    >>> scheduler.submit("docs", Source.AUTOMATION, ("claude", "work"))
    >>> scheduler.submit("merge", Source.MERGE_QUEUE, ("claude", "work"))
    >>> scheduler.start_next(), scheduler.start_next()
    ('merge', None)
    """

    def __init__(self, settings: SchedulerSettings, *, clock: Clock) -> None:
        self.queue: PriorityQueue[str, Hashable] = PriorityQueue()
        self._groups = Groups(self.queue.reopen)
        self.changed_accounts: dict[str, None] = {}  # for whoever saves them to clear
        self.slots = SlotPolicy()
        self.quota = DailyQuota(clock=clock)
        self.budget = Budget(clock=clock)
        self.usage = UsageGate(clock=clock, on_change=self._account_changed)
        self.outages = Outages(clock=clock, on_change=self._account_changed)
        self.turns = FolderTurns()
        self.paused = False
        self.version = 0  # goes up with each start and refund, which change the quota
        self.opens_at: float | None = None  # when `start_next`, having said no, may say yes
        self.last_place: Place | None = None  # where the job that `start_next` last gave is to run
        self._clock = clock
        self._waiting: dict[str, Group] = {}
        self._not_ready: set[str] = set()
        self._receipts: dict[str, float] = {}
        self._plain_routes: dict[Lane, Route] = {}
        self._looked_at = 0.0
        self._shared_holds: object = None  # at that time
        self.configure(settings)

    def configure(self, settings: SchedulerSettings) -> None:
        self.slots.configure(settings.max_running)
        self.quota.configure(settings.daily_limit, settings.timezone)
        self.usage.configure(settings.usage_threshold_percent, settings.weekly_threshold_percent)
        self._long_block_seconds = settings.fallback_minutes * 60
        self._groups.wake_all()

    def restore(self, day: Day, accounts: dict[str, Account], outages: dict[Lane, Outage]) -> None:
        """Go on from what an earlier host saved. Call `configure` next."""
        self.quota.day, self.usage.accounts = day, accounts
        self.outages.restore(outages)
        self.changed_accounts.update((account, None) for _, account in outages)

    def submit(self, job_id: str, source: Source, lane: Lane, resumed: bool = False) -> None:
        """Queue a job for a CLI and an account. A resumed one goes ahead of its class and spends
        no quota."""
        if job_id not in self._waiting:
            if (route := self._plain_routes.get(lane)) is None:
                route = self._plain_routes[lane] = Route((Place(*lane),))
            self.queue.push(job_id, source, None, resumed)
            self._waiting[job_id] = self._groups.join(route, resumed, None)

    def submit_routed(
        self,
        job_id: str,
        source: Source,
        route: Route,
        resumed: bool,
        checkout: str | None,
        need: Hashable = None,
    ) -> None:
        """The same, for a job with a choice of places and models. With a `checkout`, it has the
        turn there from its start until `end_turn`. One that waits already keeps its place.

        `need` is what the caller of `start_next` must be able to meet, such as a kind of machine.
        """
        self.queue.push(job_id, source, need, resumed)
        has_turn = checkout and self.turns.holders.get(checkout) == job_id
        before = self._waiting.get(job_id)
        self._waiting[job_id] = self._groups.join(route, resumed, None if has_turn else checkout)
        if before:
            self._groups.leave(before)
        if before is not self._waiting[job_id]:
            self._put_behind_its_gate(job_id)

    def set_ready(self, job_id: str, is_ready: bool) -> None:
        """A queued job that is not ready, as when it comes after others, only keeps its place."""
        if is_ready == (job_id in self._not_ready):
            self._not_ready ^= {job_id}
            self._put_behind_its_gate(job_id)

    def waiting_lanes(self) -> list[Lane]:
        """The CLIs and accounts that some waiting job could use."""
        routes = (group.route for group in self._groups.all.values())
        return list(dict.fromkeys(place[:2] for route in routes for place in route.places))

    @property
    def has_ready_jobs(self) -> bool:
        return len(self.queue) > len(self._not_ready)

    def end_turn(self, job_id: str) -> None:
        if checkout := self.turns.release(job_id):
            self._groups.wake_for((Reason.FOLDER, checkout))

    def withdraw(self, job_id: str) -> None:
        self.queue.remove(job_id)
        if group := self._waiting.pop(job_id, None):
            self._groups.leave(group)
        self._not_ready.discard(job_id)

    def start_next(self, can_meet: Callable[[Any, bool], bool] | None = None) -> str | None:
        """The job that starts now, already charged, or None. One with a need is passed over
        unless ``can_meet(need, resumed)``."""
        self.opens_at = None
        if self.paused or self.slots.check():
            return None
        if self._groups.asleep:
            self._wake_groups()
        if (job_id := self.queue.pop(can_meet, self._closed_gate)) is None:
            self.opens_at = self._groups.next_waking()
            return None
        self._groups.leave(group := self._waiting.pop(job_id))
        if group.checkout:
            self.turns.commit(group.checkout, job_id)
        self.version += 1
        self.slots.commit(job_id)
        if self.last_place:
            self.usage.commit(self.last_place.account)
        if not group.is_resumed:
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

    def _put_behind_its_gate(self, job_id: str) -> None:
        """Now, or else one `start_next` could have to put the whole queue there."""
        group, is_ready = self._waiting[job_id], job_id not in self._not_ready
        self.queue.put_behind(job_id, group if is_ready else _NOT_READY)
        if group not in self._groups.asleep:
            self.queue.reopen(group)

    def _account_changed(self, name: str) -> None:
        self.changed_accounts[name] = None
        self._groups.wake_for(name)
        self._groups.wake_for(account_of(name))

    def _wake_groups(self) -> None:
        looked_at, shared_holds = self._looked_at, self._shared_holds
        self._look_at_shared_holds()
        if self._looked_at < looked_at or self._shared_holds != shared_holds:
            self._groups.wake_all()
        self._groups.wake_due(self._looked_at)

    def _look_at_shared_holds(self) -> None:
        self._looked_at = self._clock.now()
        self._shared_holds = self.budget.can_close and self.budget.check(), self.quota.check()

    def _closed_gate(self, job_id: str) -> Hashable | None:
        if job_id in self._not_ready:
            return _NOT_READY
        group, groups = self._waiting[job_id], self._groups
        if group in groups.asleep:
            return group
        if blocks := self._choose_place(group.route.places, group.is_resumed):
            until = min(block.until or 0 for block in blocks)
            groups.sleep(group, (place.account for place in group.route.places), until)
        elif group.checkout in self.turns.holders:
            groups.sleep(group, [(Reason.FOLDER, group.checkout)])
        else:
            return None
        if len(groups.asleep) == 1:  # nobody looks while none sleeps
            self._look_at_shared_holds()
        return group

    def _choose_place(self, places: tuple[Place, ...], resumed: bool) -> tuple[Wait, ...]:
        """Set `last_place`, or return what stands in the way. The queue asks last about the job
        that it gives, so `last_place` is then that job's."""
        self.last_place = None
        if places and self.budget.can_close and (closed := self.budget.check()):
            return (closed,)
        blocks: tuple[Wait, ...] = ()
        for place in places:
            block = self.usage.check(place.account)
            if block is None and (self.outages.lanes or place.models):
                block = self.outages.check(place[:2]) or self._limit_on_models(place)
            if block is None:
                if resumed or (block := self.quota.check()) is None:
                    self.last_place = place
                    return ()
                return (*blocks, block)
            blocks += (block,)
            ends_soon = (block.until or 0) - self._clock.now() <= self._long_block_seconds
            if place is places[0] and ends_soon:
                break
        return blocks

    def _limit_on_models(self, place: Place) -> Wait | None:
        """The one that ends first, if every model that would do has one."""
        limits = []
        for model in place.models:
            if (limit := self.usage.check(one_model(place.account, model))) is None:
                return None
            limits.append(limit)
        return min(limits, key=lambda limit: limit.until or 0, default=None)
