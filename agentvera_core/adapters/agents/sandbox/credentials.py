"""The files in a home that hold logins, and the secrets in those that a job is granted."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ...._secrets import secret_values
from ..footprint import CACHE_HOME, CONFIG_HOME, DATA_HOME, existing
from .rules import resolve

# Hidden even where what is around them is not: in a toolchain, or when a job's folder is the home.
CREDENTIALS = (
    *("~/.ssh", "~/.gnupg", "~/.aws", "~/.azure", "~/.kube", "~/.docker", "~/.netrc", "~/.npmrc"),
    *("~/.pypirc", "~/.git-credentials", "${CARGO_HOME:-~/.cargo}/credentials*", "~/.condarc"),
    *("~/.cargo/config", "~/.cargo/config.toml", "~/.m2/settings*.xml", "~/.pip/pip.conf"),
    *("~/.gradle/gradle.properties", "~/.yarnrc", "~/.yarnrc.yml", "~/.bunfig.toml", "~/.pgpass"),
    *("~/.gem/credentials", "~/.bundle/config", "~/.nuget/NuGet", "~/.composer/auth.json"),
    *("~/.my.cnf", "~/.vault-token", "~/.terraformrc", "~/.terraform.d/credentials*", "~/.s3cfg"),
    *("~/.password-store", "~/.huggingface/token", "~/.*_history"),
    *(f"{CONFIG_HOME}/{name}" for name in ("gh", "gcloud", "git/credentials", "glab-cli", "hub")),
    *(f"{CONFIG_HOME}/{name}" for name in ("pip", "uv/uv.toml", "pypoetry/auth.toml", "pnpm/rc")),
    *(f"{CONFIG_HOME}/{name}" for name in ("composer/auth.json", "containers/auth.json", "rclone")),
    *(f"{CACHE_HOME}/huggingface/{name}" for name in ("token", "stored_tokens")),
    *(f"{DATA_HOME}/{name}" for name in ("keyrings", "uv/credentials")),
)
_MAX_FILES, _MAX_BYTES = 200, 100_000  # for each grant, and of each file
_LABEL = r"(?:token|secret|passw(?:or)?d|passphrase|auth(?:ident)?|key(?:-data)?)"
_VALUES = re.compile(
    rf"""(?imx)
      {_LABEL} ["']? [ \t]* [=:] [ \t]* (?: "([^"\n]+)" | '([^'\n]+)' | (\S+) )
    | <{_LABEL}> ([^<\n]+) <
    | \bpassword \s+ (?: "([^"\n]+)" | ([^\s=:]\S*) )  # .netrc
    | ^ [^:\s]+ : (?:\d+|\*) : [^:\n]+ : [^:\n]+ : (.+) $  # .pgpass
    | \A \s* ([\w.+/-]+=*) \s* \Z  # a token alone
    """
)


def secrets_in(granted: Iterable[Path], variables: Mapping[str, str]) -> Iterator[str]:
    """Only a grant that names a place of credentials, or something in it, opens that."""
    places = [resolve(path)[0] for path in existing(CREDENTIALS, variables)]
    for real in (resolve(path)[0] for path in granted):
        if any(map(real.is_relative_to, places)):
            for path in (real, *islice(real.rglob("*"), _MAX_FILES)):
                yield from _values(_text(path))


def _values(text: str) -> Iterator[str]:
    """
    >>> set(_values("registry=https://npm.example\\n//npm.example/:_authToken=t0ps3cret"))
    {'t0ps3cret'}
    """
    yield from (value.strip() for groups in _VALUES.findall(text) for value in groups if value)
    for line in text.splitlines():
        yield from secret_values({"line": line})  # the logins in addresses


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _MAX_BYTES:
            return path.read_text(encoding="utf-8-sig")
    return ""
