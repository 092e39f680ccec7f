"""Each is refused before anything is sent, so these need no server."""

import codecs
import subprocess
import sys

import pytest
from temporalio.client import Client

from agentvera_core import ConfigError, Job, JobError, Orchestrator, Settings
from agentvera_core.command.worker import read_worker_file
from agentvera_core.temporal import FleetClient, Machine, run_worker
from agentvera_core.temporal.limits import Limits
from agentvera_core.testing import FakeProcesses
from tests.support.git import make_repo

pytestmark = pytest.mark.anyio


@pytest.fixture
async def client():
    return await Client.connect("127.0.0.1:1", lazy=True)  # never connected


def job(prompt="Fix it", **fields):
    return Job(prompt, **{"source": "automation", "agent": "claude", **fields})


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("Fix it", "Expected a Job"),
        (job(source="user"), "background jobs only"),
        (job(after=["first"]), "another machine"),
        (job(worktree=False), "in worktrees"),
        *((job(cwd=cwd), "in the repository") for cwd in ("/srv/app", "a/../../b", "~/app")),
        *((job(key=key), "200 characters") for key in ("k" * 201, "two\nlines")),
        (job("x" * 500_000), "limit is 500,000"),
        (job(f"Use ghp_{'a1B2' * 9}"), "holds a secret"),
        (job(check="deploy --token made-up-token-1234"), "holds a secret"),
        (job(data={"login": "made-up-token-1234"}), "holds a secret"),
    ],
)
async def test_a_job_that_no_fleet_should_have(client, bad, cause, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "made-up-token-1234")
    with pytest.raises(JobError, match=cause):
        await FleetClient(client).submit(bad, repository="app")


async def test_a_path_is_no_repositorys_name(client):
    with pytest.raises(JobError, match="repository takes 1 to 100 letters"):
        await FleetClient(client).submit(job(), repository="~/src/app")


async def test_a_message_with_a_secret(client):
    with pytest.raises(JobError, match="holds a secret"):
        await FleetClient(client).message("nightly", f"Use ghp_{'a1B2' * 9}")


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"scheduler": {"max_running": 6}}, "own scheduler.max_running"),
        ({"scheduler": {"daily_limit": 0}}, "1 to 1,000,000"),
        ({"budget": {"hours": "22:00-07:00"}}, "needs a scheduler.timezone"),
        ({"budget": {"daily_ussd": 5}}, "Did you mean 'daily_usd'"),
        ("budget", "must be a table"),
    ],
)
async def test_limits_that_cannot_be_shared(client, limits, cause):
    with pytest.raises(ConfigError, match=cause):
        await FleetClient(client).configure(limits)


def test_a_fleet_may_start_more_than_one_machine_and_each_keeps_its_own_settings():
    limits = Limits.from_mapping({"scheduler": {"daily_limit": 2000}, "budget": {"job_usd": 5}})
    applied = limits.applied_to(Settings.from_mapping({"scheduler": {"max_running": 6}}))
    assert (limits.daily_limit, applied.scheduler.daily_limit) == (2000, 500)
    assert (applied.scheduler.max_running, applied.budget.job_usd) == (6, 5)


async def test_a_host_that_is_not_paused_or_has_the_fleets_limits(client, tmp_path):
    machine = Machine("one", {"app": make_repo(tmp_path)})
    budget = Settings.from_mapping({"budget": {"daily_usd": 5}})
    for settings, paused, cause in (Settings(), None, "paused=True"), (budget, True, "daily_usd"):
        async with Orchestrator(settings, process=FakeProcesses(), paused=paused) as host:
            with pytest.raises(ConfigError, match=cause):
                await run_worker(client, host, machine)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "at least one name and path"),
        ("[repositories]\napp = 'nowhere'", "top of a git clone"),
        ("[repositories]\napp = 5", "repositories.app must be text"),
        ("[repositories]\napp = 'app'\n[worker]\naccepts = ['worksapce']", "mean 'workspace'"),
        ("[repositories]\napp = 'app'\n[worker]\naccepts = ['push']", "one access level"),
        ("[repositories]\napp = 'app'\n[worker]\nname = 'a/b'", "name takes"),
        ("[repositories]\napp = 'app'\n[worker]\nlost_minutes = 0", "lost_minutes must be"),
        ("[repositories]\napp = 'app'\n[[job]]\nprompt = 'Fix it'", "has no jobs"),
    ],
)
def test_a_bad_workers_file(tmp_path, text, cause):
    make_repo(tmp_path / "app")
    (tmp_path / "worker.toml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        read_worker_file(tmp_path / "worker.toml")


def test_a_workers_file_as_windows_saves_it_has_safe_defaults(tmp_path):
    clone = make_repo(tmp_path / "app")
    (tmp_path / "worker.toml").write_bytes(codecs.BOM_UTF8 + b"[repositories]\r\napp = 'app'\r\n")
    machine = read_worker_file(tmp_path / "worker.toml").machine
    assert machine.repositories == {"app": clone.resolve()}
    assert machine.accepts == ("read-only", "edit", "workspace")


def test_one_host_imports_none_of_this():
    program = """
import sys, agentvera_core.command.night, agentvera_core.command.looking, agentvera_core.testing
from agentvera_core import *
from agentvera_core.adapters import *
assert not [name for name in sys.modules if "temporal" in name]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
