"""Reading a TOML file and its tables, with errors that name the key."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from types import UnionType
from typing import Any

from ..errors import ConfigError, JobError
from ..text import excerpt
from .file_words import in_file_words

MAX_FILE_CHARS = 20_000_000
_MAX_PROBLEMS = 20
_KINDS = {
    bool: "true or false",
    str: "text",
    int: "a whole number",
    float: "a decimal one",
    list: "a list",
    dict: "a table",
}

Table = dict[str, Any]


def read_toml(path: Path) -> Table:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError as error:
        raise ConfigError(f"{path} is not TOML: {error}. Save it as UTF-8.") from None
    if len(text) > MAX_FILE_CHARS:
        raise ConfigError(f"{path} has more than {MAX_FILE_CHARS:,} characters, the limit.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not TOML: {error}{_line_at_fault(text, error)}") from None


def _line_at_fault(text: str, error: ValueError) -> str:
    """Shown with its odd characters spelt out, as a curly quote looks like any other."""
    number = str(error).rpartition("(at line ")[2].partition(",")[0]
    if not number.isdecimal():
        return ""
    line = text.split("\n")[int(number) - 1]
    return f"\n  {excerpt(ascii(line)[1:-1])}"


def checked(name: str, table: object, kinds: Mapping[str, type | UnionType] | None = None) -> Table:
    """The table, if each of its keys is one of `kinds` and has a value of that kind."""
    if not isinstance(table, dict):
        raise ConfigError(f"{name} must be a table; got {excerpt(repr(table), 80)}.")
    for key, value in table.items() if kinds else ():
        assert kinds
        if key not in kinds:
            raise ConfigError(f"{name} has no key {excerpt(repr(key), 80)}.{nearest(key, kinds)}")
        if not isinstance(value, kinds[key]):
            wanted = " or ".join(words for kind, words in _KINDS.items() if _fits(kind, kinds[key]))
            raise ConfigError(f"{name}.{key} must be {wanted}; got {excerpt(repr(value), 80)}.")
    return dict(table)


def _fits(kind: type, allowed: type | UnionType) -> bool:
    return kind in getattr(allowed, "__args__", (allowed,))


def nearest(word: str, known: Mapping[str, object] | list[str]) -> str:
    close = get_close_matches(word[:100].lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else f" Choose from: {', '.join(known)}."


class Problems:
    """Gathers what is wrong with a file, so that one run tells it all."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._found: list[str] = []

    def add(self, problem: str) -> None:
        self._found.append(f"{self._path}: {problem}")

    @contextmanager
    def of(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except (ConfigError, JobError) as error:
            for problem in getattr(error, "problems", [str(error)]):
                self.add(in_file_words(f"{place}: {problem}" if place else problem))

    def raise_if_any(self) -> None:
        if self._found:
            more = len(self._found) - _MAX_PROBLEMS
            raise ConfigError(*self._found[:_MAX_PROBLEMS], *[f"And {more:,} more."] * (more > 0))
