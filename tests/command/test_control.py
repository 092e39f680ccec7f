"""The socket: any host can offer it, and only its user can reach it."""

import json
import os
import shlex
import shutil
import socket
import stat
import sys
from functools import partial

import anyio
import pytest
from anyio.to_thread import run_sync

from agentvera_core import AgentveraError, Job, Orchestrator, Settings, events
from agentvera_core.adapters import SqliteStore
from agentvera_core.adapters.agents.sandbox import SandboxProbe
from agentvera_core.control import Host, NoHost, offer_control, read_status, server
from agentvera_core.control.wire import address_of
from agentvera_core.errors import UnknownAgent
from agentvera_core.testing import FakeProcesses, script
from tests.command.support import TRY_THE_HOST, logs, until

pytestmark = pytest.mark.anyio

JOB = Job("Fix it", source="automation", agent="fake", data={"ticket": [7]}, key="fix")


def new_fleet(store=None, play=lambda agent, prompt: None):
    return Orchestrator(Settings(), process=FakeProcesses(play), store=store, approve="later")


def exchange(store, request):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(address_of(store).socket))
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile().read()


async def test_any_host_offers_it_in_one_line_under_any_spelling_of_its_store(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    store, host = tmp_path / "fleet.db", Host(tmp_path / "link/fleet.db")
    asks = events.PermissionAsked("1", name="Bash", input="make deploy")
    fleet = new_fleet(SqliteStore(store), lambda agent, prompt: agent.emit(asks))
    async with fleet, offer_control(fleet, store):
        agent_id = await fleet.submit(JOB)
        [asked] = (await fleet.wait(agent_id)).approvals
        [seen] = (await run_sync(host.status)).agents
        assert (seen.job, seen.approvals) == (fleet.agent(agent_id).job, (asked,))
        answer = partial(host.answer, agent_id, asked.request, allow=True)
        assert (await run_sync(answer), await run_sync(answer)) == (True, False)
        with pytest.raises(UnknownAgent, match="a7"):
            await run_sync(host.message, "a7", "Hello")
        assert await run_sync(host.stop, agent_id) == fleet.agent(agent_id)
        assert read_status(store).agents[0].state == "stopped"
        modes = [stat.S_IMODE(os.lstat(file).st_mode) for file in address_of(store)]
        assert modes == [0o600, 0o600]
    assert not any(map(os.path.lexists, address_of(store)))
    with pytest.raises(NoHost):
        host.status()


async def test_a_request_with_no_key_or_no_sense_changes_nothing_and_ends_nothing(tmp_path):
    fleet = new_fleet()
    async with fleet, offer_control(fleet, tmp_path):
        agent_id = await fleet.submit(JOB)
        key = address_of(tmp_path).key_file.read_text()
        stop = {"key": key, "call": "stop", "arguments": [agent_id]}
        bad = [stop | {"key": ""}, stop | {"call": "pause"}, stop | {"arguments": [[]]}, [], None]
        for line in *(json.dumps(each).encode() for each in bad), b"\xff", b"[" * 100_000:
            assert "error" in json.loads(await run_sync(exchange, tmp_path, line + b"\n"))
        assert await run_sync(exchange, tmp_path, json.dumps(stop).encode()) == ""  # cut short
        assert not (await run_sync(Host(tmp_path).status)).agents[0].state.ended


async def test_a_second_offer_is_refused_and_a_deleted_socket_comes_back(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "_LOOK_SECONDS", 0.01)

    def answers():
        try:
            return Host(tmp_path).process_id() == os.getpid()
        except AgentveraError:
            return False

    fleet = new_fleet()
    async with fleet, offer_control(fleet, tmp_path):
        with pytest.raises(AgentveraError, match="Another host already answers"):
            async with offer_control(fleet, tmp_path):
                pass
        assert await run_sync(answers)
        for file in address_of(tmp_path):
            file.unlink()
            await run_sync(until, answers)


async def test_a_store_is_read_whole_while_its_host_writes_it(tmp_path, anyio_backend):
    async with SqliteStore(tmp_path / "fleet.db") as store, anyio.create_task_group() as tasks:

        async def write():
            for number in range(60):  # enough for its log to be folded in several times
                await store.commit(
                    {key: {"n": number, "bulk": f"{number:2}" * 20_000} for key in "ab"}
                )

        await store.commit({key: {"n": -1} for key in "ab"})
        tasks.start_soon(write)
        while (records := await run_sync(SqliteStore(store.path).peek))["a"]["n"] < 59:
            assert records["a"] == records["b"]


def test_no_confined_command_reaches_the_socket_or_changes_the_jobs_file(desk):
    if not anyio.run(SandboxProbe().bubblewrap, os.environ["PATH"]):
        pytest.skip("needs bubblewrap")
    (desk.folder / "try.py").write_text(TRY_THE_HOST)
    address = address_of(desk.folder / "night.db")

    def job(name, **fields):
        def line(step):
            return shlex.join(
                [sys.executable, "-S", "try.py", f"{name}-{step}", *map(str, address)]
            )

        prompt = script({"shell": line("agent")}, {"write": name, "text": "new"})
        return {"prompt": prompt, "setup": line("setup"), "check": line("check"), **fields}

    confined = {"access": "workspace", "network": True}
    desk.write(
        job("plain", **confined),
        job("wide", **confined, writable=["/tmp"], readable=[str(address.socket.parent)]),
        job("full"),
    )
    desk.run()
    lines = set((desk.folder / "log").read_text().splitlines())
    steps = ("setup", "agent", "check")
    everything = ("ran", "connected", "read-key", "changed-jobs")
    assert lines == {
        *(f"{name}-{step} ran" for name in ("plain", "wide") for step in steps),
        *(f"full-{step} {what}" for step in steps for what in everything),
    }


async def test_a_status_that_json_cannot_hold_does_not_end_the_host(tmp_path):
    def play(agent, prompt):  # as an adapter of the host's own might
        agent.emit(events.PermissionAsked("1", name="Write", input="x", for_person=object()))

    fleet, host = new_fleet(play=play), Host(tmp_path / "fleet")
    async with fleet, offer_control(fleet, tmp_path / "fleet"):
        await fleet.wait(await fleet.submit(JOB))
        with pytest.raises(AgentveraError, match="could not take that request"):
            await run_sync(host.status)
        assert await run_sync(host.process_id) == os.getpid()


def test_saving_the_jobs_file_in_mid_run_is_no_error_of_a_confined_agents(desk):
    if not anyio.run(SandboxProbe().bubblewrap, os.environ["PATH"]):
        pytest.skip("needs bubblewrap")
    desk.write({"prompt": logs("one", {"sleep": 600}), "access": "workspace", "network": True})
    desk.start()
    until(lambda: desk.log)
    shutil.copy("jobs.toml", "saved")
    (desk.folder / "saved").replace("jobs.toml")  # as editors do
    until(lambda: "waits: its process had to be ended" in desk.printed)
    assert "jobs.toml was replaced" in desk.printed
