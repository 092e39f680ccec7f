"""Driving a process port as the orchestrator does, and seeing from outside what it runs."""

import math
import os
import secrets
import shlex
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TypeVar

import anyio
import attrs

from ...effects import Start
from ...events import Event, Exited, Outcome, Started, TurnEnded
from ...jobs import Job
from ...ports import AgentProcess, CommandResult, ProcessPort
from .runner import Unmet, expect, needs, opened

E = TypeVar("E")

QUIET_SECONDS = 0.2  # how long a check listens for what must not come


class Run:
    """One launch, with all its events so far."""

    def __init__(self, start: Start, agent: AgentProcess) -> None:
        self.start = start
        self.agent = agent
        self.events: list[Event] = []
        self.is_over = False
        self._taken = 0
        self._changed = anyio.Event()

    async def listen(self) -> None:
        async for event in self.agent.events():
            self.events.append(event)
            self._changed.set()
        self.is_over = True
        self._changed.set()

    async def next(self, *kinds: type[E]) -> E:
        while True:
            for event in self.events[self._taken :]:
                self._taken += 1
                if isinstance(event, kinds):
                    return event
            if self.is_over:
                raise Unmet(f"No {kinds[0].__name__} came; the last events: {self.events[-3:]}.")
            self._changed = anyio.Event()
            await self._changed.wait()

    async def turn(self) -> None:
        """Send the prompt, and see its turn end well. A clean exit is such an end."""
        await self.agent.send(self.start.prompt)
        end: object = await self.next(TurnEnded, Exited)
        went_well = end.outcome is Outcome.OK if isinstance(end, TurnEnded) else end == Exited()
        expect(went_well, f"The turn ended with {end!r}.")


class Witness:
    """A shell command whose child holds a pipe open for as long as it lives.

    The child ends by itself once the pipe is deleted, so a broken port leaks nothing.
    """

    def __init__(self, pipe: Path) -> None:
        os.mkfifo(pipe)
        name = shlex.quote(str(pipe))
        child = f"(while [ -p {name} ]; do sleep 1; done)"
        self.command = f"{child} > {name} & wait"
        self.command_that_exits = f"exec 9> {name}; {child} &"
        self.reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)

    @property
    def is_running(self) -> bool:
        try:
            return bool(os.read(self.reader, 1))
        except BlockingIOError:
            return True

    async def until(self, *, running: bool) -> None:
        while self.is_running != running:  # noqa: ASYNC110
            await anyio.sleep(0.01)


@attrs.frozen
class Trial:
    port: ProcessPort
    new_port: Callable[[], ProcessPort]
    job: Job
    shell: Callable[[str], str] | None
    endless: str | None

    @asynccontextmanager
    async def next_host(self) -> AsyncIterator["Trial"]:
        async with opened(self.new_port()) as port:
            yield attrs.evolve(self, port=port)

    def new_start(self, prompt: str | None = None, resume: str | None = None) -> Start:
        return Start(
            agent_id="a1",
            run_id=f"{secrets.token_hex(8)}-a1-12",
            job=self.job,
            prompt=prompt or self.job.prompt,
            folder=self.job.cwd,
            resume=resume,
        )

    async def run_command(
        self, command: str, start: Start | None = None, seconds: float = math.inf
    ) -> CommandResult:
        self.needs_commands()
        start = start or self.new_start()
        return await self.port.run_command(start, command, network=False, seconds=seconds)

    def needs_commands(self) -> None:
        own = getattr(type(self.port), "run_command", ProcessPort.run_command)
        needs(self.shell and own is not ProcessPort.run_command)

    @asynccontextmanager
    async def command_at_work(self, witness: Witness) -> AsyncIterator[Start]:
        """The command is cancelled on leaving."""
        self.needs_commands()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.run_command, witness.command, start := self.new_start())
            await witness.until(running=True)
            yield start
            tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def launched(
        self, prompt: str | None = None, *, resume: str | None = None
    ) -> AsyncIterator[Run]:
        start = self.new_start(prompt, resume)
        async with self.port.launch(start, None) as agent, anyio.create_task_group() as tasks:
            tasks.start_soon((run := Run(start, agent)).listen)
            yield run
            tasks.cancel_scope.cancel()

    @contextmanager
    def witness(self) -> Iterator[tuple[Witness, str]]:
        """A witness, and the prompt that runs it."""
        shell = needs(self.shell)
        # In the job's folder, as a sandbox may hide any other.
        with tempfile.TemporaryDirectory(dir=self.job.cwd) as folder:
            witness = Witness(Path(folder, "pipe").absolute())
            try:
                yield witness, shell(witness.command)
            finally:
                os.close(witness.reader)

    @asynccontextmanager
    async def at_work(self, witness: Witness, prompt: str) -> AsyncIterator[tuple[Run, Started]]:
        async with self.launched(prompt) as run:
            started = await run.next(Started)
            await run.agent.send(prompt)
            await witness.until(running=True)
            yield run, started

    @asynccontextmanager
    async def in_an_endless_turn(self) -> AsyncIterator[tuple[Run, Started]]:
        if self.endless:
            async with self.launched(self.endless) as run:
                started = await run.next(Started)
                await run.agent.send(self.endless)
                yield run, started
        else:
            with self.witness() as (witness, prompt):
                async with self.at_work(witness, prompt) as working:
                    yield working
