"""What a confined job can leave for a program outside its sandbox to obey, and no mount can stop.

A mount guards only a name that exists. So settings that appear are renamed, and so that git does
not write to some other file, links that appear in its folders are removed. That is done when the
run ends or, after a crash, by the next host.
"""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from ..temporary import remove
from .run_notes import RunNote, notes_of, noting
from .sandbox import Sandbox, has_content

_KIND = "planted"
_NOT_SEARCHED = ("objects", "hooks", "worktrees")  # too large, or not the job's to write

_log = logging.getLogger(__name__)


@contextmanager
def disarming_planted(run_id: str, sandbox: Sandbox) -> Iterator[None]:
    """Enter before the run's processes start, and leave when they are gone."""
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
            _disarm(note)


def disarm_planted(*, ended_run: str | None = None) -> None:
    """For every run that is over, whichever host it had."""
    for note in notes_of(_KIND):
        if note.is_over(ended_run):
            _disarm(note)


def _disarm(note: RunNote) -> None:
    missing_settings, git_folders, earlier_links, anchors = note.content or ((), (), (), ())
    for path in map(Path, missing_settings):
        if has_content(path) and _is_real(path.parent):
            names = (Path(f"{path}.held{number or ''}") for number in count())
            with suppress(OSError):
                held = path.rename(next(name for name in names if not os.path.lexists(name)))
                _log.warning("%s appeared while a confined job ran. It is now %s.", path, held)
    for link in _links_in(git_folders).difference(earlier_links):
        with suppress(OSError):
            Path(link).unlink()
            _log.warning("The link %s appeared while a confined job ran, and was removed.", link)
    for anchor in map(Path, anchors):
        if _is_real(anchor.parent):
            with suppress(OSError):
                anchor.unlink()
    remove(note.folder)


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
