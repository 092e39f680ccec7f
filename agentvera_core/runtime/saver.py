"""Saving the changed records in groups, so that callers can save first and act after."""

import contextlib
from collections.abc import Callable

import anyio

from ..errors import StoreError
from ..ports import Changes, Record, Store
from .exceptions import calling_port, describe
from .stream import UpdateStream
from .wakeup import Wakeup

_RETRY_SECONDS = 2
_PATIENCE_SECONDS = 5


class _Commit:
    def __init__(self) -> None:
        self.over = anyio.Event()
        self.error: Exception | None = None


class Saver:
    """All that changes during one commit goes into the next. Without a store it does nothing."""

    def __init__(
        self, store: Store | None, take: Callable[[], Changes], stream: UpdateStream
    ) -> None:
        self._store = store
        self._take = take
        self._stream = stream
        self._unsaved: dict[str, Record | None] = {}
        self._next = _Commit()
        self._current: _Commit | None = None
        self._wakeup = Wakeup()
        self.problem = ""  # why the last commit failed, if it did

    def note(self, changes: Changes | None = None) -> None:
        """Start saving what the engine has changed, and these records of the runtime's own."""
        if self._store is not None:
            self._unsaved.update(self._take())
            self._unsaved.update(changes or ())
            if self._unsaved:
                self._wakeup.set()

    async def save(self) -> None:
        """Return when all that was noted is on disk, or raise `StoreError`."""
        if self._unsaved:
            self._wakeup.set()
        if commit := self._last_due():
            await commit.over.wait()
            if commit.error:
                raise StoreError(describe(commit.error)) from commit.error

    async def save_if_possible(self) -> None:
        """For actions that matter more than their record, such as interrupting a loop."""
        if self._unsaved or self._current:
            with anyio.move_on_after(_PATIENCE_SECONDS), contextlib.suppress(StoreError):
                await self.save()

    async def save_however_long(self) -> None:
        """For actions that must never happen without their record, such as a launch."""
        while commit := self._last_due():
            await commit.over.wait()
            if not commit.error:
                return

    async def run(self) -> None:
        try:
            while self._store is not None:
                if self.problem:
                    with anyio.move_on_after(_RETRY_SECONDS):
                        await self._wakeup.wait()
                else:
                    await self._wakeup.wait()
                if self._unsaved:
                    await self._commit(self._store)
        finally:
            self._store, self._unsaved = None, {}
            for commit in filter(None, (self._current, self._next)):
                commit.error = StoreError("The orchestrator closed before this was saved.")
                commit.over.set()
            self._current = None

    def _last_due(self) -> _Commit | None:
        """The commit after which nothing noted so far is left unsaved."""
        return self._next if self._unsaved else self._current

    async def _commit(self, store: Store) -> None:
        changes, self._unsaved = self._unsaved, {}
        commit = self._current = self._next
        self._next = _Commit()
        try:
            with calling_port():
                await store.commit(changes)
        except Exception as error:
            commit.error, self._unsaved = error, changes | self._unsaved
            if not self.problem:
                self._stream.port_failed("saving; nothing starts until it works again", error)
        self.problem, self._current = describe(commit.error) if commit.error else "", None
        commit.over.set()
