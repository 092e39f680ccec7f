"""The MCP Inspector, a client built on the official TypeScript SDK, lists and calls every tool."""

import json
import os
from pathlib import Path

import anyio
import pytest

from agentvera_core.server import SERVER_NAME, TOOL_NAMES
from tests.server.support import EVERY_CALL, served

pytestmark = [pytest.mark.agents, pytest.mark.anyio]

PROGRAMS = Path(__file__).parents[2] / ".tools/agents/node_modules/.bin"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def over_http(grant):
    return {"type": "http", "url": grant.url, "headers": {"Authorization": f"Bearer {grant.token}"}}


def over_bridge(grant):
    command, *args = grant.bridge
    return {"type": "stdio", "command": command, "args": args, "env": grant.variables}


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("entry", [over_http, over_bridge])
async def test_the_inspector_lists_and_calls_all_five_tools(tmp_path, entry, era):
    config = tmp_path / "servers.json"

    async def inspect(*args):
        done = await anyio.run_process(
            [
                *(PROGRAMS / "mcp-inspector", "--cli", "--config", config, "--server", SERVER_NAME),
                *("--protocol-era", era, "--stored-auth-only", *args),
            ],
            env={"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "HOME": str(tmp_path)},
            check=False,
        )
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    async with served(patience=150) as it:
        config.write_text(json.dumps({"mcpServers": {SERVER_NAME: entry(it.grant)}}))
        # --strict fails on any schema that some model provider would reject.
        listed = await inspect("--method", "tools/list", "--strict")
        assert tuple(tool["name"] for tool in listed["tools"]) == TOOL_NAMES
        for name, _, arguments in EVERY_CALL:
            call = ("--tool-name", name, "--tool-args-json", json.dumps(arguments))
            result = await inspect("--method", "tools/call", *call)
            assert "Helper h1" in result["content"][0]["text"]
    assert it.tools.calls == [(operation, arguments) for _, operation, arguments in EVERY_CALL]
