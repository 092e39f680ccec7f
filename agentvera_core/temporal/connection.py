"""The way to one fleet's workflows, for a client and a worker alike."""

from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ..status import State
from .job_workflow import JobWorkflow
from .messages import Order, Placed
from .queue_workflow import QueueWorkflow
from .shared_queue import QueueState
from .wire import check_name, queue_id, with_our_payloads, workflow_id

_PATIENCE = timedelta(seconds=20)
_OPEN = WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW


class Found(NamedTuple):
    placed: Placed
    run_id: str
    is_open: bool
    is_abandoned: bool  # its workflow was cancelled or terminated by hand, and so told nobody

    def is_placed_as(self, key: str) -> bool:
        """One that has come back from its machine keeps the key until another takes it."""
        is_placed = bool(self.placed.status.machine) and not self.is_abandoned
        return is_placed and self.placed.key == key


class Connection:
    def __init__(self, client: Client, fleet: str) -> None:
        check_name("fleet", fleet)
        self.client, self.fleet = with_our_payloads(client), fleet
        self.queue = self.client.get_workflow_handle_for(QueueWorkflow.run, queue_id(fleet))

    async def tell_queue(self, signal: str | None = None, *args: object) -> None:
        """Starts it if need be."""
        await self.client.start_workflow(
            QueueWorkflow.run,
            QueueState(self.fleet),
            id=queue_id(self.fleet),
            task_queue=queue_id(self.fleet),
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            start_signal=signal,
            start_signal_args=args,
            rpc_timeout=_PATIENCE,
        )

    async def ask_queue(self, query: Any, *args: object) -> Any:
        try:
            return await self.queue.query(query, args=args, rpc_timeout=_PATIENCE)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        await self.tell_queue()
        return await self.queue.query(query, args=args, rpc_timeout=_PATIENCE)

    def job(self, job_id: str, run_id: str | None = None) -> WorkflowHandle[JobWorkflow, Order]:
        name = workflow_id(self.fleet, job_id)
        return self.client.get_workflow_handle_for(JobWorkflow.run, name, run_id=run_id)

    async def look_up(self, job_id: str) -> Found | None:
        """The latest job with this id, if Temporal still has it."""
        try:
            described = await self.job(job_id).describe(rpc_timeout=_PATIENCE)
        except RPCError as error:
            if error.status is RPCStatusCode.NOT_FOUND:
                return None
            raise
        placed = await described.memo_value("placed", type_hint=Placed)
        is_open = described.status in _OPEN
        has_completed = described.status is WorkflowExecutionStatus.COMPLETED
        return Found(placed, described.run_id, is_open, not (is_open or has_completed))

    async def follow_again(self, found: Found) -> None:
        """Open an ended job's workflow anew, since its machine has resumed it."""
        order = await self.job(found.placed.status.id, found.run_id).result()
        order.placed, order.is_pinned = order.placed.changed(state=State.QUEUED), True
        with suppress(WorkflowAlreadyStartedError):
            await self.client.start_workflow(JobWorkflow.run, order, **start_options(order))


def start_options(order: Order) -> dict[str, Any]:
    placed = order.placed
    return {
        "id": workflow_id(order.fleet, placed.status.id),
        "task_queue": queue_id(order.fleet),
        # A revived job holds its key, so it must not be shown as ended.
        "memo": {"placed": placed.changed(state=State.QUEUED)},
    }
