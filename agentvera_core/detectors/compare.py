"""When two commands, or two results, are the same."""

import re

# Counts and line numbers stay: "9 failed" is not "7 failed". Each branch is linear.
_VOLATILE = re.compile(
    r"""
      /(?:tmp|var/folders/[\w+-]+/[\w+-]+/T)/[\w.-]+(?:/pytest-\d+)?         # temporary paths
    | \\Temp\\[\w.-]+
    | 0x[0-9a-fA-F]+ | @[0-9a-f]{6,}\b                                       # addresses
    | (?<![\d:])\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?!\d)                       # times of day
    | \b(?:
          \d{4}[-/]\d\d[-/]\d\d | 1\d{9}(?:\d{3}|\.\d+)?\b                   # dates, Unix times
        | (?:\d{1,9}(?:\.\d{1,20})?\ ?
             (?:[nuµm]?s|sec(?:ond)?s?|m|min(?:ute)?s?|h)(?![a-z])\ ?)++     # durations
        | (?i:time|elapsed|duration)(?:_?[mM]s)?["=:\ ]{1,4}\d[\d.:]*+(?!\ ?[a-zµ])  # with no unit
        | (?i:pid|seed)["=:\ ]{1,4}\d+
        | (?:(?:\d{1,3}\.){3}\d{1,3}|localhost):\d+                          # ports
        | [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}                        # request ids
      )
    """,
    re.VERBOSE,
)


def hash_without_digits(text: str) -> int:
    return hash(text.encode("utf-8", "replace").translate(None, b"0123456789"))


def same_result(one: str, other: str) -> bool:
    """Whether two outputs are equal but for times, addresses and temporary paths.

    Blanking those is the dearest thing a detector does, so it stops at the first real difference.

    >>> same_result("2 failed in 0.91s", "2 failed in 1m 12s")
    True
    >>> same_result("2 failed in 0.91s", "1 failed in 0.91s")
    False
    """
    if one == other:
        return True
    lines, others = one.split("\n"), other.split("\n")
    return len(lines) == len(others) and all(
        a == b or steady(a) == steady(b) for a, b in zip(lines, others, strict=True)
    )


def steady(line: str) -> str:
    """Without its times, addresses, temporary paths and white space."""
    return "".join(_VOLATILE.sub("", line).split())
