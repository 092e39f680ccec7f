"""One run of one agent: from its `Start` to its one `Exited`, whatever the ports do."""

import inspect

import anyio
import attrs
from anyio.abc import TaskGroup

from ..effects import Check, Send, Start
from ..errors import AgentError, WorkspaceError
from ..events import (
    Delayed,
    Event,
    Exited,
    Said,
    SettingUp,
    Spent,
    Started,
    ToolCall,
    ToolStarted,
    TurnEnded,
    Worktree,
    WorktreeReady,
)
from ..ports import AgentProcess
from .checks import run_check
from .exceptions import calling_port, describe
from .helper_tools import HelperToolsForParent
from .masking import SecretUnknown
from .relay import Relay
from .services import Services
from .setup_command import SETUP_SECONDS, needs_setup, run_setup

_EXIT_REASON_SECONDS = 1
_DELAY_SECONDS = 60
_MAX_FILES = 200  # in a hand-over
_TAKEN_AT_ONCE = frozenset({ToolStarted, ToolCall, Said, Spent})  # most events, which need no wait


class Run:
    def __init__(self, services: Services, start: Start) -> None:
        self.relay = Relay(services, start.agent_id)
        self._services = services
        self._start = start
        self._whole_run = anyio.CancelScope()
        self._conversation: TaskGroup | None = None
        self._exited: Exited | None = None
        self._launched = False
        self._is_setting_up = False
        self._ready = anyio.Event()

    def stop(self) -> None:
        """Leave the port's context in the ordinary way; asked again, or too early, cancel it."""
        (self._conversation.cancel_scope if self._conversation else self._whole_run).cancel()
        self._conversation = None

    def check(self, check: Check) -> None:
        """If the run is ending already, the engine asks again once it has."""
        if self._conversation and not self._conversation.cancel_scope.cancel_called:
            self._conversation.start_soon(run_check, self._services, check)

    async def until_exit(self) -> Exited:
        try:
            with self._whole_run, calling_port():
                await self._saved()
                await self._run()
        except Exception as error:
            return await self._failed(error)
        if self._whole_run.cancelled_caught:
            return await self._reaped()
        return self._exited or Exited()

    async def _reaped(self) -> Exited:
        """After a port raised or was cut short, it may not have ended all that it started."""
        if not (self._launched or self._is_setting_up):
            return Exited(launched=False)
        return attrs.evolve(await self._services.reap(self._start.run_id), launched=self._launched)

    async def _failed(self, error: Exception) -> Exited:
        reaped = await self._reaped()
        is_workspace_error = isinstance(error, WorkspaceError)
        needs_person = isinstance(error, WorkspaceError | SecretUnknown) and error.needs_person
        return Exited(
            1,
            f"{describe(error)} {reaped.error}".rstrip(),
            launched=self._launched,
            fatal=reaped.fatal or (is_workspace_error and not needs_person),
            needs_person=needs_person,
        )

    async def _run(self) -> None:
        services, masker = self._services, self._services.masker
        masker.check_can_reveal(self._start.prompt)
        prompt, job = masker.reveal(self._start.prompt), masker.reveal(self._start.job)
        is_local = (await services.check(job)).local
        start = await services.worktrees.prepare(self._start, self._record, is_local=is_local)
        start = attrs.evolve(start, prompt=prompt, job=job)
        self.relay.command(Send(start.agent_id, self._start.prompt + await self._changes(start)))
        if needs_setup(start):
            start = await self._set_up(start)
        has_tools = start.helper_tools and is_local
        tools = HelperToolsForParent(services, start.agent_id) if has_tools else None
        async with (
            self.relay.open(start.folder if is_local and start.supervised else None),
            services.process.launch(start, tools) as process,
            anyio.create_task_group() as conversation,
        ):
            self._launched, self._conversation = True, conversation
            masker.read_secrets(id(services.process), services.process)
            masker.read_secrets(start.run_id, process)
            conversation.start_soon(self._deliver_commands, process)
            await self._report_events(process)
            conversation.cancel_scope.cancel()

    async def _changes(self, start: Start) -> str:
        """The end of a hand-over, which the engine cannot know."""
        files = await self._services.worktrees.changed_files(start) if start.takes_over else ()
        more = [f"and {len(files) - _MAX_FILES} more"] if len(files) > _MAX_FILES else []
        return "\n".join(["\n\nFiles changed so far:", *files[:_MAX_FILES], *more]) if files else ""

    async def _set_up(self, start: Start) -> Start:
        self._services.masker.check_can_reveal(self._start.job.setup or "")
        self.relay.report(SettingUp(SETUP_SECONDS))
        if start.worktree:
            await self._services.worktrees.before_setup(start.worktree)
        self._is_setting_up = True
        await run_setup(start, self._services)
        self._is_setting_up = False
        if start.worktree is None:
            await self._saved_anew()
            return start
        worktree = await self._services.worktrees.after_setup(start.worktree)
        await self._record(worktree)
        return attrs.evolve(start, worktree=worktree)

    async def _record(self, worktree: Worktree) -> None:
        self.relay.report(WorktreeReady(worktree))
        await self._saved_anew()

    async def _saved_anew(self) -> None:
        """After a slow step. Another host may have taken the store, and this job, meanwhile."""
        self._services.saver.ask_for_commit()
        await self._saved()

    async def _saved(self) -> None:
        """A full disk must hold the job up, and not pass for a launch that failed."""
        saver = self._services.saver
        while True:
            with anyio.move_on_after(_DELAY_SECONDS):
                return await saver.save_however_long()
            why = saver.problem or "The store does not answer."
            self.relay.report(Delayed(f"Its record cannot be saved. {why}"))

    async def _report_events(self, process: AgentProcess) -> None:
        shortcut = {"at_once": self._take_at_once} if _has_shortcut(process) else {}
        async for event in process.events(**shortcut):
            if isinstance(event, Exited):
                if not (self._ready.is_set() or event.code or event.error):
                    event = attrs.evolve(event, error="It exited before it was ready for a prompt.")
                self._exited = event  # reported only once all that it started is gone too
                if not (event.code or event.error):  # a clean exit is a hand-in with no words
                    await self.relay.last_look(TurnEnded())
                return
            if isinstance(event, TurnEnded):
                if self.relay.is_overtaken(event):
                    continue
                await self.relay.last_look(event)
            self.relay.report(event)
            if isinstance(event, Started):
                self._ready.set()
        self._exited = Exited(1, "Its adapter's events ended with no Exited.")

    def _take_at_once(self, event: Event) -> bool:
        if is_taken := type(event) in _TAKEN_AT_ONCE:
            self.relay.report(event)
        return is_taken

    async def _deliver_commands(self, process: AgentProcess) -> None:
        await self._ready.wait()
        await self.relay.first_look()
        # Its conversation must be on record before it can do anything in it.
        await self._saved()
        try:
            await self.relay.deliver_commands(process)
        except AgentError:
            # It is probably dying, and its own exit will say why better than a broken pipe.
            await anyio.sleep(_EXIT_REASON_SECONDS)
            raise


def _has_shortcut(process: AgentProcess) -> bool:
    """A host's wrapper has none: it may filter the events, or not pass on the `secrets`."""
    is_its_own = getattr(process.events, "__self__", None) is process
    parameters = inspect.signature(process.events, follow_wrapped=False).parameters
    return is_its_own and "at_once" in parameters
