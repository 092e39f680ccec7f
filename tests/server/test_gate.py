"""Requests that must be refused, sent to a server of the test's own."""

import json
import logging
from urllib.parse import urlsplit

import anyio
import attrs
import pytest

from agentvera_core.server.wire import MAX_REQUEST_BYTES
from agentvera_core.text import MAX_PROMPT_CHARS
from tests.server.support import RecordingTools, http_client, post, served, tool_call

pytestmark = pytest.mark.anyio

SPAWN = tool_call("spawn_agent", {"prompt": "Fix it"})
JSON = {"Content-Type": "application/json"}


async def exchange(grant, head, body=""):
    """Send a request as it is written, finished or not, and return the reply."""
    url = urlsplit(grant.url)
    async with await anyio.connect_tcp(url.hostname, url.port) as stream:
        request = f"POST /mcp HTTP/1.1\r\nHost: {url.netloc}\r\n{head}\r\n\r\n{body}"
        await stream.send(request.encode())
        return b"".join([part async for part in stream]).decode()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "example.test"}, 421),
        ({"Host": "127.0.0.1.example.test"}, 421),
        ({"Origin": "https://example.test"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"Authorization": "Bearer " + "0" * 64}, 401),
    ],
)
async def test_a_foreign_or_nameless_request_starts_nothing(headers, status):
    async with served() as it:
        assert (await post(it.grant, SPAWN, headers)).status_code == status
        assert it.tools.calls == []
        assert (await post(it.grant, SPAWN)).status_code == 200
        assert it.tools.calls == [("spawn", {"prompt": "Fix it"})]


async def test_a_request_with_no_authorization_header_is_refused():
    async with served() as it:
        assert (await exchange(it.grant, "Connection: close")).startswith("HTTP/1.1 401")


async def test_each_token_reaches_its_own_tools_until_its_grant_ends():
    tools = RecordingTools()
    async with served() as it:
        async with it.server.grant(tools) as grant:
            assert grant.url == it.grant.url
            await post(grant, SPAWN)
        refusal = await post(grant, SPAWN)
        assert (refusal.status_code, len(tools.calls), it.tools.calls) == (401, 1, [])
        assert "ends with its run" in refusal.text
        assert (await post(it.grant, SPAWN)).status_code == 200


async def test_a_call_still_arriving_when_its_grant_ends_starts_nothing():
    tools, body = RecordingTools(), json.dumps(SPAWN).encode()
    async with served() as it:

        async def slowly():
            yield body[:10]
            await post(it.grant, tool_call("agent_status"))  # by now the token has been checked
            await granted.__aexit__(None, None, None)
            yield body[10:]

        granted = it.server.grant(tools)
        async with http_client(await granted.__aenter__()) as http:
            reply = await http.post(it.grant.url, content=slowly(), headers=JSON)
    assert "dead" in reply.json()["result"]["content"][0]["text"]
    assert tools.calls == []


async def test_the_longest_prompt_fits_in_its_longest_spelling():
    prompt = "\N{SNAKE}" * MAX_PROMPT_CHARS
    body = json.dumps(tool_call("spawn_agent", {"prompt": prompt})).ljust(MAX_REQUEST_BYTES)
    async with served() as it, http_client(it.grant) as http:
        await http.post(it.grant.url, content=body, headers=JSON)
    assert it.tools.calls == [("spawn", {"prompt": prompt})]


async def test_a_request_one_byte_over_the_limit_is_refused_before_its_body_comes():
    async with served() as it:
        head = f"Authorization: Bearer {it.grant.token}\r\nContent-Length: {MAX_REQUEST_BYTES + 1}"
        reply = await exchange(it.grant, head)
    assert reply.startswith("HTTP/1.1 413")
    assert f"{MAX_REQUEST_BYTES:,} bytes" in reply


async def test_a_body_of_undeclared_length_is_refused_at_the_limit_before_it_ends():
    size = MAX_REQUEST_BYTES + 1
    async with served() as it:
        head = f"Authorization: Bearer {it.grant.token}\r\nTransfer-Encoding: chunked"
        reply = await exchange(it.grant, head, f"{size:x}\r\n" + " " * size)
    assert reply.startswith("HTTP/1.1 413")


@pytest.mark.parametrize("body", [b"", b"cancelled", b"[" * 10_000 + b"cancelled", b"\xff"])
async def test_bad_json_is_an_error_of_that_request_alone(body):
    async with served() as it, http_client(it.grant) as http:
        assert (await http.post(it.grant.url, content=body, headers=JSON)).status_code == 400
        assert (await post(it.grant, SPAWN)).status_code == 200


async def test_a_request_that_breaks_its_connection_harms_no_other(caplog):
    async with served(hold=True) as it, anyio.create_task_group() as clients:
        clients.start_soon(post, it.grant, tool_call("wait_agent"))
        await it.tools.waiting.wait()
        await exchange(it.grant, "Upgrade: h2c\r\nHTTP2-Settings: A")
        it.tools.released.set()
    assert it.tools.calls == [("wait", {})]
    assert "connection to the helper server failed" in caplog.text


async def test_a_token_is_in_no_repr_argv_log_or_refusal(caplog):
    caplog.set_level(logging.DEBUG)
    async with served(KeyError("a fault")) as it:
        token = it.grant.token
        replies = [
            await post(it.grant, SPAWN),
            await post(it.grant, SPAWN, {"Origin": "https://example.test"}),
            await post(attrs.evolve(it.grant, token=token + "0"), SPAWN),
            await post(it.grant, {"jsonrpc": "2.0"}),
        ]
        await exchange(it.grant, f"Authorization : Bearer {token}")
        shown = [repr(it.server), repr(it.grant), it.grant.url, *it.grant.bridge, caplog.text]
    assert "a fault" in caplog.text
    assert token not in "".join(shown + [reply.text for reply in replies])
