"""What the library remembers of each worktree that is on disk.

A note lies in the repository's git directory, where a sandbox lets no agent write, and where it
is found by any host, with or without the store of the one that made the worktree.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

import attrs
import cattrs

from ..._converter import converter
from ..._own_files import real_path
from ...events import Worktree
from .claims import Claim

TRASH = ".removing"  # ends the name of a folder that is being deleted


@attrs.define
class Note:
    worktree: Worktree
    filters: dict[str, str]  # git's settings for them, from before any agent had the worktree
    made_at: float = 0
    is_whole: bool = True  # false until it is checked out
    has_job: bool = False  # one that has not ended: true until it is released
    claim: Claim | None = None  # of the host that last gave it to a job
    kept_at: float = 0  # when it was last looked at for removal, and kept
    expires_at: float | None = None  # when that host forgets the job
    given: dict[str, str] = attrs.Factory(dict)  # the signatures of files that no agent made
    copied: list[str] = attrs.Factory(list)  # those of them that came from another checkout
    work_before_command: list[str] | None = None  # not None while a set-up or a check runs
    differed_before_check: list[str] | None = None  # not None while a check runs
    checked_commit: str = ""  # where the branch was when the last check began

    def save(self) -> None:
        path = _path_of(self.worktree.repository, self.worktree.path)
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(converter().unstructure(self)), encoding="ascii")
        draft.replace(path)

    def delete(self) -> None:
        _path_of(self.worktree.repository, self.worktree.path).unlink(missing_ok=True)


def read_note(repository: str | Path, path: str) -> Note | None:
    with suppress(OSError, ValueError, cattrs.BaseValidationError):
        note = converter().structure(json.loads(_path_of(repository, path).read_bytes()), Note)
        if note.worktree.path == path:
            return note
    return None


def notes_in(root: Path) -> list[Note]:
    """One for each worktree in `root`, made up from git's files for those that have none."""
    links = [x for x in root.glob("*/.git") if x.parent.suffix != TRASH and x.is_file()]
    notes, folders = [], {link.parent for link in links}
    for link in sorted(links):
        with suppress(OSError):  # another host has just removed it
            target = os.fsdecode(link.read_bytes()).removeprefix("gitdir: ").removesuffix("\n")
            records, path = Path(os.path.normpath(link.parent / target)), str(link.parent)
            repository = records.parent.parent
            # An agent may have aimed the link at a note of its own, whose filters would be run.
            is_planted = not folders.isdisjoint(real_path(_path_of(repository, path)).parents)
            note = None if is_planted else read_note(repository, path)
            notes.append(note or _made_up(records, path))
    return notes


def _made_up(records: Path, path: str) -> Note:
    branch = ""
    with suppress(OSError):  # the repository is gone
        head = os.fsdecode((records / "HEAD").read_bytes()).strip()
        if head.startswith("ref: refs/heads/oto/"):
            branch = head.removeprefix("ref: refs/heads/")
    kept = "nothing is known of the job that had it"
    return Note(Worktree(path, path, branch, "", str(records.parent.parent), kept=kept), {})


def _path_of(repository: str | Path, path: str) -> Path:
    return Path(repository, "agentvera", Path(path).name + ".json")
