"""Temporary folders that a later host removes, if a crash kept their own from doing it.

A folder is locked for as long as it is in use, and the kernel drops that lock when its host dies.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio

_SCRATCH = "tmp"


@asynccontextmanager
async def temporary_folder() -> AsyncIterator[Path]:
    """A new private folder. It goes on leaving, or after a crash at `remove_abandoned`."""
    with locked_folder(_SCRATCH) as folder:
        try:
            yield folder
        finally:
            with anyio.CancelScope(shield=True):
                # Its own limiter, so that a host whose threads are all busy cannot delay a stop.
                await anyio.to_thread.run_sync(remove, folder, limiter=anyio.CapacityLimiter(1))


def remove_abandoned() -> None:
    for folder in folders_of(_SCRATCH):
        if not is_locked(folder):
            remove(folder)


@contextmanager
def locked_folder(kind: str) -> Iterator[Path]:
    """A new private folder, which stays on leaving."""
    # It gets its name only once it is locked, or another host could take it for abandoned.
    new = Path(tempfile.mkdtemp(prefix="agentvera-new-"))
    handle = os.open(new, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield new.rename(new.with_name(new.name.replace("new", kind, 1)))
    finally:
        fcntl.flock(handle, fcntl.LOCK_UN)  # closing is not enough if the host has forked
        os.close(handle)


def folders_of(kind: str) -> list[Path]:
    """This user's folders of one kind, whichever host made them."""
    found = []
    for folder in Path(tempfile.gettempdir()).glob(f"agentvera-{kind}-*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.geteuid() and not folder.is_symlink():
                found.append(folder)
    return found


def is_locked(folder: Path) -> bool:
    """True also where there is no telling."""
    try:
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
        finally:
            os.close(handle)
    except OSError:
        return True
    return False


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.lexists(folder):
        return
    # What is left is in read-only folders, such as Go leaves in its cache.
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not inner.is_symlink():
                    inner.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
