"""Reading JSON from a program that changes weekly: a missing or odd field is an empty one."""

import json
import re
import sys
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from ...text import MAX_OUTPUT_CHARS, clip

Json = dict[str, Any]

_read_json = json.JSONDecoder().raw_decode
_write_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


def at(value: Any, *path: str) -> Any:
    """
    >>> at({"a": {"b": 1}}, "a", "b"), at({"a": 5}, "a", "b")
    (1, None)
    """
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def found_at(value: Any, paths: Iterable[str]) -> list[Any]:
    """What lies at the first of these paths that leads anywhere. ``*`` is every item or value.

    After a ``~`` comes a regular expression, whose group is what is taken of the text there.

    >>> found_at({"a": "Exit code: 2"}, ["a~code: (.*)"])
    ['2']
    >>> found_at({"a": [{"b": 1}, {}, {"b": ""}]}, ["a.b", "a.*.b", "a.0.b"])
    [1, '']
    """
    for path in paths:
        found = [value]
        steps, _, pattern = path.partition("~")
        for step in steps.split("."):
            found = [inner for each in found for inner in _inside(each, step) if inner is not None]
        if pattern:
            found = [match[1] for each in found if (match := re.search(pattern, as_text(each)))]
        if found:
            return found
    return []


def _inside(value: Any, step: str) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values() if step == "*" else [value.get(step)]
    if isinstance(value, list) and step.isdecimal():
        return value[int(step) : int(step) + 1]
    return value if isinstance(value, list) and step == "*" else ()


def text_at(value: Any, *path: str) -> str:
    return as_text(at(value, *path))


def as_text(found: object) -> str:
    if not isinstance(found, str):
        return ""
    if len(found) > MAX_OUTPUT_CHARS:
        found = clip(found)
    # JavaScript cuts strings between the halves of a surrogate pair, which UTF-8 cannot hold.
    return found if found.isascii() else found.encode(errors="replace").decode()


def number_at(value: Any, *path: str) -> float | None:
    found = at(value, *path)
    usable = type(found) in (int, float) and abs(found) <= sys.float_info.max
    return found if usable else None


def list_at(value: Any, *path: str) -> list[Any]:
    found = at(value, *path)
    return found if isinstance(found, list) else []


def table_at(value: Any, *path: str) -> Json:
    found = at(value, *path)
    return found if isinstance(found, dict) else {}


def time_at(value: Any, *path: str) -> float | None:
    """Unix seconds, from a number or an ISO date."""
    try:
        return number_at(value, *path) or datetime.fromisoformat(text_at(value, *path)).timestamp()
    except ValueError:
        return None


def parse_message(line: bytes | bytearray) -> Json:
    """Empty if it is none: CLIs and their plug-ins do print banners and logs among messages.

    >>> [parse_message(line) for line in (b' {"a": 1}\\r', b'{"a": 1} loaded', b"[1]", b"")]
    [{'a': 1}, {}, {}, {}]
    """
    if not (stripped := line.strip()).startswith(b"{"):
        return {}  # before it is decoded, since noise can be megabytes long
    text = stripped.decode(errors="replace")
    try:
        message, end = _read_json(text)
    except (ValueError, RecursionError):
        return {}
    return message if end == len(text) else {}


def parse_settings(text: str) -> Json:
    """A user's file, which may have comments and trailing commas. A broken one is an empty one.

    >>> parse_settings('{"url": "http://a", /* old */ "b": [1,], } // end')
    {'url': 'http://a', 'b': [1]}
    """
    for noise in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[}\]])"):
        text = re.sub(rf'("(?:\\.|[^"\\])*+")|{noise}', r"\1", text, flags=re.DOTALL)
    try:
        return table_at(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def words(content: Any) -> str:
    """The text of a string, or of a list of content blocks."""
    if not isinstance(content, list):
        return as_text(content)
    texts = (text_at(block, "text") or text_at(block, "content", "text") for block in content)
    return clip("\n".join(filter(None, texts)))


def as_json(arguments: Any) -> str:
    """A call's arguments as text, equal for equal arguments."""
    return as_text(_write_json(arguments)) if arguments else ""


def as_toml(value: Any) -> str:
    """
    >>> print(as_toml({"a b": [{"c": True}]}))
    {"a b" = [{"c" = true}]}
    """
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_toml(k)} = {as_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
