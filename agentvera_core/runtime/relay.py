"""The traffic with one live agent: events in, commands out, and the looks at its folder."""

import inspect
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import attrs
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
    TurnEnded,
)
from ..ports import AgentControls, Workspace
from .exceptions import calling_port, describe
from .services import Approver, Services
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
        self.can_answer = can_answer
        self._tasks: TaskGroup | None = None  # while it is open
        self._commands: list[Command] = []
        self._command_due = Wakeup()
        self._look_due = Wakeup()
        self._first_look: anyio.Event | None = None
        self._watched: tuple[Workspace, str] | None = None
        self._may_begin_own_turn = self._lacks_look = False
        self._cli_ids: dict[str, str] = {}  # of the open requests, by the ids that we gave them
        self._asking: dict[str, anyio.CancelScope] = {}  # the callback, by the same ids

    @asynccontextmanager
    async def open(self, watched_folder: str | None) -> AsyncIterator[TaskGroup]:
        """Watch the folder and ask for approvals, in a task group that ends with the block."""
        async with anyio.create_task_group() as tasks:
            if watched_folder and (workspace := self._services.workspace):
                self._watched, self._first_look = (workspace, watched_folder), anyio.Event()
                self._lacks_look = True
                tasks.start_soon(self._watch, workspace, watched_folder, self._first_look)
            self._tasks = tasks
            try:
                yield tasks
            finally:
                self._tasks = None
            tasks.cancel_scope.cancel()

    def report(self, event: Event) -> None:
        if isinstance(event, PermissionAsked):
            self._report_request(event)
            return
        if isinstance(event, PermissionWithdrawn):
            event = PermissionWithdrawn(self._our_id(event.request) or event.request)
        self._engine.observe(self._agent_id, event)
        if self._lacks_look and isinstance(event, ToolCall):
            self._look_due.set()  # the engine asks for looks only once it has had one
        if self._cli_ids and self._tasks and isinstance(event, PermissionWithdrawn | TurnEnded):
            self._drop_closed_requests()

    def is_overtaken(self, event: TurnEnded) -> bool:
        """Whether this ends a turn that the CLI began by itself while a prompt waits to be sent.

        The engine, which has given that prompt out, would take it for the answer.
        """
        if self._may_begin_own_turn and any(isinstance(each, Send) for each in self._commands):
            return True
        self._may_begin_own_turn = bool(event.still_running)
        return False

    def command(self, command: Command) -> None:
        if isinstance(command, Probe):
            self._look_due.set()
            return
        if isinstance(command, Answer):
            command = attrs.evolve(command, request=self._close_request(command.request))
        self._commands.append(command)
        self._command_due.set()

    async def first_look(self) -> None:
        """Until the folder has been seen as it was before the agent touched it."""
        if self._first_look:
            with anyio.move_on_after(_LOOK_SECONDS):
                await self._first_look.wait()

    async def last_look(self, turn: TurnEnded) -> None:
        """Ahead of a turn's end, if the judge will ask whether the agent changed anything."""
        if self._watched and self._engine.view.needs_look(self._agent_id, turn):
            with anyio.move_on_after(_LOOK_SECONDS):
                await self._look(*self._watched)

    async def deliver_commands(self, controls: AgentControls) -> None:
        """Carry commands out, in order and for ever. Raises if the agent cannot be told."""
        while True:
            while self._commands:
                await self._services.saver.save_if_possible()
                if self._commands:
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
            self._lacks_look = False
            self.report(FilesChanged(fingerprint))

    def _report_request(self, asked: PermissionAsked) -> None:
        """A CLI counts its requests from the start in each run. Under an id that is never given
        again, an answer that comes late cannot settle another request."""
        if self._tasks is None or self._our_id(asked.request):
            return
        for allow in (True, False):  # an answer to the last request of that id may still wait
            if (stale := Answer(self._agent_id, asked.request, allow)) in self._commands:
                self._commands.remove(stale)
        approve, our_id = self._services.approve, os.urandom(5).hex()
        self._cli_ids[our_id] = asked.request
        for_person = asked.for_person or (self.can_answer and approve == "later")
        renamed = attrs.evolve(asked, request=our_id, for_person=for_person)
        masked = self._engine.observe(self._agent_id, renamed)
        self._drop_closed_requests()
        if our_id in self._cli_ids and self.can_answer and approve != "later":
            self._asking[our_id] = scope = anyio.CancelScope()
            self._tasks.start_soon(self._ask, approve, masked, scope)

    async def _ask(
        self, approve: Approver | None, request: PermissionAsked, scope: anyio.CancelScope
    ) -> None:
        allow = False
        with scope:
            try:
                if approve:
                    with calling_port():
                        answer = approve(self._engine.view.agent(self._agent_id), request)
                        allow = bool(await answer if inspect.isawaitable(answer) else answer)
            except Exception as error:
                self.port_failed("asking for approval", error)
            self._engine.call(Engine.answer, self._agent_id, request.request, allow=allow)

    def _our_id(self, cli_id: str) -> str | None:
        return next((ours for ours, theirs in self._cli_ids.items() if theirs == cli_id), None)

    def _drop_closed_requests(self) -> None:
        still_open = {asked.request for asked in self._engine.view.agent(self._agent_id).approvals}
        for our_id in self._cli_ids.keys() - still_open:
            self._close_request(our_id)

    def _close_request(self, our_id: str) -> str:
        """Stop asking the callback, and return the CLI's id."""
        if scope := self._asking.pop(our_id, None):
            scope.cancel()
        return self._cli_ids.pop(our_id)
