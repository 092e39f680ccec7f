"""A recording's header and lines, as a killed host or an editor may have left them."""

import json
import mmap
import os
import re
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

from .._own_files import beside
from ..errors import RecordingError

FORMAT = 1
MAX_LINE_CHARS = 500_000_000  # an opening's line holds every record in the store
_HEADER = json.dumps({"agentvera_recording": FORMAT}) + "\n"
_ANY_HEADER = re.compile(r'\s*\{\s*"agentvera_recording"\s*:\s*(\d+)\s*\}\s*')
_JSON_TEXT = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_BLANK = " \t\r\n\0"  # a power cut can leave NULs at the end


def read_lines(path: Path, name: object) -> Generator[tuple[int, str], None, None]:
    """The lines after the header, with their numbers. Errors call the file `name`."""
    with _open_text(path) as file:
        header_number, _ = _read_header(file, name)
        for number, line in _lines(file, MAX_LINE_CHARS + 1, header_number + 1):
            if len(line) > MAX_LINE_CHARS:
                raise RecordingError(f"Line {number} of {name} is {_too_long()}.")
            yield number, line


def append_line(file: BinaryIO, text: str) -> None:
    if len(text) >= MAX_LINE_CHARS:
        raise ValueError(f"a line would be {_too_long()}")
    file.write(text.encode() + b"\n")
    file.flush()


def is_torn(line: str) -> bool:
    """Whether it opens an object and never closes it. An editor may have added a line end."""
    outside_texts = _JSON_TEXT.sub("", line)
    return line.startswith("{") and outside_texts.count("{") > outside_texts.count("}")


def prepare(path: Path) -> None:
    """Leave a private UTF-8 file that holds a header and whole lines."""
    path.touch(0o600)
    with _open_text(path) as text:
        _, header = _read_header(text, path)
        if not text.encoding.startswith("utf-8"):
            text.seek(0)
            write_whole(path, (line.encode() for line in text))
    path.chmod(0o600)
    if not _ANY_HEADER.fullmatch(header):
        path.write_bytes(_HEADER.encode())
    with path.open("r+b") as file:
        start, last_line = _last_line(file)
        if is_torn(last_line):
            file.truncate(start)
        elif not last_line.endswith("\n"):
            file.seek(start + len(last_line.rstrip(_BLANK)))
            file.truncate()
            file.write(b"\n")


def write_whole(path: Path, lines: Iterable[bytes]) -> None:
    """By way of a draft, so that no crash leaves half of it."""
    draft = beside(path, "new")
    draft.unlink(missing_ok=True)  # it may be an agent's link to any file
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.writelines(lines)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _too_long() -> str:
    return f"longer than {MAX_LINE_CHARS:,} characters, the limit"


def _open_text(path: Path) -> TextIO:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    return path.open(encoding=encoding, errors="surrogateescape")  # bad bytes spoil only their line


def _lines(file: TextIO, most_chars: int, first_number: int = 1) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers. A longer one comes in pieces."""
    lines = enumerate(iter(lambda: file.readline(most_chars), ""), first_number)
    return ((number, line) for number, line in lines if line.strip(_BLANK))


def _read_header(file: TextIO, path: object) -> tuple[int, str]:
    """Its line's number and text. It may have been torn, before anything was recorded."""
    number, line = next(_lines(file, 100), (1, ""))
    if not _HEADER.startswith(line):
        if not (header := _ANY_HEADER.fullmatch(line)):
            raise RecordingError(f"{path} is not a recording: its first line is not the header.")
        if header[1] != str(FORMAT):
            raise RecordingError(f"{path} has format {header[1]}; this release knows {FORMAT}.")
    return number, line


def _last_line(file: BinaryIO) -> tuple[int, str]:
    """Where the last line that is not blank starts, and all from there on, a character a byte."""
    with mmap.mmap(file.fileno(), 0) as content:
        end = len(content)
        while chr(content[end - 1]) in _BLANK:
            end -= 1
        start = content.rfind(b"\n", 0, end) + 1
        start = max(start, content.rfind(b"\r", start, end) + 1)
        return start, content[start:].decode("latin-1")
