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
# In order. Any of them can be `die_at`; so can the class of any update.
CHECK_STEPS = (
    "Check",
    "before the closing commit",
    "after the closing commit",
    "before the check",
    "during the check",
    "after the check",
    "after undoing its changes",
    "Checked",
    "after recording its result",
)


class Host:
    def __init__(self, site):
        self.site = site
        self.orders = json.loads((site / "orders.json").read_text())
        self.has_checked = False

    def hear(self, update):
        print(kind := type(update.what).__name__, flush=True)
        self.has_checked |= kind == "Checked"
        self.passing(kind)

    def passing(self, point):
        if point == self.orders.get("die_at"):
            os.kill(os.getpid(), signal.SIGKILL)

    async def live(self):
        (self.site / "begun").touch()
        clock = ManualClock(time.time()) if self.orders.get("hurry") else None
        async with Orchestrator(
            Settings.from_mapping(self.orders["settings"]),
            process=Agents(self),
            store=Store(self),
            clock=clock,
            listener=self.hear,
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


class Worktrees(GitWorkspace):
    def __init__(self, host):
        super().__init__(host.site / "worktrees")
        self._host = host

    async def commit(self, worktree, message):
        self._host.passing("before the closing commit")
        worktree = await super().commit(worktree, message)
        self._host.passing("after the closing commit")
        return worktree

    async def after_check(self, worktree):
        await super().after_check(worktree)
        self._host.passing("after undoing its changes")


class Agents(LocalAgents):
    def __init__(self, host):
        super().__init__(SCRIPTED, COMMAND, variables=["HOST_*"], workspace=Worktrees(host))
        self._host = host

    async def run_command(self, start, command, **options):
        if command != start.job.check:
            return await super().run_command(start, command, **options)
        self._host.passing("before the check")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch_for_check)
            result = await super().run_command(start, command, **options)
            tasks.cancel_scope.cancel()
        self._host.passing("during the check")  # if it was too quick to be seen
        self._host.passing("after the check")
        return result

    async def _watch_for_check(self):
        log = anyio.Path(self._host.site / "checks")
        before = await log.read_text()
        while await log.read_text() == before:  # noqa: ASYNC110 (another process writes it)
            await anyio.sleep(0.005)
        self._host.passing("during the check")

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

    async def load(self):
        records = await super().load()
        if not self._host.orders.get("trust_claims"):
            return records
        trusted = {"check_due": False, "checked": True, "handed_in": True}
        return {key: {**r, **trusted} if r.get("check_due") else r for key, r in records.items()}

    async def commit(self, changes):
        has_result = self._host.has_checked
        news = await super().commit(changes)
        if has_result:
            self._host.passing("after recording its result")
        if any(record and "conversation" in record for record in changes.values()):
            self._host.passing("after recording it")
        return news


if __name__ == "__main__":
    host = Host(Path(sys.argv[1]))
    anyio.run(host.live, backend=host.orders.get("backend", "asyncio"))
