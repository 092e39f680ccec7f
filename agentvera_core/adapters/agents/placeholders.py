"""What Claude Code's own sandbox leaves in a repository when it is killed."""

import stat
from contextlib import suppress
from pathlib import Path

from ...events import Worktree


class Placeholders:
    """The empty, read-only files that Claude Code's sandbox mounts over while a command runs.

    SIGKILL leaves them in the folder, where `config.lock` stops git from changing its settings.
    """

    def __init__(self, folder: str, worktree: Worktree | None) -> None:
        self._folder = Path(folder)
        self._lock = Path(worktree.repository if worktree else self._folder / ".git", "config.lock")
        self._earlier = self._find()

    def remove_new(self) -> None:
        for path in self._find() - self._earlier:
            with suppress(OSError):
                path.unlink()

    def _find(self) -> set[Path]:
        found = set()
        for path in (*self._folder.glob(".*"), *self._folder.glob(".claude/*"), self._lock):
            with suppress(OSError):
                info = path.lstat()
                if (info.st_mode, info.st_size) == (stat.S_IFREG | 0o444, 0):
                    found.add(path)
        return found
