"""All that is settled about a run before its process exists, and what its access allows."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from ...events import Abilities, Worktree
from ...jobs import Access
from ...server import Grant
from .cli import AgentCli

# Writing one of these makes git or an agent CLI run a command later, outside any sandbox.
_RUNS_COMMANDS = frozenset(
    {".git", ".claude", ".codex", ".gemini", ".opencode", ".mcp.json"}
    | {"opencode.json", "opencode.jsonc"}
)


@attrs.frozen(kw_only=True)
class Plan:
    cli: AgentCli
    folder: str
    abilities: Abilities = attrs.field(factory=Abilities)
    environment: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    scratch: str = ""  # a private folder that lasts as long as the run, for `Dialect.files`
    access: Access = Access.READ_ONLY
    network: bool = False
    model: str | None = None
    resume: str | None = None
    worktree: Worktree | None = None
    helpers: Grant | None = None
    own_subagents: bool = False
    usage_only: bool = False  # read the account's usage and open no conversation

    @property
    def unrestricted(self) -> bool:
        return self.access is Access.FULL

    @property
    def online(self) -> bool:
        return self.network or self.unrestricted

    def may_edit(self, paths: Sequence[str]) -> bool:
        """An edit that names no path could be anywhere."""
        return self.access is not Access.READ_ONLY and bool(paths) and all(map(self._owns, paths))

    def _owns(self, path: str) -> bool:
        if path.startswith("~") or "\0" in path:
            return False
        # A CLI may drop "link/.." before the system follows the link, so both readings must hold.
        whole = str(Path(self.folder, path))
        resolve = os.path.normpath if self.cli.prefix else os.path.realpath
        root = Path(resolve(self.folder))
        return all(
            target.is_relative_to(root)
            and _RUNS_COMMANDS.isdisjoint(part.lower() for part in target.relative_to(root).parts)
            for target in (Path(resolve(whole)), Path(resolve(os.path.normpath(whole))))
        )
