"""Set-up commands and checks, and what a run shares with them."""

import socket

import anyio
import pytest

from agentvera_core.adapters import AgentCli, LocalAgents
from agentvera_core.events import ToolCall
from agentvera_core.testing import script
from tests.adapters.agents.support import alive, launched, pids_in, start_of
from tests.server.support import RecordingTools

pytestmark = pytest.mark.anyio


async def test_a_command_gives_its_code_and_both_its_outputs(agents, folder):
    result = await agents.run_command(start_of(folder), "pwd; echo no >&2; exit 3", network=True)
    assert result == (3, f"{folder}\nno\n")


async def test_a_cancelled_command_leaves_no_process(agents, folder):
    async def run():
        await agents.run_command(start_of(folder), "sleep 300 & echo $! > pid; wait", network=True)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        (pid,) = await pids_in(folder / "pid")
        tasks.cancel_scope.cancel()
    assert not alive(pid)


async def test_a_run_and_its_commands_share_a_free_port_that_no_other_run_has(
    agents, folder, monkeypatch
):
    # Binding it afterwards would show nothing: by then any other program may have it.
    def create_server(*args, real=socket.create_server):
        server = real(*args)
        found_free[server.getsockname()[1]] = server
        return server

    found_free = {}
    monkeypatch.setattr(socket, "create_server", create_server)
    start = start_of(folder)
    own, other = [
        (await agents.run_command(each, "echo $PORT", network=True)).output
        for each in (start, start_of(folder))
    ]
    async with launched(agents, start) as talk:
        await talk.turn(script({"shell": "echo $PORT"}))

    assert talk.all(ToolCall)[0].output == own != other
    assert found_free[int(own)].fileno() == -1  # the host does not hold it


def test_the_port_names_the_secrets_that_it_was_given():
    agents = LocalAgents(
        AgentCli("mine", "mine", environment={"MINE_API_KEY": "of-the-cli", "MINE_MODE": "fast"}),
        accounts={"work": {"OAUTH_TOKEN": "of-the-account", "OLD_KEY": None, "CODEX_HOME": "/w"}},
        environment={"PATH": "/bin", "PGPASSWORD": "of-the-host", "KEY_FILE": "/key"},
    )
    assert agents.secrets == {"of-the-cli", "of-the-account", "of-the-host"}


async def test_a_run_names_its_helper_token_as_a_secret(agents, folder):
    async with launched(agents, start_of(folder), RecordingTools()) as talk:
        await talk.turn(script({"shell": "printf %s $AGENTVERA_TOKEN > token"}))
        assert talk.process.secrets == [(folder / "token").read_text()]
