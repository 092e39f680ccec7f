"""Agents from the Agent Client Protocol project's list that the tests have never run, and why."""

from .cli import AgentCli
from .footprint import Footprint

_NO_PACKAGE = "no package by its makers was found on npm, PyPI or conda-forge"
_NOT_INSTALLED = "its npm package could not be installed"
_LOGIN = "it opens no session without its vendor's login"

LISTED_AGENTS = (
    AgentCli("amp", "amp-acp", not_run=_NOT_INSTALLED),
    AgentCli(
        "auggie",
        "auggie --acp",
        footprint=Footprint(variables="AUGMENT_*", state="~/.augment/"),
        install="npm install -g @augmentcode/auggie",
        login="auggie login",
        not_run=_LOGIN,
    ),
    AgentCli("autohand", "autohand --acp", not_run=_NOT_INSTALLED),
    AgentCli("cagent", "cagent acp", not_run=_NO_PACKAGE),
    AgentCli("code-assistant", "code-assistant acp", not_run=_NO_PACKAGE),
    AgentCli(
        "codebuddy",
        "codebuddy --acp",
        install="npm install -g @tencent-ai/codebuddy-code",
        not_run=_LOGIN,
    ),
    AgentCli("cursor", "cursor-agent acp", login="cursor-agent login", not_run=_NO_PACKAGE),
    AgentCli("devin", "devin acp", login="devin auth login", not_run=_NO_PACKAGE),
    AgentCli(
        "droid",
        "droid exec --output-format acp-daemon",
        install="npm install -g droid",
        not_run=_LOGIN,
    ),
    AgentCli(
        "goose",
        "goose acp",
        install="brew install block-goose-cli",
        login="goose configure",
        not_run=_NO_PACKAGE,
    ),
    AgentCli(
        "junie",
        "junie --acp=true",
        install="npm install -g @jetbrains/junie",
        not_run="its npm package only downloads the program from elsewhere",
    ),
    AgentCli(
        "qoder",
        "qodercli --acp",
        footprint=Footprint(variables="QODER_*", state="~/.qoder/"),
        install="npm install -g @qoder-ai/qodercli",
        not_run=_LOGIN,
    ),
    AgentCli("stakpak", "stakpak acp", login="stakpak auth login", not_run=_NO_PACKAGE),
)
