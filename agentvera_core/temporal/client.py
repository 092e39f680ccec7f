"""Submitting and steering the fleet's jobs, from any computer that reaches the server."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import anyio
import attrs
from temporalio.client import (
    Client,
    WithStartWorkflowOperation,
    WorkflowFailureError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ..errors import AgentveraError, JobError, UnknownAgent
from ..jobs import Job, check_job, check_prompt
from ..runtime.masking import Masker
from ..status import State
from .connection import Connection, Found, start_options
from .job_workflow import CLOSING, MAX_ORDER_BYTES, JobWorkflow
from .limits import Limits
from .messages import Order, Placed, check_for_fleet, token_in
from .queue_workflow import QueueWorkflow
from .status import JobStatus, QueueStatus
from .wire import check_name, encoded

_MAX_KEY_CHARS = 200
_ABANDONED = "Its workflow was ended in Temporal, for good."
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.5, 5


class FleetClient:
    """A fleet of workers, through a connected Temporal `client`. One namespace can hold several.

    A call that cannot reach the server raises `AgentveraError`, and may still have had its effect.
    """

    def __init__(self, client: Client, *, fleet: str = "default") -> None:
        self._connection = Connection(client, fleet)
        self._masker = Masker()

    async def configure(self, limits: Mapping[str, Any]) -> None:
        """Replace the settings that all machines share, given as `Settings.from_mapping` takes
        them. A key that is left out goes back to its default."""
        with _naming_failures():
            await self._connection.tell_queue("configure", Limits.from_mapping(limits))

    async def submit(self, job: Job, *, repository: str, push: bool = False) -> str:
        """Accept a job durably, and return its id, which is its key if it has one.

        It runs in a worktree of some machine's clone of `repository`, and its `cwd` is a folder
        in that. With `push`, its branch goes to that clone's origin once it is done.
        """
        check_job(job)
        check_for_fleet(job)
        check_name("repository", repository, JobError)
        if not isinstance(push, bool):
            raise JobError(f"push must be true or false; got {push!r:.80}.")
        if job.key and not _can_be_id(job.key):
            raise JobError(
                f"In a fleet, a key is printable, and {_MAX_KEY_CHARS} characters at most."
            )
        self._check_no_secret(job)
        fleet, job_id = self._connection.fleet, job.key or os.urandom(6).hex()
        token = f"{job_id}#{os.urandom(4).hex()}"
        order = Order(
            fleet, token, job, repository, push, Placed(f"{token}#0", JobStatus(id=job_id))
        )
        if (size := len(encoded(order))) > MAX_ORDER_BYTES:
            raise JobError(
                f"The job has {size:,} bytes as JSON; a fleet's limit is {MAX_ORDER_BYTES:,}. "
                "Put the bulk in a file and name that file."
            )
        with _naming_failures(), suppress(WorkflowAlreadyStartedError):
            await self._connection.client.start_workflow(
                JobWorkflow.run, order, **start_options(order)
            )
            # From here, and not from its workflow, so that jobs queue as they were submitted.
            with suppress(RPCError):  # it is accepted, and its workflow will tell the queue
                await self._connection.tell_queue("add", order.ticket)
        return job_id

    async def wait(self, job_id: str, *, until_ended: bool = False) -> JobStatus:
        """The job's status once it has ended or, unless `until_ended`, needs attention."""
        seconds = _FIRST_LOOK_SECONDS
        while True:
            try:
                status = (await self._placed(job_id)).status
                if status.state.ended or (status.attention and not until_ended):
                    return status
                with anyio.move_on_after(seconds), suppress(WorkflowFailureError):
                    return (await self._connection.job(job_id).result()).placed.status
            except RPCError as error:
                if not _may_pass(error):
                    raise AgentveraError(f"Temporal refused: {error}") from error
                await anyio.sleep(seconds)
            seconds = min(seconds * 1.5, _LAST_LOOK_SECONDS)

    async def job(self, job_id: str) -> JobStatus:
        """The job now, or as of a moment ago. Its `spent` may be a minute old."""
        with _naming_failures():
            placed = await self._placed(job_id)
        if placed.status.state is State.QUEUED and not placed.status.machine:
            with suppress(RPCError), anyio.move_on_after(_LAST_LOOK_SECONDS):  # no worker may run
                waits = await self._connection.ask_queue(QueueWorkflow.waits, token_in(placed.key))
                return attrs.evolve(placed.status, waits=waits)
        return placed.status

    async def status(self) -> QueueStatus:
        """The queue, the machines and the day's totals. Some worker must be running to answer."""
        with _naming_failures():
            status: QueueStatus = await self._connection.ask_queue(QueueWorkflow.status)
        return status

    async def message(self, job_id: str, text: str, *, interrupt: bool = False) -> None:
        """As `Orchestrator.message`. It returns once the job's machine has the message, and raises
        `JobError` if that refuses it or is lost. One for a queued job is kept until it starts."""
        check_prompt(text, "message")
        self._check_no_secret(text)
        with _naming_failures():
            while True:
                found = await self._found(job_id)
                try:
                    return await self._send(job_id, found, [text, bool(interrupt)])
                except (RPCError, WorkflowUpdateFailedError) as error:
                    if not _has_just_ended(error):
                        raise
                await anyio.sleep(_FIRST_LOOK_SECONDS)

    async def stop(self, job_id: str) -> JobStatus:
        """Cancel a job, and return once it has ended. Its work is kept."""
        with _naming_failures():
            await self._found(job_id)
            try:
                await self._connection.job(job_id).signal(JobWorkflow.stop)
            except RPCError as error:
                if not _has_just_ended(error):
                    raise
        return await self.wait(job_id, until_ended=True)

    async def _send(self, job_id: str, found: Found, args: list[object]) -> None:
        if found.is_open:
            await self._connection.job(job_id).execute_update("message", args=args)
            return
        order = await self._connection.job(job_id, found.run_id).result()
        if not order.placed.status.machine:
            raise JobError(f"Job {job_id} ended before any machine had it. Submit it again.")
        reuse = WorkflowIDConflictPolicy.USE_EXISTING
        revival: Any = WithStartWorkflowOperation(
            JobWorkflow.run, order, id_conflict_policy=reuse, **start_options(order)
        )
        await self._connection.client.execute_update_with_start_workflow(
            "message", args=args, start_workflow_operation=revival
        )

    async def _found(self, job_id: str) -> Found:
        is_an_id = isinstance(job_id, str) and _can_be_id(job_id)
        if not (is_an_id and (found := await self._connection.look_up(job_id))):
            raise UnknownAgent(f"The fleet has no job {job_id!r:.80}, or has forgotten it.")
        return found

    async def _placed(self, job_id: str) -> Placed:
        if not (found := await self._found(job_id)).is_abandoned:
            return found.placed
        return found.placed.changed(state=State.STOPPED, error=_ABANDONED, attention="", waits=())

    def _check_no_secret(self, value: Job | str) -> None:
        self._masker.read_environment()
        is_encoded = self._connection.client.data_converter.payload_codec is not None
        forms = value, encoded(value).decode()  # the second has a job's data and other fields
        if not is_encoded and any(self._masker.conceal(form) != form for form in forms):
            raise JobError(
                "That holds a secret, which Temporal's history would keep. Take it out, or "
                "connect with a payload codec that encrypts."
            )


def _can_be_id(text: str) -> bool:
    return 0 < len(text) <= _MAX_KEY_CHARS and text.isprintable()


def _has_just_ended(error: RPCError | WorkflowUpdateFailedError) -> bool:
    if isinstance(error, RPCError):
        return error.status is RPCStatusCode.NOT_FOUND
    return isinstance(error.cause, ApplicationError) and error.cause.type == CLOSING


def _may_pass(error: RPCError) -> bool:
    """A server that is restarting can fail in nearly any other way."""
    lasting = RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED
    return error.status not in (*lasting, RPCStatusCode.INVALID_ARGUMENT)


@contextmanager
def _naming_failures() -> Iterator[None]:
    try:
        yield
    except WorkflowUpdateFailedError as error:
        raise JobError(getattr(error.cause, "message", str(error))) from None
    except WorkflowFailureError as error:
        raise JobError(_ABANDONED) from error
    except (RPCError, WorkflowUpdateRPCTimeoutOrCancelledError) as error:
        if isinstance(error.__cause__, asyncio.CancelledError):  # the caller's own time-out
            raise error.__cause__ from None
        raise AgentveraError(
            f"Temporal's server, or every worker, is out of reach: {error}"
        ) from error
