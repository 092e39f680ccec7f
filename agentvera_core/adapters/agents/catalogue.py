"""The agent CLIs known by name. docs/agents.md says which of them the tests really run."""

from collections.abc import Mapping
from types import MappingProxyType

from ...tiers import DEFAULT_MODELS
from .cli import AgentCli

_CLIS = (
    AgentCli(
        "claude",
        "claude",
        protocol="claude",
        models=DEFAULT_MODELS["claude"],
        install="npm install -g @anthropic-ai/claude-code",
        login="claude auth login",
    ),
    AgentCli(
        "codex",
        "codex",
        protocol="codex",
        models=DEFAULT_MODELS["codex"],
        install="npm install -g @openai/codex",
        login="codex login",
    ),
    AgentCli(
        "gemini",
        "gemini --acp",
        protocol="gemini",
        models=DEFAULT_MODELS["gemini"],
        install="npm install -g @google/gemini-cli",
        login="gemini",
    ),
    AgentCli(
        "opencode",
        "opencode acp",
        protocol="opencode",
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
