"""The orchestrator on real child processes."""

import os
import signal
import subprocess
import sys
import time

import anyio
import psutil
import pytest

from agentvera_core import Action, Job, JobError, Orchestrator, Settings, State
from agentvera_core.adapters import GitWorkspace, LocalAgents, SqliteStore
from agentvera_core.events import ToolCall
from agentvera_core.runtime import setup_command
from agentvera_core.testing import SCRIPTED, FakeNotifier, ManualClock, script
from tests.recovery.site import is_alive, until
from tests.support.git import make_repo
from tests.support.keepers import start_the_clock_once_made

pytestmark = pytest.mark.anyio


@pytest.fixture
def repo(tmp_path):
    make_repo(tmp_path / "repo")
    return tmp_path / "repo"


@pytest.fixture
def open_fleet(tmp_path):
    def open_fleet(ports=None, **sections):
        process = LocalAgents(SCRIPTED, workspace=GitWorkspace(tmp_path / "worktrees"))
        return Orchestrator(Settings.from_mapping(sections), process=process, **(ports or {}))

    return open_fleet


def scripted(repo, *steps, **fields):
    defaults = {"source": "automation", "agent": "scripted", "cwd": repo, "access": "full"}
    return Job(script(*steps), **defaults | fields)


async def test_looping_agent_climbs_the_whole_ladder(open_fleet, repo):
    async with open_fleet({"notifier": (notifier := FakeNotifier())}) as fleet:
        result = await fleet.wait(await fleet.submit(scripted(repo, {"loop": [{"shell": "ls"}]})))
    assert [(step.action, step.obstacle) for step in result.steps] == [(a, "") for a in Action]
    assert (result.model, len(notifier.alerts)) == (SCRIPTED.models["hard"], 1)


async def test_shell_edits_are_seen_in_the_working_tree_and_their_absence_too(open_fleet, repo):
    clock = ManualClock()
    steps = [{"shell": "echo one >> notes.txt"}, {"sleep": 600}, {"sleep": 600}]
    async with open_fleet({"clock": clock}) as fleet:
        with fleet.updates() as updates:
            agent_id = await fleet.submit(scripted(repo, *steps))
            async for update in updates:
                name = type(update.what).__name__
                if name == "TurnStarted":
                    clock.advance(600)
                elif isinstance(update.what, ToolCall):
                    break
            async for update in updates:
                name = type(update.what).__name__
                if name == "FilesChanged" and update.awake == 600:
                    clock.advance(1200)
                elif name == "Step":
                    break
    assert update.awake == 1800
    assert fleet.agent(agent_id).steps[0].finding.rule == "idle"


async def test_bad_job_gives_one_clear_error_and_changes_nothing(open_fleet, repo, tmp_path):
    store = SqliteStore(tmp_path / "state.db")
    async with open_fleet({"store": store}) as fleet:
        before = await store.load()
        with pytest.raises(JobError, match=r"folder .*nowhere.* does not exist"):
            await fleet.submit(scripted(repo / "nowhere"))
        with pytest.raises(JobError, match="Did you mean 'scripted'"):
            await fleet.submit(scripted(repo, agent="scriptd"))
        assert (fleet.status().agents, await store.load()) == ((), before)


async def test_folder_may_be_typed_with_a_tilde(open_fleet, repo, monkeypatch):
    monkeypatch.setenv("HOME", str(repo.parent))
    async with open_fleet() as fleet:
        result = await fleet.wait(await fleet.submit(scripted("~/repo", {"shell": "touch here"})))
    assert (result.job.cwd, (repo / "here").exists()) == (str(repo), True)


@pytest.mark.parametrize("step", [{"crash": 3}, {"garbage": 100}, {"garbage": 50_000_000}])
async def test_misbehaving_agent_never_costs_its_slot(open_fleet, repo, step):
    async with open_fleet(scheduler={"max_running": 1}) as fleet:
        await fleet.submit(scripted(repo, step))
        sound = await fleet.submit(scripted(repo, {"say": "fine"}))
        assert (await fleet.wait(sound)).text == "fine"


async def test_parallel_team_gets_worktrees_only_in_a_repository(open_fleet, repo, tmp_path):
    (plain := tmp_path / "plain").mkdir()
    write = {"write": "mine.txt", "text": "hi"}
    async with open_fleet() as fleet:
        jobs = [scripted(folder, write, source="parallel_team") for folder in (repo, repo, plain)]
        jobs.append(scripted(plain, write, worktree=True))
        one, two, bare, refused = [await fleet.wait(await fleet.submit(job)) for job in jobs]
    assert one.worktree.changed_files == two.worktree.changed_files == ("mine.txt",)
    assert one.worktree.branch != two.worktree.branch
    assert (bare.worktree, (repo / "mine.txt").exists()) == (None, False)
    assert (refused.state, "git repository" in refused.error) == (State.FAILED, True)


async def test_set_up_prepares_the_worktree_before_the_agent_starts(open_fleet, repo):
    job = scripted(repo, {"shell": "mv made seen"}, worktree=True, setup="echo ready > made")
    async with open_fleet() as fleet:
        result = await fleet.wait(await fleet.submit(job))
    assert await anyio.Path(result.worktree.path, "seen").read_text() == "ready\n"


@pytest.mark.parametrize(("last", "cause"), [("exit 3", "code 3"), ("sleep 600", "took over")])
async def test_set_up_that_fails_or_overruns_leaves_its_output_and_no_process(
    open_fleet, repo, monkeypatch, last, cause
):
    monkeypatch.setattr(setup_command, "SETUP_SECONDS", 0.1 if cause == "took over" else 60)
    start_the_clock_once_made(monkeypatch, began := repo.parent / "began")
    setup = f"sleep 600 & echo $! > pid; echo no such package >&2; touch {began}; {last}"
    async with open_fleet() as fleet:
        job = scripted(repo, {"shell": "touch ran"}, setup=setup)
        result = await fleet.wait(await fleet.submit(job))
        assert not psutil.pid_exists(int((repo / "pid").read_text()))
    assert (result.state, (repo / "ran").exists()) == (State.FAILED, False)
    assert cause in result.error
    assert result.error.endswith("no such package")


HOST = """
import sys, anyio
from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.adapters import LocalAgents
from agentvera_core.testing import SCRIPTED, script

async def main():
    prompt = script({"shell": "setsid sleep 600 & echo $! > pid.tmp; mv pid.tmp pid; sleep 600"})
    async with Orchestrator(Settings(), process=LocalAgents(SCRIPTED)) as fleet:
        await fleet.wait(
            await fleet.submit(Job(prompt, source="automation", agent="scripted", access="full"))
        )

anyio.run(main, backend=sys.argv[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs setsid")
@pytest.mark.parametrize("presses", [1, 2])
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_ctrl_c_leaves_no_process_behind(repo, backend, presses):
    with subprocess.Popen(
        [sys.executable, "-c", HOST, backend],
        cwd=repo,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as host:
        while not (repo / "pid").exists():
            assert host.poll() is None, host.stderr.read()
            time.sleep(0.02)
        family = psutil.Process(host.pid).children(recursive=True)
        assert int((repo / "pid").read_text()) in [process.pid for process in family]
        for _ in range(presses):
            os.killpg(host.pid, signal.SIGINT)
            time.sleep(0.003)
        assert b"KeyboardInterrupt" in host.communicate()[1]
    until(lambda: not any(map(is_alive, family)))


async def test_leaving_the_block_ends_a_running_command(open_fleet, repo):
    async with open_fleet() as fleet:
        await fleet.submit(scripted(repo, {"shell": "echo $$ > p; mv p pid; exec sleep 600"}))
        while not (repo / "pid").exists():  # noqa: ASYNC110
            await anyio.sleep(0.02)
        command = psutil.Process(int((repo / "pid").read_text()))
    assert not command.is_running() or command.status() == psutil.STATUS_ZOMBIE
