"""What all protocols share: framing, requests, and the bookkeeping of a turn. No I/O."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import attrs

from ...errors import AgentError
from ...events import (
    Denied,
    Event,
    Exited,
    Outcome,
    PermissionAsked,
    PermissionWithdrawn,
    Retrying,
    Said,
    Started,
    SwitchFailed,
    ToolCall,
    ToolKind,
    ToolStarted,
    TurnEnded,
    TurnStarted,
    UsageRead,
)
from ...jobs import Job
from ...text import tail
from .cli import AgentCli
from .faults import classify, is_network_refusal, is_refusal, needs_login
from .fields import Json, parse_message
from .plan import Plan
from .spending import Meter

MAX_LINE_BYTES = 32 * 2**20
MAX_OPEN = 256  # tool calls, and permission requests, at once
STDERR_CHARS = 2000
LIMIT_REACHED = "The usage limit is reached."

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


@attrs.frozen
class EventSource:
    """Where on loopback a CLI serves events that its protocol lacks."""

    port: int
    path: str
    user: str
    password: str = attrs.field(repr=False)


class Dialect:
    """One conversation with one process. Take `events` and `output` after every call."""

    # What a protocol says of itself, before there is a process

    talks: ClassVar[bool] = True  # it has turns and tool calls, and not just one prompt
    tells_usage: ClassVar[bool] = False  # without a turn
    tells_tokens: ClassVar[bool] = False  # all of them
    tells_usd: ClassVar[bool] = False  # for any model
    # The programs that the CLI's own sandbox for commands needs on Linux. None if it has none.
    own_sandbox_needs: ClassVar[tuple[str, ...] | None] = None
    needs_port: ClassVar[bool] = False  # for an `EventSource`
    leaves_placeholders: ClassVar[bool] = False  # in the job's folder, when it is killed

    @classmethod
    def asks(cls, cli: AgentCli) -> bool:
        """Whether the CLI's own options keep it from editing or running anything unasked."""
        return True

    @classmethod
    def check(cls, cli: AgentCli, job: Job) -> None:
        """Raise `JobError` if this protocol cannot carry the job."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.events: deque[Event] = deque()
        self.output: deque[bytes] = deque()
        self.ready = False
        self.ending: Exited | None = None  # set when the process is of no more use
        self.switch: Reply | None = Reply()  # None while a model switch awaits its answer
        self.model: str | None = None  # as the CLI names it
        self.in_turn = False
        self.interrupted = False
        self.limited = False  # the CLI has said, in this turn, that the account is spent
        self.resets_at: float | None = None
        self.is_models_limit = False  # the limit holds the model in use, and not the account
        self.event_source: EventSource | None = None  # once set, a connection listens to it
        self.meter = Meter(self.events)
        self._announced = False
        self._has_called = False  # in this turn
        self._answer = ""
        self._is_retrying = False
        self._proven_model: str | None = None  # to go back to, until a new one has worked
        self._line = bytearray()
        self._stderr = ""
        self._last_id = 0
        self._requests: dict[object, Callable[[Reply], None]] = {}
        self._calls: dict[str, ToolStarted] = {}
        self._permissions: dict[str, Callable[[bool], None]] = {}

    # What a protocol fills in

    def command(self) -> list[str]:
        return list(self.plan.cli.command)

    def variables(self) -> dict[str, str]:
        return {}

    def files(self) -> dict[str, str]:
        """Text to put in `Plan.scratch`, by file name."""
        return {}

    def stand_ins(self) -> dict[Path, str]:
        """Files of the user's, each with the one of `files` that the CLI sees in its place."""
        return {}

    def open(self) -> None:
        """Begin the handshake, which ends in `started` or `give_up`."""
        raise NotImplementedError

    def receive(self, message: Json) -> None:
        raise NotImplementedError

    def receive_stderr(self, line: str) -> None:
        """A line of standard error. The last few explain an exit."""
        self._stderr = tail(f"{self._stderr}\n{line}", STDERR_CHARS)

    def receive_event(self, event: Json) -> None:
        """One from the `event_source`."""

    def events_closed(self, why: str) -> None:
        """The `event_source` gives no more."""

    def write_prompt(self, text: str) -> None:
        raise NotImplementedError

    def write_interrupt(self) -> None:
        raise self.unable("be interrupted")

    def write_model(self, model: str, then: Callable[[Reply], None]) -> None:
        raise self.unable("change its model")

    # What a connection calls

    def feed(self, data: bytes) -> None:
        *lines, rest = data.split(b"\n")
        for line in lines:
            self._line += line
            self._parse_line()
        self._line += rest
        if len(self._line) > MAX_LINE_BYTES:
            # Skipping a message could leave both sides waiting for ever. Noise can just go.
            if self._line.startswith(b"{"):
                self.give_up(f"sent a message of more than {MAX_LINE_BYTES >> 20} MiB.")
            self._line = bytearray(b"-")

    def send(self, text: str) -> None:
        if not self.ready or self.ending:
            raise AgentError(f"{self.plan.cli.name} is not running.")
        self.in_turn = True
        # The end of a turn of its own, not yet reported, would pass for this prompt's answer.
        for ending in [event for event in self.events if isinstance(event, TurnEnded)]:
            self.events.remove(ending)
        # The invisible character keeps "/clear the cache" from running as one of its commands.
        mark = "\u200b" if text.lstrip().startswith(("/", "$")) else ""
        # Codex never answers a message that holds half of a surrogate pair.
        self.write_prompt(mark + text.encode(errors="replace").decode())

    def interrupt(self) -> None:
        if self.in_turn:
            self.interrupted = True
            self.write_interrupt()

    def switch_model(self, model: str) -> None:
        def settle(reply: Reply) -> None:
            self.switch = reply
            self._proven_model = None if reply.error else previous

        previous, self.switch = self.model, None
        self.write_model(model, settle)

    def answer(self, request: str, allow: bool) -> None:
        if settle := self._permissions.pop(request, None):
            settle(allow)

    def output_closed(self) -> None:
        """The process lives on with its standard output closed."""
        self.give_up("closed its output.")

    def close(self, code: int) -> None:
        """The process is gone: report `Exited`."""
        self._parse_line()
        if self.in_turn and self.limited:
            self.end_turn(Outcome.LIMIT, LIMIT_REACHED)
        self.meter.turn_goes_on()  # nothing may stay held back
        if self.ending is None and (code or self.in_turn or not self.ready):
            when = " in mid-turn" if self.in_turn else "" if self.ready else " before it was ready"
            error = self.describe_exit(code, when)
            self.ending = Exited(code, error if self.ready else self._with_login_advice(error))
        self.ending = self.ending or Exited()
        self.events.append(self.ending)

    # What a protocol calls

    def write(self, message: Json) -> None:
        self.output.append(json.dumps(message).encode() + b"\n")

    def expect(self, then: Callable[[Reply], None] | None) -> str:
        """A new request id. `then` gets the reply."""
        self._last_id += 1
        if then:
            self._requests[str(self._last_id)] = then
        return str(self._last_id)

    def replied(self, request: object, reply: Reply) -> None:
        if then := self._requests.pop(str(request), None):
            then(reply)

    def started(self, conversation: str, **abilities: bool) -> None:
        self.ready = True
        self.events.append(
            Started(conversation or None, attrs.evolve(self.plan.abilities, **abilities))
        )

    def give_up(self, what: str, *, fatal: bool = False) -> None:
        error = self._with_login_advice(f"{self.plan.cli.name} {what}")
        self.ending = self.ending or Exited(error=error, fatal=fatal)

    def unable(self, what: str) -> AgentError:
        return AgentError(f"{self.plan.cli.name} cannot {what}.")

    def could_not_open(self, error: str) -> None:
        if self.plan.resume and classify(error) in (Outcome.ERROR, Outcome.FATAL):
            advice = "If that lasts, look at what it left and submit the rest as a new job."
            self.give_up(f"could not resume {self.plan.resume}: {error} {advice}")
        else:
            self.give_up(f"could not start: {error}")

    @property
    def stderr(self) -> str:
        return self._stderr.strip()

    def describe_exit(self, code: int, when: str = "", otherwise: str = "") -> str:
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        why = self.plan.explain(self.stderr or otherwise)
        return f"{self.plan.cli.name} {how}{when}" + (f": {why}" if why else ".")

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

    def finish_usage(self, readings: Iterable[UsageRead]) -> None:
        self.report_usage(readings)
        self.ending = Exited()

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
        changed = {ToolKind.EDIT: not failed, ToolKind.READ: False}.get(call.kind)
        self.events.append(ToolCall(call.kind, call.name, call.input, output, failed, changed))

    def permit(
        self, request: str, call: ToolStarted, allowed: bool, settle: Callable[[bool], None]
    ) -> None:
        """Grant what the job's access covers, and ask the host about the rest."""
        if self.interrupted or len(self._permissions) >= MAX_OPEN:
            settle(False)
        elif allowed or self.plan.unrestricted:
            settle(True)
        else:
            self._permissions[request] = settle
            self.events.append(PermissionAsked(request, call.kind, call.name, call.input))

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

    def _parse_line(self) -> None:
        line, self._line = self._line, bytearray()
        if (message := parse_message(line)) and not self.ending:
            self.receive(message)
