"""``quick_workers NAME COUNT``: machines whose agents and worktrees live in memory, and hand in
at once. With them, nearly all the work that a job takes is the fleet's own."""

import os
import sys

import anyio
from temporalio.client import Client

from agentvera_core import Orchestrator, Settings
from agentvera_core.adapters import SqliteStore
from agentvera_core.events import Worktree
from agentvera_core.temporal import Machine, run_worker
from agentvera_core.testing import FakeProcesses


class NoFiles:
    async def fingerprint(self, folder):
        return ""

    async def create_worktree(self, folder, name, *, previous=None, on_planned=None):
        return previous or Worktree(folder, folder, "oto/none", "", folder)

    async def inspect(self, worktree):
        return worktree

    async def release(self, worktree):
        return Worktree(worktree.path, worktree.folder, worktree.branch, "", "", removed=True)


def quick_host(store, **options):
    settings = Settings.from_mapping({"scheduler": {"max_running": 12}})
    agents = FakeProcesses(lambda agent, prompt: agent.finish())
    return Orchestrator(
        settings, process=agents, workspace=NoFiles(), store=SqliteStore(store), **options
    )


async def be_machine(name):
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"], identity=name)
    async with quick_host(f"{name}.db", paused=True) as host:
        await run_worker(client, host, Machine(name, {"app": "app"}, accepts=["full"]))


async def main(name, count):
    async with anyio.create_task_group() as tasks:
        for number in range(int(count)):
            tasks.start_soon(be_machine, f"{name}-{number}")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
