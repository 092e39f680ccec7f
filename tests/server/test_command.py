"""The command and the bridge as real processes, found on an agent's PATH."""

import json
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from agentvera_core import JobError, State
from agentvera_core.errors import Refused
from agentvera_core.events import Worktree
from agentvera_core.helpers import HelperReply
from agentvera_core.server.wire import MAX_REQUEST_BYTES, TOKEN_VARIABLE, URL_VARIABLE
from agentvera_core.text import MAX_PROMPT_CHARS
from tests.server.support import RecordingTools, command, helper, served, tool_call

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"  # what is tested here runs in another process


@pytest.mark.parametrize(
    ("args", "keywords"),
    [
        (
            ["spawn", "Fix it", "--agent", "codex", "--access", "edit", "--worktree"],
            {"prompt": "Fix it", "agent": "codex", "access": "edit", "worktree": True},
        ),
        (
            ["spawn", "--name=--force", "--", "--help; $(true) ../é"],
            {"prompt": "--help; $(true) ../é", "name": "--force", "worktree": False},
        ),
        (["wait", "h1", "h2", "--timeout", "1.5"], {"ids": ["h1", "h2"], "timeout": 1.5}),
        (["status"], {"ids": []}),
        (["message", "h1", "Hi", "--interrupt"], {"id": "h1", "text": "Hi", "interrupt": True}),
        (["stop", "h1"], {"id": "h1"}),
    ],
)
async def test_each_sub_command_calls_its_operation(args, keywords):
    async with served() as it:
        done = await command(it.env, *args)
    assert it.tools.calls == [(args[0], keywords)]
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "Noted.\n\nHelper h1 (Fix the parser, on claude): working.\n"


async def test_a_script_can_have_json_or_only_the_ids():
    worktree = Worktree("/w", "/w", "oto/fix", "abc", "/r/.git", changed_files=("a.py",))
    done = helper("h2", State.DONE, handed_in=True, text="Fixed ✓", worktree=worktree)
    async with served(HelperReply("Two.", (helper(), done))) as it:
        report = json.loads((await command(it.env, "status", "--json")).stdout)
        assert (await command(it.env, "wait", "--quiet")).stdout == "h1\nh2\n"
    first, second = report["helpers"]
    assert (report["result"], report["note"], first["worktree"]) == ("ok", "Two.", None)
    assert (second["state"], second["handed_in"], second["text"]) == ("done", True, "Fixed ✓")
    assert second["worktree"]["changed_files"] == ["a.py"]


@pytest.mark.parametrize(
    ("reply", "code", "result"),
    [
        (HelperReply("", (helper(state=State.DONE, handed_in=True),)), 0, "ok"),
        (HelperReply("No helper is working."), 0, "ok"),
        (Refused("Not yours."), 1, "refused"),
        (JobError("Bad."), 2, "invalid"),
        (HelperReply("Still running.", (helper(),), timed_out=True), 4, "still_working"),
        (HelperReply("", (helper(state=State.FAILED),)), 5, "helper_in_trouble"),
        (HelperReply("", (helper(attention="It loops."),)), 5, "helper_in_trouble"),
    ],
)
async def test_the_exit_code_says_how_a_wait_went(reply, code, result):
    async with served(reply) as it:
        done = await command(it.env, "wait", "--json")
    assert (done.returncode, json.loads(done.stdout)["result"]) == (code, result)


async def test_a_refusal_goes_to_stderr():
    async with served(Refused("At most 3.")) as it:
        done = await command(it.env, "spawn", "x")
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "agentvera-agents: At most 3.\n")


async def test_a_long_prompt_comes_from_stdin_and_an_oversized_one_is_not_sent():
    prompt = "é" * MAX_PROMPT_CHARS
    async with served() as it:
        await command(it.env, "spawn", "-", stdin=prompt.encode())
        done = await command(it.env, "spawn", "-", stdin=b"x" * MAX_REQUEST_BYTES)
    assert it.tools.calls == [("spawn", {"prompt": prompt, "worktree": False})]
    assert done.returncode == 2
    assert f"{MAX_REQUEST_BYTES:,} bytes" in done.stderr


@pytest.mark.parametrize("args", [["status"], ["spawn", "x"], ["mcp"]])
async def test_without_an_identity_it_says_why_it_cannot_work(args):
    async with served() as it:
        done = await command(it.server.environment(it.env, None), *args)
    assert (done.returncode, done.stdout, it.tools.calls) == (3, "", [])
    assert "only inside an agent" in done.stderr
    assert "Helpers cannot open agents" in done.stderr


async def test_a_dead_token_and_a_closed_host_are_explained_without_the_token():
    async with served() as it:
        async with it.server.grant(RecordingTools()) as grant:
            env = it.server.environment(it.env, grant)
        dead = await command(env, "spawn", "-", stdin=b"x" * 5_000_000)
        mangled = await command(env | {TOKEN_VARIABLE: f"{grant.token}\n"}, "status")
        # Bound but not listening, so the port is this test's own and refuses connections.
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            url = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"
            gone = await command(env | {URL_VARIABLE: url}, "status")
    for done, why in (dead, "dead"), (mangled, "not as"), (gone, "host has closed"):
        assert done.returncode == 3
        assert why in done.stderr
        assert grant.token not in done.stderr


async def test_neither_a_proxy_nor_the_agents_own_python_settings_get_in_the_way(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('shadowed')")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        extra = {"HTTP_PROXY": url, "http_proxy": url, "NO_PROXY": "", "no_proxy": ""}
        extra |= {"PYTHONPATH": str(tmp_path), "PYTHONHOME": str(tmp_path)}
        async with served() as it:
            assert (await command(it.env | extra, "status", cwd=tmp_path)).returncode == 0
            async with bridge(it.env | extra) as (send, receive, _):
                await send(tool_call("agent_status"))
                assert "result" in await receive()


async def test_killing_the_command_cancels_its_wait():
    async with (
        served(hold=True) as it,
        await anyio.open_process(["agentvera-agents", "wait"], env=it.env) as process,
    ):
        await it.tools.waiting.wait()
        process.kill()
        await it.tools.wait_cancelled.wait()


def test_the_installed_command_gives_help_outside_an_agent():
    def run(*args):
        installed = Path(sys.executable).with_name("agentvera-agents")
        return subprocess.run([installed, *args], env={}, capture_output=True, text=True)

    assert "{spawn,wait,status,message,stop,mcp}" in run("--help").stdout
    assert "exit codes:" in run("--help").stdout
    assert "--worktree" in run("spawn", "--help").stdout
    assert (run().returncode, run("spawn", "x", "--caller", "a1").returncode) == (2, 2)
    assert run("status").returncode == 3


@asynccontextmanager
async def bridge(env):
    async with await anyio.open_process(["agentvera-agents", "mcp"], env=env) as process:
        lines = BufferedByteReceiveStream(process.stdout)

        async def send(message):
            line = message if isinstance(message, bytes) else json.dumps(message).encode()
            await process.stdin.send(line + b"\n")

        async def receive():
            return json.loads(await lines.receive_until(b"\n", 2**20))

        yield send, receive, process


async def test_the_bridge_answers_bad_lines_and_goes_on():
    async with served() as it, bridge(it.env) as (send, receive, _):
        for line, complaint in [
            (b"\nnot json", "one JSON-RPC message"),
            (b"[1]", "not a JSON-RPC request"),
            (b"x" * (MAX_REQUEST_BYTES + 100), "too large"),
        ]:
            await send(line)
            assert complaint in (await receive())["error"]["message"]
        await send(tool_call("agent_status", id="last"))
        assert (await receive())["id"] == "last"


async def test_the_bridge_passes_on_a_dead_token_as_an_error():
    async with served() as it:
        async with it.server.grant(RecordingTools()) as grant:
            env = it.server.environment(it.env, grant)
        async with bridge(env) as (send, receive, _):
            await send(tool_call("agent_status", id=3))
            reply = await receive()
    assert reply["id"] == 3
    assert "dead" in reply["error"]["message"]


async def test_at_the_end_of_its_input_the_bridge_drops_a_wait_and_finishes_the_rest():
    async with served(hold=True) as it, bridge(it.env) as (send, receive, process):
        await send(tool_call("wait_agent", id=1))
        await it.tools.waiting.wait()
        await send(tool_call("stop_agent", {"id": "h1"}, id=2))
        await process.stdin.aclose()
        assert (await receive())["id"] == 2
        await it.tools.wait_cancelled.wait()
        assert await process.wait() == 0
