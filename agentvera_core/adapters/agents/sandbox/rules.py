"""What a job may do at each path."""

import os
from enum import IntEnum
from pathlib import Path
from typing import Self

import attrs

_MAX_LINKS = 40


class Mode(IntEnum):
    """Narrowest first."""

    HIDDEN = 0
    PRIVATE = 1  # an empty folder of the run's own stands there
    READ = 2
    OVERLAY = 3  # it can be read, and what is written there is the run's own
    WRITE = 4


@attrs.define
class PathRules:
    """A rule holds for a real path and all below it, as far as the next rule.

    >>> rules = PathRules()
    >>> rules.set(Path("/etc"), Mode.HIDDEN)
    >>> rules.mode(Path("/etc/passwd")).name, rules.mode(Path("/usr")).name
    ('HIDDEN', 'READ')
    """

    modes: dict[Path, Mode] = attrs.field(factory=lambda: {Path("/"): Mode.READ})
    links: dict[Path, str] = attrs.field(factory=dict)  # those on the way to what is granted
    stand_ins: dict[Path, Path] = attrs.field(factory=dict)  # what is shown in a path's place

    def copy(self) -> Self:
        return type(self)(dict(self.modes), dict(self.links), dict(self.stand_ins))

    def mode(self, real: Path) -> Mode:
        return self.modes[self.rule_for(real)]

    def having(self, *modes: Mode) -> list[Path]:
        return sorted(path for path, mode in self.modes.items() if mode in modes)

    def set(self, path: Path, mode: Mode, stand_in: Path | None = None) -> None:
        """Like `widen` and `narrow`, it does nothing for a path that does not exist."""
        real, links = resolve(path)
        if real != Path("/") and (stand_in or os.path.exists(real)):  # noqa: PTH110 - never raises
            self.modes[real] = mode
            self.links |= links if mode > Mode.HIDDEN else {}
            self.stand_ins.pop(real, None)
            self.stand_ins |= {real: stand_in} if stand_in else {}

    def widen(self, path: Path, mode: Mode) -> None:
        real, links = resolve(path)
        self.links |= links
        if self.mode(real) < mode:
            self.set(real, mode)

    def narrow(self, path: Path, mode: Mode) -> None:
        """Safe for a path that a job could have made a link: it never shows what is unseen."""
        real, _ = resolve(path)
        if self.mode(real) > max(mode, Mode.PRIVATE):
            self.set(real, mode)

    def allows(self, path: Path, *modes: Mode) -> bool:
        """Whether the path, as the job would follow it, ends where one of these modes holds."""
        real, links = resolve(path, self)
        # What lies there differs from one process to the next, and holds their environments.
        is_by_process = any(each.is_relative_to("/proc") for each in (real, *links))
        return self.mode(real) in modes and not is_by_process

    def on_host(self, real: Path) -> Path:
        rule = self.rule_for(real)
        is_own = rule in self.stand_ins and real not in self.links
        return self.stand_ins[rule] / real.relative_to(rule) if is_own else real

    def rule_for(self, real: Path) -> Path:
        while real not in self.modes:
            real = real.parent
        return real


def resolve(path: Path, seen_under: PathRules | None = None) -> tuple[Path, dict[Path, str]]:
    """The real path, and each link on the way there with its target."""
    real, parts, links = "", str(path).split("/")[::-1], {}
    followed = 0
    while parts:
        if (part := parts.pop()) == "..":
            real = real.rpartition("/")[0]
        elif part not in ("", "."):
            step = f"{real}/{part}"
            place = seen_under.on_host(Path(step)) if seen_under else step
            if os.path.islink(place) and (followed := followed + 1) <= _MAX_LINKS:  # noqa: PTH114
                target = links[Path(step)] = os.readlink(place)  # noqa: PTH115
                parts += target.split("/")[::-1]
                real = "" if target.startswith("/") else real
            else:
                real = step
    return Path(real or "/"), links
