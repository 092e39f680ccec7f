"""A host with N agents. At a line on stdin it gives them the tools; at the end of stdin it ends."""

import json
import sys
from contextlib import AsyncExitStack

import anyio
import anyio.to_thread

from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.server import HelperServer
from agentvera_core.testing import FakeProcesses


async def main(count: int) -> None:
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        fleet = await enter(Orchestrator(Settings(), process=FakeProcesses()))
        job = Job("A terminal", source="user", agent="claude")
        agents = [await enter(fleet.attach(job)) for _ in range(count)]
        print("ready", flush=True)
        await anyio.to_thread.run_sync(sys.stdin.readline)
        server = await enter(HelperServer())
        grants = [await enter(server.grant(agent.tools)) for agent in agents]
        print(json.dumps([server.environment({}, grant) for grant in grants]), flush=True)
        await anyio.to_thread.run_sync(sys.stdin.read)


if __name__ == "__main__":
    anyio.run(main, int(sys.argv[1]))
