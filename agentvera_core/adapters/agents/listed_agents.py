"""Agents from the Agent Client Protocol project's list that the tests have never run, and why."""

from .cli import AgentCli

_NOT_TRIED = "Not tried yet"
_NO_PACKAGE = "No package by its makers was found to install it from"

LISTED_AGENTS = (
    AgentCli("amp", "amp-acp", not_run=_NOT_TRIED),
    AgentCli(
        "auggie",
        "auggie --acp",
        install="npm install -g @augmentcode/auggie",
        login="auggie login",
        not_run=_NOT_TRIED,
    ),
    AgentCli("autohand", "autohand --acp", not_run="Its npm package could not be installed"),
    AgentCli("cagent", "cagent acp", not_run=_NO_PACKAGE),
    AgentCli("code-assistant", "code-assistant acp", not_run=_NOT_TRIED),
    AgentCli(
        "codebuddy",
        "codebuddy --acp",
        install="npm install -g @tencent-ai/codebuddy-code",
        not_run="It opens no session without its vendor's login, even with models of one's own",
    ),
    AgentCli("cursor", "cursor-agent acp", login="cursor-agent login", not_run=_NOT_TRIED),
    AgentCli("devin", "devin acp", login="devin auth login", not_run=_NOT_TRIED),
    AgentCli(
        "droid",
        "droid exec --output-format acp-daemon",
        install="npm install -g droid",
        not_run="It opens no session without its vendor's login or key, even with one's own models",
    ),
    AgentCli(
        "goose",
        "goose acp",
        install="brew install block-goose-cli",
        login="goose configure",
        not_run=_NO_PACKAGE,
    ),
    AgentCli(
        "junie", "junie --acp=true", install="npm install -g @jetbrains/junie", not_run=_NOT_TRIED
    ),
    AgentCli(
        "qoder", "qodercli --acp", install="npm install -g @qoder-ai/qodercli", not_run=_NOT_TRIED
    ),
    AgentCli("stakpak", "stakpak acp", login="stakpak auth login", not_run=_NO_PACKAGE),
)
