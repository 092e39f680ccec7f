"""The official SDK's client, over HTTP and over the bridge, on both generations of the protocol."""

from functools import partial

import anyio
import pytest

from agentvera_core.server import INSTRUCTIONS, SERVER_NAME
from tests.server.support import EVERY_CALL, over_bridge, over_http, served

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["auto", "legacy"])
def mode(request):
    return request.param


@pytest.fixture(params=[over_http, over_bridge])
def connect(request, mode):
    return partial(request.param, mode=mode)


async def test_a_client_lists_and_calls_all_five_tools(connect, mode):
    async with served() as it, connect(it.grant) as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        assert (client.server_info.name, client.instructions) == (SERVER_NAME, INSTRUCTIONS)
        listed = await client.list_tools()
        assert [tool.name for tool in listed.tools] == [name for name, _, _ in EVERY_CALL]
        for name, _, arguments in EVERY_CALL:
            result = await client.call_tool(name, arguments)
            assert not result.is_error
            assert result.structured_content is None
            assert result.content[0].text == (
                "Noted.\n\nHelper h1 (Fix the parser, on claude): working."
            )
    assert it.tools.calls == [(operation, arguments) for _, operation, arguments in EVERY_CALL]


async def test_a_wait_holds_up_no_other_call_and_ends_when_its_client_gives_up(connect):
    async with served(hold=True) as it, connect(it.grant) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.call_tool, "wait_agent", {})
            await it.tools.waiting.wait()
            assert not (await client.call_tool("agent_status", {})).is_error
            assert not it.tools.wait_cancelled.is_set()
            tasks.cancel_scope.cancel()
        await it.tools.wait_cancelled.wait()
        assert not (await client.call_tool("agent_status", {})).is_error


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_bridge_passes_on_any_name_of_a_tool():
    async with served() as it, over_bridge(it.grant) as client:
        for name in ("görev_başlat", "a b/c%", " padded", "two\nlines", "=?base64?eA==?="):
            result = await client.call_tool(name, {})
            assert result.content[0].text.startswith(f"There is no tool {name!r}.")
