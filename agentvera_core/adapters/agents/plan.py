"""All that is settled about a run before its process exists, and what its access allows."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from ...events import Abilities, Worktree
from ...jobs import Access
from ...server import SERVER_NAME, Grant
from .cli import AgentCli
from .environment import Environment
from .prices import Prices
from .sandbox import PROJECT_SETTINGS, Mode, PathRules, network_hint, path_hint

_MAX_PATH_DEPTH = 100  # following a far deeper path would hold the loop for seconds
_RUNS_COMMANDS = frozenset({".git", *PROJECT_SETTINGS})
_SANDBOX_NOTICE = (
    "You work in a sandbox that hides most of the user's home and keeps all but your folder "
    "read-only. If the task needs more, name the path and say that the job's `readable` or "
    "`writable` grants it, or its `network` if you need that."
)
HELPERS_NOTICE = (
    f"To hand tasks to helper agents, run the command `{SERVER_NAME}` by itself. "
    f"`{SERVER_NAME} --help` says how."
)
_UNATTENDED_NOTICE = (
    "You work unattended: nobody is there to answer a question or approve a plan, so make the "
    "decisions that the task needs and carry it out. If you cannot go on, begin your answer with "
    "`BLOCKED:` and say what is missing. Before you finish, wait for the results that you need, "
    "and stop whatever else you started."
)


@attrs.frozen(kw_only=True)
class Confinement:
    """What the library's sandbox settled, for a run on this machine with less than full access."""

    rules: PathRules  # the job's
    inner_rules: PathRules  # for the CLI's own sandbox
    in_bubblewrap: bool = False
    shell: str = ""  # the one that confines commands
    command_variables: Mapping[str, str] = attrs.field(factory=dict)
    without_filters: Mapping[str, str] = attrs.field(factory=dict)  # variables for git
    instructions: Mapping[Path, str] = attrs.field(factory=dict)  # the repository's


@attrs.frozen(kw_only=True)
class Plan:
    cli: AgentCli
    folder: str
    abilities: Abilities = attrs.field(factory=Abilities)
    environment: Environment = attrs.field(factory=Environment)
    scratch: str = ""  # a private folder that lasts as long as the run, for `Dialect.files`
    access: Access = Access.READ_ONLY
    network: bool = False
    readable: Sequence[str] = ()
    writable: Sequence[str] = ()
    trust_project: bool = False
    confinement: Confinement | None = None
    model: str | None = None
    resume: str | None = None
    worktree: Worktree | None = None
    helpers: Grant | None = None
    own_subagents: bool = False
    unattended: bool = False
    prices: Prices = attrs.field(factory=Prices)
    port: int | None = None  # free on loopback, for a dialect that `needs_port`
    usage_only: bool = False  # read the account's usage and open no conversation

    @property
    def unrestricted(self) -> bool:
        return self.access is Access.FULL

    @property
    def online(self) -> bool:
        return self.network or self.unrestricted

    @property
    def loads_project(self) -> bool:
        """Whether the repository's own hooks, servers and plugins run."""
        return self.trust_project or self.unrestricted

    @property
    def confines_commands(self) -> bool:
        return self.access is Access.WORKSPACE and self.abilities.sandbox

    @property
    def notices(self) -> list[str]:
        """The agent's standing instructions."""
        return [_SANDBOX_NOTICE] * bool(self.confinement) + [_UNATTENDED_NOTICE] * self.unattended

    def user_settings(self, pattern: str) -> dict[Path, str]:
        return {
            path: text for path, text in self.environment.settings.items() if path.match(pattern)
        }

    def may_read(self, paths: Sequence[str]) -> bool:
        """A search that names no path is of the job's folder."""
        roots = (self.folder, *self.readable, *self.writable)
        return all(
            self.confinement.rules.allows(target, Mode.PRIVATE, Mode.READ, Mode.WRITE)
            if self.confinement
            else any(self._inside(target, root) is not None for root in roots)
            for path in paths
            for target in self._readings(path)
        )

    def may_edit(self, paths: Sequence[str]) -> bool:
        """An edit that names no path could be anywhere."""
        targets = [target for path in paths for target in self._readings(path)]
        return self.access is not Access.READ_ONLY and bool(paths) and all(map(self._owns, targets))

    def with_folder(self, command: str, folder: str) -> str:
        """A command as a person must see it to approve it, if it is to run in another folder."""
        is_elsewhere = Path(self.folder, folder) not in (
            Path(self.folder),
            Path(self.folder).resolve(),
        )
        return f"cd {shlex.quote(folder)} && {command}" if command and is_elsewhere else command

    def explain(self, output: str) -> str:
        """The output, and which field of the job grants a path that it complains of."""
        if not self.confinement:
            return output
        return output + path_hint(output, self.confinement.rules, Path(self.folder))

    def network_hint(self, output: str) -> str:
        """For a command's output. It proves no refusal: the job's own server may be down."""
        return network_hint(output) if self.confines_commands and not self.online else ""

    def _owns(self, target: Path) -> bool:
        rules = self.confinement.rules if self.confinement else None
        if rules and not rules.allows(target, Mode.PRIVATE, Mode.WRITE):
            return False
        inside = (self._inside(target, root) for root in (self.folder, *self.writable))
        return bool(rules and rules.allows(target, Mode.PRIVATE)) or any(
            not any(f"/{name}/" in f"/{relative}/".lower() for name in _RUNS_COMMANDS)
            for relative in inside
            if relative is not None
        )

    def _readings(self, path: str) -> tuple[Path, ...]:
        """A CLI may drop "link/.." before the system follows the link, so both must hold."""
        if path.startswith("~") or "\0" in path or path.count("/") > _MAX_PATH_DEPTH:
            return (Path("/proc"),)  # which nothing allows
        whole = Path(self.folder, path)
        return whole, Path(os.path.normpath(whole))

    def _inside(self, target: Path, root: str) -> Path | None:
        resolve = os.path.normpath if self.cli.prefix else os.path.realpath
        real, real_root = Path(resolve(target)), resolve(Path(self.folder, root))
        return real.relative_to(real_root) if real.is_relative_to(real_root) else None
