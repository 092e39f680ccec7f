"""Events that skip the reader's task still come once each, in order, and through every wrapper."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.adapters import LocalAgents
from agentvera_core.events import Said, Started, ToolCall, ToolStarted, TurnEnded
from agentvera_core.testing import SCRIPTED, script
from agentvera_core.updates import PortFailed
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


async def test_the_helper_token_is_masked_behind_a_wrapper_with_secrets_of_its_own(tmp_path):
    tokens, heard = [], []

    class Wrapped:
        secrets = ("made-up-secret",)

        def __init__(self, process):
            self.events, self.send = process.events, process.send

    class Wrapping(LocalAgents):
        @asynccontextmanager
        async def launch(self, start, tools):
            async with super().launch(start, tools) as process:
                tokens.extend(process.secrets)
                (tmp_path / "note").write_text(f"It is {tokens[0]}.")
                yield Wrapped(process)

    async with Orchestrator(Settings(), process=Wrapping(SCRIPTED), listener=heard.append) as fleet:
        work = script({"shell": "cat note"}, {"say": "Done."})
        job = Job(work, source="automation", agent="scripted", cwd=tmp_path, access="full")
        await fleet.wait(await fleet.submit(job))

    assert "It is ***." in repr(heard)
    assert tokens[0] not in repr(heard)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_listener_that_raises_a_cancellation_is_dropped_like_any_other(tmp_path):
    def listener(update):
        if isinstance(update.what, ToolCall):
            raise asyncio.CancelledError

    async with Orchestrator(Settings(), process=local_agents(tmp_path), listener=listener) as fleet:
        with fleet.updates() as updates:
            job = Job(WORK, source="automation", agent="scripted", cwd=tmp_path, access="full")
            assert (await fleet.wait(await fleet.submit(job))).text == "All."

            async for update in updates:
                if isinstance(update.what, PortFailed):
                    break
            assert "listener" in update.what.doing
