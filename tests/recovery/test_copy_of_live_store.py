"""Opening a backup beside the host that made it leaves that host's work alone."""

import sys

import anyio
import pytest

from agentvera_core import State
from agentvera_core.adapters.git import workspace
from agentvera_core.runtime import driver
from tests.adapters.git.end_to_end.host import Host, until
from tests.support.git import make_repo

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

LOOK = """
import anyio, pathlib, sys
from agentvera_core.adapters.agents import recovery
from agentvera_core.adapters.git import workspace
from tests.recovery.test_copy_of_live_store import look_at_copy

recovery._LIVE_HOST_SECONDS = workspace._CLAIM_SECONDS = 0
print(anyio.run(look_at_copy, pathlib.Path(sys.argv[1])))
"""


async def look_at_copy(folder):
    async with Host(folder / "repo", folder / "trees", folder / "copy").open(paused=True) as copy:
        result = await copy.wait("a1")
    assert result.state is State.FAILED
    assert "another host has it" in result.worktree.kept
    return result.error


@pytest.mark.parametrize("in_same_process", [False, True])
async def test_the_live_hosts_job_goes_on(tmp_path, request, monkeypatch, in_same_process):
    monkeypatch.setattr(driver, "_LIVE_HOST_SECONDS", 0)
    monkeypatch.setattr(workspace, "_CLAIM_SECONDS", 0)
    host = Host(make_repo(tmp_path / "repo", {"a.py": "one"}), tmp_path / "trees", tmp_path)
    async with host.open():
        job = await host.submit(
            f"touch {tmp_path}/begun; {host.at_gate}; echo ok > finished", worktree=True
        )
        await until((tmp_path / "begun").exists)
        await host.store.backup(tmp_path / "copy/night.db")
        if in_same_process:
            error = await look_at_copy(tmp_path)
        else:
            command = [sys.executable, "-c", LOOK, tmp_path]
            error = (await anyio.run_process(command, cwd=request.config.rootpath)).stdout.decode()
        assert "may still be running" in error
        host.open_gate()
        assert host.show(await host.done(job), "finished") == "ok"
