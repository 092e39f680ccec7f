"""Saving the changed records in groups, so that callers can save first and act after."""

import contextlib
from collections.abc import Callable
from typing import Protocol

import anyio

from ..errors import StoreError, StoreLost
from ..ports import Changes, MinutesOnly, Record, Store
from .exceptions import calling_port, describe
from .masking import Masker
from .wakeup import Wakeup

_RETRY_SECONDS = 2  # between tries of a failing store
_COMMIT_SECONDS = 120
_PATIENCE_SECONDS = 5
_ALERT_AFTER_SECONDS = 60


class StoreWatcher(Protocol):
    """What a saver tells its owner."""

    def saving_failed(self, error: Exception) -> None:
        """A commit failed, and the one before it had not."""

    def tell_user(self, title: str, body: str) -> None: ...

    def store_lost(self, error: StoreLost) -> None: ...


class _Commit:
    def __init__(self) -> None:
        self.over = anyio.Event()
        self.error: Exception | None = None


class Saver:
    """All that changes during one commit goes into the next, and so does all that failed to be
    saved. Without a store it does nothing."""

    def __init__(
        self,
        store: Store | None,
        take_changes: Callable[[], Changes],
        masker: Masker,
        watcher: StoreWatcher,
    ) -> None:
        self._store = store
        self._take_changes = take_changes
        self._masker = masker
        self._watcher = watcher
        self._unsaved: dict[str, Record | None] = {}
        self._is_due = False  # a commit is wanted, with or without changes
        self._must_sync = False  # more than minutes is due
        self._wakeup = Wakeup()
        self._next = _Commit()
        self._current: _Commit | None = None
        self._final_error: StoreError | None = None  # why there will be no more commits
        self._alert_at: float | None = None  # if commits are still failing then
        self._waiting_launches = 0
        self.problem = ""  # why the last commit failed, if it did

    @property
    def lost(self) -> StoreLost | None:
        return self._final_error if isinstance(self._final_error, StoreLost) else None

    def note(self, changes: Changes | None = None) -> None:
        """Start saving what the engine has changed, and these records of the runtime's own."""
        if self._store is not None:
            self._unsaved.update(changes or ())
            self._unsaved.update(self._take_changes())
            if self._unsaved:
                self.ask_for_commit()

    def ask_for_commit(self) -> None:
        """Even an empty one shows whether the store is still there, and still this host's."""
        if self._store is not None:
            self._is_due = self._must_sync = True
            self._wakeup.set()

    def save_minutes(self) -> None:
        """Those of active agents, which grow with no input to the engine."""
        if self._store is not None:
            self._is_due = True
            self._wakeup.set()

    async def save(self) -> None:
        """Return when all that was noted is on disk, or raise `StoreError`."""
        if self._is_due:
            self._wakeup.set()
        if error := await self._outcome():
            kind = StoreLost if isinstance(error, StoreLost) else StoreError
            raise kind(self._masker.mask(describe(error))) from error

    async def save_change(self) -> None:
        """As `save`, for a change that stays in force whether or not it is saved."""
        self.ask_for_commit()
        try:
            await self.save()
        except StoreLost:
            raise
        except StoreError as error:
            raise StoreError(
                f"The change holds for now, but a restart would lose it: {error}"
            ) from error

    async def save_if_possible(self) -> None:
        """For actions that matter more than their record, such as interrupting a loop."""
        if self._is_due or self._current:
            with anyio.move_on_after(_PATIENCE_SECONDS), contextlib.suppress(StoreError):
                await self.save()

    async def save_however_long(self) -> None:
        """For actions that must never happen without their record, such as a launch."""
        self._waiting_launches += 1
        try:
            while await self._outcome():
                if self._final_error:
                    await anyio.sleep_forever()  # the caller is about to be stopped
        finally:
            self._waiting_launches -= 1

    async def run(self) -> None:
        if (store := self._store) is None:
            return
        try:
            while True:
                await self._wakeup.wait(_RETRY_SECONDS if self.problem else None)
                if self._is_due:
                    self._unsaved.update(self._take_changes())
                    await self._commit(store)
        except StoreLost as error:
            self.problem, lost = "", StoreLost(self._masker.mask(describe(error)))
            self._end(lost)
            self._watcher.store_lost(lost)
        finally:
            self._end(StoreError("The orchestrator closed before this was saved."))

    async def _outcome(self) -> Exception | None:
        """The error, if any, of the commit after which nothing noted so far is left unsaved."""
        if commit := self._next if self._is_due else self._current:
            await commit.over.wait()
            return commit.error
        return self._final_error

    async def _commit(self, store: Store) -> None:
        changes, self._unsaved, self._is_due = self._unsaved, {}, False
        must_sync, self._must_sync = self._must_sync or bool(self.problem), False
        commit = self._current = self._next
        self._next = _Commit()
        try:
            with calling_port(_COMMIT_SECONDS):
                repair = await store.commit(changes if must_sync else MinutesOnly(changes))
        except StoreLost:
            raise
        except Exception as error:
            commit.error, self._unsaved, self._is_due = error, changes | self._unsaved, True
            self._failed(error)
        else:
            self.problem, self._alert_at = "", None
            if isinstance(repair, str):
                self._watcher.tell_user("The store had to be repaired", repair)
        self._current = None
        commit.over.set()

    def _failed(self, error: Exception) -> None:
        if not self.problem:
            self._alert_at = anyio.current_time() + _ALERT_AFTER_SECONDS
            self._watcher.saving_failed(error)
        self.problem = describe(error)
        if self._alert_at is not None and anyio.current_time() >= self._alert_at:
            self._alert_at = None
            if not self._waiting_launches:  # one that waits brings an alert of its own
                body = f"{self.problem}\nNothing starts until saving works again."
                self._watcher.tell_user("The store cannot be written", body)

    def _end(self, error: StoreError) -> None:
        self._final_error = self._final_error or error
        for commit in filter(None, (self._current, self._next)):
            commit.error = self._final_error
            commit.over.set()
        self._store, self._unsaved, self._is_due, self._current = None, {}, False, None
