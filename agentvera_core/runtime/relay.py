"""The traffic with one live agent: events in, commands out, and the looks at its folder."""

import inspect
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup

from ..effects import Answer, Interrupt, Probe, Send, SwitchModel
from ..engine import Engine
from ..events import (
    Event,
    FilesChanged,
    PermissionAsked,
    PermissionWithdrawn,
    SwitchFailed,
    ToolCall,
    ToolKind,
    TurnEnded,
)
from ..ports import AgentControls, Workspace
from .exceptions import calling_port, describe
from .services import Services
from .wakeup import Wakeup

Command = Send | Interrupt | SwitchModel | Answer | Probe

_SWITCH_SECONDS = 60
_LOOK_SECONDS = 30


class Relay:
    """Serves one run, or one attached agent."""

    def __init__(self, services: Services, agent_id: str, *, can_answer: bool = True) -> None:
        self._services = services
        self._engine = services.engine
        self._agent_id = agent_id
        self._can_answer = can_answer
        self._tasks: TaskGroup | None = None  # while it is open
        self._commands: list[Command] = []
        self._command_due = Wakeup()
        self._look_due = Wakeup()
        self._first_look: anyio.Event | None = None
        self._watched: tuple[Workspace, str] | None = None
        self._has_seen_change = self._may_begin_own_turn = False
        self._first_fingerprint: str | None = None
        self._open_requests: dict[str, anyio.CancelScope] = {}

    @asynccontextmanager
    async def open(self, watched_folder: str | None) -> AsyncIterator[TaskGroup]:
        """Watch the folder and ask for approvals, in a task group that ends with the block."""
        async with anyio.create_task_group() as tasks:
            if watched_folder and (workspace := self._services.workspace):
                self._watched, self._first_look = (workspace, watched_folder), anyio.Event()
                tasks.start_soon(self._watch, workspace, watched_folder, self._first_look)
            self._tasks = tasks
            try:
                yield tasks
            finally:
                self._tasks = None
            tasks.cancel_scope.cancel()

    def report(self, event: Event) -> None:
        event = self._engine.observe(self._agent_id, event)
        if isinstance(event, ToolCall):
            if event.kind is not ToolKind.READ:
                self._look_due.set()
        elif isinstance(event, PermissionAsked):
            if self._tasks and self._can_answer and event.request not in self._open_requests:
                self._open_requests[event.request] = scope = anyio.CancelScope()
                self._tasks.start_soon(self._ask, event, scope)
        elif isinstance(event, PermissionWithdrawn):
            self._stop_asking(event.request)
        elif isinstance(event, TurnEnded):
            for request in list(self._open_requests):
                self._stop_asking(request)

    def is_overtaken(self, event: Event) -> bool:
        """Whether this ends a turn that the CLI began by itself while a prompt waits to be sent.

        The engine, which has given that prompt out, would take it for the answer.
        """
        if not isinstance(event, TurnEnded):
            return False
        if self._may_begin_own_turn and any(isinstance(each, Send) for each in self._commands):
            return True
        self._may_begin_own_turn = bool(event.still_running)
        return False

    def command(self, command: Command) -> None:
        if isinstance(command, Probe):
            self._look_due.set()
            return
        if isinstance(command, Answer):
            self._stop_asking(command.request)
        self._commands.append(command)
        self._command_due.set()

    async def first_look(self) -> None:
        """Until the folder has been seen as it was before the agent touched it."""
        if self._first_look:
            with anyio.move_on_after(_LOOK_SECONDS):
                await self._first_look.wait()

    async def last_look(self) -> None:
        """At a hand-in, unless a change has been seen: its last command may have made one."""
        if self._watched and not self._has_seen_change:
            with anyio.move_on_after(_LOOK_SECONDS):
                await self._look(*self._watched)

    async def deliver_commands(self, controls: AgentControls) -> None:
        """Carry commands out, in order and for ever. Raises if the agent cannot be told."""
        while True:
            while self._commands:
                await self._services.saver.save_if_possible()
                with calling_port():
                    await self._deliver(self._commands.pop(0), controls)
            await self._command_due.wait()

    def port_failed(self, doing: str, error: Exception) -> None:
        self._services.stream.port_failed(doing, error, self._agent_id)

    async def _deliver(self, command: Command, controls: AgentControls) -> None:
        if isinstance(command, Send):
            await controls.send(self._services.masker.reveal(command.text))
        elif isinstance(command, Answer):
            await controls.answer(command.request, command.allow)
        elif isinstance(command, SwitchModel):
            try:
                with calling_port(_SWITCH_SECONDS):
                    await controls.switch_model(command.tier, command.model)
            except Exception as error:
                self.report(SwitchFailed(describe(error)))
        else:
            try:
                with calling_port():
                    await controls.interrupt()
            except Exception as error:  # the engine's time limit takes it from here
                self.port_failed("interrupting", error)

    async def _watch(self, workspace: Workspace, folder: str, first_look: anyio.Event) -> None:
        while True:
            began = anyio.current_time()
            await self._look(workspace, folder)
            first_look.set()
            # A large folder must not keep a core busy for as long as the agent works.
            await anyio.sleep(anyio.current_time() - began)
            await self._look_due.wait()

    async def _look(self, workspace: Workspace, folder: str) -> None:
        try:
            with calling_port():
                fingerprint = await workspace.fingerprint(folder)
        except Exception as error:
            self.port_failed("looking at the folder", error)
        else:
            self._first_fingerprint = self._first_fingerprint or fingerprint
            self._has_seen_change |= fingerprint != self._first_fingerprint
            self.report(FilesChanged(fingerprint))

    async def _ask(self, request: PermissionAsked, scope: anyio.CancelScope) -> None:
        approve, allow = self._services.approve, False
        with scope:
            try:
                if approve:
                    with calling_port():
                        answer = approve(self._engine.view.agent(self._agent_id), request)
                        allow = bool(await answer if inspect.isawaitable(answer) else answer)
            except Exception as error:
                self.port_failed("asking for approval", error)
            self._engine.call(Engine.answer, self._agent_id, request.request, allow=allow)

    def _stop_asking(self, request: str) -> None:
        if scope := self._open_requests.pop(request, None):
            scope.cancel()
