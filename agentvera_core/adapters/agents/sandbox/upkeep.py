"""Keeping a running sandbox true while the user works beside it.

A mount belongs to one file, not to its name, and git saves a file by renaming a new one over it.
A guard on the old file is then gone, and a view of it is out of date.
"""

import ctypes
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import anyio
import attrs

_MOVED_OR_DELETED = 0x40 | 0x80 | 0x200  # inotify's IN_MOVED_FROM, IN_MOVED_TO and IN_DELETE
_LOOK_SECONDS = 1.0  # all the same, since inotify has a quota and misses other machines' changes
_COMMIT_ID = re.compile(rb"[0-9a-f]{40,64}\n")


@attrs.define
class PackedRefs:
    """The `copy` that a job sees of the packed-refs in the git directory `shared`.

    It also lists the branches in the job's `own` folders, so they are there before `git gc`
    takes their files away. Otherwise a commit just then would have no parent.
    """

    shared: Path
    own: Sequence[Path]
    copy: Path
    _version: object = None

    def update(self) -> None:
        files = (path for folder in self.own for path in folder.glob("*") if path.suffix != ".lock")
        tips = {os.fsencode(path.relative_to(self.shared)): _read(path, 66) for path in files}
        tips = {name: tip.strip() for name, tip in tips.items() if _COMMIT_ID.fullmatch(tip)}
        packed, info = self.shared / "packed-refs", None
        with suppress(OSError):
            info = packed.lstat()
        if self._version == (version := (tips, info and (info.st_ino, info.st_mtime_ns))):
            return
        # With no header to say that they are in order, git sorts the lines.
        lines = [line for line in _read(packed).splitlines() if not line.startswith(b"#")]
        lines = [line for line in lines if line.partition(b" ")[2] not in tips]
        lines += [b"%b %b" % (tip, name) for name, tip in tips.items()]
        with suppress(OSError), self.copy.open("r+b") as file:  # in place, and never empty
            file.write(b"".join(line + b"\n" for line in lines))
            file.truncate()
            self._version = version


class Upkeep:
    """Enter it before the mounts are made. `guards` are read-only in a folder that is writable."""

    def __init__(self, guards: Iterable[Path] = (), refs: PackedRefs | None = None) -> None:
        self.has_lapsed = False
        self._guards, self._refs = list(guards), refs
        self._opened: dict[Path, int] = {}  # held open, so that no new file gets the same number
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        for path in self._guards:
            with suppress(OSError):
                self._opened[path] = os.open(path, os.O_PATH)
                self._stack.callback(os.close, self._opened[path])
        if self._refs:
            self._refs.update()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    async def until_unguarded(self) -> str:
        """Keep the refs current. Return, with the reason, once all in the sandbox must end."""
        refs, folders = self._refs, {path.parent for path in self._opened}
        folders.update((refs.shared, *refs.own) if refs else ())
        if not folders:
            await anyio.sleep_forever()
        changes = self._stack.enter_context(_watching(folders))  # closing it is slow, so not here
        while not (replaced := self._replaced()):
            if refs:
                refs.update()
            with anyio.move_on_after(_LOOK_SECONDS), suppress(BlockingIOError):
                await (anyio.wait_readable(changes) if changes >= 0 else anyio.sleep_forever())
                os.read(changes, 65536)
        self.has_lapsed = True
        return f"{replaced} was replaced from outside, so its sandbox no longer guarded that."

    def _replaced(self) -> Path | None:
        for path, opened in self._opened.items():
            try:
                if not os.path.samestat(path.stat(), os.fstat(opened)):
                    return path
            except OSError:
                return path
        return None


def _read(path: Path, limit: int = -1) -> bytes:
    """A job may have put a link or a pipe there."""

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)

    with suppress(OSError), open(path, "rb", opener=opener) as file:
        return file.read(limit) or b""
    return b""


@contextmanager
def _watching(folders: Iterable[Path]) -> Iterator[int]:
    """A descriptor that can be read when a name in these folders has changed, or else -1."""
    system = ctypes.CDLL(None)
    changes = system.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
    try:
        for folder in folders:
            system.inotify_add_watch(changes, os.fsencode(folder), _MOVED_OR_DELETED)
        yield changes
    finally:
        if changes >= 0:
            os.close(changes)
