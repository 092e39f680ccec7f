"""How the files beside this one were made. They stand for users' stores: never make them again.

A real orchestrator wrote ``fleet.db``, with played agents, and was cut off with one still running.
"""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import attrs

from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.adapters import SqliteStore
from agentvera_core.errors import AgentError, DeliveryError
from agentvera_core.events import Said, ToolCall, TurnEnded, Worktree
from agentvera_core.testing import FakeNotifier, FakeProcesses, ManualClock
from tests.recovery.saved_fields import saved_fields

HERE = Path(__file__).parent
BEGAN = 1_800_000_000.0


class Store(SqliteStore):
    is_cut_off = False

    async def commit(self, changes):
        if not self.is_cut_off:
            await super().commit(changes)


class Processes(FakeProcesses):
    @asynccontextmanager
    async def launch(self, start, tools):
        if start.job.agent == "codex":
            raise AgentError("codex could not be started.")
        async with super().launch(attrs.evolve(start, run_id=f"talk-{start.agent_id}"), tools) as a:
            yield a


class Workspace:
    async def fingerprint(self, folder):
        return "unchanged"

    async def create_worktree(self, folder, name, *, previous=None, on_planned=None):
        path = "/worktrees/shop-tests"
        return Worktree(path, path, "oto/tests", "0" * 40, "/shop/.git", lacks=("draft.py",))

    async def inspect(self, worktree):
        return attrs.evolve(worktree, changed_files=("test_cart.py",))

    async def release(self, worktree):
        return attrs.evolve(await self.inspect(worktree), kept="its branch has commits")


async def play(fleet, processes, clock):
    async def settle(seconds=0):
        clock.advance(seconds)
        await anyio.sleep(0.3)

    async def submit(key, prompt, **fields):
        usual = {"source": "automation", "agent": "claude", "cwd": "/shop", "key": key}
        agent_id = await fleet.submit(Job(prompt, **usual | fields))
        await settle()
        return processes.agents.get(agent_id)

    async def loop(agent, times):
        for _ in range(times):
            agent.emit(*[ToolCall("shell", "Bash", "pytest -x", "1 failed", True)] * 5)
            await settle()

    parent = await submit("finished", "Add a cart", title="Café cart", data={"pull": 41})
    [helper] = (await parent.tools.spawn("Write its tests", name="Tests", worktree=True)).helpers
    await settle()
    processes.agents[helper.id].finish("Three tests.")
    await parent.tools.wait()
    parent.finish("The cart is in.")

    limited = await submit("limited", "Merge the cart", source="merge_queue", account="spent")
    limited.emit(Said("Merging."), TurnEnded("limit", error="Spent.", resets_at=BEGAN + 9000))
    await fleet.report_usage("busy", 90, resets_at=BEGAN + 7200)
    await submit("queued", "Fix a typo", account="busy", model="haiku", access="edit")
    await fleet.message(fleet.find("queued").id, "And the one in the footer.")

    await loop(await submit("stuck", "Update the cart page", supervisor={"error_calls": 9}), 3)
    await settle(1801)
    await loop(await submit("escalated", "Update the order page"), 2)
    for key in ("outage1", "outage2", "outage3"):
        await submit(key, "Review the cart", agent="codex")
    await fleet.pause()


async def main():
    clock, processes, store = ManualClock(BEGAN), Processes(), Store(HERE / "fleet.db")
    assert not store.path.exists(), __doc__
    held = FakeNotifier(failures=[DeliveryError("Too many requests.", retry_after=3600)])
    settings = Settings.from_mapping({"scheduler": {"timezone": "UTC"}})
    async with Orchestrator(
        settings, process=processes, store=store, clock=clock, notifier=held, workspace=Workspace()
    ) as fleet:
        await play(fleet, processes, clock)
        store.is_cut_off = True
    (HERE / "fleet.db-lock").unlink()
    lines = (f"{json.dumps(path)}: {json.dumps(value)}" for path, value in saved_fields().items())
    (HERE / "fields.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    anyio.run(main)
