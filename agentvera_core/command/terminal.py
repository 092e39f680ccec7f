"""Writing to a terminal that may lack a letter, obey a control code, or be gone."""

import codecs
import json
import locale
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

_STAND_INS = {"→": ">", "└": "`", "·": "|", "…": "~"}


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return _STAND_INS.get(error.object[error.start], "?"), error.start + 1


codecs.register_error("agentvera.stand_in", _stand_in)


class Output:
    """A text file whose writes never fail: a night must outlive its terminal, or its pipe."""

    def __init__(self, stream: TextIO | None) -> None:
        self._descriptor = stream.fileno() if stream else -1  # None if it was closed at the start
        is_locales = sys.flags.utf8_mode or not stream  # that mode is for names, not for the screen
        self.encoding = stream.encoding if stream and not is_locales else locale.getencoding()

    def write(self, text: str) -> int:
        left = text.encode(self.encoding, "agentvera.stand_in")
        with suppress(OSError):
            while left:
                left = left[os.write(self._descriptor, left) :]
        return len(text)

    def flush(self) -> None:
        pass

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


def visible(text: str, *, keep: str = "") -> str:
    r"""With control codes, and marks that turn text round, spelt out.

    >>> print(visible("\x1b[2J\u202eçay"))
    \x1b[2J\u202eçay
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    Output(sys.stdout).write(visible(text, keep="\n\t") + "\n")


def complain(text: str) -> None:
    Output(sys.stderr).write(visible(text, keep="\n\t") + "\n")


def write_json(data: Any) -> None:
    """One line, in ASCII."""
    Output(sys.stdout).write(json.dumps(data) + "\n")


class _Warnings(logging.Handler):
    """Those of the ports, such as of a store that was mended at closing, and of a worker. The
    rest of the log repeats the updates, which the view shows."""

    def emit(self, record: logging.LogRecord) -> None:
        part = record.name.removeprefix("agentvera_core.")
        if part.startswith(("adapters", "server", "temporal")):
            complain(self.format(record))


@contextmanager
def showing_warnings() -> Iterator[None]:
    log, handler = logging.getLogger("agentvera_core"), _Warnings(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
