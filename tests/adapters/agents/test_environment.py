"""Which of the host's variables an agent gets, and which its commands get."""

import json
import os
from unittest import mock

import pytest

from agentvera_core import ConfigError
from agentvera_core.adapters import AgentCli, LocalAgents
from agentvera_core.events import Worktree
from tests.adapters.agents.support import launched, start_of
from tests.support.git import write

pytestmark = pytest.mark.anyio

HOST = {
    "LANG": "C",
    "JAVA_HOME": "/opt/java",
    "SSH_AUTH_SOCK": "/run/agent",
    "UV_INDEX_STRATEGY": "first-index",
    "UV_PUBLISH_TOKEN": "made-up",
    "TELEGRAM_BOT_TOKEN": "made-up",
    "DATABASE_URL": "made-up",
    "OPENAI_API_KEY": "made-up",
    "ANTHROPIC_API_KEY": "made-up",
    "ANTHROPIC_MODEL": "small",
}
COMMON = {"LANG", "JAVA_HOME", "SSH_AUTH_SOCK", "UV_INDEX_STRATEGY"}
CLAUDE = AgentCli("claude", ["sh", "-c", "env > seen"], protocol="claude")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def names(tmp_path, folder):
    """Those of `HOST` that a stand-in for Claude Code gets, and that a set-up command gets."""

    async def names(more=(), account="", **options):
        own = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        with mock.patch.dict(os.environ, HOST | own | dict(more), clear=True):
            async with LocalAgents(CLAUDE, **options) as agents:
                start = start_of(folder, "claude", account=account)
                async with launched(agents, start):
                    pass
                command = await agents.run_command(start, "env", network=True)
        texts = (folder / "seen").read_text(), command.output
        return [{line.partition("=")[0] for line in text.splitlines()} & {*HOST} for text in texts]

    return names


async def test_a_cli_gets_what_toolchains_and_it_need_and_its_commands_get_no_key(names):
    assert await names() == [
        COMMON | {"ANTHROPIC_API_KEY", "ANTHROPIC_MODEL"},
        COMMON | {"ANTHROPIC_MODEL"},
    ]


async def test_the_host_names_more(names):
    for found in await names(variables=["DATABASE_*", "UV_PUBLISH_TOKEN"]):
        assert {"DATABASE_URL", "UV_PUBLISH_TOKEN"} <= found
        assert "TELEGRAM_BOT_TOKEN" not in found


def test_a_name_with_its_value_is_refused_and_the_value_is_not_shown():
    with pytest.raises(ConfigError, match="takes names, such as 'DB_PASSWORD'") as refusal:
        LocalAgents(variables=["DB_PASSWORD=swordfish"])
    assert "swordfish" not in str(refusal.value)


async def test_what_the_users_settings_refer_to_is_for_the_cli_alone(names, tmp_path):
    settings = {"mcpServers": {"db": {"env": {"URL": "${DATABASE_URL}", "OPENAI_API_KEY": "x"}}}}
    notes = "Never print $TELEGRAM_BOT_TOKEN."
    write(tmp_path, {".claude.json": json.dumps(settings), ".claude/CLAUDE.md": notes})
    of_cli, of_command = await names()
    assert of_cli - of_command == {"DATABASE_URL", "ANTHROPIC_API_KEY"}
    assert of_command == COMMON | {"ANTHROPIC_MODEL"}


@pytest.mark.parametrize(
    ("variables", "files"),
    [
        ({"CLAUDE_CODE_OAUTH_TOKEN": "made-up"}, {}),
        ({}, {".claude/.credentials.json": '{"claudeAiOauth": {}}'}),
        ({}, {".claude.json": '{"oauthAccount": {"billingType": "stripe_subscription"}}'}),
    ],
)
async def test_a_subscription_wins_over_a_stray_key_unless_an_account_names_it(
    names, tmp_path, variables, files
):
    write(tmp_path, files)
    accounts = {"paid": {"ANTHROPIC_API_KEY": "made-up"}}
    assert "ANTHROPIC_API_KEY" not in (await names(variables, accounts=accounts))[0]
    assert "ANTHROPIC_API_KEY" in (await names(variables, "paid", accounts=accounts))[0]


async def test_what_lies_beside_a_bare_repository_is_not_taken_for_its_checkout(tmp_path, folder):
    tree = Worktree(str(folder), str(folder), "work", "abc", str(tmp_path / "project.git"))
    start = start_of(folder, "shell", worktree=tree)
    host = {"PATH": os.environ["PATH"], "CONDA_PREFIX": str(tmp_path / "conda")}
    agents = LocalAgents(AgentCli("shell", "sh", protocol="command"), environment=host)
    result = await agents.run_command(start, "echo $CONDA_PREFIX", network=False)
    assert result.output == f"{tmp_path}/conda\n"
