"""Slots, quota, usage, outages, folder turns and the queue, joined: who starts next?"""

from ..decisions import Reason, Wait
from ..jobs import Source
from ..ports import Clock
from ..settings import SchedulerSettings
from .outages import Lane, Outage, Outages
from .queue import PriorityQueue
from .quota import DailyQuota, Day
from .slots import SlotPolicy
from .turns import FolderTurns
from .usage import Account, UsageGate

_PAUSED = Wait(Reason.PAUSED, "background starts are paused")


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
        self.usage = UsageGate(clock=clock)
        self.outages = Outages(clock=clock)
        self.turns = FolderTurns()
        self.queue: PriorityQueue[str, Lane] = PriorityQueue()
        self.paused = False
        self.version = 0  # goes up with each start and refund, which change the quota and the gate
        self.opens_at: float | None = None  # when `start_next`, having said no, may say yes
        self._waiting: dict[str, tuple[Lane, bool, str | None]] = {}
        self._not_ready: set[str] = set()
        self._receipts: dict[str, float] = {}
        self.configure(settings)

    def configure(self, settings: SchedulerSettings) -> None:
        self.slots.configure(settings.max_running)
        self.quota.configure(settings.daily_limit, settings.timezone)
        self.usage.configure(settings.usage_threshold_percent, settings.weekly_threshold_percent)

    def restore(self, day: Day, accounts: dict[str, Account], outages: dict[Lane, Outage]) -> None:
        """Go on from what an earlier host saved. Call `configure` next."""
        self.quota.day, self.usage.accounts, self.outages.lanes = day, accounts, outages

    def submit(
        self,
        job_id: str,
        source: Source,
        lane: Lane,
        resumed: bool = False,
        checkout: str | None = None,
    ) -> None:
        """Queue a job. A resumed one goes ahead of its class and spends no quota. With a
        `checkout`, it has the turn there from its start until `end_turn`."""
        self.queue.push(job_id, source, lane, resumed)
        self._waiting[job_id] = lane, resumed, checkout

    def set_ready(self, job_id: str, is_ready: bool) -> None:
        """A queued job that is not ready, as when it comes after others, only keeps its place."""
        if not is_ready:
            self._not_ready.add(job_id)
        elif job_id in self._not_ready:
            self._not_ready.remove(job_id)
            self.queue.reopen((Reason.EARLIER_JOBS, job_id))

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
        (_, account), resumed, checkout = self._waiting.pop(job_id)
        if checkout:
            self.turns.commit(checkout, job_id)
        self.version += 1
        self.slots.commit(job_id)
        self.usage.commit(account)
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

    def waits(self, lane: Lane, resumed: bool) -> tuple[Wait, ...]:
        """Each thing that holds every such job now."""
        holds = (
            _PAUSED if self.paused else None,
            *self.usage.waits(lane[1]),
            self.outages.check(lane),
            None if resumed else self.quota.check(),
            self.slots.check(),
        )
        return tuple(hold for hold in holds if hold)

    def _closed_gate(self, job_id: str) -> tuple[Reason, str | None] | None:
        if job_id in self._not_ready:
            return Reason.EARLIER_JOBS, job_id
        checkout = self._waiting[job_id][2]
        return (Reason.FOLDER, checkout) if self.turns.other_holder(checkout, job_id) else None

    def _is_open(self, lane: Lane, resumed: bool) -> bool:
        hold = (
            self.usage.check(lane[1])
            or (self.outages.lanes and self.outages.check(lane))
            or (not resumed and self.quota.check())
        )
        if not hold:
            return True
        if self.opens_at is None or (hold.until or 0) < self.opens_at:
            self.opens_at = hold.until
        return False
