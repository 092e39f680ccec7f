"""Ports that live in memory, for testing a host with no process, file or network."""

import json
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

import anyio
import anyio.lowlevel
import attrs

from ..effects import Alert, Start
from ..errors import AgentError, StoreError
from ..events import Abilities, Event, Exited, Outcome, Started, TurnEnded, TurnStarted
from ..helpers import HelperTools
from ..jobs import Job
from ..ports import Changes, CommandResult, EntryKey, ProcessPort, Record
from ..tiers import Tier


class FakeAgent:
    """One run, played by the test: `emit` what it does, and read what it was told."""

    def __init__(
        self,
        start: Start,
        tools: HelperTools | None,
        on_prompt: "Callable[[FakeAgent, str], None] | None",
    ) -> None:
        self.start = start
        self.tools = tools
        self.model = start.model
        self.prompts: list[str] = []
        self.answers: dict[str, bool] = {}
        self.interrupts = 0
        self.is_running = True
        self._on_prompt = on_prompt
        self._in_turn = False
        self._unread: list[Event] = []
        self._emitted = anyio.Event()

    def emit(self, *events: Event) -> None:
        if any(isinstance(event, TurnEnded) for event in events):
            self._in_turn = False
        self._unread += events
        self._emitted.set()

    def finish(self, text: str = "done") -> None:
        """End the open turn well."""
        self.emit(TurnEnded(text=text))

    async def events(self) -> AsyncIterator[Event]:
        while True:
            await self._emitted.wait()
            batch, self._unread, self._emitted = self._unread, [], anyio.Event()
            for event in batch:
                yield event
                if isinstance(event, Exited):
                    return

    async def send(self, text: str) -> None:
        if not self.is_running:
            raise AgentError("The agent has exited.")
        self.prompts.append(text)
        self._in_turn = True
        self.emit(TurnStarted(self.model))
        if self._on_prompt:
            self._on_prompt(self, text)

    async def interrupt(self) -> None:
        if self._in_turn:
            self.interrupts += 1
            self.emit(TurnEnded(Outcome.INTERRUPTED))

    async def switch_model(self, tier: Tier, model: str | None) -> None:
        self.model = model or tier

    async def answer(self, request: str, allow: bool) -> None:
        self.answers[request] = allow


class FakeProcesses(ProcessPort):
    """Launches a `FakeAgent` for each run. `on_prompt` plays them; with none, the test does.

    >>> from agentvera_core import Job, Orchestrator, Settings
    >>> async def host():
    ...     echo = FakeProcesses(lambda agent, prompt: agent.finish(prompt.upper()))
    ...     async with Orchestrator(Settings(), process=echo) as fleet:
    ...         agent_id = await fleet.submit(Job("hello", source="automation", agent="fake"))
    ...         return (await fleet.wait(agent_id)).text
    >>> anyio.run(host)
    'HELLO'
    """

    def __init__(
        self,
        on_prompt: Callable[[FakeAgent, str], None] | None = None,
        abilities: Abilities = Abilities(),  # noqa: B008
    ) -> None:
        self.agents: dict[str, FakeAgent] = {}  # the latest run of each, by agent id
        self.reaped: list[str] = []
        self.commands: list[tuple[str, str]] = []  # the folder and line of each that was run
        self.command_results: dict[str, CommandResult] = {}  # by line; any other succeeds
        self._on_prompt = on_prompt
        self._abilities = abilities

    async def check(self, job: Job) -> Abilities:
        return self._abilities

    @asynccontextmanager
    async def launch(self, start: Start, tools: HelperTools | None) -> AsyncIterator[FakeAgent]:
        agent = self.agents[start.agent_id] = FakeAgent(start, tools, self._on_prompt)
        agent.emit(Started(start.resume or start.run_id, self._abilities))
        try:
            yield agent
        finally:
            agent.is_running = False

    async def run_command(
        self, start: Start, command: str, *, network: bool, seconds: float = math.inf
    ) -> CommandResult:
        self.commands.append((start.folder, command))
        await anyio.lowlevel.checkpoint()
        return self.command_results.get(command, CommandResult(0, ""))

    async def reap(self, run_id: str) -> None:
        self.reaped.append(run_id)


@attrs.define
class FakeNotifier:
    """Keeps its `alerts`. Each of `failures` is raised once, in order, before any is delivered."""

    alerts: list[Alert] = attrs.Factory(list)
    failures: list[Exception] = attrs.Factory(list)

    async def notify(self, alert: Alert) -> None:
        await anyio.lowlevel.checkpoint()
        if self.failures:
            raise self.failures.pop(0)
        self.alerts.append(alert)


@attrs.define
class MemoryStore:
    """Keeps records as JSON text, as a real store would. While `is_full`, commits fail."""

    is_full: bool = False
    _records: dict[str, str] = attrs.field(factory=dict, init=False)

    async def load(self) -> Mapping[str, Record]:
        return {key: json.loads(text) for key, text in self._records.items()}

    async def commit(self, changes: Changes) -> None:
        await anyio.lowlevel.checkpoint()
        if self.is_full:
            raise StoreError("The store is full.")
        try:
            texts = {key: json.dumps(record) for key, record in changes.items()}
        except (TypeError, ValueError) as error:
            raise StoreError(f"A record is not fit for JSON: {error}.") from error
        for key, text in texts.items():
            if changes[key] is None:
                self._records.pop(key, None)
            else:
                self._records[key] = text


@attrs.define
class MemoryTranscripts:
    """Keeps its `entries` for as long as it lives. While `is_full`, saving fails."""

    is_full: bool = False
    entries: dict[EntryKey, bytes] = attrs.field(factory=dict, init=False)

    async def load_transcripts(self) -> Mapping[EntryKey, bytes]:
        return dict(self.entries)

    async def save_transcripts(self, changes: Mapping[EntryKey, bytes | None]) -> None:
        await anyio.lowlevel.checkpoint()
        if self.is_full:
            raise StoreError("The transcript store is full.")
        for key, entry in changes.items():
            if entry is None:
                self.entries.pop(key, None)
            else:
                self.entries[key] = entry
