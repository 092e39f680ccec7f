"""A store and a recording in the folder where real agents work, on default settings."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import anyio
import psutil
import pytest

from agentvera_core import Job, Orchestrator, Settings, State
from agentvera_core.adapters import GitWorkspace, LocalAgents, SqliteStore
from agentvera_core.errors import StoreLost
from agentvera_core.recording import Recorder, read_recording
from agentvera_core.testing import SCRIPTED, FakeNotifier, script
from agentvera_core.updates import Submitted
from tests.adapters.sqlite.support import held_by_the_first_release, host
from tests.support.git import git, make_repo

pytestmark = pytest.mark.anyio


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.chdir(make_repo(tmp_path / "repo"))
    return Path.cwd()


def open_fleet(store="night.db", **options):
    agents = LocalAgents(SCRIPTED, workspace=GitWorkspace(Path.cwd().with_name("worktrees")))
    return Orchestrator(Settings(), process=agents, store=SqliteStore(store), **options)


def job(*steps, **fields):
    return Job(script(*steps), source="automation", agent="scripted", access="full", **fields)


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await anyio.sleep(0.01)


async def keys_in(store):
    async with open_fleet(store, paused=True) as fleet:
        return [agent.job.key for agent in fleet.status().agents]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("command", "deletes_them"),
    [
        ("git add -A && git commit -m Work && git clean -fd && git stash -u", False),
        ("git clean -fdx", True),
        ("git stash --all", True),
        ("rm -rf ./night.*", True),
    ],
)
async def test_an_agent_that_tidies_up_loses_nothing(anyio_backend, repo, command, deletes_them):
    notifier = FakeNotifier()
    with Recorder("night.jsonl") as recorder:
        async with open_fleet(notifier=notifier, listener=lambda u: recorder(u)) as fleet:
            tidy = job({"shell": f"touch work; {command}"}, {"say": "Tidy."}, key="tidy")
            assert (await fleet.wait(await fleet.submit(tidy))).state is State.DONE
            await fleet.pause()
            await fleet.submit(job({"say": "Later."}, key="later"))
    assert await keys_in("night.db") == ["tidy", "later"]
    recorded = (update.what for update in read_recording("night.jsonl"))
    assert [what.job.key for what in recorded if isinstance(what, Submitted)] == ["tidy", "later"]
    assert any(str(repo / "night.db") in alert.body for alert in notifier.alerts) == deletes_them
    assert "night" not in git(repo, "ls-files")


async def test_a_quiet_host_writes_its_store_again_and_keeps_a_second_out(repo):
    notifier, store = FakeNotifier(), repo / "night.db"
    async with open_fleet(notifier=notifier) as fleet:
        await fleet.submit(job({"shell": "touch begun; sleep 600"}, key="long"))
        await until((repo / "begun").exists)
        git(repo, "clean", "-fdx")
        await until(lambda: notifier.alerts)
        assert f"{store} was deleted while it was open" in notifier.alerts[0].body
        with host(store, "pass") as second:
            assert "another orchestrator" in second.stdout.read()
    assert await keys_in(store) == ["long"]


async def test_a_host_whose_store_was_taken_ends_its_agents_and_stops(repo):
    notifier = FakeNotifier()

    async def run_until_it_is_taken():
        async with open_fleet(notifier=notifier) as fleet:
            await fleet.submit(job({"shell": "echo $$ > begun; exec sleep 600"}, key="long"))
            await until(lambda: (repo / "begun").exists() and (repo / "begun").read_text())
            # In one step, or the host could take a deleted lock back first.
            stack.enter_context(held_by_the_first_release(repo / "other.db"))
            (repo / "other.db-lock").replace(repo / "night.db-lock")
            await anyio.sleep_forever()

    with ExitStack() as stack, pytest.raises(StoreLost, match="another program now has it open"):
        await run_until_it_is_taken()
    assert not psutil.pid_exists(int((repo / "begun").read_text()))
    assert "night.db-rescued-1" in notifier.alerts[-1].body
    assert await keys_in("night.db-rescued-1") == ["long"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("has_git", [True, False])
async def test_their_growth_is_not_a_looping_agents_progress(anyio_backend, repo, has_git):
    if not has_git:
        shutil.rmtree(repo / ".git")
    loop = {"loop": [{"shell": "echo pending"}, {"sleep": 0.2}], "times": 40, "until": "message"}
    with Recorder("night.jsonl") as recorder:
        async with open_fleet(listener=lambda update: recorder(update)) as fleet:
            agent_id = await fleet.submit(job(loop, {"shell": "touch work"}, {"say": "Done."}))
            assert (await fleet.wait(agent_id)).steps
