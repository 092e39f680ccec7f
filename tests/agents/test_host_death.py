"""Each real CLI stops, and its spending with it, when its host dies in the middle of a command."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio
import psutil
import pytest

from agentvera_core import State
from agentvera_core.adapters import SqliteStore
from tests.agents.bench import EVERY_CLI, until
from tests.recovery.site import is_alive
from tests.support.git import git
from tests.support.keepers import REDIS, keepers_of, kill_together, kill_with_keepers

pytestmark = [pytest.mark.agents, pytest.mark.anyio]

PROMISED_SECONDS = 5
# Claude Code's is empty and writable, and OpenCode's holds its id for the project.
LEFT_BY_ANY_RUN = {".git/config.worktree", ".git/opencode"}
HOST = """
import anyio, json, sys
from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.adapters import LocalAgents, SqliteStore
from tests.agents.bench import OPENCODE_MODELS, allow

async def main(store, fields):
    settings = Settings.from_mapping({"models": {"opencode": OPENCODE_MODELS}})
    options = {"process": LocalAgents(), "store": SqliteStore(store), "approve": allow}
    async with Orchestrator(settings, **options) as fleet:
        await fleet.submit(Job(source="automation", **json.loads(fields)))
        await anyio.sleep_forever()

anyio.run(main, *sys.argv[1:])
"""


@contextmanager
def host_of(bench, job):
    fields = {"prompt": job.prompt, "agent": job.agent, "cwd": job.cwd, "access": job.access}
    command = [sys.executable, "-c", HOST, bench.root / "night.db", json.dumps(fields)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], env=bench.environment) as host:
        try:
            yield host
        finally:
            host.kill()


def name_of(process):
    with suppress(psutil.NoSuchProcess):  # the host and the CLI both run git in the background
        return process.name()
    return ""


def files_of(repo):
    return git(repo, "status", "--short", "--ignored"), (repo / ".git/config.lock").exists()


@pytest.mark.parametrize("cli", EVERY_CLI)
@pytest.mark.parametrize(
    ("access", "number"),
    [("full", signal.SIGKILL), ("workspace", signal.SIGKILL), ("workspace", signal.SIGTERM)],
)
async def test_no_process_or_request_outlives_the_host(bench, cli, access, number):
    if cli == "claude" and os.geteuid() == 0:
        access = "workspace"  # it refuses full access to root
    line = "sleep 317"
    if with_redis := access == "full" and shutil.which("redis-server"):
        line = f"{REDIS}; {line}"
    # An agent that saw its command die would ask for the next step at once.
    job = bench.job(cli, {"shell": line}, {"shell": "true"}, access=access)
    with host_of(bench, job) as host:
        await until(lambda: bench.processes("sleep 317"))
        if with_redis:
            await until(lambda: (bench.repo / "pids").exists())
        family = psutil.Process(host.pid).children(recursive=True)
        assert not with_redis or "redis-server" in map(name_of, family)
        host.send_signal(number)
        with anyio.fail_after(PROMISED_SECONDS):
            await until(lambda: not any(map(is_alive, family)) and not bench.processes())
    assert not bench.results()
    assert files_of(bench.repo) == ("", False)


@pytest.mark.parametrize("keeper_too", [False, True])
async def test_recovery_clears_up_after_claude_killed_with_its_host(bench, monkeypatch, keeper_too):
    monkeypatch.setattr("tempfile.tempdir", bench.environment["TMPDIR"])
    with host_of(bench, bench.job("claude", {"shell": "sleep 317"})) as host:
        (sleeper,) = await until(lambda: bench.processes("sleep 317"))
        ancestors = sleeper.parents()
        # The host may have a second keeper just then, for a reading of usage.
        (keeper,) = set(keepers_of(host.pid)) & set(ancestors)
        claude = ancestors[: ancestors.index(keeper)]
        if keeper_too:
            kill_with_keepers(host.pid, *claude)
        else:
            kill_together(psutil.Process(host.pid), *claude)
    assert (bench.repo / ".bashrc").exists()
    assert list(bench.root.glob("tmp/agentvera-*"))

    async with bench.fleet(store=SqliteStore(bench.root / "night.db"), paused=True):
        await until(lambda: files_of(bench.repo) == ("", False))
    assert not list(bench.root.glob("tmp/agentvera-*"))


@pytest.mark.parametrize("cli", EVERY_CLI)
async def test_recovery_leaves_the_repository_as_it_was_when_the_keeper_died_too(
    bench, monkeypatch, cli
):
    monkeypatch.setattr("tempfile.tempdir", bench.environment["TMPDIR"])

    def files():
        paths = (path.relative_to(bench.repo) for path in bench.repo.rglob("*") if path.is_file())
        return {str(path) for path in paths if path.parts[:2] != (".git", "objects")}

    before = files()
    with host_of(bench, bench.job(cli, {"shell": "sleep 317"})) as host:
        await until(lambda: bench.processes("sleep 317"))
        family = psutil.Process(host.pid).children(recursive=True)
        kill_with_keepers(host.pid)
    async with bench.fleet(store=SqliteStore(bench.root / "night.db"), paused=True) as fleet:
        await until(lambda: fleet.status().agents[0].state is State.QUEUED)
        assert not any(map(is_alive, family))
        assert files() - LEFT_BY_ANY_RUN == before
    assert not list(bench.root.glob("tmp/agentvera-*"))
