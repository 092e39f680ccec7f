"""What a client ends by giving up on a call, and what it must not."""

import anyio
import pytest

from agentvera_core.server import HelperServer
from tests.server.support import (
    EVERY_CALL,
    PATIENCE,
    RecordingTools,
    over_http,
    post,
    tool_call,
)

pytestmark = pytest.mark.anyio

NOTICE = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}


class SlowTools(RecordingTools):
    """Every call lasts until `released`. `steps` yields "began", "cancelled" and "finished"."""

    def __init__(self):
        super().__init__()
        self._step, self.steps = anyio.create_memory_object_stream(10)

    async def wait(self, **_):
        self._step.send_nowait("began")
        try:
            await self.released.wait()
        except anyio.get_cancelled_exc_class():
            self._step.send_nowait("cancelled")
            raise
        self._step.send_nowait("finished")
        return self.reply

    spawn = message = stop = wait


@pytest.fixture
async def served():
    tools = SlowTools()
    with anyio.fail_after(PATIENCE), tools._step, tools.steps:
        async with HelperServer() as server, server.grant(tools) as grant:
            yield tools, grant


async def test_a_notice_that_could_mean_either_of_two_calls_ends_neither(served):
    tools, grant = served
    async with anyio.create_task_group() as clients:
        for _ in range(2):
            clients.start_soon(post, grant, tool_call("wait_agent", id=1))
            assert await tools.steps.receive() == "began"
        await post(grant, NOTICE)
        tools.released.set()

    assert [await tools.steps.receive() for _ in range(2)] == ["finished"] * 2


async def call_plainly(grant, name, arguments):
    await post(grant, tool_call(name, arguments))


async def call_with_the_sdk(grant, name, arguments):
    async with over_http(grant) as client:
        await client.call_tool(name, arguments)


@pytest.mark.parametrize("call", [call_plainly, call_with_the_sdk])
async def test_a_change_is_carried_out_though_its_client_has_gone(served, call):
    tools, grant = served
    changes = [each for each in EVERY_CALL if each[1] in ("spawn", "message", "stop")]
    for name, _, arguments in [*changes, ("wait_agent", "wait", {})]:
        async with anyio.create_task_group() as client:
            client.start_soon(call, grant, name, arguments)
            assert await tools.steps.receive() == "began"
            client.cancel_scope.cancel()

    # The wait was dropped last, so the server has by now seen all of them go.
    assert await tools.steps.receive() == "cancelled"
    tools.released.set()
    assert [await tools.steps.receive() for _ in changes] == ["finished"] * 3


async def test_a_notice_does_not_cut_a_spawn_in_half(served):
    tools, grant = served
    async with anyio.create_task_group() as client:
        client.start_soon(post, grant, tool_call("spawn_agent", {"prompt": "Fix it"}))
        await tools.steps.receive()
        await post(grant, NOTICE)
        tools.released.set()

    assert await tools.steps.receive() == "finished"
