"""A new host runs one job in the folder given, and prints the longest that its loop was held."""

import sys
import time

import anyio

from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.adapters import AgentCli, LocalAgents, SqliteStore

PAUSE = 0.005


async def main(folder: str) -> None:
    waits = []

    async def watch() -> None:
        while True:
            began = time.perf_counter()
            await anyio.sleep(PAUSE)
            waits.append(time.perf_counter() - began - PAUSE)

    agents = LocalAgents(AgentCli("shell", ["sh", "-c", "{prompt}"], protocol="command"))
    job = Job(
        "agentvera-agents status", source="automation", agent="shell", access="full", cwd=folder
    )
    async with (
        Orchestrator(Settings(), process=agents, store=SqliteStore(f"{folder}/night.db")) as fleet,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(watch)
        result = await fleet.wait(await fleet.submit(job))
        tasks.cancel_scope.cancel()
    print(max(waits), result.text)


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
