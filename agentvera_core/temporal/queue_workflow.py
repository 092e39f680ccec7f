"""A fleet's shared workflow: it gives `SharedQueue` its inputs, and tells jobs its decisions."""

import asyncio
import time
from contextlib import suppress
from itertools import islice

import attrs
from temporalio import workflow
from temporalio.exceptions import FailureError

from ..decisions import Wait
from ..spend import Spend
from .limits import Limits
from .messages import Briefing, Report, Setback, Ticket, id_in
from .shared_queue import QueueState, SharedQueue
from .status import QueueStatus
from .wire import workflow_id

MAX_EVENTS = 2000  # a worker that takes a workflow over replays them all
_AT_ONCE = 200  # of each kind of signal. Temporal refuses a task that leaves over 2,000 pending.


class _WorkflowClock:
    def now(self) -> float:
        """A workflow's time stands still between its events, and a query is never replayed."""
        return time.time() if workflow.unsafe.is_read_only() else workflow.time()

    awake = now


# Not sandboxed, since the import rules already keep the policies free of clocks and I/O.
@workflow.defn(name="agentvera.queue", sandboxed=False)
class QueueWorkflow:
    @workflow.init
    def __init__(self, state: QueueState) -> None:
        self._fleet, self._queue = state.fleet, SharedQueue(state, _WorkflowClock())
        # Each is a token, a signal and its value. One that is lost is asked for by `remind`.
        self._notices: list[tuple[str, str, object]] = []
        self._has_news = False

    @workflow.run
    async def run(self, _: QueueState) -> None:
        while not is_history_long():
            self._has_news = False
            placed = islice(self._queue.place_jobs(), _AT_ONCE)
            batch = [(t.token, "assign", t.machine) for t in placed] + self._notices[:_AT_ONCE]
            del self._notices[:_AT_ONCE]
            if batch:
                await asyncio.gather(*(self._tell(*each) for each in batch))
            else:
                opens_at = self._queue.opens_at
                seconds = None if opens_at is None else max(opens_at - workflow.time(), 0.1)
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._has_news, timeout=seconds)
        workflow.continue_as_new(self._queue.state)

    async def _tell(self, token: str, signal: str, value: object) -> None:
        job = workflow.get_external_workflow_handle(workflow_id(self._fleet, id_in(token)))
        try:
            await job.signal(signal, args=[token, value])
        except FailureError:  # its workflow has ended
            self._queue.remove(token, Spend(), has_begun=False)

    @workflow.signal
    def add(self, ticket: Ticket) -> None:
        self._has_news = True
        if not self._queue.add(ticket):
            self._notices.append((ticket.token, "fail", "The fleet's queue is full."))

    @workflow.signal
    def remind(self, ticket: Ticket, is_wanted: bool) -> None:
        """From a job that has waited for long, with what it last heard."""
        self.add(ticket)
        if is_wanted != self._queue.is_wanted(ticket.need):
            self._notices.append((ticket.token, "note_wanted", not is_wanted))

    @workflow.signal
    def take_back(self, ticket: Ticket, machine: str, setback: Setback) -> None:
        self._has_news = True
        self._queue.take_back(ticket, machine, setback)
        if setback is Setback.REFUSED and not self._queue.is_wanted(ticket.need):
            self._notices.append((ticket.token, "note_wanted", False))

    @workflow.signal
    def remove(self, token: str, spent: Spend, has_begun: bool) -> None:
        self._has_news = True
        self._queue.remove(token, spent, has_begun=has_begun)

    @workflow.signal
    def report(self, report: Report) -> None:
        self._has_news = True
        self._queue.take_report(report)

    @workflow.signal
    def configure(self, limits: Limits) -> None:
        self._has_news = True
        self._queue = SharedQueue(attrs.evolve(self._queue.state, limits=limits), _WorkflowClock())

    @workflow.query
    def briefing(self, machine: str) -> Briefing:
        return self._queue.briefing(machine)

    @workflow.query
    def waits(self, token: str) -> tuple[Wait, ...]:
        return self._queue.waits(token)

    @workflow.query
    def status(self) -> QueueStatus:
        return self._queue.status()


def is_history_long() -> bool:
    info = workflow.info()
    return info.is_continue_as_new_suggested() or info.get_current_history_length() > MAX_EVENTS
