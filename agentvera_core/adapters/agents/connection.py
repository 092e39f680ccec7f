"""The one transport: a child process, with a dialect between its pipes and the orchestrator."""

import codecs
import re
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path

import anyio
import attrs

from ..._texts import with_texts_changed
from ...errors import AgentError
from ...events import Event, Exited
from ...text import clip, tail
from ...tiers import Tier
from .dialect import STDERR_CHARS, Dialect
from .event_stream import read_events
from .fields import parse_message
from .kept import KeptRun, kept
from .pipes import read_while
from .tree import GRACE_SECONDS
from .waiting import Waiters, in_turn

HANDSHAKE_SECONDS = 120.0
_SWITCH_SECONDS = 30.0
_HOOK_SECONDS = 10.0
_DRAIN_SECONDS = 2.0
_MAX_BYTES_LEFT = 2 << 20  # more than a process can leave in its pipes and their buffers
_MAX_BACKLOG = 256
_SHARE_LINES, _SMALL_READ_BYTES = 64, 16_384
_HEX = re.compile(r"[0-9a-f]{12,}")
_PIPE_ERRORS = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


@asynccontextmanager
async def connect(
    dialect: Dialect,
    command: Sequence[str],
    folder: str | None,
    env: Mapping[str, str],
    mark: str,
    until: Callable[[], Awaitable[str]] | None = None,
    turns: anyio.Lock | None = None,
) -> AsyncIterator["Connection"]:
    """Start the process. On leaving, it and all that it started are gone.

    If `until` returns, the process is killed, for the reason that it gives. Processes that share
    `turns` take turns when they flood their pipes, so that together they hold up the host no more
    than one does.
    """
    cli, failure = dialect.plan.cli, None
    async with kept(cli.name, command, folder, env, mark, is_prefix=bool(cli.prefix)) as run:
        in_bubblewrap = Path(command[0]).name == "bwrap"
        connection = Connection(dialect, run, turns or anyio.Lock(), in_bubblewrap=in_bubblewrap)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(connection.run)
                if until:
                    tasks.start_soon(connection.kill_when, until)
                try:
                    yield connection
                    await connection.let_hook_finish()
                except Exception as error:
                    failure = error  # raised below, so that the caller gets it outside any group
                tasks.cancel_scope.cancel()
        finally:
            await connection.end()
    if failure:
        raise failure


def _without(token: str, event: Event) -> Event:
    """An agent may print its environment, and events are shown, recorded and saved."""
    masked: Event = with_texts_changed(event, lambda text: text.replace(token, "***"))
    if error := getattr(masked, "error", ""):  # it may quote just a part
        error = _HEX.sub(lambda run: "***" if run[0] in token else run[0], error)
        return attrs.evolve(masked, error=error)  # type: ignore[arg-type]
    return masked


class Connection:
    """An `AgentProcess`. Controls only queue bytes, so a deaf agent blocks nobody."""

    def __init__(
        self, dialect: Dialect, run: KeptRun, turns: anyio.Lock, *, in_bubblewrap: bool
    ) -> None:
        self._dialect = dialect
        self._run = run
        self._process = run.process
        self._in_bubblewrap = in_bubblewrap
        self._turns = turns
        waiters = Waiters()
        self._until, self._wake = waiters.until, waiters.reconsider
        self._at_once: Callable[[Event], bool] | None = None  # set only while `events` waits
        self._stdout_open = self._stderr_open = True
        self._has_exited = self._ended = False
        self._flood_bytes = 0  # taken in shares so far
        self._own_processes: set[int] = set()  # the CLI's, if it has an after-turn hook

    @property
    def secrets(self) -> list[str]:
        """Its token may also reach the host in a call of a helper tool, which is no event."""
        helpers = self._dialect.plan.helpers
        return [helpers.token] if helpers else []

    @property
    def stderr(self) -> str:
        """The end of what it has written there, with no secret masked."""
        return self._dialect.stderr

    async def events(self, at_once: Callable[[Event], bool] | None = None) -> AsyncIterator[Event]:
        events, helpers = self._dialect.events, self._dialect.plan.helpers
        while True:
            while events:
                event = events.popleft()
                yield _without(helpers.token, event) if helpers else event
                if type(event) is Exited:
                    return
            self._wake()
            self._at_once = at_once
            try:
                await self._until(events.__len__)
            finally:
                self._at_once = None

    async def send(self, text: str) -> None:
        self._dialect.send(text)
        self._wake()

    async def interrupt(self) -> None:
        self._dialect.interrupt()
        self._wake()

    async def answer(self, request: str, allow: bool) -> None:
        self._dialect.answer(request, allow)
        self._wake()

    async def switch_model(self, tier: Tier, model: str | None) -> None:
        dialect, cli = self._dialect, self._dialect.plan.cli
        if not (model := cli.model_for(tier, model)):
            raise AgentError(
                f"{cli.name} has no {tier} model. Name one in the settings, "
                f'as {tier} = "..." under [models.{cli.name}].'
            )
        dialect.switch_model(model)
        self._wake()
        with anyio.move_on_after(_SWITCH_SECONDS):
            await self._until(lambda: dialect.switch or dialect.ending)
        if error := dialect.switch.error if dialect.switch else "it did not answer.":
            raise AgentError(f"{cli.name} could not switch to {model}: {error}")

    async def run(self) -> None:
        self._dialect.open()
        self._wake()
        async with anyio.create_task_group() as tasks:
            for pump in (self._read, self._read_stderr, self._write, self._time_handshake):
                tasks.start_soon(pump)
            tasks.start_soon(self._await_exit)
            tasks.start_soon(self._note_own_processes)
            if self._dialect.needs_port:
                tasks.start_soon(self._listen)
            await self._until(lambda: self._has_exited or self._dialect.ending)
            await self.end()
            await self._drain()
            tasks.cancel_scope.cancel()
        self._dialect.close(self._code())
        self._wake()

    async def kill_when(self, due: Callable[[], Awaitable[str]]) -> None:
        why = await due()
        if not self._exited():
            self._run.kill()
            self._dialect.give_up(f"was stopped: {why}", blameless=True)
            self._wake()

    async def let_hook_finish(self) -> None:
        """A job ends with its turn, just when the user's after-turn hook has begun. That is in the
        CLI's process group, where its commands and servers are not."""
        with anyio.move_on_after(_HOOK_SECONDS):
            while self._own_processes and not (self._dialect.in_turn or self._ended):
                # Twice, since one look can miss a child whose parent exits during that look.
                if all(self._run.group() <= self._own_processes for _ in range(2)):
                    return
                await anyio.sleep(0.05)

    async def end(self) -> None:
        if self._ended:
            return
        try:
            if self._dialect.plan.cli.prefix and self._process.stdin:
                # The far side stops the agent when its input ends, and then ssh exits.
                with anyio.move_on_after(GRACE_SECONDS + 1, shield=True), suppress(*_PIPE_ERRORS):
                    await self._process.stdin.aclose()
                    await self._process.wait()
        finally:
            await self._run.end()
            self._ended = True
            self._wake()

    def _pass_on(self) -> None:
        """After a read. Most events are taken at once, and then no task need wake."""
        events = self._dialect.events
        while events and self._at_once:
            if not self._at_once(event := events.popleft()):
                events.appendleft(event)
                break
        self._wake()

    async def _drain(self) -> None:
        """Its last words are still in the pipes, which a process that is not the run's may keep
        open. So there is a time limit, but not while we are behind with a flood."""
        before, most = -1, self._flood_bytes + _MAX_BYTES_LEFT
        while before < self._flood_bytes < most:
            before = self._flood_bytes
            with anyio.move_on_after(_DRAIN_SECONDS):
                await self._until(
                    lambda: self._exited() and not (self._stdout_open or self._stderr_open)
                )
                return

    def _code(self) -> int:
        # Bubblewrap reports a signal as 128 + its number. A CLI that catches one may exit with
        # such a code by itself, but SIGKILL cannot be caught.
        if self._in_bubblewrap and self._run.code == 128 + signal.SIGKILL:
            return -signal.SIGKILL
        return self._run.code or 0

    def _exited(self) -> bool:
        return self._run.code is not None

    async def _await_exit(self) -> None:
        # Before anyio 4.14.2 this also waited for the pipes, which a grandchild may hold open.
        await self._process.wait()
        self._has_exited = True
        self._wake()

    async def _note_own_processes(self) -> None:
        await self._until(lambda: self._dialect.ready)
        if self._dialect.has_after_turn_hook and not self._dialect.plan.cli.prefix:
            self._own_processes = self._run.group()

    async def _time_handshake(self) -> None:
        await anyio.sleep(HANDSHAKE_SECONDS)
        if not self._dialect.ready:
            self._dialect.give_up(
                f"was not ready after {HANDSHAKE_SECONDS:g} s. "
                f"Run it in a terminal to see what it waits for. {self._dialect.stderr}".strip()
            )
            self._wake()

    async def _read(self) -> None:
        dialect = self._dialect
        await self._pump(self._run.stdout, dialect.feed)
        self._stdout_open = False
        self._wake()
        await anyio.sleep(_DRAIN_SECONDS)
        if not self._exited():
            dialect.output_closed()
            self._wake()

    async def _read_stderr(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        unfinished = ""

        def take(data: bytes) -> None:
            nonlocal unfinished
            *lines, unfinished = (tail(unfinished, STDERR_CHARS) + decoder.decode(data)).split("\n")
            for line in lines:
                self._dialect.receive_stderr(clip(line, STDERR_CHARS))

        await self._pump(self._run.stderr, take)
        self._dialect.receive_stderr(unfinished)
        self._stderr_open = False
        self._wake()

    async def _listen(self) -> None:
        async def take(data: bytes) -> None:
            if event := parse_message(data):
                await self._in_turn(partial(dialect.receive_event, event))

        dialect = self._dialect
        await self._until(lambda: dialect.event_source)
        assert dialect.event_source
        dialect.events_closed(await read_events(dialect.event_source, take))
        self._wake()

    async def _pump(self, pipe: FileIO, take: Callable[[bytes], None]) -> None:
        def take_unless_flood(data: bytes) -> bool:
            is_small = len(data) <= _SMALL_READ_BYTES and data.count(b"\n") <= _SHARE_LINES
            if not (is_small and self._has_room()):
                return False
            take(data)
            self._pass_on()
            return True

        while flood := await read_while(pipe, take_unless_flood):
            await self._take_in_shares(flood, take)

    async def _take_in_shares(self, data: bytes, take: Callable[[bytes], None]) -> None:
        """One read can hold 30,000 lines, and the host's other tasks wait while we parse."""
        while data:
            *lines, rest = data.split(b"\n", _SHARE_LINES)
            end = len(data) - len(rest) if len(lines) == _SHARE_LINES else len(data)
            await self._in_turn(partial(take, data[:end]))
            self._flood_bytes += end
            data = data[end:]

    async def _in_turn(self, take: Callable[[], None]) -> None:
        await self._until(self._has_room)
        await in_turn(self._turns, take)
        self._pass_on()

    def _has_room(self) -> bool:
        """While the reader of events is far behind, a flood must fill only its pipe."""
        return len(self._dialect.events) + len(self._dialect.output) < _MAX_BACKLOG or self._ended

    async def _write(self) -> None:
        assert self._process.stdin
        output = self._dialect.output
        is_open = True
        while True:
            await self._until(lambda: output)
            data = output.popleft()
            try:
                if is_open:  # asyncio logs every write to a broken pipe
                    await self._process.stdin.send(data)
            except _PIPE_ERRORS:
                is_open = False  # its exit will say why
            self._wake()
