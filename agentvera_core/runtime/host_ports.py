"""The ports and callbacks that a host gave its orchestrator."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Literal

import attrs

from .._own_files import open_recorders
from ..errors import ConfigError
from ..ports import AsyncClock, Notifier, ProcessPort, Record, Store, TranscriptStore, Workspace
from ..updates import Update
from .alerts import takes_answers
from .masking import Masker
from .services import Approver, HostCheck


@attrs.frozen(kw_only=True)
class HostPorts:
    clock: AsyncClock
    process: ProcessPort
    workspace: Workspace | None
    store: Store | None
    transcripts: TranscriptStore | None
    notifiers: Sequence[Notifier]
    approve: Approver | Literal["later", "deny"] | None
    check: HostCheck | None
    listener: Callable[[Update], None] | None

    def __attrs_post_init__(self) -> None:
        """A wrong one would otherwise show only in the night, when it is first needed."""
        callback = None if self.approve in ("later", "deny") else self.approve
        needs = [
            ("process", self.process, "launch", "LocalAgents()"),
            ("store", self.store, "commit", "SqliteStore(path)"),
            ("transcripts", self.transcripts, "save_transcripts", "SqliteStore(path)"),
            ("listener", self.listener, "__call__", "Recorder(path)"),
            ("approve", callback, "__call__", "a function, 'later' or 'deny'"),
            ("check", self.check, "__call__", "a function; a command line goes in Job.check"),
            *(("notifier", each, "notify", "DesktopNotifier()") for each in self.notifiers),
        ]
        for name, port, member, example in needs:
            if isinstance(port, type) and member != "__call__":  # it has the member, unbound
                raise ConfigError(f"{name} cannot be a class. Give one such as {example}.")
            if (port is not None or name == "process") and not hasattr(port, member):
                got = type(port).__name__
                raise ConfigError(f"{name} cannot be a {got}. Give one such as {example}.")

    @property
    def approver(self) -> Approver | Literal["later"] | None:
        """None if nobody can answer."""
        if self.approve is None and any(map(takes_answers, self.notifiers)):
            return "later"
        return None if self.approve == "deny" else self.approve

    async def open(self, stack: AsyncExitStack, masker: Masker) -> Mapping[str, Record]:
        """Enter those that are context managers, and return the saved records."""
        masker.read_environment()
        ports = (self.store, self.transcripts, self.workspace, self.process, *self.notifiers)
        for port in {id(port): port for port in ports}.values():  # one object may be two ports
            if isinstance(port, AbstractAsyncContextManager):
                await stack.enter_async_context(port)
            masker.read_secrets(id(port), port)
        self._protect_own_files()
        # A copy, since a worker thread may read it, and a store may give a view of its own.
        return {} if self.store is None else dict(await self.store.load())

    def _protect_own_files(self) -> None:
        writers = (self.store, self.transcripts, self.listener, *open_recorders)
        paths = [path for writer in writers for path in getattr(writer, "own_files", ())]
        for port in (self.process, self.workspace):
            if protect := getattr(port, "protect", None):
                protect(tuple(dict.fromkeys(paths)))
