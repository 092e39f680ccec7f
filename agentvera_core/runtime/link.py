"""The two-way traffic with one live agent: events in, commands out, and the looks at its folder."""

import inspect
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from ..effects import Answer, Interrupt, Probe, Send, SwitchModel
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
from .bell import Bell
from .faults import calling_port, describe

if TYPE_CHECKING:
    from .driver import Driver

Command = Send | Interrupt | SwitchModel | Answer | Probe

_SWITCH_SECONDS = 60
_FIRST_LOOK_SECONDS = 30


class Link:
    """Lives in the task group of one run, or of one attached agent."""

    def __init__(
        self, driver: "Driver", agent_id: str, tasks: TaskGroup, *, can_answer: bool = True
    ) -> None:
        self._driver = driver
        self._agent_id = agent_id
        self._tasks = tasks
        self._commands: list[Command] = []
        self._command_due = Bell()
        self._look_due = Bell()
        self._first_look: anyio.Event | None = None
        self._asking: dict[str, anyio.CancelScope] = {}
        self._can_answer = can_answer

    def report(self, event: Event) -> None:
        self._driver.observe(self._agent_id, event)
        if isinstance(event, ToolCall):
            if event.kind is not ToolKind.READ:
                self._look_due.ring()
        elif isinstance(event, PermissionAsked):
            is_open = self._driver.links.get(self._agent_id) is self
            if is_open and self._can_answer and event.request not in self._asking:
                self._asking[event.request] = scope = anyio.CancelScope()
                self._tasks.start_soon(self._ask, event, scope)
        elif isinstance(event, PermissionWithdrawn):
            self._stop_asking(event.request)
        elif isinstance(event, TurnEnded):
            for request in list(self._asking):
                self._stop_asking(request)

    def command(self, command: Command) -> None:
        if isinstance(command, Probe):
            self._look_due.ring()
            return
        if isinstance(command, Answer):
            self._stop_asking(command.request)
        self._commands.append(command)
        self._command_due.ring()

    def watch_folder(self, workspace: Workspace, folder: str) -> None:
        self._first_look = anyio.Event()
        self._tasks.start_soon(self._look, workspace, folder, self._first_look)

    async def first_look(self) -> None:
        """Until the folder has been seen as it was before the agent touched it."""
        if self._first_look:
            with anyio.move_on_after(_FIRST_LOOK_SECONDS):
                await self._first_look.wait()

    async def obey(self, controls: AgentControls) -> None:
        """Carry commands out, in order and for ever. Raises if the agent cannot be told."""
        while True:
            while self._commands:
                await self._driver.journal.save_if_possible()
                with calling_port():
                    await self._carry_out(self._commands.pop(0), controls)
            await self._command_due.wait()

    async def _carry_out(self, command: Command, controls: AgentControls) -> None:
        if isinstance(command, Send):
            await controls.send(command.text)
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
                self._driver.stream.port_failed("interrupting", error, self._agent_id)

    async def _look(self, workspace: Workspace, folder: str, first: anyio.Event) -> None:
        while True:
            began = anyio.current_time()
            try:
                with calling_port():
                    fingerprint = await workspace.fingerprint(folder)
            except Exception as error:
                self._driver.stream.port_failed("looking at the folder", error, self._agent_id)
            else:
                self.report(FilesChanged(fingerprint))
            first.set()
            # A large folder must not keep a core busy for as long as the agent works.
            await anyio.sleep(anyio.current_time() - began)
            await self._look_due.wait()

    async def _ask(self, request: PermissionAsked, scope: anyio.CancelScope) -> None:
        driver, allow = self._driver, False
        with scope:
            try:
                if driver.approve:
                    with calling_port():
                        answer = driver.approve(driver.engine.agent(self._agent_id), request)
                        allow = bool(await answer if inspect.isawaitable(answer) else answer)
            except Exception as error:
                driver.stream.port_failed("asking for approval", error, self._agent_id)
            driver.engine.answer(self._agent_id, request.request, allow=allow)
            driver.act()

    def _stop_asking(self, request: str) -> None:
        if scope := self._asking.pop(request, None):
            scope.cancel()
