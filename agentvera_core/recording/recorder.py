"""A run as a JSON Lines file: a header, then one `Update` a line.

A long text is written once. Where it occurs, it is replaced by a NUL and its digest, and the first
line to use it defines it under "texts". A line is one write, so a killed host tears at most one.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any, BinaryIO, Self, get_args

import attrs
import cattrs

from .._converter import converter
from .._own_files import hide_from_git, open_recorders, real_path, unused_name
from ..errors import RecordingError
from ..updates import Happening, Opened, Update
from .file import append_line, is_torn, prepare, read_lines, write_whole

_KINDS = {kind.__name__: kind for kind in get_args(Happening)}
_SHARED = "\0"
_LONG_CHARS = 200
_MAX_DIGESTS = 100_000


class Recorder:
    """A `listener` for an `Engine` or an `Orchestrator` that appends every update to a file.

    Prompts and tool output are written as they are, so only its owner may read the file. A failed
    write never reaches the engine: recording ends, `error` says why, and `close` raises it.
    Git is told to ignore the file, and if it is deleted all the same, it is written again whole.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.error: RecordingError | None = None
        self._digests: set[str] = set()
        self._size = 0  # of the file, as this recorder last left it
        try:
            self._real_path = real_path(path)
            self._file = self._open()
        except (OSError, UnicodeError) as error:
            raise RecordingError(f"Cannot record to {self.path}: {error}.") from error
        open_recorders.add(self)

    @property
    def own_files(self) -> Sequence[str]:
        """The absolute path of the file."""
        return (str(self._real_path),)

    def __call__(self, update: Update) -> None:
        if self.error or type(update.what).__name__ not in _KINDS:  # the engine refuses those
            return
        with self._ending_on_error():
            self._begin_again_if_cut()
            append_line(self._file, self._line(update))
            self._size = self._file.tell()
            self._restore_if_deleted()

    def close(self) -> None:
        open_recorders.discard(self)
        if not (self.error or self._file.closed):
            with self._ending_on_error():
                self._restore_if_deleted()
        try:
            self._file.close()
        finally:
            if self.error:
                raise self.error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RecursionError, TypeError, ValueError) as error:
            self.error = RecordingError(f"The recording in {self.path} ends early: {error}.")

    def _open(self) -> BinaryIO:
        self._real_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        prepare(self._real_path)
        hide_from_git([self._real_path])
        file = self._real_path.open("a+b")
        self._size = file.tell()
        return file

    def _begin_again_if_cut(self) -> None:
        """Emptied, as log rotation does, it has lost its header and the texts that lines share."""
        if os.fstat(self._file.fileno()).st_size < self._size:
            self._file.close()
            self._digests.clear()
            self._file = self._open()

    def _restore_if_deleted(self) -> None:
        """A deleted file can still be read through our handle. What took its place is kept."""
        if os.fstat(self._file.fileno()).st_nlink:
            return
        path = self._real_path
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists():
            hide_from_git([path.rename(unused_name(path, "replaced"))])
        with self._file as deleted:
            deleted.seek(0)
            write_whole(path, deleted)
        self._file = self._open()

    def _line(self, update: Update) -> str:
        texts: dict[str, str] = {}

        def share(text: str) -> str:
            if len(text) < _LONG_CHARS and not text.startswith(_SHARED):
                return text
            digest = blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()
            if digest not in self._digests:
                self._digests.add(digest)
                texts[digest] = text
            return _SHARED + digest

        if len(self._digests) >= _MAX_DIGESTS:
            self._digests.clear()
        line = {
            "at": update.at,
            "awake": update.awake,
            "agent": update.agent_id,
            "parent": update.parent_id,
            "kind": type(update.what).__name__,
            "what": _each_text(_fields(update.what), share),
            "texts": texts or None,
        }
        return json.dumps({key: value for key, value in line.items() if value is not None})


def read_recording(path: str | os.PathLike[str]) -> Iterator[Update]:
    """The updates as the listener was shown them, even while the file is being written.

    It may have been saved by any editor. A torn last line is left out. Any other damage raises
    `RecordingError`, once the updates before it have been given.
    """
    texts: dict[str, str] = {}
    try:
        with closing(read_lines(real_path(path), path)) as lines:
            for number, line in lines:
                try:
                    update = _update(json.loads(line.encode()), texts)
                except Exception as error:
                    if is_torn(line) and not (line.endswith("\n") and next(lines, None)):
                        return
                    why = _describe(error)
                    raise RecordingError(f"Line {number} of {path} is damaged: {why}.") from error
                yield update
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or str(error)
        raise RecordingError(f"Cannot read {path}: {why}.") from error


def _fields(what: Happening) -> Any:
    if isinstance(what, Opened):  # its records are JSON already, and may be too deep to convert
        records = {key: dict(record) for key, record in what.records.items()}
        return converter().unstructure(attrs.evolve(what, records={})) | {"records": records}
    return converter().unstructure(what)


def _update(line: dict[str, Any], texts: dict[str, str]) -> Update:
    texts.update(line.get("texts", {}))
    fields = _each_text(line["what"], lambda text: texts[text[1:]] if text[:1] == _SHARED else text)
    what = converter().structure(fields, _KINDS[line["kind"]])
    return Update(
        float(line["at"]), float(line["awake"]), what, line.get("agent"), line.get("parent")
    )


def _describe(error: Exception) -> str:
    if isinstance(error, cattrs.BaseValidationError):
        return "; ".join(cattrs.transform_error(error))
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, UnicodeEncodeError):
        return f"it is not UTF-8 from column {error.start + 1}"
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON from column {error.colno}"
    return f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy with every text changed. It does not recurse, since a job's data may be deep."""
    result = [value]
    unvisited: list[Any] = [result]
    while unvisited:
        copy = unvisited.pop()
        for key, item in copy.items() if isinstance(copy, dict) else enumerate(copy):
            if isinstance(item, str):
                copy[key] = change(item)
            elif isinstance(item, dict | list | tuple):
                copy[key] = dict(item) if isinstance(item, dict) else list(item)
                unvisited.append(copy[key])
    return result[0]
