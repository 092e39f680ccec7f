"""The server as a guest in its host's process."""

import os
import sys
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

import anyio
import httpx2
import psutil
import pytest

import agentvera_core
from agentvera_core.errors import AgentError
from agentvera_core.helpers import HelperReply
from agentvera_core.server import TOKEN_VARIABLE, URL_VARIABLE, HelperServer
from tests.server.support import RecordingTools, http_client, post, served, tool_call

pytestmark = pytest.mark.anyio

WAIT = tool_call("wait_agent", id=7)

HOST = """
import logging, signal, sys, anyio
from agentvera_core.server import HelperServer

def settings():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return (
        [signal.getsignal(number) for number in signal.valid_signals()],
        logging.root.level,
        [h for log in loggers for h in getattr(log, "handlers", ())
         if not isinstance(h, logging.NullHandler)],
    )

async def main():
    before, tasks = settings(), len(anyio.get_running_tasks())
    async with HelperServer() as server:
        server.environment({}, None)
        assert "mcp" not in sys.modules and "anycorn" not in sys.modules
        async with server.grant(None) as grant:
            env = server.environment({}, grant)
            done = await anyio.run_process(["agentvera-agents", "wait", "--timeout=-1"], env=env,
                                           check=False)
            assert b"timeout must be" in done.stderr
            assert settings() == before
    assert settings() == before
    assert len(anyio.get_running_tasks()) == tasks

anyio.run(main, backend=sys.argv[1])
"""


def listening():
    return {each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"}


async def test_the_host_keeps_its_signals_and_logging_and_pays_nothing_until_a_grant(anyio_backend):
    done = await anyio.run_process([sys.executable, "-c", HOST, anyio_backend], check=False)
    assert (done.returncode, done.stdout, done.stderr.decode()) == (0, b"", "")


async def test_one_port_opens_on_loopback_at_the_first_grants_and_closes_with_the_server():
    before, urls = listening(), set()

    async def use():
        async with server.grant(RecordingTools()) as grant:
            urls.add(urlsplit(grant.url))

    async with HelperServer() as server:
        assert listening() == before
        async with anyio.create_task_group() as tasks:
            for _ in range(12):
                tasks.start_soon(use)
        [url] = urls
        assert listening() - before == {("127.0.0.1", url.port)}
    assert listening() == before


async def test_a_child_of_the_host_does_not_inherit_the_port():
    async with served() as it:
        await post(it.grant, tool_call("agent_status"))
        port = urlsplit(it.grant.url).port
        held = [each for each in psutil.Process().net_connections() if each.laddr.port == port]
        assert held
        assert not any(os.get_inheritable(each.fd) for each in held)


async def test_an_exception_in_the_body_comes_out_as_it_is():
    with pytest.raises(KeyError):
        async with served():
            raise KeyError


async def test_a_cancelled_host_closes_the_server():
    before = listening()
    with anyio.CancelScope() as scope:
        async with served():
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught
    assert listening() == before


async def test_closing_does_not_wait_for_a_wait():
    async def wait(grant):
        with suppress(httpx2.TransportError):
            await post(grant, WAIT)

    async with anyio.create_task_group() as clients, served(hold=True) as it:
        clients.start_soon(wait, it.grant)
        await it.tools.waiting.wait()
    assert it.tools.wait_cancelled.is_set()


async def test_closing_does_not_wait_for_a_client_that_has_stopped_reading():
    async with AsyncExitStack() as later, served(HelperReply("x" * 20_000_000)) as it:
        http = http_client(it.grant)
        later.push_async_callback(http.aclose)
        request = http.build_request("POST", it.grant.url, json=WAIT)
        reply = await http.send(request, stream=True)
        later.push_async_callback(reply.aclose)
        await anyio.wait_all_tasks_blocked()
    assert reply.status_code == 200


async def test_the_end_of_a_grant_ends_its_wait_and_no_other():
    tools, replies = RecordingTools(hold=True), {}

    async def wait(grant):
        replies[grant] = (await post(grant, WAIT)).json()["result"]

    async with served(hold=True) as it, anyio.create_task_group() as clients:
        async with it.server.grant(tools) as grant:
            clients.start_soon(wait, grant)
            clients.start_soon(wait, it.grant)
            await tools.waiting.wait()
            await it.tools.waiting.wait()
        await tools.wait_cancelled.wait()
        it.tools.released.set()
    assert "dead" in replies[grant]["content"][0]["text"]
    assert not replies[it.grant]["isError"]


async def test_a_client_that_disconnects_cancels_its_wait():
    async with served(hold=True) as it:
        async with anyio.create_task_group() as clients:
            clients.start_soon(post, it.grant, WAIT)
            await it.tools.waiting.wait()
            clients.cancel_scope.cancel()
        await it.tools.wait_cancelled.wait()
    assert it.tools.calls == []


async def test_a_notice_cancels_only_that_request_of_that_agent():
    def notice(id):
        return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}

    async with (
        served(hold=True) as it,
        it.server.grant(RecordingTools()) as other,
        anyio.create_task_group() as clients,
    ):
        clients.start_soon(post, it.grant, WAIT)
        await it.tools.waiting.wait()
        await post(other, notice(7))
        await post(it.grant, notice(6))
        assert not it.tools.wait_cancelled.is_set()
        await post(it.grant, notice(7))
        await it.tools.wait_cancelled.wait()


async def test_a_missing_extra_gives_the_install_command(monkeypatch):
    for module in "endpoint", "connections":
        monkeypatch.delitem(sys.modules, f"agentvera_core.server.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "anycorn", None)
    with pytest.raises(AgentError, match=r'anycorn.*pip install "\.\[agents\]"'):
        async with served():
            pass


async def test_a_closed_server_says_so():
    with pytest.raises(RuntimeError, match="not open"):
        async with HelperServer().grant(RecordingTools()):
            pass


async def test_an_agent_gets_its_own_identity_or_none_but_never_the_inherited_one():
    base = {TOKEN_VARIABLE: "inherited", URL_VARIABLE: "inherited", "LANG": "C"}
    async with served() as it:
        assert it.server.environment(base, it.grant).items() >= it.grant.variables.items()
        env = it.server.environment(base, None)
    assert "inherited" not in env.values()
    assert env["LANG"] == "C"
    assert base[TOKEN_VARIABLE] == "inherited"


async def test_the_path_gains_one_command_that_is_part_of_the_package():
    added, rest = HelperServer().environment({"PATH": "/a:/b"}, None)["PATH"].split(":", 1)
    assert rest == "/a:/b"
    assert os.listdir(added) == ["agentvera-agents"]  # noqa: PTH208
    assert added.startswith(agentvera_core.__path__[0])


@pytest.mark.parametrize(
    ("base", "upper", "lower"),
    [
        ({}, "127.0.0.1", "127.0.0.1"),
        ({"no_proxy": ".corp"}, ".corp,127.0.0.1", ".corp,127.0.0.1"),
        ({"NO_PROXY": "a", "no_proxy": "127.0.0.1,b"}, "a,127.0.0.1", "127.0.0.1,b"),
        ({"NO_PROXY": "127.0.0.10"}, "127.0.0.10,127.0.0.1", "127.0.0.10,127.0.0.1"),
        ({"NO_PROXY": "*"}, "*", "*"),
    ],
)
async def test_loopback_joins_the_hosts_that_skip_the_proxy(base, upper, lower):
    async with HelperServer() as server:
        env = server.environment(base, None)
    assert (env["NO_PROXY"], env["no_proxy"]) == (upper, lower)
