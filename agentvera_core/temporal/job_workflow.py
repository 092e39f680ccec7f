"""One job, from the queue to its end.

A machine is first offered the job, which starts nothing, so whatever goes wrong then, it can go
to another. Once the machine is told to start it, the job leaves only by that machine's own word
that it has not begun and never will. That is why it cannot run twice at once.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import attrs
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, FailureError

from ..decisions import Reason, Wait
from ..spend import Spend
from ..status import State
from .messages import Message, Order, Placed, Setback
from .queue_workflow import is_history_long
from .status import JobStatus
from .wire import encoded, machine_queue, queue_id

MAX_ORDER_BYTES = 500_000
SILENT_SECONDS = 15  # with no heartbeat, or with a task not picked up
CLOSING = "Closing"
_FIRST_REMINDER_SECONDS = 30
_SOON_SECONDS = 31  # longer than jobs wait for a scout's reading
_OFFER_TIME, _OTHER_TIME = timedelta(minutes=2), timedelta(days=1)  # for one try
_RETRY_AT_MOST = timedelta(seconds=10)


class _Refused(Exception):
    """By the machine, which says why."""


class _Silent(Exception):
    """The machine did not answer, or failed in a way that may pass."""


@workflow.defn(name="agentvera.job", sandboxed=False)
class JobWorkflow:
    @workflow.init
    def __init__(self, order: Order) -> None:
        self._order = order
        self._assigned = ""  # the machine that the queue has named, until that has been asked
        self._is_closing = False
        self._refused_messages: dict[str, str] = {}  # by id

    @workflow.run
    async def run(self, order: Order) -> Order:
        if self._status.machine:  # a message has revived it, or its history has begun anew
            await self._tell_queue("add", order.ticket)
        while not self._status.state.ended or (order.messages and self._status.machine):
            try:
                await self._take_next_step()
            except _Silent:
                lost = f"{self._status.machine} has not answered for {order.placed.lost_minutes:g}"
                self._end(State.INTERRUPTED, f"{lost} minutes. Its work is kept there.")
            except _Refused as refusal:
                self._end(State.INTERRUPTED if self._status.begun else State.FAILED, str(refusal))
            is_at_rest = workflow.all_handlers_finished() and not self._assigned
            if is_history_long() and is_at_rest and not self._status.state.ended:
                workflow.continue_as_new(order, memo={"placed": order.placed})
        self._is_closing, order.is_to_stop = True, False
        status = self._status
        may_have_begun = status.begun or status.state is State.INTERRUPTED
        await self._tell_queue("remove", order.token, status.spent, may_have_begun)
        if order.push and status.state is State.DONE and status.branch and not status.pushed:
            await self._push()
        await workflow.wait_condition(workflow.all_handlers_finished)
        # Only now, so that whoever sees it ended can use its key again.
        workflow.upsert_memo({"placed": order.placed})
        return order

    async def _take_next_step(self) -> None:
        order = self._order
        if not self._status.machine:
            await self._find_machine()
        elif order.is_to_stop:
            self._note(await self._ask("stop"))
            order.is_to_stop = False
        elif order.messages:
            await self._deliver(order.messages[0])
        elif _is_held_unbegun(self._status) and not order.is_pinned:
            await self._take_back_if_unbegun()
        else:
            following = asyncio.create_task(self._ask("follow"))
            await workflow.wait_condition(
                lambda: following.done() or order.is_to_stop or bool(order.messages)
            )
            if not following.cancel():
                self._note(following.result())

    # Before a machine has it

    async def _find_machine(self) -> None:
        order, seconds = self._order, _FIRST_REMINDER_SECONDS
        while True:
            try:
                await workflow.wait_condition(
                    lambda: bool(self._assigned or order.is_to_stop or self._status.state.ended),
                    timeout=seconds,
                )
                break
            except TimeoutError:  # this also serves if the client died before it told the queue
                await self._tell_queue("remind", order.ticket, not self._status.attention)
                seconds = min(seconds * 2, 86400)
        machine, self._assigned = self._assigned, ""
        if order.is_to_stop:
            self._end(State.STOPPED, "")
        elif machine and not self._status.state.ended:
            await self._offer_to(machine)

    async def _offer_to(self, machine: str) -> None:
        order = self._order
        if self._status.attention:  # for want of a machine
            self._change(attention="")
        try:
            lost_minutes = await self._call(machine, "offer", order, tries=1)
        except _Refused as refusal:
            order.refusals[machine] = str(refusal)
            await self._tell_queue("take_back", order.ticket, machine, Setback.REFUSED)
        except _Silent:
            await self._tell_queue("take_back", order.ticket, machine, Setback.SILENT)
        else:
            if not (order.is_to_stop or self._status.state.ended):
                order.placings += 1
                status = JobStatus(id=self._status.id, state=State.STARTING, machine=machine)
                self._note(Placed(f"{order.token}#{order.placings}", status, lost_minutes))
                self._note(await self._ask("start", order))

    async def _take_back_if_unbegun(self) -> None:
        machine, placed = self._status.machine, await self._ask("stop_if_unbegun")
        if placed.status.state is State.STOPPED and not placed.status.begun:
            self._note(attrs.evolve(placed, status=JobStatus(id=placed.status.id)))
            await self._tell_queue("take_back", self._order.ticket, machine, Setback.BUSY)
        else:
            self._note(placed)

    # On its machine

    async def _deliver(self, message: Message) -> None:
        self._order.is_pinned = True
        try:
            self._note(await self._ask("message", message))
        except _Refused as refusal:
            self._refused_messages[message.id] = str(refusal)
            self._change(undelivered=str(refusal), waits=())
        self._order.messages = [each for each in self._order.messages if each is not message]

    async def _push(self) -> None:
        try:
            self._note(await self._ask("push", more_tries=2))
        except (_Refused, _Silent) as error:
            where = f"{self._status.branch} on {self._status.machine}"
            self._end(State.FAILED, f"Its work is done, on {where}, but was not pushed: {error}")

    async def _ask(self, name: str, *args: object, more_tries: int = 0) -> Placed:
        """After a few tries, it shows why it waits. Temporal then goes on trying, by default for
        as long as the machine is never away for longer than it may be."""
        order, call = self._order, partial(self._call, self._status.machine, name)
        try:
            placed: Placed = await call(order.placed, *args, tries=3)
        except _Silent as silence:
            self._change(waits=(Wait(Reason.BACK_OFF, str(silence)),))
            patience = order.placed.lost_minutes * 60 + SILENT_SECONDS
            placed = await call(order.placed, *args, tries=more_tries, patience=patience)
        return placed

    async def _call(
        self, machine: str, name: str, *args: object, tries: int, patience: float = SILENT_SECONDS
    ) -> Any:
        try:
            return await workflow.execute_activity(
                name,
                args=args,
                result_type=float if name == "offer" else Placed,
                task_queue=machine_queue(self._order.fleet, machine),
                schedule_to_start_timeout=timedelta(seconds=patience),
                heartbeat_timeout=timedelta(seconds=SILENT_SECONDS),
                start_to_close_timeout=_OFFER_TIME if name == "offer" else _OTHER_TIME,
                retry_policy=RetryPolicy(maximum_interval=_RETRY_AT_MOST, maximum_attempts=tries),
            )
        except ActivityError as error:
            if isinstance(cause := error.cause, ApplicationError):
                raise (_Refused if cause.non_retryable else _Silent)(cause.message) from None
            if isinstance(cause, CancelledError):
                raise asyncio.CancelledError from None
            raise _Silent(f"{machine} does not answer") from None

    # From the queue

    @workflow.signal
    async def assign(self, token: str, machine: str) -> None:
        if token != self._order.token or self._is_closing:  # nobody is left to give its slot back
            await self._tell_queue("remove", token, Spend(), False)
        elif not self._status.machine:
            self._assigned = machine

    @workflow.signal
    def fail(self, token: str, why: str) -> None:
        if self._is_waiting_as(token):
            self._end(State.FAILED, why)

    @workflow.signal
    def note_wanted(self, token: str, is_wanted: bool) -> None:
        """One that every machine has refused fails. Another may be for a machine yet to come."""
        refusals = [f"{name} refused it: {why}" for name, why in self._order.refusals.items()]
        if refusals and not is_wanted:
            self.fail(token, " ".join(refusals))
        elif self._is_waiting_as(token):
            why = f"no machine that answers accepts {self._order.ticket.need}"
            self._change(attention="" if is_wanted else why)

    # From a client

    @workflow.signal
    def stop(self) -> None:
        if not self._is_closing:
            self._order.is_to_stop, self._order.messages = True, []

    @workflow.update
    async def message(self, text: str, interrupt: bool) -> None:
        """Returns once its machine has it, or at once while it has no machine."""
        order, message = self._order, Message(workflow.uuid4().hex, text, interrupt)
        order.messages.append(message)
        await workflow.wait_condition(
            lambda: message not in order.messages or not self._status.machine
        )
        if why := self._refused_messages.pop(message.id, ""):
            raise ApplicationError(why)

    @message.validator
    def _check_message(self, text: str, interrupt: bool) -> None:
        if self._is_closing:
            raise ApplicationError("It is just ending.", type=CLOSING)
        if len(encoded([self._order.job, self._order.messages, text])) > MAX_ORDER_BYTES:
            raise ApplicationError(
                f"The job and its waiting messages would pass {MAX_ORDER_BYTES:,} bytes, the limit."
            )

    # Its status

    @property
    def _status(self) -> JobStatus:
        return self._order.placed.status

    def _is_waiting_as(self, token: str) -> bool:
        is_waiting = not (self._status.machine or self._status.state.ended)
        return token == self._order.token and is_waiting

    def _note(self, placed: Placed) -> None:
        """A memo, so that a client can read it while no worker runs."""
        self._order.placed = placed
        if not placed.status.state.ended:
            workflow.upsert_memo({"placed": placed})

    def _change(self, **fields: Any) -> None:
        self._note(self._order.placed.changed(**fields))

    def _end(self, state: State, why: str) -> None:
        self._refused_messages |= {message.id: why for message in self._order.messages}
        self._order.messages = []
        self._change(state=state, error=why, attention="", waits=())

    async def _tell_queue(self, signal: str, *args: object) -> None:
        queue = workflow.get_external_workflow_handle(queue_id(self._order.fleet))
        while True:
            with suppress(FailureError):  # until a worker has started it
                return await queue.signal(signal, args=args)
            await workflow.sleep(SILENT_SECONDS)


def _is_held_unbegun(status: JobStatus) -> bool:
    """By its machine and not for its own sake, so that another may do better."""
    if status.state is not State.QUEUED or status.begun or status.attention:
        return False
    if status.error:  # one back-off is for its own failed launch, and a second is its CLI's outage
        return sum(wait.reason is Reason.BACK_OFF for wait in status.waits) > 1
    soon = workflow.time() + _SOON_SECONDS
    return any(wait.until is None or wait.until > soon for wait in status.waits)
