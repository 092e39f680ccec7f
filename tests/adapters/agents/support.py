"""Driving a dialect by hand, and a real process through `LocalAgents`."""

import json
import os
import sys
import textwrap
import uuid
from contextlib import asynccontextmanager

import anyio
import psutil

from agentvera_core import Access, Job, Source
from agentvera_core.adapters import AgentCli, LocalAgents
from agentvera_core.adapters.agents.plan import Plan
from agentvera_core.effects import Start
from agentvera_core.events import Exited, Started, TurnEnded
from agentvera_core.testing import SCRIPTED

NEW_SESSION = f"{sys.executable} -c 'import os, sys; os.setsid(); os.execvp(\"sh\", sys.argv[1:])'"
NOTE = "sh -c 'echo $$ >> pids; exec sleep 300'"


class Wire:
    """A dialect with the test in the CLI's place."""

    def __init__(self, dialect, folder="/repo", access=Access.WORKSPACE, **plan):
        plan = {"cli": AgentCli("cli", "cli", login="cli login"), **plan}
        self.dialect = dialect(Plan(folder=str(folder), access=access, **plan))
        self.written = []
        self.dialect.open()

    def hear(self, *messages):
        """The events that these messages cause."""
        for message in messages:
            self.dialect.feed(json.dumps(message).encode() + b"\n")
        events = list(self.dialect.events)
        self.dialect.events.clear()
        return events

    @property
    def last(self):
        self.written += map(json.loads, self.dialect.output)
        self.dialect.output.clear()
        return self.written[-1]

    def reply(self, result=None, **error):
        """Answer the dialect's last request."""
        if "request_id" in self.last:
            body = {"subtype": "success", "request_id": self.last["request_id"], "response": result}
            return self.hear({"type": "control_response", "response": body})
        body = {"error": error} if error else {"result": result}
        return self.hear({"id": self.last["id"], **body})


def local_agents(tmp_path, *clis, **options):
    environment = {"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path)}
    return LocalAgents(SCRIPTED, *clis, environment=environment, **options)


def python_cli(source, **fields):
    return AgentCli("mine", [sys.executable, "-c", textwrap.dedent(source)], **fields)


def start_of(folder, agent="scripted", *, access="full", account="", **fields):
    job = Job("Go", source=Source.USER, agent=agent, cwd=folder, access=access, account=account)
    fields = {"run_id": uuid.uuid4().hex, **fields}
    return Start(agent_id="a1", job=job, prompt=job.prompt, folder=str(folder), **fields)


class Talk:
    def __init__(self, process):
        self.process = process
        self.events = process.events()
        self.seen = []

    async def until(self, *kinds):
        """The next event of one of these kinds, or else the exit."""
        async for event in self.events:
            self.seen.append(event)
            if isinstance(event, (*kinds, Exited)):
                return event
        raise AssertionError("The events ended with no Exited.")

    async def turn(self, prompt):
        await self.process.send(prompt)
        return await self.until(TurnEnded)

    def all(self, kind):
        return [event for event in self.seen if isinstance(event, kind)]


@asynccontextmanager
async def launched(agents, start, tools=None):
    """With the first event, `Started` or `Exited`, already in `first`."""
    with anyio.fail_after(60):
        async with agents.launch(start, tools) as process:
            talk = Talk(process)
            talk.first = await talk.until(Started)
            try:
                yield talk
            finally:
                await talk.events.aclose()


async def pids_in(file, count=1):
    while not (file.exists() and len(pids := file.read_text().split()) >= count):  # noqa: ASYNC110
        await anyio.sleep(0.01)
    return [int(pid) for pid in pids]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
