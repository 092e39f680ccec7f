"""Which variables an agent gets, and which of those its commands get."""

import fnmatch
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import attrs

from ..._host_variables import host_variables
from ..._secrets import secret_values
from ...errors import ConfigError
from ...events import Worktree
from ...text import names_a_secret
from ..git.opened import main_checkout
from .catalogue import footprint_of
from .cli import AgentCli
from .footprint import existing

# What shells and toolchains need. One that names a secret, such as UV_PUBLISH_TOKEN, is left out.
_COMMON = """
    PATH HOME USER LOGNAME SHELL TERM COLORTERM NO_COLOR CI TZ LANG LANGUAGE LC_* TMPDIR XDG_*
    DO_NOT_TRACK EDITOR VISUAL PAGER DISPLAY WAYLAND_DISPLAY DBUS_SESSION_BUS_ADDRESS SSH_AUTH_SOCK
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
    SSL_CERT_* *_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CA* GIT_SSH GIT_SSH_COMMAND GIT_EXEC_PATH
    GIT_AUTHOR_* GIT_COMMITTER_* GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM
    CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH
    MAKEFLAGS CMAKE_* SDKROOT DEVELOPER_DIR HOMEBREW_* NIX_* LOCALE_ARCHIVE CUDA_* DOCKER_HOST
    PYTHON* VIRTUAL_ENV PYENV_* PIP_* PIPX_* UV_* POETRY_* CONDA_* MAMBA_* ASDF_* MISE_*
    NODE_OPTIONS NODE_PATH NVM_* FNM_* VOLTA_HOME PNPM_HOME BUN_INSTALL DENO_DIR COREPACK_*
    npm_config_* NPM_CONFIG_* YARN_* PLAYWRIGHT_BROWSERS_PATH CARGO_* RUSTUP_* RUSTFLAGS
    GOROOT GOPATH GOBIN GOFLAGS GOPROXY GOPRIVATE GOCACHE GOMODCACHE GOTOOLCHAIN CGO_*
    JAVA_HOME JAVA_OPTS MAVEN_HOME MAVEN_OPTS GRADLE_* SDKMAN_* ANDROID_HOME DOTNET_*
    GEM_HOME GEM_PATH RBENV_* BUNDLE_PATH PERL5LIB
"""
# As $NAME, ${NAME}, {env:NAME} or env_key = "NAME".
_REFERENCE = re.compile(r"""(?:\$\{?|\{env:|["'](?=\w+["'](?!\s*:)))([A-Za-z]\w+)""")
# A host that a git hook started has these, and its agents would commit to the hook's repository.
_GIT_PLACES = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH"),
)


@attrs.frozen
class Environment:
    """What one CLI starts with. `settings` has the text of the user's files for it."""

    for_cli: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    hidden: frozenset[str] = frozenset()  # the variables that its commands do not get
    settings: Mapping[Path, str] = attrs.field(factory=dict, repr=False)

    @property
    def for_commands(self) -> dict[str, str]:
        return {name: value for name, value in self.for_cli.items() if name not in self.hidden}


@attrs.frozen(repr=False)
class Environments:
    """- `base`: what the host drew up for its agents, and so named in full; or None for its own.
    - `passed`: patterns of the names that it wants agents and their commands to have.
    """

    clis: Sequence[AgentCli]
    accounts: Mapping[str, Mapping[str, str | None]]
    base: Mapping[str, str] | None
    passed: Sequence[str]

    def __attrs_post_init__(self) -> None:
        for name, equals, _ in (pattern.partition("=") for pattern in self.passed):
            if equals:  # it would match nothing, and the agent would go without
                raise ConfigError(
                    f"variables takes names, such as {name!r}, and no values. "
                    "Set it in the host's environment, or in an account's."
                )

    @property
    def host(self) -> Mapping[str, str]:
        return host_variables() if self.base is None else self.base

    @property
    def secrets(self) -> set[str]:
        sets = (self.host, *self.accounts.values(), *(cli.environment for cli in self.clis))
        return {value for variables in sets for value in secret_values(variables)}

    def path(self, cli: AgentCli, account: str) -> str:
        """Where the CLI, or its prefix, is looked for."""
        own = None if cli.prefix else self.changes(cli, account).get("PATH")
        return own or self.host.get("PATH", os.defpath)

    def changes(self, cli: AgentCli, account: str) -> dict[str, str | None]:
        """What the CLI and the account set. None removes a variable."""
        return {**dict.fromkeys(_GIT_PLACES), **cli.environment, **self.accounts.get(account, {})}

    def offered(self, cli: AgentCli, account: str) -> dict[str, str]:
        return present({**self.host, **self.changes(cli, account)})

    def of(self, cli: AgentCli, account: str, worktree: Worktree | None = None) -> Environment:
        changes = self.changes(cli, account)
        if cli.prefix:  # the rest is the far side's own
            return Environment(present(changes))
        offered, footprint = self.offered(cli, account), footprint_of(cli)
        settings = footprint.read_settings(offered)
        wanted = _matching(offered, self.passed)
        secret = set(filter(names_a_secret, offered))
        its_own = _matching(offered, footprint.variables) | (changes.keys() & offered.keys())
        # Its settings may name more, such as the key of a provider or of an MCP server.
        named = _named_in(settings) & offered.keys()
        given = set(offered)
        if self.base is None:
            given = wanted | its_own | (_matching(offered, _COMMON.split()) - secret)
        keys = _matching(secret, (p for each in self.clis for p in footprint_of(each).variables))
        hidden = (secret & (its_own | named | keys)) | (named - given)
        given |= named
        if footprint.has_subscription(offered):
            given -= set(footprint.paid_keys) - wanted - changes.keys()
        for_cli = {name: offered[name] for name in given}
        if worktree:
            for_cli = _without_environments_in(main_checkout(worktree), for_cli)
            for_cli |= _redirecting_editable_installs(worktree, for_cli.get("PYTHONPATH"))
        return Environment(for_cli, frozenset((hidden & given) - wanted), settings)

    def logins(self) -> set[Path]:
        """The folders of every CLI, under every account."""
        return {
            path
            for cli in self.clis
            for account in ("", *self.accounts)
            for path in existing(footprint_of(cli).state, self.offered(cli, account))
        }


def present(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value is not None}


def _without_environments_in(checkout: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """For a job in a worktree, whose tests would otherwise run on the checkout's code."""

    def is_inside(entry: str) -> bool:
        return entry.startswith("/") and Path(os.path.realpath(entry)).is_relative_to(checkout)

    def is_environment(entry: Path) -> bool:
        marks = (entry.parent / name for name in ("pyvenv.cfg", "conda-meta"))
        return entry.parent.name == "node_modules" or any(map(os.path.exists, marks))

    kept = dict(variables)
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"):
        if is_inside(kept.get(name, "")):
            del kept[name]
    for name in {"PATH", "PYTHONPATH", "NODE_PATH"} & set(kept):
        kept[name] = os.pathsep.join(
            entry
            for entry in kept[name].split(os.pathsep)
            if not is_inside(entry) or (name == "PATH" and not is_environment(Path(entry)))
        )
    return kept


def _redirecting_editable_installs(worktree: Worktree, python_path: str | None) -> dict[str, str]:
    startup = str(Path(__file__).with_name("python_startup"))
    main = str(main_checkout(worktree))
    checkouts = dict.fromkeys([worktree.source or main, main])
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, (startup, python_path))),
        "AGENTVERA_WORKTREE_OF": "\n".join([worktree.path, *checkouts]),
    }


def _matching(variables: Iterable[str], patterns: Iterable[str]) -> set[str]:
    return set(filter(_any_of(frozenset(patterns)).match, variables))


@lru_cache(maxsize=64)
def _any_of(patterns: frozenset[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def _named_in(settings: Mapping[Path, str]) -> set[str]:
    texts = (text for path, text in settings.items() if path.suffix != ".md")
    return {name for text in texts for name in _REFERENCE.findall(text)}
