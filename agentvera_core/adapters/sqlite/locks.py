"""Locks that die with their process, and that nothing else in it can drop by accident.

A process loses its POSIX locks, which SQLite uses, when it closes any handle on the file, as a
copy or a look at the folder does. These belong to one open file instead. They keep out other
handles in the same process, and POSIX locks too.
"""

import fcntl
import hashlib
import os
import random
import struct
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_IS_LINUX = sys.platform == "linux"
_FLOCK = struct.Struct("hhqqi4x")  # Linux's: kind, whence, start, length, process id
_ATTEMPTS = 20
_ROOT = Path("/")


class Taken(OSError):
    def __init__(self) -> None:
        super().__init__("another orchestrator has it open")


class Locks:
    """Each `hold_` method raises `Taken` if someone else has that lock."""

    def __init__(self) -> None:
        self._handles: dict[Path, int] = {}
        _all_locks.add(self)

    def hold_name(self, path: Path) -> None:
        """Lock the path itself, so that deleting or replacing its files frees nothing.

        The lock is on one byte of the root folder, which every host sees and nobody deletes; the
        path chooses the byte. It writes nothing. Only Linux has such locks.
        """
        if _IS_LINUX:
            offset = int.from_bytes(hashlib.sha256(bytes(path)).digest()[:7])
            with suppress(PermissionError):  # some sandboxes hide the root folder
                self._hold(_ROOT, os.O_RDONLY, lambda handle: _lock_folder_byte(handle, offset))

    def hold_file(self, path: Path) -> None:
        """Lock the file that is at this path now, made if missing, in place of an earlier one."""
        if not self.holds_file(path):
            self._hold(path, os.O_RDWR | os.O_CREAT, _lock_file)

    def take_over_file(self, path: Path) -> None:
        """The same, for a file on which this process has just taken a POSIX lock."""
        os.close(os.open(path, os.O_RDONLY))  # which drops that lock
        self.hold_file(path)

    def holds_file(self, path: Path) -> bool:
        try:
            return os.path.samestat(os.fstat(self._handles[path]), path.stat())
        except (KeyError, OSError):
            return False

    def release(self) -> None:
        while self._handles:
            os.close(self._handles.popitem()[1])

    __del__ = release

    def _hold(self, path: Path, flags: int, lock: Callable[[int], None]) -> None:
        handle = os.open(path, flags, 0o600)
        try:
            _try_briefly(lambda: lock(handle))
        except BaseException:
            os.close(handle)
            raise
        if path in self._handles:
            os.close(self._handles.pop(path))
        self._handles[path] = handle


def _try_briefly(lock: Callable[[], None]) -> None:
    """The holder may be an opener that is giving up, or a dead host's child before its exec."""
    for _ in range(_ATTEMPTS):
        with suppress(BlockingIOError):
            return lock()
        time.sleep(random.uniform(0, 0.02))
    raise Taken


def _lock_file(handle: int) -> None:
    if _IS_LINUX:  # where flock would not keep out POSIX locks
        _control(handle, "F_OFD_SETLK", fcntl.F_WRLCK)
    else:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _lock_folder_byte(handle: int, offset: int) -> None:
    """A folder takes only shared locks: take one, and keep it if nobody else has one."""
    _control(handle, "F_OFD_SETLK", fcntl.F_RDLCK, offset, 1)
    if _control(handle, "F_OFD_GETLK", fcntl.F_WRLCK, offset, 1) != fcntl.F_UNLCK:
        _control(handle, "F_OFD_SETLK", fcntl.F_UNLCK, offset, 1)
        raise BlockingIOError


def _control(handle: int, command: str, kind: int, start: int = 0, length: int = 0) -> int:
    """A length of 0 is the whole file. For a query, the result is the kind of lock in the way."""
    request = _FLOCK.pack(kind, os.SEEK_SET, start, length, 0)
    return int(_FLOCK.unpack(fcntl.fcntl(handle, getattr(fcntl, command), request))[0])


def _release_in_child() -> None:
    """A fork shares its parent's open files, and would keep the locks after the parent's death."""
    for locks in _all_locks:
        locks.release()


_all_locks: weakref.WeakSet[Locks] = weakref.WeakSet()
os.register_at_fork(after_in_child=_release_in_child)
