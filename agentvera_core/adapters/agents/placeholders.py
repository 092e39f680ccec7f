"""The empty, read-only files that Claude Code's sandbox mounts over while a command runs.

SIGKILL leaves them in the repository, where `config.lock` stops git from changing its settings.
So each run has a note of the places where they may appear. Of the runs that share a place, the
last to end clears it.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from ...events import Worktree
from ..temporary import remove
from .run_notes import notes_of, noting

_IN_CLAUDE_FOLDER = (
    *("agents", "commands", "hooks", "launch.json", "loop.md", "output-styles", "routines"),
    *("scheduled_tasks.json", "settings.json", "settings.local.json", "skills", "workflows"),
)
PLACEHOLDER_NAMES = (
    *(".bash_profile", ".bashrc", ".profile", ".zprofile", ".zshrc", ".gitconfig", ".gitmodules"),
    *(".idea", ".vscode", ".mcp.json", ".ripgreprc"),
    *(f".claude/{name}" for name in _IN_CLAUDE_FOLDER),
)
_KIND = "placeholders"


@contextmanager
def clearing_placeholders(run_id: str, folder: str, worktree: Worktree | None) -> Iterator[None]:
    """Enter before the run's processes start, and leave when they are gone."""
    lock = Path(worktree.repository if worktree else Path(folder, ".git"), "config.lock")
    paths = [str(lock), *(f"{folder}/{name}" for name in PLACEHOLDER_NAMES)]
    real_path = cache(os.path.realpath)  # they lie in three folders
    places = [f"{real_path(parent)}/{name}" for parent, name in map(os.path.split, paths)]
    shared = {place for note in notes_of(_KIND) for place in note.content}
    unexplained = set(filter(_is_placeholder, set(places) - shared))
    # A few are the user's own files. Most of the list is a run's whose note went with a reboot.
    if len(unexplained) < len(places) / 2:
        places = [place for place in places if place not in unexplained]
    try:
        with noting(_KIND, run_id, places):
            yield
    finally:
        # After unlocking, so that two runs that end together cannot each leave it to the other.
        clear_placeholders(ended_run=run_id)


def clear_placeholders(*, ended_run: str | None = None) -> None:
    """Remove those of every run that is over, whichever host it had."""
    notes = list(notes_of(_KIND))
    over = [note for note in notes if note.is_over(ended_run)]
    in_use = {place for note in notes if note not in over for place in note.content}
    for note in over:
        left = set(filter(_is_placeholder, set(note.content) - in_use))
        # The user's own session of Claude Code has no note, and would lose the mount's protection.
        mounted = left & _mount_points() if left else set()
        for place in left - mounted:
            with suppress(OSError):
                Path(place).unlink()
        if not mounted:
            remove(note.folder)


def _is_placeholder(place: str) -> bool:
    try:
        info = os.lstat(place)
    except OSError:
        return False
    return (info.st_mode, info.st_size) == (stat.S_IFREG | 0o444, 0)


def _mount_points() -> set[str]:
    """Those of every process, since each sandbox has its own."""
    escaped = set()
    for pid in psutil.pids():
        with suppress(OSError):
            table = Path(f"/proc/{pid}/mountinfo").read_bytes()
            escaped |= {line.split(b" ")[4] for line in table.split(b"\n") if line}
    return {
        os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point))
        for point in escaped
    }
