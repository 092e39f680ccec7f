"""The store port: a `Database`, used from a worker thread."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar, cast

from ..._logs import masked_logger
from ..._own_files import real_path
from ..._transcript_entries import decode_entry
from ...errors import StoreError
from ...ports import Changes, EntryKey, MinutesOnly, Record
from ...updates import Update
from .database import Database, files_of
from .format import RowChanges, Rows, decode, encode, entries_in, read_copy
from .locks import Taken
from .thread import WorkerThread

T = TypeVar("T")

_NOT_OPEN = "it is not open; enter it with `async with` first"

_log = masked_logger(__name__)


class SqliteStore:
    """Keeps records and transcripts in a file private to its user. An async context manager.

    A commit is on disk when it returns. Entering raises `StoreError` if the store is open
    elsewhere, or if the file is corrupt, newer or another program's; it is then left as it was.
    The path may begin with ``~``, and missing folders are made. Beside the file are ``-lock``,
    which stays empty, and ``-wal``, which holds the latest commits: for a copy, use `backup`.
    An open store keeps SQLite's own tools out, and its records in memory too.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._database: Database | None = None
        self._thread: WorkerThread | None = None  # while it is entered

    @property
    def own_files(self) -> Sequence[str]:
        """The absolute paths of the files that it keeps, some of them only now and then."""
        path = self._database.path if self._database else real_path(self.path)
        return tuple(map(str, files_of(path)))

    async def __aenter__(self) -> Self:
        if self._thread:
            raise StoreError(f"The store {self.path} could not be opened: {Taken()}.")
        self._thread = WorkerThread()
        try:
            await self._in_thread("opened", self._open)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._thread:
            try:
                with self._explained("closed"):
                    await self._thread.end(self._close)
            finally:
                self._thread = None

    async def load(self) -> dict[str, Record]:
        """Every record, in the order in which the keys were added."""
        return await self._in_thread("read", lambda: decode(self._opened().rows))

    def peek(self) -> dict[str, Record]:
        """The same without entering: it takes no lock and writes nothing, so a host may have the
        store open meanwhile. It blocks. Raises `StoreError` if there is no sound store."""
        return decode(self._peek_rows())

    def peek_transcript(self, agent_id: str) -> list[Update]:
        """An agent's saved conversation, read as `peek` reads. Empty if it has none."""
        entries = entries_in(self._peek_rows())
        keys = sorted(key for key in entries if key[0] == agent_id)
        return [update for key in keys if (update := decode_entry(agent_id, entries[key]))]

    async def commit(self, changes: Changes) -> str | None:
        """All of it, safely on disk, or none of it and a `StoreError`. None deletes a record.
        `MinutesOnly` are written, but synced only with the next commit.

        If the store's files were deleted or replaced, it is written again whole, and the result is
        a sentence for the user. If someone else has opened it since, this raises `StoreLost`.
        """
        syncs = not isinstance(changes, MinutesOnly)
        return await self._in_thread(
            "written", lambda: self._opened().commit(encode(changes), syncs=syncs)
        )

    async def load_transcripts(self) -> dict[EntryKey, bytes]:
        return await self._in_thread("read", lambda: entries_in(self._opened().rows))

    async def save_transcripts(self, changes: Mapping[EntryKey, bytes | None]) -> None:
        """Written when it returns, but not synced: only a power cut can lose it."""
        rows = cast("RowChanges", changes)
        await self._in_thread("written", lambda: self._opened().write_unsynced(rows))

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Write all that is committed to one private file, which opens as a store.

        An earlier backup at that path is replaced in one step. An open store or another program's
        file is refused. Commits wait meanwhile.
        """
        await self._in_thread(
            f"backed up to {path}", lambda: self._opened().back_up(real_path(path))
        )

    async def _in_thread(self, done: str, work: Callable[[], T]) -> T:
        with self._explained(done):
            if self._thread is None:
                raise ValueError(_NOT_OPEN)
            return await self._thread.run(work)

    @contextmanager
    def _explained(self, done: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, RuntimeError, TypeError, ValueError) as error:
            raise StoreError(f"The store {self.path} could not be {done}: {error}.") from error

    def _peek_rows(self) -> Rows:
        try:
            return read_copy(real_path(self.path))
        except (sqlite3.Error, OSError, ValueError) as error:
            raise StoreError(f"The store {self.path} could not be read: {error}.") from error

    def _opened(self) -> Database:
        if self._database is None:
            raise ValueError(_NOT_OPEN)
        return self._database

    def _open(self) -> None:
        self._database = Database(real_path(self.path))

    def _close(self) -> None:
        database, self._database = self._database, None
        if database and (news := database.close()):
            _log.warning("%s", news)  # no alert can go out any more
