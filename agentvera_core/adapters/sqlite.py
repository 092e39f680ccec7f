"""The store port, on one SQLite file."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self, TypeVar

import anyio
import anyio.to_thread

from ..errors import StoreError
from ..ports import Changes, Record

T = TypeVar("T")

APPLICATION_ID = b"AgVe"
FORMAT_VERSION = 1

_SCHEMA = f"""
    PRAGMA journal_mode = MEMORY;
    BEGIN;
    PRAGMA application_id = {int.from_bytes(APPLICATION_ID)};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE records (key BLOB NOT NULL UNIQUE, json BLOB NOT NULL);
    COMMIT;
    PRAGMA journal_mode = WAL;
"""
_SETTINGS = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;  -- on macOS, a plain fsync stops short of the disk
    PRAGMA wal_autocheckpoint = 256;  -- syncing a log that is reused beats syncing one that grows
    PRAGMA journal_size_limit = 4194304;
    BEGIN EXCLUSIVE;
    COMMIT;
"""
_PUT = "INSERT INTO records VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET json = excluded.json"
_DELETE = "DELETE FROM records WHERE key = ?"

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class SqliteStore:
    """Keeps records in a file that is private to its user. An async context manager.

    A commit is on disk when it returns. Entering raises `StoreError` if the store is open
    elsewhere, or if the file is corrupt, newer or another program's; it is then left as it was.
    Beside the file are ``-lock``, which stays empty, and ``-wal``, which after a crash holds the
    latest commits: move or copy it with the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._database: sqlite3.Connection | None = None
        self._connections = ExitStack()
        # A limiter of its own, so that a commit never queues behind the host's other threads.
        self._limiter = anyio.CapacityLimiter(1)
        # asyncio's own cancellation can leave a thread at work, and free the limiter under it.
        self._busy = threading.Lock()

    async def __aenter__(self) -> Self:
        try:
            await self._in_thread("opened", self._open)
        except anyio.get_cancelled_exc_class():
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._in_thread("closed", self._close)

    async def load(self) -> dict[str, Record]:
        """Every record, in the order in which the keys were added."""
        return await self._in_thread("read", lambda: _read(self._opened()))

    async def commit(self, changes: Changes) -> None:
        """All of it, safely on disk, or none of it and a `StoreError`. None deletes a record."""
        await self._in_thread("written", lambda: _write(self._opened(), changes))

    async def _in_thread(self, done: str, work: Callable[[], T]) -> T:
        def run() -> T:
            with self._busy:
                return work()

        try:
            return await anyio.to_thread.run_sync(run, limiter=self._limiter)
        except (sqlite3.Error, OSError, RuntimeError, TypeError, ValueError) as error:
            raise StoreError(f"The store {self.path} could not be {done}: {error}.") from error

    def _opened(self) -> sqlite3.Connection:
        if self._database is None:
            raise ValueError("it is not open; enter it with `async with` first")
        return self._database

    def _open(self) -> None:
        path = self.path.expanduser().resolve()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _beside(path, "lock").exists():
            _holds_a_store(path)  # so that nothing is left beside another program's file
        with ExitStack() as connections:
            _lock(connections.enter_context(closing(_connect(_beside(path, "lock")))))
            if _holds_a_store(path):
                _check(path)
            else:
                _create(path)
            for file in (path, _beside(path, "lock"), _beside(path, "wal")):
                with suppress(FileNotFoundError):
                    file.chmod(0o600)
            database = connections.enter_context(closing(_connect(path)))
            database.executescript(_SETTINGS)
            self._database, self._connections = database, connections.pop_all()

    def _close(self) -> None:
        self._database = None
        self._connections.close()


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


def _connect(path: Path, options: str = "") -> sqlite3.Connection:
    uri = f"{path.as_uri()}?{options}"
    return sqlite3.connect(
        uri, uri=True, timeout=0.1, isolation_level=None, check_same_thread=False
    )


def _lock(lock: sqlite3.Connection) -> None:
    """SQLite's locks exclude this process too, die with it, and are not inherited by children.

    They are taken on a file of their own because a process loses them when it closes any handle
    on the file, as a host that makes a backup would.
    """
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise ValueError("another orchestrator has it open") from None
        raise


def _holds_a_store(path: Path) -> bool:
    """False if there is nothing there yet. SQLite is not asked, as it may write on opening."""
    if not path.exists():
        return False
    if not path.is_file():
        raise ValueError("it is not a file")
    with path.open("rb") as file:
        header = file.read(72)
    if not header and not _beside(path, "wal").exists():
        return False
    if not header.startswith(b"SQLite format 3\0") or header[68:] != APPLICATION_ID:
        raise ValueError("it is another program's file, or corrupt")
    return True


def _check(path: Path) -> None:
    # Read-only, or closing would fold a crash's log into the file. Without locks, as ours is held
    # already, and exclusive, as SQLite then makes no shared-memory file.
    no_locks = "win32-none" if os.name == "nt" else "unix-none"
    with closing(_connect(path, f"mode=ro&vfs={no_locks}")) as database:
        try:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            [version] = database.execute("PRAGMA user_version").fetchone()
            if version <= FORMAT_VERSION:
                [verdict] = database.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise ValueError(" ".join(verdict.split()))
                _read(database)
                return
        except (sqlite3.DatabaseError, ValueError) as error:
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CANTOPEN:
                raise
            raise ValueError(f"it is corrupt ({error})") from error
    raise ValueError(
        f"its format {version} is newer than this release's, {FORMAT_VERSION}; "
        "upgrade agentvera_core"
    )


def _create(path: Path) -> None:
    """Build it aside, so that no crash leaves half a store."""
    draft = _beside(path, "new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    with closing(_connect(draft)) as database:
        database.executescript(_SCHEMA)
    _beside(path, "wal").unlink(missing_ok=True)  # a deleted store's log would be replayed
    draft.replace(path)


def _read(database: sqlite3.Connection) -> dict[str, Record]:
    rows = database.execute("SELECT key, json FROM records ORDER BY rowid").fetchall()
    records = json.loads(b"[%b]" % b",".join(record for _, record in rows))  # twice as quick
    return dict(zip((key.decode(errors="surrogatepass") for key, _ in rows), records, strict=True))


def _write(database: sqlite3.Connection, changes: Changes) -> None:
    with database:  # commits, or rolls back
        database.execute("BEGIN")
        for key, record in changes.items():
            if record is None:
                database.execute(_DELETE, (_encode(key),))
            else:
                database.execute(_PUT, (_encode(key), _encode(_to_json(dict(record)))))


def _encode(text: str) -> bytes:
    """SQLite's own text cannot hold lone surrogates, which agents' output can."""
    return text.encode(errors="surrogatepass")
