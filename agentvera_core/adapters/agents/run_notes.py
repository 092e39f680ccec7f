"""Notes of what to clear up after a run, in temporary folders that outlast its host's crash."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs

from ..temporary import folders_of, is_locked, locked_folder
from .search import Search
from .tree import run_mark

_FILE = "note.json"


@attrs.frozen
class RunNote:
    """`content` is empty if the note is being written, or a crash came in between."""

    folder: Path
    run_id: str = ""
    content: Any = ()

    def is_over(self, ended_run: str | None) -> bool:
        """Whether its run is the one known to have ended, or has neither host nor process."""
        if self.run_id == ended_run:
            return True
        return not is_locked(self.folder) and not Search(run_mark(self.run_id)).find()


@contextmanager
def noting(kind: str, run_id: str, content: Any) -> Iterator[RunNote]:
    """The note stays on leaving, for whoever clears up to remove."""
    with locked_folder(kind) as folder:
        (folder / _FILE).write_text(json.dumps([run_id, content]), encoding="ascii")
        yield RunNote(folder, run_id, content)


def notes_of(kind: str) -> Iterator[RunNote]:
    for folder in folders_of(kind):
        try:
            yield RunNote(folder, *json.loads((folder / _FILE).read_bytes()))
        except (OSError, ValueError):
            yield RunNote(folder)
