"""The bookkeeping of a turn, its calls and its requests for permission, as events. No I/O."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeVar

import attrs

from ...events import (
    Denied,
    Event,
    Outcome,
    PermissionAsked,
    PermissionWithdrawn,
    Retrying,
    Said,
    SwitchFailed,
    ToolCall,
    ToolKind,
    ToolStarted,
    TurnEnded,
    TurnStarted,
    UsageRead,
)
from .faults import is_network_refusal, is_refusal, needs_login
from .plan import Plan
from .spending import Meter

MAX_OPEN = 256  # tool calls, and permission requests, at once
_CHANGES_FILES = {ToolKind.EDIT: True, ToolKind.READ: False}  # of the others, nobody knows

_Value = TypeVar("_Value")


def remember(table: dict[str, _Value], key: str, value: _Value) -> None:
    """Store a value, and forget the oldest if the table is full."""
    table[key] = value
    if len(table) > MAX_OPEN:
        del table[next(iter(table))]


@attrs.frozen
class Reply:
    """The answer to one of our requests. `error` is empty if it went well."""

    result: Any = None
    error: str = ""
    code: float | None = None


class Turns:
    """A protocol calls these as it learns what the agent does, and `events` tells it in order."""

    talks: ClassVar[bool] = True  # it has turns and tool calls, and not just one prompt

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.events: deque[Event] = deque()
        self.switch: Reply | None = Reply()  # None while a model switch awaits its answer
        self.model: str | None = None  # as the CLI names it
        self.in_turn = False
        self.interrupted = False
        self.limited = False  # the CLI has said, in this turn, that the account is spent
        self.resets_at: float | None = None
        self.is_models_limit = False  # the limit holds the model in use, and not the account
        self.meter = Meter(self.events)
        self._announced = False
        self._has_called = False  # in this turn
        self._answer = ""
        self._is_retrying = False
        self._proven_model: str | None = None  # to go back to, until a new one has worked
        self._calls: dict[str, ToolStarted] = {}
        self._permissions: dict[str, Callable[[bool], None]] = {}

    def write_model(self, model: str, then: Callable[[Reply], None]) -> None:
        raise NotImplementedError

    def switch_model(self, model: str) -> None:
        def settle(reply: Reply) -> None:
            self.switch = reply
            self._proven_model = None if reply.error else previous

        previous, self.switch = self.model, None
        self.write_model(model, settle)

    def answer(self, request: str, allow: bool) -> None:
        if settle := self._permissions.pop(request, None):
            settle(allow)

    def begin_turn(self) -> None:
        self.in_turn = True
        if not self._announced:
            self._announced = True
            self.events.append(TurnStarted(self.model))

    def note_model(self, model: str) -> None:
        """The CLI has moved this turn to another model by itself."""
        if model and self._announced:
            self.events.append(TurnStarted(model))

    def say(self, text: str) -> None:
        if text.strip():
            self._answer = text
            self.events.append(Said(text))

    def note_retry(self, error: str) -> None:
        self._is_retrying = True
        self.events.append(Retrying(error))

    def note_thinking(self) -> None:
        """It shows that the provider is back, though words may be many minutes away."""
        if self._is_retrying and self.in_turn:
            self._is_retrying = False
            self.events.append(Said(""))

    def report_usage(self, readings: Iterable[UsageRead]) -> None:
        for reading in readings:
            self.events.append(reading)
            if reading.percent >= 100 and reading.resets_at:
                self.resets_at = max(reading.resets_at, self.resets_at or 0)

    def begin_call(self, key: str, call: ToolStarted) -> None:
        if self.in_turn and key not in self._calls:
            self._has_called = True
            self.meter.turn_goes_on()
            remember(self._calls, key, call)
            self.events.append(call)

    def is_open(self, key: str) -> bool:
        return key in self._calls

    @property
    def has_open_calls(self) -> bool:
        return bool(self._calls)

    def end_call(
        self,
        key: str,
        output: str,
        failed: bool | None,
        final: ToolStarted | None = None,
        *,
        is_refused: bool = False,
        has_output: bool = True,
    ) -> None:
        # A call that our interrupt cut short says nothing about the agent; the turn's end will do.
        if not (begun := self._calls.pop(key, None)) or self.interrupted:
            return
        call, plan = final or begun, self.plan
        if failed is not False:
            explained = plan.explain(output)
            is_refused |= explained != output or is_refusal(
                output, in_sandbox=not plan.unrestricted
            )
            is_refused |= not plan.online and is_network_refusal(output)
            output = explained + (plan.network_hint(output) if call.kind is ToolKind.SHELL else "")
        if is_refused:
            self.events.append(Denied(call.name, call.input))
        changed = _CHANGES_FILES.get(call.kind) and not failed
        self.events.append(
            ToolCall(call.kind, call.name, call.input, output, failed, changed, has_output)
        )

    def permit(
        self,
        request: str,
        call: ToolStarted,
        allowed: bool,
        settle: Callable[[bool], None],
        *,
        is_summary: bool = False,
    ) -> None:
        """Grant what the job's access covers, and ask the host about the rest."""
        if self.interrupted or len(self._permissions) >= MAX_OPEN:
            settle(False)
        elif allowed or self.plan.unrestricted:
            settle(True)
        else:
            self._permissions[request] = settle
            asked = PermissionAsked(
                request, call.kind, call.name, call.input, is_summary=is_summary
            )
            self.events.append(asked)

    def withdraw(self, request: str) -> None:
        if self._permissions.pop(request, None):
            self.events.append(PermissionWithdrawn(request))

    def deny_all(self) -> None:
        for request in list(self._permissions):
            self.answer(request, False)
            self.events.append(PermissionWithdrawn(request))

    def end_turn(
        self, outcome: Outcome, error: str = "", text: str = "", still_running: Sequence[str] = ()
    ) -> None:
        if not self.in_turn:
            return
        self.begin_turn()
        text = (text or self._answer) if outcome is Outcome.OK else ""
        if outcome is Outcome.OK and self.talks and not (text.strip() or self._has_called):
            outcome = Outcome.EMPTY
        if outcome is Outcome.FATAL and self._proven_model:
            # Most CLIs accept any model name and fail at its first use. That must not end the job.
            self.events.append(SwitchFailed(error))
            self.write_model(self._proven_model, lambda reply: None)
            outcome = Outcome.ERROR
        if outcome is Outcome.PROVIDER_FAULT:
            error = self._with_login_advice(error)
        else:  # an outage says nothing of the model
            self._proven_model = None
        ending = TurnEnded(outcome, text, error, still_running=still_running)
        if outcome is Outcome.LIMIT:
            model = self.model if self.is_models_limit else None
            ending = attrs.evolve(ending, resets_at=self.resets_at, limited_model=model)
        self.meter.end_turn(ending)
        self.in_turn = self.interrupted = self.limited = self.is_models_limit = False
        self._announced = self._has_called = False
        self._answer, self.resets_at = "", None
        self._calls.clear()
        self._permissions.clear()

    def _with_login_advice(self, error: str) -> str:
        if not needs_login(error):
            return error
        cli = self.plan.cli
        return f"{error} To log in, run `{cli.login or cli.command[0]}` in a terminal."
