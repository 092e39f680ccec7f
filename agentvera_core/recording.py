"""A run as a JSON Lines file: a header, then one `Update` a line.

A long text is written once. Where it occurs, it is replaced by a NUL and its digest, and the first
line to use it defines it under "texts". A line is one write, so a killed host tears at most one.
"""

import json
import mmap
import os
from collections.abc import Callable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Any, Self, get_args

import cattrs

from ._converter import converter
from .errors import RecordingError
from .updates import Happening, Update

FORMAT = 1
_SIGNATURE = b'{"agentvera_recording": '
_HEADER = b"%s%d}\n" % (_SIGNATURE, FORMAT)
_KINDS = {kind.__name__: kind for kind in get_args(Happening)}
_SHARED = "\0"
_LONG_CHARS = 200
_MAX_DIGESTS = 100_000


class Recorder:
    """A `listener` for an `Engine` or an `Orchestrator` that appends every update to a file.

    Prompts and tool output are written as they are, so only its owner may read the file. A failed
    write never reaches the engine: recording ends, `error` says why, and `close` raises it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.error: RecordingError | None = None
        self._digests: set[str] = set()
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _prepare(self.path)
            self._file = self.path.open("ab")
        except OSError as error:
            raise RecordingError(f"Cannot record to {self.path}: {error}.") from error

    def __call__(self, update: Update) -> None:
        if self.error or type(update.what).__name__ not in _KINDS:  # the engine refuses those
            return
        try:
            self._file.write(self._line(update).encode() + b"\n")
            self._file.flush()
        except (OSError, TypeError, ValueError) as error:
            self.error = RecordingError(f"The recording in {self.path} ends early: {error}.")

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            if self.error:
                raise self.error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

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
            "what": _each_text(converter().unstructure(update.what), share),
            "texts": texts or None,
        }
        return json.dumps({key: value for key, value in line.items() if value is not None})


def read_recording(path: str | os.PathLike[str]) -> Iterator[Update]:
    """The updates as the listener was shown them, even while the file is being written.

    A torn last line is left out. Any other damage raises `RecordingError`, once the updates before
    it have been given.
    """
    texts: dict[str, str] = {}
    try:
        with Path(path).open("rb") as file:
            _check_header(file.readline(100), path)
            for number, line in enumerate(file, start=2):
                if not line.endswith(b"\n"):
                    return
                try:
                    update = _update(json.loads(line), texts)
                except Exception as error:
                    why = _describe(error)
                    raise RecordingError(f"Line {number} of {path} is damaged: {why}.") from error
                yield update
    except OSError as error:
        raise RecordingError(f"Cannot read {path}: {error.strerror}.") from error


def _prepare(path: Path) -> None:
    """Leave a private file that holds a header and whole lines."""
    path.touch(0o600)
    with path.open("r+b") as file:
        _check_header(header := file.readline(100), path)
        path.chmod(0o600)
        if header != _HEADER:
            file.write(_HEADER[len(header) :])
            return
        with mmap.mmap(file.fileno(), 0) as content:
            whole = content.rfind(b"\n") + 1
        file.truncate(whole)


def _check_header(line: bytes, path: object) -> None:
    if _HEADER.startswith(line):  # whole, or torn before anything was recorded
        return
    if not line.startswith(_SIGNATURE):
        raise RecordingError(f"{path} is not a recording: its first line is not the header.")
    version = line.removeprefix(_SIGNATURE).strip(b"}\n").decode(errors="replace")
    raise RecordingError(f"{path} has format {version}; this release knows {FORMAT}.")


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
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON from column {error.colno}"
    return f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(item, change) for item in value]
    return value
