"""Files that running things leaves behind, and that are nobody's work. Everything here blocks.

They are deleted with a worktree, so a name that a person might choose is not enough.
"""

import os
import re
import stat
from collections.abc import Collection
from contextlib import suppress
from functools import cache

from .contents import is_placeholder

_CACHE = re.compile(
    rb"__pycache__|\.(pytest|mypy|ruff)_cache|\.(hypothesis|tox|nox|coverage|eslintcache|DS_Store)"
    rb"|\.cc-writes|\.fast-agent|\.aider\.(chat\.history\.md|input\.history|tags\.cache\..*)"
)
_CACHE_IF_IGNORED = re.compile(
    rb"node_modules|\.(venv|cache|gradle|next|nuxt|turbo|parcel-cache|nyc_output|coverage\..*)"
    rb"|htmlcov|lcov-report|lcov\.info|coverage\.xml|coverage-final\.json|clover\.xml"
    rb"|.*\.(pyc|egg-info|tsbuildinfo)"
)
# A folder that holds one of these is a cache, or installed packages.
_MARKS = b"CACHEDIR.TAG", b".package-lock.json", b".modules.yaml", b".yarn-integrity"
# A virtual environment goes by its parts, since `python -m venv .` puts them among a project's.
_PART_OF_VENV = re.compile(
    rb"(?P<venv>.+)/(bin|include|share|etc|man|lib64|lib/(python|pypy)[\d.]+t?"
    rb"|pyvenv\.cfg|CACHEDIR\.TAG|\.lock|(?P<if_ignored>\.gitignore))"
)
_PLACEHOLDER = re.compile(
    rb"(.*/)?\.(bashrc|bash_profile|zshrc|zprofile|profile|gitconfig|gitmodules|ripgreprc"
    rb"|mcp\.json|idea|vscode|codex|claude/[^/]*)"
)


class Litter:
    """Tells litter from the other new files under `top`."""

    def __init__(self, top: bytes, tracked: Collection[bytes]) -> None:
        self._top = top + b"/"
        self._tracked_folders = {b""}
        for path in tracked:
            while (path := path.rpartition(b"/")[0]) not in self._tracked_folders:
                self._tracked_folders.add(path)
        self._is_in_cache = cache(self._look_for_cache)

    def includes(self, path: bytes, *, ignored: bool) -> bool:
        return self._is_in_cache(path.rstrip(b"/"), ignored) or self._is_placeholder(path)

    def _look_for_cache(self, path: bytes, ignored: bool) -> bool:
        if path in self._tracked_folders:
            return False
        parent, _, name = path.rpartition(b"/")
        if _CACHE.fullmatch(name) or (ignored and _CACHE_IF_IGNORED.fullmatch(name)):
            return True
        if path.endswith(b".nanocoder/tasks.json") or self._is_in_cache(parent, ignored):
            return True
        if (part := _PART_OF_VENV.fullmatch(path)) and self._is_venv(part["venv"]):
            return ignored or not part["if_ignored"]
        is_marked = self._holds(path, b"") and any(self._holds(path, mark) for mark in _MARKS)
        return is_marked and not self._is_venv(path)

    def _is_venv(self, folder: bytes) -> bool:
        is_new = folder not in self._tracked_folders
        return is_new and all(self._holds(folder, x) for x in (b"pyvenv.cfg", b"bin/activate"))

    def _holds(self, folder: bytes, name: bytes) -> bool:
        return os.path.lexists(self._top + folder + b"/" + name)

    def _is_placeholder(self, path: bytes) -> bool:
        """Stricter than for a look at progress, since an empty `.gitkeep` is work."""
        with suppress(OSError):
            info = os.lstat(self._top + path)
            is_read_only = not info.st_mode & stat.S_IWUSR
            return is_placeholder(path, info) and (
                is_read_only or bool(_PLACEHOLDER.fullmatch(path))
            )
        return False
