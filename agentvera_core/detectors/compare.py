"""When two commands, or two results, are the same."""

import re
from zlib import crc32

from ..text import clip

KEPT_CHARS = 2000

_WRAPPER = re.compile(
    r"""(?:\S{0,40}/)?(?:env\ +)?(?:ba|z|da)?sh(?:\ +-[a-z-]+){0,3}?\ +-[a-z]{0,3}c\s+
        (?P<quote>['"]?)(?P<command>.*)(?P=quote)""",
    re.VERBOSE | re.DOTALL,
)
_VOLATILE = re.compile(
    r"""
      /(?:tmp|var/folders/[\w+-]+/[\w+-]+/T)/[\w.-]+(?:/pytest-\d+)? | \\Temp\\[\w.-]+
    | 0x[0-9a-fA-F]+ | @[0-9a-f]{6,}\b
    | \b(?:
          [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}
        | \d{4}[-/]\d\d[-/]\d\dT? | 1\d{9}(?:\d{3}|\.\d+)?\b
        | (?:(?:\d{1,3}\.){3}\d{1,3}|localhost):\d+ | (?i:pid)[ =:]+\d+
        | (?:\d{1,9}(?:\.\d{1,9})?\ ?(?:[nuµm]?s|sec(?:ond)?s?|m|min(?:ute)?s?|h)(?![a-z])\ ?)+
      )
    | (?<![\d:])\d\d?:\d\d(?::\d\d(?:[.,]\d+)?|(?![\d:])(?<!:\d\d:\d\d)(?<![a-z]:\d\d))
    """,
    re.VERBOSE,
)


def key(text: str) -> int:
    """A number that stands for a text, the same in every process."""
    return crc32(text.encode("utf-8", "replace"))


def bare_command(text: str) -> str:
    """A command without outer white space and shell wrapper.

    >>> bare_command("/bin/bash -lc 'pytest -x' ")
    'pytest -x'
    """
    text = text.strip()
    wrapped = _WRAPPER.fullmatch(text)
    return wrapped["command"].strip() if wrapped else text


def same_result(one: str, other: str) -> bool:
    """Whether two outputs are equal but for times, addresses and temporary paths."""
    return one == other or _steady(one) == _steady(other)


def _steady(text: str) -> list[str]:
    return _VOLATILE.sub("", clip(text, KEPT_CHARS)).split()
