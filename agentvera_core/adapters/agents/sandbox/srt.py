"""Path rules as the settings of sandbox-runtime, which Claude Code's sandbox shares."""

import json
from pathlib import Path

from .rules import Mode, PathRules

# srt has no way to allow every host, so a command with the network gets the public registries.
_REGISTRIES = """
    pypi.org files.pythonhosted.org conda.anaconda.org registry.npmjs.org registry.yarnpkg.com
    nodejs.org crates.io *.crates.io static.rust-lang.org proxy.golang.org sum.golang.org
    repo.maven.apache.org repo1.maven.org *.gradle.org rubygems.org *.rubygems.org api.nuget.org
    github.com *.github.com *.githubusercontent.com
"""


def file_settings(rules: PathRules, *, in_bubblewrap: bool = False) -> dict[str, list[str]]:
    """There, a denied write beats an allowed one at any depth, so only the innermost are denied.

    Each allowed path is mounted for each command, with a copy of every mount below it. For one in
    another, all that this adds is that it cannot be renamed, which our own mount there sees to.
    """
    writable = rules.having(Mode.WRITE)
    granted = [path for path in rules.having(Mode.READ, Mode.WRITE) if path != Path("/")]
    guarded = [
        path
        for path in rules.having(Mode.READ, Mode.HIDDEN)
        if (any(map(path.is_relative_to, writable)) or ".git" in path.parts)
        and not any(inner.is_relative_to(path) for inner in writable)
    ]
    lists = {
        "denyRead": rules.having(Mode.HIDDEN),
        "allowRead": [path for path in granted if rules.mode(path.parent) is Mode.HIDDEN],
        "allowWrite": _outermost_writable(rules) if in_bubblewrap else writable,
        "denyWrite": guarded,
    }
    return {name: list(map(str, paths)) for name, paths in lists.items()}


def _outermost_writable(rules: PathRules) -> list[Path]:
    """Below a hidden folder, the count begins again."""
    named = PathRules()
    for path in rules.having(Mode.WRITE, Mode.HIDDEN):  # parents first
        if named.mode(path) is not rules.modes[path]:
            named.modes[path] = rules.modes[path]
    return named.having(Mode.WRITE)


def around_command(program: str, rules: PathRules, scratch: Path, *, network: bool) -> list[str]:
    hosts = {"allowedDomains": _REGISTRIES.split() if network else [], "deniedDomains": []}
    settings = {"filesystem": file_settings(rules), "network": hosts}
    (file := scratch / "srt.json").write_text(json.dumps(settings), encoding="ascii")
    return [program, "--settings", str(file), "--"]
