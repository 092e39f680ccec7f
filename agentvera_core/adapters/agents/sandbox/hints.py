"""Which field of a job grants what a failed command complains of."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .rules import Mode, PathRules, resolve

_REFUSAL = re.compile(
    r"No such file|not found|ENOENT|Permission denied|EACCES|not exist|can't cd|nonexistent"
    r"|not a git repository|alternate object path",
    re.I,
)
_MAKING = re.compile(r"(?:cannot|unable to) (?:create|touch)", re.I)
_READ_ONLY = re.compile(r"Read-only file system|EROFS", re.I)
_BUSY = re.compile(r"resource busy|EBUSY", re.I)
_BRANCH_NOT_SET = re.compile(r"couldn't set '(refs/heads/[^']+)'")
_NO_CONNECTION = re.compile(
    r"Network is unreachable|Could not resolve host|failure in name resolution|Connection refused"
    r"|Couldn't connect|Failed to connect|\b(?:EAI_AGAIN|ENETUNREACH|ECONNREFUSED)\b"
)
_QUOTED = re.compile(r"""(?<!\w)['"\u2018](.+?)['"\u2019](?!\w)""")
_WORD = re.compile(r"(?<![\w.:/@+-])(?:[\w@+-]*[./])[\w.@+/-]*\w")
_PROGRAM = re.compile(r"^\S+: (?=.*: )")
_EXPLAINED_CHARS, _MAX_PATHS = 4000, 20  # of the output, and in one line


def path_hint(output: str, rules: PathRules, folder: Path) -> str:
    """A line to append if the output complains of a path that these rules withhold."""
    for line in output[-_EXPLAINED_CHARS:].replace("\0", "").splitlines():
        if hint := next(_hints(line, rules, folder), ""):
            return f"\n{hint}"
    return ""


def network_hint(output: str) -> str:
    """The same for a command that has no network."""
    if not _NO_CONNECTION.search(output[-_EXPLAINED_CHARS:]):
        return ""
    return "\nThe sandbox reaches no server that runs outside it. The job's `network` grants that."


def _hints(line: str, rules: PathRules, folder: Path) -> Iterator[str]:
    if (branch := _BRANCH_NOT_SET.search(line)) and any(
        str(path).endswith(f"/{branch[1]}") for path in rules.having(Mode.READ)
    ):
        yield "The sandbox allows commits only on the branch that the job began on, or a new one."
    elif _BUSY.search(line):
        for path in filter(rules.modes.__contains__, _paths(line, folder)):
            yield (
                f"The sandbox keeps {path} from being replaced, and no grant changes that. "
                'Run that command before the job, or give the job access="full".'
            )
    elif _READ_ONLY.search(line):
        for path in map(_grantable, _paths(_PROGRAM.sub("", line), folder)):
            if path.name and rules.mode(path) in (Mode.HIDDEN, Mode.READ):
                yield f"The sandbox keeps {path} read-only. The job's `writable` grants it."
    elif _REFUSAL.search(line):
        field = "writable" if (is_write := _MAKING.search(line)) else "readable"
        for path in _paths(line, folder):
            if _is_withheld(place := _grantable(path) if is_write else path, rules):
                yield f"The sandbox hides {place}. The job's `{field}` grants it."


def _paths(line: str, folder: Path) -> list[Path]:
    """The likeliest first. One with spaces is in quotes, or runs to the next colon."""
    found = []
    for part in reversed(line.split(": ")):
        words = list(_WORD.finditer(part))
        found += _QUOTED.findall(part) or [part[word.start() :] for word in words[:1]]
        found += [word[0] for word in reversed(words)]
    return [resolve(folder / name)[0] for name in found[:_MAX_PATHS]]


def _grantable(path: Path) -> Path:
    """A grant must name what exists."""
    return next(filter(os.path.exists, (path, *path.parents)))


def _is_withheld(real: Path, rules: PathRules) -> bool:
    if rules.mode(real) > Mode.PRIVATE or not os.path.exists(real):  # noqa: PTH110 - never raises
        return False
    if real in rules.modes:  # a private one, such as /tmp, is there to be written
        return rules.modes[real] is Mode.HIDDEN
    return not any(path.is_relative_to(real) for path in rules.modes)
