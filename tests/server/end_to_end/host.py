"""A host with nothing faked but the model: real processes, real git and the real server."""

import os
import secrets
import shlex
from contextlib import asynccontextmanager

import anyio
import attrs

from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.adapters import AgentCli, GitWorkspace, LocalAgents
from agentvera_core.events import ToolCall
from agentvera_core.server import TOKEN_VARIABLE, URL_VARIABLE, Grant
from agentvera_core.server.wire import REPORT_KEY
from agentvera_core.testing import SCRIPTED, FakeNotifier, script
from tests.server.support import post, tool_call
from tests.support.git import make_repo

PATIENCE = 90
SHELL = AgentCli("shell", "sh", protocol="command")  # its prompt is a shell script
OTHER = attrs.evolve(SCRIPTED, name="other")
BUSY = {"sleep": 600}


def says(text):
    return script({"say": text})


@attrs.frozen
class Reply:
    text: str
    result: str
    helpers: list

    @property
    def helper(self):
        [only] = self.helpers
        return only


@attrs.frozen
class Parent:
    """A running agent. The test makes its tool calls, with the token that it was given."""

    id: str
    grant: Grant

    async def call(self, name, /, **arguments):
        message = tool_call(name, arguments)
        message["params"]["_meta"] = {REPORT_KEY: True}
        result = (await post(self.grant, message)).json()["result"]
        report = result["_meta"][REPORT_KEY]
        return Reply(result["content"][0]["text"], report["result"], report["helpers"])

    async def spawn(self, *steps, **arguments):
        reply = await self.call("spawn_agent", prompt=script(*steps), **arguments)
        assert reply.result == "ok", reply.text
        return reply.helper["id"]

    async def delegate(self, *steps, **arguments):
        return await self.call("wait_agent", ids=[await self.spawn(*steps, **arguments)])

    async def refusal(self, **arguments):
        reply = await self.call("spawn_agent", prompt=says("Unwanted."), **arguments)
        assert reply.result in ("refused", "invalid"), reply.text
        return reply.text


class Gate:
    """Holds an agent at `step` until the test opens it."""

    def __init__(self, folder):
        self._file = folder / f"gate-{secrets.token_hex(4)}"
        self.step = {"shell": f"until [ -e {shlex.quote(str(self._file))} ]; do sleep 0.02; done"}

    def open(self):
        self._file.touch()


class Host:
    def __init__(self, folder):
        self.folder = folder
        self.repo = make_repo(folder / "repo")
        self.worktrees = folder / "worktrees"
        self.notifier = FakeNotifier()
        self.updates = []
        self._updated = None
        self.environment = {"PATH": os.defpath, "HOME": str(folder), "TMPDIR": str(folder)}

    @asynccontextmanager
    async def open(self, *clis, settings=None, **options):
        self.agents = LocalAgents(
            *(SCRIPTED, OTHER, SHELL, *clis),
            environment=self.environment,
            workspace=GitWorkspace(self.worktrees),
        )
        self._updated = anyio.Event()
        with anyio.fail_after(PATIENCE):
            async with Orchestrator(
                Settings.from_mapping(settings or {}),
                process=self.agents,
                notifier=self.notifier,
                listener=self._hear,
                **options,
            ) as self.fleet:
                yield self.fleet

    def _hear(self, update):
        self.updates.append(update)
        self._updated.set()
        self._updated = anyio.Event()

    def seen(self, kind, agent_id=None):
        mine = (update for update in self.updates if agent_id in (None, update.agent_id))
        return [update.what for update in mine if isinstance(update.what, kind)]

    async def until(self, test):
        while not (found := test()):
            await self._updated.wait()
        return found

    async def ended(self, agent_id):
        await self.until(lambda: self.fleet.agent(agent_id).state.ended)
        return self.fleet.agent(agent_id)

    def gate(self):
        return Gate(self.folder)

    def job(self, prompt, **fields):
        defaults = {"source": "automation", "agent": "scripted", "access": "full", "cwd": self.repo}
        return Job(prompt, shared_folder=True, **defaults | fields)

    async def parent(self, *steps, **fields):
        """Launch an agent that gives its identity to the test, then plays `steps` or idles."""
        file = anyio.Path(self.folder / f"identity-{secrets.token_hex(4)}")
        tell = f'echo "${URL_VARIABLE}" "${TOKEN_VARIABLE}" > {shlex.quote(str(file))}'
        prompt = script({"shell": tell}, *steps or [BUSY])
        agent_id = await self.fleet.submit(self.job(prompt, **fields))
        await self.until(lambda: self.seen(ToolCall, agent_id))
        return Parent(agent_id, Grant(*(await file.read_text()).split()))

    @asynccontextmanager
    async def attached(self, **fields):
        async with (
            self.fleet.attach(self.job("The user's terminal", **fields)) as agent,
            self.agents.server.grant(agent.tools) as grant,
        ):
            yield Parent(agent.id, grant)
