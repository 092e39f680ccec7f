"""A small `HelperTools`, and the ways to reach a real server."""

import os
from contextlib import asynccontextmanager

import anyio
import attrs
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from agentvera_core import AgentStatus, Job, Source, State
from agentvera_core.helpers import HelperReply
from agentvera_core.server import HelperServer

PATIENCE = 90


def helper(id="h1", state=State.WORKING, **fields):
    job = Job("Fix the parser", source=Source.AUTOMATION, agent="claude")
    return AgentStatus(id=id, job=job, state=state, submitted_at=0, since=0, **fields)


class RecordingTools:
    """Records each call and gives `reply`, or raises it. With `hold`, a wait lasts until then."""

    def __init__(self, reply=None, *, hold=False):
        self.reply = reply or HelperReply("Noted.", (helper(),))
        self.calls = []
        self.hold = hold
        self.waiting = anyio.Event()
        self.released = anyio.Event()
        self.wait_cancelled = anyio.Event()

    def _record(self, operation, keywords):
        self.calls.append((operation, keywords))
        if isinstance(self.reply, Exception):
            raise self.reply
        return self.reply

    async def wait(self, **keywords):
        if self.hold:
            self.waiting.set()
            try:
                await self.released.wait()
            except anyio.get_cancelled_exc_class():
                self.wait_cancelled.set()
                raise
        return self._record("wait", keywords)

    async def spawn(self, **keywords):
        return self._record("spawn", keywords)

    async def status(self, **keywords):
        return self._record("status", keywords)

    async def message(self, **keywords):
        return self._record("message", keywords)

    async def stop(self, **keywords):
        return self._record("stop", keywords)


@attrs.frozen
class Served:
    server: HelperServer
    grant: object
    tools: RecordingTools

    @property
    def env(self):
        return self.server.environment({"PATH": os.defpath}, self.grant)


@asynccontextmanager
async def served(reply=None, *, hold=False, patience=PATIENCE):
    tools = RecordingTools(reply, hold=hold)
    with anyio.fail_after(patience):
        async with HelperServer() as server, server.grant(tools) as grant:
            yield Served(server, grant, tools)


def http_client(grant):
    headers = {
        "Authorization": f"Bearer {grant.token}",
        "Accept": "application/json, text/event-stream",
    }
    # The server speaks plain HTTP, and loading certificates is slow.
    return httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=PATIENCE)


@asynccontextmanager
async def over_http(grant, mode="auto"):
    """The official SDK's client."""
    async with (
        http_client(grant) as http,
        Client(streamable_http_client(grant.url, http_client=http), mode=mode) as client,
    ):
        yield client


def over_bridge(grant, mode="auto"):
    command, *args = grant.bridge
    return Client(StdioServerParameters(command=command, args=args, env=grant.variables), mode=mode)


def tool_call(name, arguments=None, id=1):
    params = {"name": name, "arguments": arguments or {}}
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}


async def post(grant, message, headers=None):
    async with http_client(grant) as http:
        return await http.post(grant.url, json=message, headers=headers)


async def command(env, *args, stdin=None, cwd=None):
    done = await anyio.run_process(
        ["agentvera-agents", *args], env=env, input=stdin, cwd=cwd, check=False
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


EVERY_CALL = [
    ("spawn_agent", "spawn", {"prompt": "Fix it", "name": "fix", "worktree": True}),
    ("wait_agent", "wait", {"ids": ["h1"], "timeout": 5}),
    ("agent_status", "status", {}),
    ("message_agent", "message", {"id": "h1", "text": "Hurry", "interrupt": True}),
    ("stop_agent", "stop", {"id": "h1"}),
]
