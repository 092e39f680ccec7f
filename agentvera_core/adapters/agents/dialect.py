"""What all protocols share of a process: its launch, messages, requests and exit. No I/O."""

import json
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import ClassVar

import attrs

from ...errors import AgentError
from ...events import (
    Exited,
    Outcome,
    Started,
    TurnEnded,
    UsageRead,
)
from ...jobs import Job
from ...text import tail
from .cli import AgentCli
from .faults import classify
from .fields import Json, parse_message
from .plan import Plan
from .prompts import without_command
from .turns import Reply, Turns

MAX_LINE_BYTES = 32 * 2**20
STDERR_CHARS = 2000
LIMIT_REACHED = "The usage limit is reached."


@attrs.frozen
class EventSource:
    """Where on loopback a CLI serves events that its protocol lacks."""

    port: int
    path: str
    user: str
    password: str = attrs.field(repr=False)


class Dialect(Turns):
    """One conversation with one process. Take `events` and `output` after every call."""

    # What a protocol says of itself, before there is a process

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
        super().__init__(plan)
        self.output: deque[bytes] = deque()
        self.ready = False
        self.ending: Exited | None = None  # set when the process is of no more use
        self.event_source: EventSource | None = None  # once set, a connection listens to it
        # Known once ready: at a turn's end it starts a hook of the user's, and does not wait.
        self.has_after_turn_hook = False
        self._line = bytearray()
        self._stderr = ""
        self._noise = ""  # what it printed, other than messages, before it was ready
        self._last_id = 0
        self._requests: dict[object, Callable[[Reply], None]] = {}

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
            self._end_line(line)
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
        # Codex never answers a message that holds half of a surrogate pair.
        self.write_prompt(without_command(text).encode(errors="replace").decode())

    def interrupt(self) -> None:
        if self.in_turn:
            self.interrupted = True
            self.write_interrupt()

    def output_closed(self) -> None:
        """The process lives on with its standard output closed."""
        self.give_up("closed its output.")

    def close(self, code: int) -> None:
        """The process is gone: report `Exited`."""
        self._end_line(b"")
        if self.in_turn and self.limited:
            self.end_turn(Outcome.LIMIT, LIMIT_REACHED)
        self.meter.turn_goes_on()  # nothing may stay held back
        if self.ending is None and (code or self.in_turn or not self.ready):
            when = " in mid-turn" if self.in_turn else "" if self.ready else " before it was ready"
            error = self.describe_exit(code, when, "" if self.ready else self._noise.strip())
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

    def give_up(self, what: str, *, fatal: bool = False, blameless: bool = False) -> None:
        error = self._with_login_advice(f"{self.plan.cli.name} {what}")
        self.ending = self.ending or Exited(error=error, fatal=fatal, blameless=blameless)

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

    def finish_usage(self, readings: Iterable[UsageRead]) -> None:
        self.report_usage(readings)
        self.ending = Exited()

    def _end_line(self, line: bytes | bytearray) -> None:
        if self._line:  # it began in an earlier read
            line, self._line = self._line + line, bytearray()
        if (message := parse_message(line)) and not self.ending:
            self.receive(message)
        elif not (message or self.ready):
            text = line[-STDERR_CHARS:].decode(errors="replace")
            self._noise = tail(f"{self._noise}\n{text}", STDERR_CHARS)
