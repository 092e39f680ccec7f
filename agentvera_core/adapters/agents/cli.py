"""How to run one agent CLI."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from ...errors import ConfigError
from ...text import did_you_mean
from ...tiers import Tier
from .footprint import Footprint
from .quirks import Quirks

PROTOCOLS = ("acp", "claude", "codex", "command", "gemini", "opencode")


def _words(command: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(shlex.split(command) if isinstance(command, str) else map(str, command))


def _tier_map(models: Mapping[Tier, str] | Mapping[str, str]) -> Mapping[Tier, str]:
    if unknown := [tier for tier in models if tier not in tuple(Tier)]:
        raise ConfigError(f"models takes the tiers {', '.join(Tier)}; got {unknown[0]!r}.")
    return {Tier(tier): model for tier, model in models.items()}


@attrs.frozen
class AgentCli:
    """A CLI, under the name that `Job.agent` uses. `attrs.evolve` makes a variant of one.

    - `protocol`: "acp" (or its "gemini" and "opencode" flavours), "claude", "codex", or "command"
      for a program that takes one prompt and exits. A command's arguments may hold ``{prompt}``,
      ``{model}`` and ``{scratch}``, a folder that goes with the run. Without ``{prompt}`` it reads
      the prompt from standard input.
    - `models`: the model for each tier, unless the settings name another.
    - `environment`: variables for this CLI alone.
    - `prefix`: runs it elsewhere, such as ``"ssh build-box"``. It is given one more argument, a
      line for a POSIX shell.
    - `asks`: for "acp", your word that it asks before every edit and command.
    - `tells_spend`: your word that it reports tokens and dollars, so that a budget can hold it.
    - `footprint`: what it needs of the user's environment and home. By default, what its
      protocol's own CLI needs, or else what is usual for a program of its name.
    - `quirks`: where it differs from its plain protocol.
    - `install`, `login`: what errors tell the user to run.
    - `not_run`: why the tests have never run it, for an entry that is only listed.

    >>> AgentCli("mine", "my-agent --acp").command
    ('my-agent', '--acp')
    """

    name: str
    command: tuple[str, ...] = attrs.field(converter=_words)
    protocol: str = attrs.field(default="acp", kw_only=True)
    models: Mapping[Tier, str] = attrs.field(
        factory=dict[Tier, str], converter=_tier_map, kw_only=True, hash=False
    )
    environment: Mapping[str, str] = attrs.field(factory=dict, kw_only=True, hash=False, repr=False)
    prefix: tuple[str, ...] = attrs.field(default=(), converter=_words, kw_only=True)
    asks: bool = attrs.field(default=False, kw_only=True)
    tells_spend: bool = attrs.field(default=False, kw_only=True)
    footprint: Footprint | None = attrs.field(default=None, kw_only=True, repr=False)
    quirks: Quirks = attrs.field(default=Quirks(), kw_only=True, repr=False)
    install: str = attrs.field(default="", kw_only=True)
    login: str = attrs.field(default="", kw_only=True)
    not_run: str = attrs.field(default="", kw_only=True, repr=False)

    def __attrs_post_init__(self) -> None:
        if not self.name or not self.command:
            raise ConfigError("An AgentCli needs a name and a command.")
        if self.protocol not in PROTOCOLS:
            raise ConfigError(
                f"protocol must be one of {', '.join(PROTOCOLS)}; got {self.protocol!r}."
                + did_you_mean(self.protocol, PROTOCOLS)
            )
        # The process starts in the job's folder, where "./agent" would be some other program.
        if not self.prefix and "/" in self.command[0]:
            program = str(Path(os.path.expanduser(self.command[0])).absolute())  # noqa: PTH111
            object.__setattr__(self, "command", (program, *self.command[1:]))

    def model_for(self, tier: Tier | None, model: str | None) -> str | None:
        return model or (self.models.get(tier) if tier else None)
