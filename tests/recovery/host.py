"""One life of a real host: ``python -m tests.recovery.host SITE``, as ``orders.json`` says.

It submits the jobs that no earlier life had accepted, works until nothing more can be done or the
file ``leave`` appears, and writes its last status to ``report.json``. It prints a line an update.
"""

import json
import os
import signal
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import attrs

from agentvera_core import Job, Orchestrator, Reason, Settings
from agentvera_core.adapters import AgentCli, GitWorkspace, LocalAgents, SqliteStore
from agentvera_core.testing import SCRIPTED, ManualClock

COMMAND = AgentCli("command", "sh -c {prompt}", protocol="command")


class Host:
    def __init__(self, site):
        self.site = site
        self.orders = json.loads((site / "orders.json").read_text())

    def passing(self, point):
        if point == self.orders.get("die_at"):
            os.kill(os.getpid(), signal.SIGKILL)

    async def live(self):
        clock = ManualClock(time.time()) if self.orders.get("hurry") else None
        async with Orchestrator(
            Settings.from_mapping(self.orders["settings"]),
            process=Agents(self),
            store=Store(self),
            clock=clock,
            listener=lambda update: print(type(update.what).__name__, flush=True),
        ) as fleet:
            for batch in self.orders["batches"]:
                for fields in batch:
                    await self.submit(fleet, Job(**fields))
                while not (is_settled(fleet) or (self.site / "leave").exists()):
                    await anyio.sleep(0.02)
                    if clock:
                        clock.advance(0.2)
        (self.site / "report.json").write_text(json.dumps(attrs.asdict(fleet.status())))

    async def submit(self, fleet, job):
        accepted = self.site / "accepted"
        if job.key in accepted.read_text().split():
            return  # so that a job which the store has lost stays lost
        if not fleet.find(job.key):
            await fleet.submit(job)
        with accepted.open("a") as file:
            file.write(job.key + "\n")
        await anyio.sleep(self.orders.get("seconds_between_jobs", 0))


def is_settled(fleet):
    return all(
        agent.state.ended or any(wait.reason is Reason.DAILY_QUOTA for wait in agent.waits)
        for agent in fleet.status().agents
    )


class Agents(LocalAgents):
    def __init__(self, host):
        workspace = GitWorkspace(host.site / "worktrees")
        super().__init__(SCRIPTED, COMMAND, variables=["HOST_*"], workspace=workspace)
        self._host = host

    @asynccontextmanager
    async def launch(self, start, tools):
        self._host.passing("before the launch")
        async with super().launch(start, tools) as process:
            self._host.passing("after the launch")
            yield process

    async def reap(self, run_id):
        self._host.passing("before the reap")
        if not self._host.orders.get("forget_to_reap"):
            await super().reap(run_id)


class Store(SqliteStore):
    def __init__(self, host):
        super().__init__(host.orders["store"])
        self._host = host

    async def __aenter__(self):
        await super().__aenter__()
        (self._host.site / "open").touch()
        return self

    async def __aexit__(self, *exception):
        (self._host.site / "open").unlink(missing_ok=True)
        await super().__aexit__(*exception)

    async def commit(self, changes):
        news = await super().commit(changes)
        if any(record and "conversation" in record for record in changes.values()):
            self._host.passing("after recording it")
        return news


if __name__ == "__main__":
    host = Host(Path(sys.argv[1]))
    anyio.run(host.live, backend=host.orders.get("backend", "asyncio"))
