"""The web host, behind a real server."""

import json
import socket
import subprocess
import sys

import anyio
import httpx2
import psutil
import pytest
import uvicorn

from agentvera_core import Orchestrator, Settings
from agentvera_core.events import PermissionAsked
from agentvera_core.testing import FakeProcesses
from examples.web_host import web_app
from tests.adapters.notify.support import until
from tests.support.manual import ROOT

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

EXAMPLE = ROOT / "examples/web_host.py"
JOB = {"prompt": "Publish it", "source": "automation", "agent": "claude"}


def client(url, token):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx2.AsyncClient(
        base_url=url, headers=headers, trust_env=False, verify=False, timeout=60
    )


@pytest.fixture
def process():
    return FakeProcesses(lambda agent, _: agent.emit(PermissionAsked("1", "shell", input="\ud800")))


@pytest.fixture
async def http(process):
    fleet = Orchestrator(Settings(), process=process, approve="later")
    app = web_app(fleet, "made-up")
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server.serve, [listener])
            async with client(f"http://127.0.0.1:{listener.getsockname()[1]}", "made-up") as http:
                yield http
            server.should_exit = True


async def test_an_approval_is_seen_in_the_stream_and_answered_later_once(http, process):
    async with http.stream("GET", "/updates") as stream:
        events = (json.loads(line[5:]) async for line in stream.aiter_lines() if line)
        assert (await anext(events))["kind"] == "FleetStatus"
        agent_id = (await http.post("/jobs", json=JOB)).json()
        while (asked := await anext(events))["kind"] != "PermissionAsked":
            pass
    [agent] = (await http.get("/status")).json()["agents"]
    assert agent["approvals"] == [asked["what"]]

    answer = {"request": asked["what"]["request"], "allow": True}
    for was_open in (True, False):
        assert (await http.post(f"/agents/{agent_id}/answer", params=answer)).json() is was_open
    await until(lambda: process.agents[agent_id].answers == {"1": True})
    assert (await http.post("/agents/a9/answer", params=answer)).status_code == 404


async def test_settings_change_key_by_key_and_mistakes_are_named(http):
    for changes in ({"daily_limit": 7}, {"max_running": 6}):
        assert (await http.patch("/settings", json={"scheduler": changes})).is_success
    refused = await http.patch("/settings", json={"scheduler": {"max_running": 99}})
    misspelt = await http.post("/jobs", json=JOB | {"promt": "x"})
    scheduler = (await http.get("/settings")).json()["values"]["scheduler"]

    assert (scheduler["daily_limit"], scheduler["max_running"]) == (7, 6)
    assert (refused.status_code, list(refused.json()["by_key"])) == (422, ["scheduler.max_running"])
    assert (misspelt.status_code, "'prompt'?" in misspelt.json()["error"]) == (422, True)


async def test_nothing_works_without_the_token(http):
    paths = (await http.get("/openapi.json")).json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    for header in (b"", b"Bearer", b"Bearer made-u", "Bearer é".encode()):
        for method, path in [*routes, ("get", "/docs"), ("options", "/jobs")]:
            reply = await http.request(method, path, json=JOB, headers={"Authorization": header})
            assert reply.status_code == 401
            assert "access-control-allow-origin" not in reply.headers

    assert (len(routes), (await http.get("/status")).json()["agents"]) == (6, [])


async def test_as_a_program_it_is_on_loopback_and_closes_in_order_with_a_stream_open(tmp_path):
    command = [sys.executable, EXAMPLE, tmp_path / "fleet.db", "0"]
    async with await anyio.open_process(command, stderr=subprocess.DEVNULL) as host:
        try:
            first_line = b""
            while b"\n" not in first_line:
                first_line += await host.stdout.receive()
            url, _, _, token = first_line.decode().split()
            async with client(url, token) as http, http.stream("GET", "/updates") as stream:
                assert stream.is_success
                sockets = psutil.Process(host.pid).net_connections()
                assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
                host.terminate()
                await host.wait()
        finally:
            if host.returncode is None:
                host.kill()

    assert {file.name for file in tmp_path.iterdir()} == {"fleet.db", "fleet.db-lock"}  # no log


@pytest.mark.parametrize("arguments", [[], ["fleet.db", "http"]])
async def test_wrong_arguments_bring_the_usage(arguments, tmp_path):
    command = [sys.executable, EXAMPLE, *arguments]
    ended = await anyio.run_process(command, cwd=tmp_path, check=False)
    assert (ended.returncode, ended.stderr.count(b"\n")) == (1, 1)
    assert b"STORE [PORT]" in ended.stderr
