"""The store's file under a real orchestrator: on a full disk, and with secrets about."""

import os
import shutil
from pathlib import Path

import anyio
import pytest

from agentvera_core import Job, Orchestrator, Settings, State
from agentvera_core.adapters import GitWorkspace, LocalAgents, SqliteStore
from agentvera_core.errors import StoreError
from agentvera_core.testing import SCRIPTED, script
from tests.recovery.namespaces import OWN_MOUNTS, call_under, skip_without
from tests.support.git import make_repo


def open_fleet(folder, store, accounts=None, **options):
    process = LocalAgents(
        SCRIPTED,
        accounts=accounts,
        environment={"PATH": os.environ["PATH"], "TMPDIR": str(folder)},
        workspace=GitWorkspace(folder / "worktrees"),
    )
    return Orchestrator(Settings(), process=process, store=SqliteStore(store), **options)


def job_in(folder, *steps, **fields):
    usual = {"source": "automation", "agent": "scripted", "cwd": folder, "access": "full"}
    return Job(script(*steps), **usual | fields)


def fill(disk):
    with pytest.raises(OSError, match="No space left"):
        (disk / "ballast").write_bytes(bytes(4 << 20))


async def overfill(folder):
    disk, ran = folder / "disk", folder / "ran"

    def job(name, **fields):
        return job_in(folder, {"shell": f"echo {name} >> ran"}, key=name, **fields)

    async with open_fleet(folder, disk / "fleet.db", paused=True) as fleet:
        accepted = [await fleet.submit(job(f"early{n}")) for n in range(5)]
        fill(disk)
        for refused in (job("queued"), job("urgent", source="user")):
            with pytest.raises(StoreError, match=r"fleet\.db could not be written.*full"):
                await fleet.submit(refused)
        with pytest.raises(StoreError, match="holds for now"):
            await fleet.resume()
        await anyio.sleep(0.5)
        assert not ran.exists(), "A job started with no record of it."
        assert [agent.id for agent in fleet.status().agents] == accepted
        crashed = shutil.copytree(disk, folder / "as a crash would leave it")

        (disk / "ballast").unlink()
        for agent_id in (*accepted, await fleet.submit(job("late"))):
            assert (await fleet.wait(agent_id)).state is State.DONE
        assert fleet.status().started_today == 6
    assert sorted(ran.read_text().split()) == [*(f"early{n}" for n in range(5)), "late"]

    async with open_fleet(folder, crashed / "fleet.db", paused=True) as fleet:
        assert [agent.id for agent in fleet.status().agents] == accepted


async def close_and_reopen_full(folder):
    disk = folder / "disk"
    async with open_fleet(folder, disk / "fleet.db", paused=True) as fleet:
        agent_id = await fleet.submit(job_in(folder, {"say": "Kept."}))
        fill(disk)
        with pytest.raises(StoreError):
            await fleet.submit(job_in(folder, {"say": "Refused."}))
    async with open_fleet(folder, disk / "fleet.db", paused=False) as fleet:
        assert [agent.id for agent in fleet.status().agents] == [agent_id]
        (disk / "ballast").unlink()
        assert (await fleet.wait(agent_id)).text == "Kept."


def play(story, folder, backend):
    anyio.run(globals()[story], Path(folder), backend=backend)


@pytest.mark.parametrize(
    ("story", "backend"), [("overfill", "asyncio"), ("close_and_reopen_full", "trio")]
)
@pytest.mark.usefixtures("far_from_midnight")
def test_a_full_disk_fails_the_submit_and_loses_nothing_accepted(tmp_path, story, backend):
    (disk := tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"'
    skip_without(*(small_disk := (*OWN_MOUNTS, "sh", "-c", mount, disk)))
    call_under(small_disk, play, story, tmp_path, backend)


@pytest.mark.anyio
async def test_no_token_and_no_account_secret_reaches_the_file(tmp_path):
    repo, state = make_repo(tmp_path / "repo"), tmp_path / "state"
    tell = {"shell": f'echo "$AGENTVERA_TOKEN" "$API_KEY" >> {tmp_path}/seen'}
    spawn = {"helper": "spawn_agent", "args": {"prompt": script(tell), "worktree": True}}
    steps = tell, spawn, {"helper": "wait_agent"}, {"say": "All done."}
    accounts = {"work": {"API_KEY": "made-up-account-key"}}

    def everything_written():
        return b"".join(file.read_bytes() for file in state.iterdir())

    async with open_fleet(tmp_path, state / "fleet.db", accounts) as fleet:
        result = await fleet.wait(await fleet.submit(job_in(repo, *steps, account="work")))
        written = everything_written()  # the log still has every version of every record
    written += everything_written()

    token, key, helpers_key = (tmp_path / "seen").read_bytes().split()
    assert (len(token), key, helpers_key) == (64, b"made-up-account-key", key)
    assert result.helpers[0].handed_in
    assert b"All done." in written
    assert token not in written
    assert key not in written
