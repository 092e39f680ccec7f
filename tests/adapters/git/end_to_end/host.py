"""An orchestrator on default settings, with real processes, git and SQLite."""

from contextlib import asynccontextmanager

import anyio

from agentvera_core import Job, Orchestrator, Settings, State
from agentvera_core.adapters import GitWorkspace, LocalAgents, SqliteStore
from agentvera_core.testing import SCRIPTED, FakeNotifier, script
from tests.support.git import git


async def until(fact):
    with anyio.fail_after(60):
        while not fact():  # noqa: ASYNC110
            await anyio.sleep(0.02)


class Host:
    def __init__(self, repo, root, folder):
        self.repo, self.notifier = repo, FakeNotifier()
        self._root, self._store, self._gate = root, folder / "night.db", folder / "gate"
        self.at_gate = f"until [ -e {self._gate} ]; do sleep 0.05; done"

    def open_gate(self):
        self._gate.touch()

    @asynccontextmanager
    async def open(self, **options):
        agents = LocalAgents(SCRIPTED, workspace=GitWorkspace(self._root))
        self.store = SqliteStore(self._store)
        ports = {"process": agents, "notifier": self.notifier, "store": self.store}
        async with Orchestrator(Settings(), **ports, **options) as self.fleet:
            yield self.fleet

    async def submit(self, *steps, **fields):
        """A step that is text is a shell command."""
        steps = [{"shell": step} if isinstance(step, str) else step for step in steps]
        usual = {"source": "automation", "agent": "scripted", "access": "full", "cwd": self.repo}
        return await self.fleet.submit(Job(script(*steps, {"say": "Done."}), **usual | fields))

    async def done(self, agent_id):
        result = await self.fleet.wait(agent_id)
        assert result.state is State.DONE, (result.error, result.attention)
        return result

    async def run(self, *steps, **fields):
        return await self.done(await self.submit(*steps, **fields))

    def waits(self, agent_id):
        return {wait.reason: wait.detail for wait in self.fleet.agent(agent_id).waits}

    def show(self, result, name):
        """A file as the job's branch has it."""
        return git(self.repo, "show", f"{result.worktree.branch}:{name}")
