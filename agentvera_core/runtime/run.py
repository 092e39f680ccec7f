"""One run of one agent: from its `Start` to its one `Exited`, whatever the ports do."""

from typing import TYPE_CHECKING

import anyio
import attrs

from ..effects import Send, Start
from ..errors import AgentError, WorkspaceError
from ..events import Delayed, Exited, Started, Worktree, WorktreeReady
from ..ports import AgentProcess
from .faults import calling_port, describe
from .helper_tools import BoundTools
from .link import Link

if TYPE_CHECKING:
    from .driver import Driver

_LAST_WORDS_SECONDS = 1
_DELAY_SECONDS = 60


class Run:
    def __init__(self, driver: "Driver", start: Start) -> None:
        self._driver = driver
        self._start = start
        self._scope = anyio.CancelScope()
        self._talk: anyio.CancelScope | None = None
        self._exited: Exited | None = None
        self._launched = False
        self._ready = anyio.Event()

    def stop(self) -> None:
        """Leave the port's context in the ordinary way; asked again, or too early, cancel it."""
        (self._talk or self._scope).cancel()
        self._talk = None

    async def live(self) -> Exited:
        driver, start = self._driver, self._start
        try:
            with self._scope, calling_port():
                await self._saved()
                await self._run()
        except Exception as error:
            # The port may have raised while it was ending the process.
            reaped = await driver.reap(start.run_id) if self._launched else Exited()
            fatal = reaped.fatal or isinstance(error, WorkspaceError)
            why = f"{describe(error)} {reaped.error}".rstrip()
            return Exited(1, why, launched=self._launched, fatal=fatal)
        if self._scope.cancelled_caught and self._launched:
            return await driver.reap(start.run_id)  # the port was cut short as it ended the process
        return self._exited or Exited(launched=self._launched)

    async def _run(self) -> None:
        driver, agent_id = self._driver, self._start.agent_id
        is_local = (await driver.process.check(self._start.job)).local
        start = await self._with_worktree(self._start, is_local)
        tools = BoundTools(driver, agent_id) if start.helper_tools and is_local else None
        async with anyio.create_task_group() as tasks:
            link = driver.links[agent_id] = Link(driver, agent_id, tasks)
            if driver.workspace and is_local and start.supervised:
                link.watch_folder(driver.workspace, start.folder)
            async with (
                driver.process.launch(start, tools) as process,
                anyio.create_task_group() as talk,
            ):
                self._launched, self._talk = True, talk.cancel_scope
                link.command(Send(agent_id, start.prompt))
                talk.start_soon(self._speak, link, process)
                await self._listen(link, process)
                talk.cancel_scope.cancel()
            tasks.cancel_scope.cancel()

    async def _with_worktree(self, start: Start, is_local: bool) -> Start:
        driver = self._driver
        if start.wants_worktree is False:
            return start
        worktree = None
        if driver.workspace and is_local:
            worktree = await driver.workspace.create_worktree(
                start.job.cwd, start.job.name, previous=start.worktree, on_planned=self._record
            )
        if worktree:
            await self._record(worktree)
            return attrs.evolve(start, worktree=worktree, folder=worktree.folder)
        if start.wants_worktree:
            raise WorkspaceError(
                f"No worktree can be made from {start.job.cwd}: that takes a git repository "
                "with a commit, on this computer."
            )
        return start

    async def _record(self, worktree: Worktree) -> None:
        self._driver.observe(self._start.agent_id, WorktreeReady(worktree))
        await self._saved()

    async def _saved(self) -> None:
        """A full disk must hold the job up, and not pass for a launch that failed."""
        journal = self._driver.journal
        while True:
            with anyio.move_on_after(_DELAY_SECONDS):
                return await journal.save_however_long()
            why = f"Its record cannot be saved. {journal.problem or 'The store does not answer.'}"
            self._driver.observe(self._start.agent_id, Delayed(why))

    async def _listen(self, link: Link, process: AgentProcess) -> None:
        async for event in process.events():
            if isinstance(event, Exited):
                self._exited = event  # reported only once all that it started is gone too
                return
            link.report(event)
            if isinstance(event, Started):
                self._ready.set()
        self._exited = Exited(1, "Its adapter's events ended with no Exited.")

    async def _speak(self, link: Link, process: AgentProcess) -> None:
        await self._ready.wait()
        await link.first_look()
        # Its conversation must be on record before it can do anything in it.
        await self._saved()
        try:
            await link.obey(process)
        except AgentError:
            # It is probably dying, and its own exit will say why better than a broken pipe.
            await anyio.sleep(_LAST_WORDS_SECONDS)
            raise
