"""Events that skip the reader's task still come once each, in order, and through every wrapper."""

from contextlib import asynccontextmanager

import pytest

from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.adapters import LocalAgents
from agentvera_core.events import Said, Started, ToolCall, ToolStarted, TurnEnded
from agentvera_core.testing import SCRIPTED, script
from tests.adapters.agents.support import local_agents, start_of

pytestmark = pytest.mark.anyio

WORK = script({"shell": "echo one"}, {"say": "Half."}, {"shell": "echo two"}, {"say": "All."})


async def heard_with(agents, folder, kinds):
    """The kind of each event up to the turn's end, and of those that were taken at once."""
    heard, taken = [], []

    def at_once(event):
        if isinstance(event, kinds):
            heard.append(type(event))
            taken.append(type(event))
        return isinstance(event, kinds)

    async with agents.launch(start_of(folder), None) as process:
        events = process.events(at_once=at_once)
        async for event in events:
            heard.append(type(event))
            if isinstance(event, Started):
                await process.send(WORK)
            if isinstance(event, TurnEnded):
                break
        await events.aclose()
    return heard, taken


async def test_the_order_is_the_same_whichever_are_taken(tmp_path):
    async with local_agents(tmp_path) as agents:
        plain, _ = await heard_with(agents, tmp_path, ())
        mixed, taken = await heard_with(agents, tmp_path, (ToolStarted, ToolCall))

    assert mixed == plain
    assert plain.count(ToolCall) == 2
    assert ToolCall in taken


async def test_a_hosts_wrapper_sees_every_event(tmp_path):
    seen = []

    class Watched:
        def __init__(self, process):
            self._process = process

        def __getattr__(self, name):
            return getattr(self._process, name)

        async def events(self, **options):
            async for event in self._process.events(**options):
                seen.append(type(event))
                yield event

    class Watching(LocalAgents):
        @asynccontextmanager
        async def launch(self, start, tools):
            async with super().launch(start, tools) as process:
                yield Watched(process)

    async with Orchestrator(Settings(), process=Watching(SCRIPTED)) as fleet:
        job = Job(WORK, source="automation", agent="scripted", cwd=tmp_path, access="full")
        assert (await fleet.wait(await fleet.submit(job))).text == "All."

    assert (seen.count(ToolCall), seen.count(Said)) == (2, 2)
