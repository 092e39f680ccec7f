"""The database file: its two tables, and how it is recognised, read, written and made."""

import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from ..._own_files import beside
from ...ports import Changes, EntryKey, Record

APPLICATION_ID = b"AgVe"
FORMAT_VERSION = 1
_MAX_PATH_BYTES = 504  # with the suffix of a draft
_COPY_ATTEMPTS = 50
_DECODED_AT_ONCE = 500
_LOG_HEADER_BYTES = 32

RowKey = bytes | EntryKey  # of a record, or of a transcript's entry
Rows = dict[RowKey, bytes]  # records are in the order in which they were added
RowChanges = Mapping[RowKey, bytes | None]  # None deletes

_SCHEMA = f"""
    PRAGMA journal_mode = MEMORY;
    PRAGMA fullfsync = ON;
    PRAGMA application_id = {int.from_bytes(APPLICATION_ID)};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE records (key BLOB NOT NULL UNIQUE, json BLOB NOT NULL);
"""
_PUT = "INSERT INTO records VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET json = excluded.json"
_DELETE = "DELETE FROM records WHERE key = ?"
# Made with the first entry, so a store from before there were transcripts needs no upgrade.
_MAKE_TRANSCRIPTS = """CREATE TABLE IF NOT EXISTS transcripts
    (agent TEXT NOT NULL, number INTEGER PRIMARY KEY, entry BLOB NOT NULL)"""
_PUT_ENTRY = "INSERT OR REPLACE INTO transcripts VALUES (?, ?, ?)"
_DELETE_ENTRY = "DELETE FROM transcripts WHERE agent = ? AND number = ?"

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode(changes: Changes) -> RowChanges:
    """As bytes: SQLite's own text cannot hold lone surrogates, which agents' output can."""
    return {
        _bytes(key): None if record is None else _bytes(_to_json(dict(record)))
        for key, record in changes.items()
    }


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def decode(rows: Rows) -> dict[str, Record]:
    return {key.decode(errors="surrogatepass"): record for key, record in _decode_each(rows)}


def _decode_each(rows: Rows) -> Iterator[tuple[bytes, Record]]:
    """Many at a time, which is twice as quick, but not all: the parser holds every other thread."""
    keys = (key for key in rows if not isinstance(key, tuple))
    while some := list(islice(keys, _DECODED_AT_ONCE)):
        records = json.loads(b"[%b]" % b",".join([rows[key] for key in some]))
        yield from zip(some, records, strict=True)


def entries_in(rows: Rows) -> dict[EntryKey, bytes]:
    return {key: entry for key, entry in rows.items() if isinstance(key, tuple)}


def connect(path: Path, options: str = "mode=rw") -> sqlite3.Connection:
    if len(os.fsencode(path)) > _MAX_PATH_BYTES:  # SQLite would only say that it cannot open it
        raise ValueError("its path is longer than 500 bytes, which is SQLite's limit")
    uri = f"{path.as_uri()}?{options}"
    return sqlite3.connect(
        uri, uri=True, timeout=0.1, isolation_level=None, check_same_thread=False
    )


def holds_a_store(path: Path) -> bool:
    """False if there is nothing there yet. SQLite is not asked, as it may write on opening."""
    if not path.exists():
        return False
    if not path.is_file():
        raise ValueError("it is not a file")
    with path.open("rb") as file:
        header = file.read(72)
    if not header and not beside(path, "wal").exists():
        return False
    if not header.startswith(b"SQLite format 3\0") or header[68:] != APPLICATION_ID:
        raise ValueError("it is another program's file, or corrupt")
    return True


def read(path: Path) -> Rows:
    """The rows of a sound store. One that is corrupt or newer is refused, and left as it was."""
    # Read-only, or closing would fold a crash's log into the file. Without locks, as ours is held
    # already, and exclusive, as SQLite then makes no shared-memory file.
    with closing(connect(path, "mode=ro&vfs=unix-none")) as database:
        try:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            [version] = database.execute("PRAGMA user_version").fetchone()
            if version <= FORMAT_VERSION:
                [verdict] = database.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise ValueError(" ".join(verdict.split()))
                rows = dict(database.execute("SELECT key, json FROM records ORDER BY rowid"))
                for key, _ in _decode_each(rows):
                    key.decode(errors="surrogatepass")
                rows.update(_read_entries(database))
                return rows
        except (sqlite3.DatabaseError, ValueError) as error:
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CANTOPEN:
                raise
            raise ValueError(f"it is corrupt ({error})") from error
    raise ValueError(
        f"its format {version} is newer than this release's, {FORMAT_VERSION}; "
        "upgrade agentvera_core"
    )


def _read_entries(database: sqlite3.Connection) -> Rows:
    if not database.execute("PRAGMA table_info(transcripts)").fetchall():
        return {}
    rows = database.execute("SELECT agent, number, CAST(entry AS BLOB) FROM transcripts")
    return {(agent, number): entry for agent, number, entry in rows}


def read_copy(path: Path) -> Rows:
    """For a store that a host may be writing. SQLite gets a copy, as even to read it makes files.

    The log only grows, until it is folded into the file and begun again under a new header. So if
    neither has happened meanwhile, the two copies are a pair.
    """

    def version() -> object:
        info, header = path.stat(), b""
        with suppress(FileNotFoundError), beside(path, "wal").open("rb") as log:
            header = log.read(_LOG_HEADER_BYTES)
        return info.st_ino, info.st_size, info.st_mtime_ns, header

    if not holds_a_store(path):
        raise ValueError("there is none at that path")
    for _ in range(_COPY_ATTEMPTS):
        with tempfile.TemporaryDirectory(prefix="agentvera-copy-") as folder:
            before, copy = version(), Path(folder, "copy")
            shutil.copyfile(path, copy)
            with suppress(FileNotFoundError):
                shutil.copyfile(beside(path, "wal"), beside(copy, "wal"))
            if version() == before:
                return read(copy)
    raise ValueError("its host writes it faster than it can be copied")


def write(database: sqlite3.Connection, changes: RowChanges) -> None:
    with database:  # commits, or rolls back
        database.execute("BEGIN")
        if any(isinstance(key, tuple) for key in changes):
            database.execute(_MAKE_TRANSCRIPTS)
        for key, value in changes.items():
            put, delete = (_PUT_ENTRY, _DELETE_ENTRY) if isinstance(key, tuple) else (_PUT, _DELETE)
            columns = key if isinstance(key, tuple) else (key,)
            if value is None:
                database.execute(delete, columns)
            else:
                database.execute(put, [*columns, value])


def make_draft(path: Path, rows: RowChanges) -> Path:
    """A whole store beside `path`, so that no crash leaves half of one at `path` itself."""
    draft = beside(path, "new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    try:
        with closing(connect(draft)) as database:
            database.executescript(_SCHEMA)
            write(database, rows)
            database.execute("PRAGMA journal_mode = WAL")
    except sqlite3.Error:
        draft.unlink(missing_ok=True)  # it may be what has filled the disk
        raise
    return draft


def install(draft: Path, path: Path) -> None:
    beside(path, "wal").unlink(missing_ok=True)  # an earlier store's log would be replayed
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
