"""The agent CLIs known by name. docs/agents.md says which of them the tests really run."""

from collections.abc import Mapping
from types import MappingProxyType

from ...tiers import DEFAULT_MODELS
from .cli import AgentCli
from .footprint import CACHE_HOME, CONFIG_HOME, DATA_HOME, PROVIDER_VARIABLES, STATE_HOME, Footprint


def _under(folder: str, names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names.split())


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
    public=_under(_CLAUDE_HOME, "skills plugins shell-snapshots/"),
    settings=_under(_CLAUDE_HOME, "settings.json CLAUDE.md rules hooks skills commands agents"),
    rewritten="${CLAUDE_CONFIG_DIR:-~}/.claude.json",
    instructions="CLAUDE.md",
)
_CODEX_HOME = "${CODEX_HOME:-~/.codex}"
_CODEX = Footprint(
    variables=("OPENAI_*", "CODEX_*"),
    state=f"{_CODEX_HOME}/",
    public=(f"{_CODEX_HOME}/skills", "~/.agents/skills"),
    settings=(*_under(_CODEX_HOME, "*.toml hooks.json AGENTS*.md rules"), "~/.agents/skills"),
    instructions=("AGENTS.md", "AGENTS.override.md"),
)
_GEMINI_HOME = "${GEMINI_CLI_HOME:-~}/.gemini"
_GEMINI = Footprint(
    variables=("GEMINI_*", "GOOGLE_*"),
    state=f"{_GEMINI_HOME}/",
    public=f"{_GEMINI_HOME}/skills",
    settings=(
        *_under(_GEMINI_HOME, "settings.json policies/*.toml GEMINI.md hooks skills"),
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
    # From the Agent Client Protocol project's list of agents.
    AgentCli("amp", "amp-acp"),
    AgentCli("auggie", "auggie --acp"),
    AgentCli("autohand", "autohand --acp"),
    AgentCli("cagent", "cagent acp"),
    AgentCli("cline", "cline --acp"),
    AgentCli("code-assistant", "code-assistant acp"),
    AgentCli("codebuddy", "codebuddy --acp"),
    AgentCli("copilot", "copilot --acp"),
    AgentCli("cursor", "cursor-agent acp"),
    AgentCli("devin", "devin acp"),
    AgentCli("droid", "droid exec --output-format acp-daemon"),
    AgentCli("goose", "goose acp"),
    AgentCli("grok", "grok agent stdio"),
    AgentCli("junie", "junie --acp=true"),
    AgentCli("kilo", "kilo acp"),
    AgentCli("kimi", "kimi acp"),
    AgentCli("qoder", "qodercli --acp"),
    AgentCli("qwen", "qwen --acp"),
    AgentCli("stakpak", "stakpak acp"),
    AgentCli("vibe", "vibe-acp"),
)

CATALOGUE: Mapping[str, AgentCli] = MappingProxyType({cli.name: cli for cli in _CLIS})


def footprint_of(cli: AgentCli) -> Footprint:
    namesake = CATALOGUE.get(cli.protocol)
    known = cli.footprint or (namesake.footprint if namesake else None)
    return known or Footprint.usual_for(
        cli.name, *(PROVIDER_VARIABLES if cli.name in CATALOGUE else ())
    )
