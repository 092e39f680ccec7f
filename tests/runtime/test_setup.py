"""`Job.setup`, and what a helper inherits. Real commands are in test_processes.py."""

import shutil
from pathlib import Path

import anyio
import attrs
import pytest
from anyio import wait_all_tasks_blocked as settled

from agentvera_core import JobError, Orchestrator, Settings, State
from agentvera_core.errors import AgentError
from agentvera_core.events import SettingUp, Started, Worktree
from agentvera_core.ports import CommandResult, ProcessPort
from agentvera_core.runtime import services, setup_command
from agentvera_core.testing import FakeProcesses, MemoryStore
from tests.support.scenario import job

pytestmark = pytest.mark.anyio


def echo(agent, prompt):
    agent.finish(prompt)


@attrs.define
class Folders:
    """A workspace whose worktrees are plain folders."""

    root: Path
    removes: bool = False
    made: int = 0

    async def fingerprint(self, folder):
        return ""

    async def create_worktree(self, folder, name, *, previous, **_):
        self.made += previous is None
        path = str(self.root / str(self.made))
        worktree = previous or Worktree(path, path, "oto/x", "abc123", "/repo/.git")
        await anyio.Path(worktree.path).mkdir(exist_ok=True)
        return attrs.evolve(worktree, removed=False)

    async def release(self, worktree):
        return attrs.evolve(worktree, removed=self.removes)


class NeverEnding(FakeProcesses):
    def __init__(self):
        super().__init__(echo)
        self.began = anyio.Event()

    async def run_command(self, start, command, **_):
        self.run_id = start.run_id
        self.began.set()
        await anyio.sleep_forever()


async def test_set_up_runs_in_the_jobs_folder_with_the_network_before_the_launch(tmp_path):
    class Checking(FakeProcesses):
        async def run_command(self, start, command, *, network, seconds):
            assert (network, seconds, self.agents) == (True, 1800, {})
            return await super().run_command(start, command, network=network)

    process, seen = Checking(echo), []
    async with Orchestrator(Settings(), process=process, listener=seen.append) as fleet:
        agent_id = (await fleet.wait(await fleet.submit(job(cwd=tmp_path, setup="uv sync")))).id
        await fleet.message(agent_id, "More")
        assert (await fleet.wait(agent_id)).text == "More"
    assert process.commands == [(str(tmp_path), "uv sync")]
    steps = [update.what for update in seen if isinstance(update.what, SettingUp | Started)]
    assert (steps[0], len(steps)) == (SettingUp(1800), 3)


@pytest.mark.parametrize(("fate", "times"), [("kept", 1), ("removed", 2), ("deleted by hand", 2)])
async def test_set_up_runs_once_for_each_time_that_a_worktree_is_made(tmp_path, fate, times):
    process, workspace = FakeProcesses(echo), Folders(tmp_path, removes=fate == "removed")
    ports = {"process": process, "workspace": workspace, "store": MemoryStore()}
    async with Orchestrator(Settings(), **ports) as fleet:
        first = await fleet.wait(await fleet.submit(job(worktree=True, setup="uv sync")))
    if fate == "deleted by hand":
        shutil.rmtree(first.worktree.path)
    async with Orchestrator(Settings(), **ports) as fleet:
        await fleet.message(first.id, "More")
        assert (await fleet.wait(first.id)).text == "More"
    assert process.commands == [(first.worktree.path, "uv sync")] * times


@pytest.mark.parametrize("worktree", [False, True])
@pytest.mark.parametrize("end", ["close", "crash", "stop"])
async def test_set_up_that_was_cut_short_is_ended_and_runs_again(tmp_path, end, worktree):
    first, second = NeverEnding(), FakeProcesses(echo)
    store, crashed, workspace = MemoryStore(), MemoryStore(), Folders(tmp_path)
    async with Orchestrator(Settings(), process=first, store=store, workspace=workspace) as fleet:
        agent_id = await fleet.submit(job(worktree=worktree, setup="uv sync"))
        await first.began.wait()
        await crashed.commit(await store.load())
        if end == "stop":
            await fleet.stop(agent_id)
    store = crashed if end == "crash" else store
    async with Orchestrator(Settings(), process=second, store=store, workspace=workspace) as fleet:
        if end == "stop":
            await fleet.message(agent_id, "Go on after all")
        assert (await fleet.wait(agent_id)).state is State.DONE
    assert (second if end == "crash" else first).reaped == [first.run_id]
    assert (len(second.commands), first.agents) == (1, {})


@pytest.mark.parametrize(
    ("code", "cause"), [(2, "code 2"), (-9, "code -9"), (None, "over 30 minutes")]
)
async def test_failed_set_up_fails_the_job_with_the_end_of_its_output(code, cause):
    process = FakeProcesses(echo)
    process.command_results["uv sync"] = CommandResult(code, "noise\n" * 5000 + "no such package")
    async with Orchestrator(Settings(), process=process) as fleet:
        result = await fleet.wait(await fleet.submit(job(setup="uv sync")))
        assert fleet.status().started_today == 0
    assert (result.state, process.agents, len(process.commands)) == (State.FAILED, {}, 1)
    assert cause in result.error
    assert result.error.endswith("no such package")
    assert len(result.error) < 3000


async def test_port_that_raises_or_overruns_fails_the_job_and_is_reaped(monkeypatch):
    class Raising(FakeProcesses):
        async def run_command(self, start, command, **_):
            raise AgentError("There is no shell.")

    monkeypatch.setattr(setup_command, "SETUP_SECONDS", 0.01)
    monkeypatch.setattr(services, "_COMMAND_GRACE_SECONDS", 0)
    for process, cause in ((Raising(), "no shell"), (NeverEnding(), "no answer")):
        async with Orchestrator(Settings(), process=process) as fleet:
            result = await fleet.wait(await fleet.submit(job(setup="uv sync")))
        assert (result.state, cause in result.error) == (State.FAILED, True)
        assert (process.agents, len(process.reaped)) == ({}, 1)


async def test_set_up_is_refused_at_submit_by_a_port_that_runs_no_commands():
    class Subclass(ProcessPort):
        launch = None

    class OnlyShaped:
        workspace, launch, check = None, None, FakeProcesses().check

    for process in (Subclass(), OnlyShaped()):
        async with Orchestrator(Settings(), process=process) as fleet:
            with pytest.raises(JobError, match="cannot run commands"):
                await fleet.submit(job(setup="uv sync"))
            assert fleet.status().agents == ()


async def test_only_a_helper_with_its_own_worktree_is_set_up(tmp_path):
    process = FakeProcesses(lambda agent, _: agent.start.parent_id and agent.finish())
    async with Orchestrator(Settings(), process=process, workspace=Folders(tmp_path)) as fleet:
        parent = await fleet.submit(job(cwd=tmp_path, setup="uv sync"))
        await settled()
        for worktree in (False, True):
            reply = await process.agents[parent].tools.spawn("Help", worktree=worktree)
            assert (await fleet.wait(reply.helpers[0].id)).state is State.DONE
    assert process.commands == [(str(tmp_path), "uv sync"), (str(tmp_path / "1"), "uv sync")]


async def test_grants_are_made_absolute_and_helpers_get_no_more_than_they(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.chdir(tmp_path)
    process, cache = FakeProcesses(), str(tmp_path / "cache")
    async with Orchestrator(Settings(), process=process) as fleet:
        parent = await fleet.submit(job(readable="~/data", writable="cache", trust_project=True))
        await settled()
        for access in (None, "read-only"):
            await process.agents[parent].tools.spawn("Help", access=access)
        await settled()
    jobs = [agent.start.job for _, agent in sorted(process.agents.items())]
    assert [(each.readable, each.writable, each.trust_project) for each in jobs] == [
        (("/home/me/data",), (cache,), True),
        (("/home/me/data",), (cache,), True),
        (("/home/me/data", cache), (), True),
    ]
