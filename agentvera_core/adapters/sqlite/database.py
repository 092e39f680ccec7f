"""An open store, which notices when its files are deleted or replaced, and writes them again.

Every row is also kept in memory, since a file that is overwritten in place cannot be read back.
All of this blocks, and is for one thread at a time.
"""

import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..._own_files import beside, hide_from_git, unused_name
from ...errors import StoreLost
from .format import RowChanges, Rows, connect, holds_a_store, install, make_draft, read, write
from .locks import Locks, Taken

_LOG_BYTES = 2**20  # small, as syncing a log that is reused beats syncing one that grows
_RETRY_SECONDS = (0.01, 0.05, 0.2)
_SETTINGS = f"""
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;  -- on macOS, a plain fsync stops short of the disk
    PRAGMA secure_delete = ON;  -- or what is forgotten would stay in the free pages
    PRAGMA wal_autocheckpoint = 0;  -- so that we know which changes to the file are our own
    PRAGMA journal_size_limit = {_LOG_BYTES};
    BEGIN EXCLUSIVE;
    COMMIT;
"""


def files_of(path: Path) -> list[Path]:
    return [path, *(beside(path, suffix) for suffix in ("lock", "wal", "new"))]


class _Stamp(NamedTuple):
    """Differs once a file is replaced or written to."""

    identity: tuple[int, int]
    size: int
    modified_ns: int


def _stamp(path: Path) -> _Stamp:
    info = os.lstat(path)
    return _Stamp((info.st_dev, info.st_ino), info.st_size, info.st_mtime_ns)


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: Rows = {}
        self._log, self._lock_file = beside(path, "wal"), beside(path, "lock")
        self._locks = Locks()
        self._connection: sqlite3.Connection | None = None
        self._syncs = True  # as that connection is set now
        self._stamps: dict[Path, _Stamp] = {}  # of the file and its log, as we last left them
        self._moved_aside: list[Path] = []  # of which the user has yet to be told
        self._why_lost = ""
        try:
            self._open()
        except BaseException:
            self._let_go()
            raise

    def commit(self, changes: RowChanges, *, syncs: bool = True) -> str | None:
        """A sentence for the user, if the files had to be made again."""
        if self._why_lost:
            raise StoreLost(self._why_lost)
        if changes and self._connection and not self._changed_files():
            self._write(self._connection, changes, syncs=syncs)
        # Looked at after the write, which succeeds on a deleted file too.
        is_sound = not self._changed_files() and self._locks.holds_file(self._lock_file)
        news = None if is_sound and self._connection else self._repair(changes)
        self._remember(changes)
        return news

    def write_unsynced(self, changes: RowChanges) -> None:
        """It survives the death of this process, and a power cut once a commit has followed.

        If the files need repair, that is left to the next commit, which can tell the user.
        """
        if self._why_lost:
            raise StoreLost(self._why_lost)
        if self._connection and not self._changed_files():
            self._write(self._connection, changes, syncs=False)
        self._remember(changes)

    def back_up(self, path: Path) -> None:
        if path in files_of(self.path):
            raise ValueError("that is one of its own files")
        locks = Locks()
        try:
            locks.hold_name(path)
            if holds_a_store(path):
                locks.hold_file(path)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            hide_from_git([path, beside(path, "new")])
            install(make_draft(path, self.rows), path)
        finally:
            locks.release()

    def close(self) -> str | None:
        try:
            return None if self._why_lost else self.commit({})
        finally:
            self._let_go()

    def _remember(self, changes: RowChanges) -> None:
        for key, value in changes.items():
            if value is None:
                self.rows.pop(key, None)
            else:
                self.rows[key] = value

    def _open(self) -> None:
        self._locks.hold_name(self.path)
        if not self._lock_file.exists():
            holds_a_store(self.path)  # so that nothing is left beside another program's file
        self._take_lock_file()
        if holds_a_store(self.path):
            self.rows = read(self.path)
        else:
            install(make_draft(self.path, {}), self.path)
        for file in files_of(self.path):
            with suppress(FileNotFoundError):
                file.chmod(0o600)
        self._connect()

    def _take_lock_file(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        hide_from_git(files_of(self.path))
        self._locks.hold_file(self._lock_file)

    def _connect(self) -> None:
        self._stamps = {self.path: _stamp(self.path)}
        connection = connect(self.path)
        try:
            connection.executescript(_SETTINGS)
            # Keeps out a hard link, and any SQLite client, which would delete the log on closing.
            self._locks.take_over_file(self.path)
            self._stamps[self._log] = _stamp(self._log)
        except BaseException as error:
            connection.close()
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY:
                raise Taken from error
            raise
        self._connection, self._syncs = connection, True

    def _disconnect(self) -> None:
        # Once its file is gone from the path, SQLite closes without touching what is there now.
        if self._connection:
            self._connection.close()
            self._connection = None

    def _let_go(self) -> None:
        try:
            self._disconnect()
        finally:
            self._locks.release()

    def _write(self, connection: sqlite3.Connection, changes: RowChanges, *, syncs: bool) -> None:
        try:
            if syncs is not self._syncs:
                connection.execute(f"PRAGMA synchronous = {'FULL' if syncs else 'NORMAL'}")
                self._syncs = syncs
            write(connection, changes)
        except sqlite3.Error:
            if self._is_as_we_left_it(self.path):  # else that is the cause, and a repair follows
                raise
        finally:
            self._note_own_write(self._log)
        if self._stamps[self._log].size > _LOG_BYTES and not self._changed_files():
            with suppress(sqlite3.Error):  # on a full disk, say: the commit is safe in the log
                connection.execute("PRAGMA wal_checkpoint")
            self._note_own_write(self.path)

    def _note_own_write(self, file: Path) -> None:
        with suppress(OSError):
            if (stamp := _stamp(file)).identity == self._stamps[file].identity:
                self._stamps[file] = stamp

    def _changed_files(self) -> list[Path]:
        """Those of the file and its log that someone else has deleted, replaced or written to."""
        return [file for file in (self.path, self._log) if not self._is_as_we_left_it(file)]

    def _is_as_we_left_it(self, file: Path) -> bool:
        try:
            return _stamp(file) == self._stamps.get(file)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _repair(self, changes: RowChanges) -> str:
        for seconds in _RETRY_SECONDS:  # whatever deleted the files may still be at it
            with suppress(OSError, sqlite3.Error):
                return self._try_to_repair(changes)
            time.sleep(seconds)
        return self._try_to_repair(changes)

    def _try_to_repair(self, changes: RowChanges) -> str:
        try:
            self._take_lock_file()
            if self.path.is_file():
                self._locks.hold_file(self.path)
        except Taken:
            self._why_lost = self._give_up()
            raise StoreLost(self._why_lost) from None
        if self._connection and not self._changed_files():
            return f"The lock file of the store {self.path} was removed, and has been made again."
        # The draft first: if it fails, a store that was only touched must still be in its place.
        draft = make_draft(self.path, {**self.rows, **changes})
        self._set_aside([file for file in self._changed_files() if os.path.lexists(file)])
        install(draft, self.path)
        self._disconnect()
        self._connect()
        aside, self._moved_aside = " and ".join(map(str, self._moved_aside)), []
        return (
            f"The store {self.path} was {'replaced' if aside else 'deleted'} while it was open. "
            "It has been written again, with nothing lost."
        ) + (f" What replaced it is now {aside}." if aside else "")

    def _set_aside(self, files: list[Path]) -> None:
        name = unused_name(self.path, "replaced")
        for file in files:
            new = name if file == self.path else beside(name, "wal")  # so that they stay a pair
            hide_from_git([new])
            self._moved_aside.append(file.rename(new))

    def _give_up(self) -> str:
        """Leave the path to its new holder, and keep our records where the user can find them."""
        why = f"The store {self.path} was deleted or replaced, and another program now has it open."
        try:
            self.back_up(copy := unused_name(self.path, "rescued"))
        except (OSError, sqlite3.Error) as error:
            return f"{why} What this orchestrator had saved could not be kept: {error}."
        return f"{why} What this orchestrator had saved is in {copy}."
