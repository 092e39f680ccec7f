"""What a confined job can leave for a program outside its sandbox to obey, and no mount can stop.

A mount guards only a name that exists. So settings that appear are renamed, unless git tracks
them. And so that git does not write to some other file, links that appear in its folders are
removed. That is done when the run ends or, after a crash, by the next host.
"""

import os
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from ..._logs import masked_logger
from ..temporary import remove
from .run_notes import RunNote, notes_of, noting
from .sandbox import Sandbox, find_program, has_content

_KIND = "planted"
_NOT_SEARCHED = ("objects", "hooks", "worktrees")  # too large, or not the job's to write
_LIST_TRACKED = ("-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "-z", "--")
_GIT_SECONDS = 10

_log = masked_logger(__name__)


@contextmanager
def disarming_planted(run_id: str, sandbox: Sandbox, tell: Callable[[str], None]) -> Iterator[None]:
    """Enter before the run's processes start, and leave when they are gone. `tell` is given a
    sentence on each change."""
    git_folders = list(map(str, sandbox.writable_git_folders()))
    missing, anchors = list(map(str, sandbox.missing_settings)), list(map(str, sandbox.anchors()))
    content = [missing, git_folders, list(_links_in(git_folders)), anchors]
    with noting(_KIND, run_id, content) as note:
        try:
            for anchor in anchors:
                with suppress(OSError):
                    Path(anchor).touch(exist_ok=False)
            yield
        finally:
            _disarm(note, tell)


def disarm_planted(*, ended_run: str | None = None) -> None:
    """For every run that is over, whichever host it had."""
    for note in notes_of(_KIND):
        if note.is_over(ended_run):
            _disarm(note, lambda text: _log.warning("%r", text))  # an agent chose these paths


def _disarm(note: RunNote, tell: Callable[[str], None]) -> None:
    missing_settings, git_folders, earlier_links, anchors = note.content or ((), (), (), ())
    for link in _links_in(git_folders).difference(earlier_links):
        with suppress(OSError):
            Path(link).unlink()
            tell(f"The link {link} appeared while a confined job ran, and was removed.")
    for place in sorted(map(Path, missing_settings), key=_is_gits_own, reverse=True):
        if not (has_content(place) and _is_real(place.parent)):
            continue
        for path in _untracked(place, set() if _is_gits_own(place) else _tracked(place)):
            names = (Path(f"{path}.held{number or ''}") for number in count())
            with suppress(OSError):
                held = path.rename(next(name for name in names if not os.path.lexists(name)))
                tell(f"{path} appeared while a confined job ran. It is now {held.name}.")
    for anchor in map(Path, anchors):
        if _is_real(anchor.parent):
            with suppress(OSError):
                anchor.unlink()
    remove(note.folder)


def _is_gits_own(path: Path) -> bool:
    """It must be out of the way before git is asked anything."""
    return path.name == "git" or ".git" in path.parts


def _tracked(place: Path) -> set[Path]:
    """The files there that git tracks. The job may have written the repository, so git is kept
    from running its monitor or fetching."""
    git = find_program("git", os.environ.get("PATH", os.defpath)) or "git"
    with suppress(OSError, subprocess.SubprocessError):
        names = subprocess.check_output(
            [git, *_LIST_TRACKED, place.name],
            cwd=place.parent,
            env={"GIT_ALLOW_PROTOCOL": ""},
            stderr=subprocess.DEVNULL,
            timeout=_GIT_SECONDS,
        )
        return {place.parent / name for name in os.fsdecode(names).split("\0") if name}
    return set()


def _untracked(path: Path, tracked: set[Path]) -> list[Path]:
    """All of it or, if it is a folder with tracked files, the rest of that."""
    if not any(each.is_relative_to(path) for each in tracked) or (
        path.is_symlink() and path not in tracked
    ):
        return [path]
    entries = () if path in tracked else filter(has_content, path.glob("*"))
    return [found for entry in entries for found in _untracked(entry, tracked)]


def _links_in(git_folders: Iterable[str]) -> set[str]:
    links: set[str] = set()
    for top in filter(_is_real, map(Path, git_folders)):
        for parent, folders, files in os.walk(top):
            links.update(filter(os.path.islink, (f"{parent}/{name}" for name in folders + files)))
            if "config" in files and "HEAD" in files:  # elsewhere these are names of branches
                folders[:] = set(folders).difference(_NOT_SEARCHED)
    return links


def _is_real(folder: Path) -> bool:
    """The job may have put a link in its place, which leads to what is not the job's."""
    return os.path.realpath(folder) == str(folder)
