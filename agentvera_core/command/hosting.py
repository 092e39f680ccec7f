"""What every host that the command starts has: a recording, a view, and signals that close it."""

import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import anyio
import anyio.to_thread

from .. import Orchestrator, Settings
from ..adapters import LocalAgents, SqliteStore
from ..control import Host, NoHost
from ..errors import AgentveraError
from ..updates import Update
from . import ledger, terminal
from .advice import command_line
from .host_tables import HostSetup
from .recorder import recording
from .view import View

_CLOSING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Hosting:
    """`file` is the one that describes the host. Raises if another host has the store."""

    def __init__(self, file: Path, settings: Settings, setup: HostSetup, store: Path) -> None:
        with suppress(NoHost):
            raise AgentveraError(
                f"Process {Host(store).process_id()} is running {store} already. "
                f"To see it: {command_line(store, 'status')}"
            )
        self._file, self._settings, self._setup, self._path = file, settings, setup, store
        self._signals: AsyncIterator[int] | None = None
        self.store, self.view = SqliteStore(store), View()
        self.signal = 0  # the one that closed it

    async def make_fleet(self, stack: AsyncExitStack, agents: LocalAgents) -> Orchestrator:
        """Paused, and not yet open."""
        setup = self._setup
        agents.guard([str(self._file)])  # or an agent could give itself full access there
        # One that is ignored stays so: that is how nohup works.
        if wanted := [n for n in _CLOSING_SIGNALS if signal.getsignal(n) is not signal.SIG_IGN]:
            self._signals = stack.enter_context(anyio.open_signal_receiver(*wanted))
        recorder = recording(self.store, self._path, is_wanted=setup.records)
        return Orchestrator(
            self._settings,
            process=agents,
            notifier=setup.notifiers,
            store=self.store,
            approve=setup.approve,
            listener=await stack.enter_async_context(recorder),
            paused=True,
        )

    async def save_description(self) -> None:
        """For the commands that open the store while no host runs."""
        setup = self._setup
        host = ledger.LastHost(
            file=str(self._file.absolute()),
            records=setup.records,
            worktrees=setup.worktrees,
            accounts=[*setup.accounts],
        )
        await self.store.commit(ledger.host_records(self._settings, host))

    async def show(
        self, fleet: Orchestrator, updates: AsyncIterator[Update], as_json: bool
    ) -> None:
        if not as_json:
            await self.view.follow(fleet, updates)
            return
        async for update in updates:
            await anyio.to_thread.run_sync(terminal.write_json, update.to_mapping())

    async def cancel_on_signal(self, scope: anyio.CancelScope) -> None:
        if self._signals:
            self.signal = await anext(self._signals)
            if self.signal == signal.SIGINT:  # a second Ctrl-C is a crash, which loses nothing
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            scope.cancel()


def first_of(errors: BaseException) -> BaseException:
    return first_of(errors.exceptions[0]) if isinstance(errors, BaseExceptionGroup) else errors
