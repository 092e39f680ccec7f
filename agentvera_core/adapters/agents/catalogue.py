"""The agent CLIs known by name. docs/agents.md says which of them the tests really run."""

from collections.abc import Mapping
from types import MappingProxyType

import attrs

from ...tiers import DEFAULT_MODELS
from .acp_agents import ACP_AGENTS
from .cli import AgentCli
from .footprint import (
    CACHE_HOME,
    CONFIG_HOME,
    DATA_HOME,
    PROVIDER_VARIABLES,
    STATE_HOME,
    Footprint,
    under,
)
from .listed_agents import LISTED_AGENTS
from .plain_agents import PLAIN_AGENTS
from .quirks import Quirks

_CLAUDE_HOME = "${CLAUDE_CONFIG_DIR:-~/.claude}"
_CLAUDE = Footprint(
    variables=("ANTHROPIC_*", "CLAUDE_*", "DISABLE_*", "MAX_*_TOKENS", "MCP_*", "BASH_*_MS"),
    paid_keys="ANTHROPIC_API_KEY",
    subscription=(
        "${CLAUDE_CODE_OAUTH_TOKEN}",
        f"{_CLAUDE_HOME}/.credentials.json#claudeAiOauth",
        "${CLAUDE_CONFIG_DIR:-~}/.claude.json#oauthAccount",  # macOS has the login in its keychain
    ),
    state=f"{_CLAUDE_HOME}/",
    public=under(_CLAUDE_HOME, "skills plugins shell-snapshots/"),
    settings=under(_CLAUDE_HOME, "settings.json CLAUDE.md rules hooks skills commands agents"),
    rewritten="${CLAUDE_CONFIG_DIR:-~}/.claude.json",
    instructions="CLAUDE.md",
)
_CODEX_HOME = "${CODEX_HOME:-~/.codex}"
_CODEX = Footprint(
    variables=("OPENAI_*", "CODEX_*"),
    state=f"{_CODEX_HOME}/",
    public=(f"{_CODEX_HOME}/skills", "~/.agents/skills"),
    settings=(*under(_CODEX_HOME, "*.toml hooks.json AGENTS*.md rules"), "~/.agents/skills"),
    instructions=("AGENTS.md", "AGENTS.override.md"),
)
_GEMINI_HOME = "${GEMINI_CLI_HOME:-~}/.gemini"
_GEMINI = Footprint(
    variables=("GEMINI_*", "GOOGLE_*"),
    state=f"{_GEMINI_HOME}/",
    public=f"{_GEMINI_HOME}/skills",
    settings=(
        *under(_GEMINI_HOME, "settings.json policies/*.toml GEMINI.md hooks skills"),
        *("${GOOGLE_APPLICATION_CREDENTIALS}", "${GEMINI_CLI_HOME:-~}/.env"),
    ),
    masked=(".gemini", ".env"),  # the second could set LD_PRELOAD or NODE_OPTIONS
    uses_shell=True,
    hook_mark="GEMINI_PROJECT_DIR",
    drops_last_output=True,
)
_OPENCODE = Footprint(
    variables=("OPENCODE_*", *PROVIDER_VARIABLES),
    state=tuple(f"{base}/opencode/" for base in (DATA_HOME, STATE_HOME, CACHE_HOME)),
    public=f"{DATA_HOME}/opencode/tool-output/",
    settings=(f"{CONFIG_HOME}/opencode/*.json*", "${OPENCODE_CONFIG}", "${OPENCODE_CONFIG_DIR}"),
    rewritten=f"{CONFIG_HOME}/opencode/",
    masked=(".opencode", "opencode.json", "opencode.jsonc"),
    instructions="AGENTS.md",
    uses_shell=True,
)

_CLIS = (
    AgentCli(
        "claude",
        "claude",
        protocol="claude",
        footprint=_CLAUDE,
        models=DEFAULT_MODELS["claude"],
        install="npm install -g @anthropic-ai/claude-code",
        login="claude auth login",
    ),
    AgentCli(
        "codex",
        "codex",
        protocol="codex",
        footprint=_CODEX,
        models=DEFAULT_MODELS["codex"],
        install="npm install -g @openai/codex",
        login="codex login",
    ),
    AgentCli(
        "gemini",
        "gemini --acp",
        protocol="gemini",
        footprint=_GEMINI,
        quirks=Quirks(lacks="exit_codes"),
        models=DEFAULT_MODELS["gemini"],
        install="npm install -g @google/gemini-cli",
        login="gemini",
    ),
    AgentCli(
        "opencode",
        "opencode acp",
        protocol="opencode",
        footprint=_OPENCODE,
        install="npm install -g opencode-ai",
        login="opencode auth login",
    ),
    *ACP_AGENTS,
    *PLAIN_AGENTS,
    *LISTED_AGENTS,
)

CATALOGUE: Mapping[str, AgentCli] = MappingProxyType({cli.name: cli for cli in _CLIS})


def completed(cli: AgentCli) -> AgentCli:
    """One that takes an entry's place, say for a full path, keeps what is known of that agent."""
    entry = CATALOGUE.get(cli.name)
    if entry and cli.protocol == "acp" and cli.command[0].endswith(f"/{entry.command[0]}"):
        cli = attrs.evolve(cli, protocol=entry.protocol)  # it is that program, and named none
    if entry and entry.protocol == cli.protocol:
        quirks = entry.quirks if cli.quirks == Quirks() else cli.quirks
        reporting = {word for word in entry.command if "{scratch}" in word}
        if quirks.afterwards == entry.quirks.afterwards and not reporting <= {*cli.command}:
            quirks = attrs.evolve(quirks, afterwards="")  # it would find no report to read
        cli = attrs.evolve(cli, footprint=cli.footprint or entry.footprint, quirks=quirks)
    if cli.prefix and footprint_of(cli).movable_home:
        # Its home cannot be moved there, so it would save our model as the user's default.
        lacks = (*cli.quirks.lacks, "switch_model")
        cli = attrs.evolve(cli, quirks=attrs.evolve(cli.quirks, lacks=lacks))
    return cli


def footprint_of(cli: AgentCli) -> Footprint:
    namesake = CATALOGUE.get(cli.protocol)
    known = cli.footprint or (namesake.footprint if namesake else None)
    return known or Footprint.usual_for(
        cli.name, *(PROVIDER_VARIABLES if cli.name in CATALOGUE else ())
    )
