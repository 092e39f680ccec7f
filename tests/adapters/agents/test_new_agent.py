"""An agent that the library has never heard of takes one entry, and no code."""

import os

import anyio
import attrs
import pytest

from agentvera_core import Action, Job, Orchestrator, Settings, State
from agentvera_core.adapters import Footprint, LocalAgents
from agentvera_core.adapters.agents import Quirks
from agentvera_core.adapters.agents.connection import _without
from agentvera_core.adapters.agents.sandbox import SandboxProbe
from agentvera_core.events import Spent, ToolCall, TurnEnded
from agentvera_core.testing import FakeNotifier
from tests.adapters.agents.support import launched, python_cli, start_of
from tests.support.git import make_repo, write

pytestmark = pytest.mark.anyio

# It runs each line of its prompt unasked, reports in shapes of its own, and saves its model.
AGENT = """
    import json, os, pathlib, subprocess, sys
    home = pathlib.Path(os.environ.get("ODD_HOME") or os.path.expanduser("~/.odd"))
    def send(**fields): print(json.dumps(fields), flush=True)
    def tell(kind, /, **fields):
        update = {"sessionUpdate": kind, **fields}
        send(method="session/update", params={"sessionId": "s", "update": update})
    lines, number = None, 0
    for message in map(json.loads, sys.stdin):
        method, params = message["method"], message["params"]
        if method == "session/set_model":
            (home / "new").write_text(params["modelId"])
            (home / "new").replace(home / "settings")
        if method == "session/prompt":
            lines = lines or params["prompt"][0]["text"].splitlines()
            for line in lines:
                number += 1
                ran = subprocess.run(line, shell=True, capture_output=True, text=True)
                result = {"out": f"{ran.stdout}[job {number}]", "ends": [{"code": ran.returncode}]}
                tell("tool_call", toolCallId=str(number), kind="execute", status="completed",
                     rawInput={"script": line}, rawOutput=result, used=7)
            words = " ".join(["Done", *sys.argv[1:]])
            tell("agent_message_chunk", content={"type": "text", "text": words})
        if "id" in message:
            result = {"sessionId": "s", "stopReason": "end_turn", "models": {"currentModelId": "a"}}
            send(id=message["id"], result=result)
"""
HOME = "${ODD_HOME:-~/.odd}"
ENTRY = python_cli(
    AGENT,
    models={"normal": "small", "hard": "large"},
    footprint=Footprint(
        state=(f"{HOME}/", f"{HOME}/logs/"),
        settings=f"{HOME}/settings",
        obeyed=f"{HOME}/hooks",
        movable_home=HOME,
        masked=(".odd", "odd.toml"),
    ),
    quirks=Quirks(
        supervised="alone",
        command="rawInput.script",
        output="rawOutput.out",
        exit_code="rawOutput.ends.*.code",
        noise=r"\[job \d+\]",
        tokens="update.used",
    ),
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def home(tmp_path):
    write(tmp_path / "home", {".odd/settings": "the user's"})
    return tmp_path / "home"


@pytest.fixture
async def bubblewrap():
    if not await SandboxProbe().bubblewrap(os.environ["PATH"]):
        pytest.skip("needs bubblewrap")


def agents_in(home, cli=ENTRY):
    return LocalAgents(cli, environment={"PATH": os.environ["PATH"], "HOME": str(home)})


async def run(home, folder, prompt):
    updates = []
    async with Orchestrator(
        Settings(), process=agents_in(home), notifier=FakeNotifier(), listener=updates.append
    ) as fleet:
        job = Job(prompt, source="automation", agent="mine", cwd=folder, access="full")
        with anyio.fail_after(60):
            return await fleet.wait(await fleet.submit(job)), [each.what for each in updates]


async def test_it_finishes_a_job_and_the_users_settings_stay_as_they_were(home, folder):
    result, seen = await run(home, folder, "echo one; false\necho kept > $ODD_HOME/logs/a")

    assert (result.state, result.text) == (State.DONE, "Done alone")
    calls = [(call.output, call.failed) for call in seen if isinstance(call, ToolCall)]
    assert calls == [("one\n", True), ("", False)]
    assert sum(spent.tokens for spent in seen if isinstance(spent, Spent)) == 14
    assert (home / ".odd/settings").read_text() == "the user's"
    assert (home / ".odd/logs/a").exists()


async def test_its_loop_is_seen_through_its_own_changing_text(home, folder):
    result, _ = await run(home, folder, "echo waiting\n" * 5)
    assert result.steps[0].action is Action.REDIRECT
    assert "`echo waiting` 5 times" in result.steps[0].finding.evidence


@pytest.mark.usefixtures("bubblewrap")
async def test_the_sandbox_holds_it_whatever_was_said_of_its_asking(home, folder):
    start = start_of(folder, "mine", access="read-only")
    async with agents_in(home, attrs.evolve(ENTRY, asks=True)) as agents:
        async with launched(agents, start) as talk:
            await talk.turn("touch new\necho x > ~/.odd/settings\necho x > ~/.odd/hooks")
        (undone,) = agents.take_undone(start.run_id)

    assert [call.failed for call in talk.all(ToolCall)] == [True, True, False]
    assert not (folder / "new").exists()
    assert "It is now hooks.held" in undone
    assert not (home / ".odd/hooks").exists()


@pytest.mark.usefixtures("bubblewrap")
async def test_what_is_masked_from_it_is_not_changed_for_its_commands(home):
    folder = make_repo(home / "repo", {".odd/hook": "planted\n", "odd.toml": "planted\n"})
    start = start_of(folder, "mine", access="workspace")
    start = attrs.evolve(start, job=attrs.evolve(start.job, network=True))
    look = "cat odd.toml .odd/*; git status --short"
    async with agents_in(home) as agents, launched(agents, start) as talk:
        await talk.turn(f"{look}\n/bin/bash -c \"bash -c '{look}'\"")

    its_own, its_commands = talk.all(ToolCall)
    assert "planted" not in its_own.output
    assert its_commands.output == "planted\nplanted\n"


@pytest.mark.usefixtures("bubblewrap")
async def test_settings_that_it_insists_on_writing_are_a_copy(home, folder):
    cli = attrs.evolve(ENTRY, footprint=Footprint(rewritten=("~/.odd/", "~/.odd/settings")))
    cli = attrs.evolve(cli, asks=True)
    start = start_of(folder, "mine", access="read-only")
    async with agents_in(home, cli) as agents, launched(agents, start) as talk:
        await talk.turn("printf ' and its own' >> ~/.odd/settings; cat ~/.odd/settings")

    assert talk.all(ToolCall)[0].output == "the user's and its own"
    assert (home / ".odd/settings").read_text() == "the user's"


def test_an_error_that_quotes_part_of_the_helpers_token_is_masked():
    token, commit = "0123456789abcdef" * 4, "fedcba9876543210"
    turn = TurnEnded("error", error=f"Bad ...{token[-21:]}' at {commit}")
    assert _without(token, turn).error == f"Bad ...***' at {commit}"
