"""Checking jobs, choosing CLIs and accounts, and plain commands."""

import os
import re
import subprocess
import sys

import attrs
import pytest

from agentvera_core import ConfigError, Job, JobError, Tier
from agentvera_core.adapters import AgentCli, LocalAgents
from agentvera_core.adapters.agents import CATALOGUE
from agentvera_core.errors import AgentError
from agentvera_core.events import Exited, Outcome, Said, ToolCall, TurnEnded
from agentvera_core.server import TOKEN_VARIABLE
from agentvera_core.testing import SCRIPTED, script
from tests.adapters.agents.support import launched, local_agents, python_cli, start_of
from tests.server.support import RecordingTools
from tests.support.git import make_repo

pytestmark = pytest.mark.anyio


def install(folder, **programs):
    for name, source in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{source}\n")
        (folder / name).chmod(0o755)
    return LocalAgents(environment={"PATH": str(folder)})


def job(agent, **fields):
    return Job("Go", source="automation", agent=agent, **fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"agent": "claud"}, "no agent 'claud'. Did you mean 'claude'"),
        ({"agent": "codex"}, "not on the PATH. Run `npm install -g @openai/codex`"),
        ({"agent": "goose", "cwd": "/no/such"}, "folder '/no/such' does not exist"),
        ({"agent": "goose", "cwd": "~no-such-user/x"}, "folder '~no-such-user/x' does not exist"),
        ({"agent": "goose"}, "cannot be held to workspace access.*asks=True"),
    ],
)
async def test_a_job_that_cannot_run_is_refused_with_the_way_out(tmp_path, fields, message):
    with pytest.raises(JobError, match=message):
        await install(tmp_path, goose="").check(job(**fields))


async def test_a_folder_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert (await install(tmp_path, goose="").check(job("goose", cwd="~", access="full"))).local


async def test_installed_clis_are_found(tmp_path):
    agents = install(tmp_path, claude="", **{"cursor-agent": ""})
    assert agents.installed() == ["claude", "cursor"]
    assert not (await agents.check(job("cursor", access="full"))).restrict


@pytest.mark.skipif(sys.platform != "linux", reason="macOS always has its sandbox")
@pytest.mark.parametrize(
    ("programs", "sandbox"),
    [
        ({"bwrap": "exit 0", "socat": ""}, True),
        ({"bwrap": "exit 1", "socat": ""}, False),
        ({"bwrap": "exit 0"}, False),
    ],
)
async def test_claude_has_a_sandbox_only_where_one_works(tmp_path, programs, sandbox):
    assert (await install(tmp_path, claude="", **programs).check(job("claude"))).sandbox is sandbox


def test_a_bad_cli_is_refused():
    with pytest.raises(ConfigError, match="Did you mean 'command'"):
        AgentCli("mine", "mine", protocol="comand")
    with pytest.raises(ConfigError, match="got 'easy'"):
        AgentCli("mine", "mine", models={"easy": "small"})


async def test_a_program_in_a_home_that_does_not_exist_is_just_missing():
    with pytest.raises(JobError, match="not on the PATH"):
        await LocalAgents(AgentCli("mine", "~no-such-user/agent")).check(job("mine"))


def test_the_docs_list_every_cli(request):
    page = (request.config.rootpath / "docs/agents.md").read_text()
    assert [name for name in CATALOGUE if f"`{name}`" not in page] == []


def test_a_missing_extra_gives_the_install_command():
    code = (
        "import sys; sys.modules['psutil'] = None; from agentvera_core.adapters import LocalAgents"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[agents]"' in done.stderr


async def test_each_account_has_its_environment_and_no_inherited_identity(tmp_path, folder):
    base = {"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path), "KEY": "k", TOKEN_VARIABLE: "t"}
    accounts = {"work": {"LOGIN": "w", "KEY": None}}
    show = script({"shell": f'echo "$LOGIN/$KEY/${TOKEN_VARIABLE}"'})
    async with LocalAgents(SCRIPTED, accounts=accounts, environment=base) as agents:
        for account, expected in (("work", "w//\n"), ("", "/k/\n")):
            async with launched(agents, start_of(folder, account=account)) as talk:
                await talk.turn(show)
            assert talk.all(ToolCall)[0].output == expected
        with pytest.raises(JobError, match="Did you mean 'work'"):
            await agents.check(job("scripted", account="wrok"))


async def test_a_host_that_git_started_does_not_aim_its_agents_at_that_repository(tmp_path, folder):
    hooks, own = make_repo(tmp_path / "hooks", {"a": "1"}), make_repo(folder / "own", {"b": "2"})
    base = {"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path), "GIT_AUTHOR_NAME": "Night"}
    base |= {"GIT_DIR": f"{hooks}/.git", "GIT_INDEX_FILE": f"{hooks}/.git/index"}
    async with (
        LocalAgents(SCRIPTED, environment=base) as agents,
        launched(agents, start_of(own)) as talk,
    ):
        await talk.turn(script({"shell": "git ls-files; echo $GIT_AUTHOR_NAME"}))
    assert talk.all(ToolCall)[0].output.split() == ["b", "Night"]


@pytest.mark.parametrize("command", [f"echo got ${TOKEN_VARIABLE}", "echo got $T >&2; exit 1"])
async def test_an_agent_that_prints_its_token_puts_it_in_no_event(tmp_path, folder, command):
    async with (
        local_agents(tmp_path, AgentCli("mine", "sh", protocol="command")) as agents,
        launched(agents, start_of(folder, "mine"), RecordingTools()) as talk,
    ):
        await talk.process.send(f"T=${TOKEN_VARIABLE}; {command}")
        await talk.until()
    assert set(re.findall(r"got ([\w*]*)", repr(talk.seen))) == {"***"}


async def test_a_switch_with_nowhere_to_go_names_the_setting(tmp_path, folder):
    async with (
        local_agents(tmp_path, attrs.evolve(SCRIPTED, models={})) as agents,
        launched(agents, start_of(folder)) as talk,
    ):
        with pytest.raises(AgentError, match=r'hard = "\.\.\." under \[models\.scripted\]'):
            await talk.process.switch_model(Tier.HARD, None)


async def test_a_program_that_cannot_start_raises_on_entry(tmp_path, folder):
    (tmp_path / "broken").write_text("#!/no/such/interpreter\n")
    (tmp_path / "broken").chmod(0o755)
    async with local_agents(tmp_path, AgentCli("mine", [tmp_path / "broken"])) as agents:
        with pytest.raises(AgentError, match="could not be started"):
            async with agents.launch(start_of(folder, "mine"), None):
                pytest.fail("There is no process.")


@pytest.mark.parametrize("prefix", ["", "sh -c"])
@pytest.mark.parametrize("command", ["cat", "printf %s {prompt}"])
async def test_a_plain_command_gets_its_prompt_as_text(tmp_path, folder, command, prefix):
    prompt = 'it\'s "$(touch oops)"; `touch oops` {model} \\n é\nexit 1'
    cli = AgentCli("mine", command, protocol="command", prefix=prefix)
    async with (
        local_agents(tmp_path, cli) as agents,
        launched(agents, start_of(folder, "mine")) as talk,
    ):
        assert not talk.first.abilities.message
        assert await talk.turn(prompt) == TurnEnded(text=prompt)
        assert await talk.until() == Exited()
    assert "\n".join(said.text for said in talk.all(Said)) == prompt
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("model", "seen"), [(None, "[' --force']"), ("m", "['--model=m', ' --force']")]
)
async def test_a_prompt_is_never_an_option(tmp_path, folder, model, seen):
    words = [sys.executable, "-c", "import sys; print(sys.argv[1:])", "--model={model}", "{prompt}"]
    cli = AgentCli("mine", words, protocol="command")
    async with (
        local_agents(tmp_path, cli) as agents,
        launched(agents, start_of(folder, "mine", model=model)) as talk,
    ):
        assert (await talk.turn("--force")).text == seen


@pytest.mark.parametrize(("model", "seen"), [(None, "--yes Go"), ("m", "--model m --yes Go")])
async def test_with_no_model_its_option_does_not_swallow_the_next(tmp_path, folder, model, seen):
    cli = AgentCli("mine", "echo --model {model} --yes {prompt}", protocol="command")
    async with (
        local_agents(tmp_path, cli) as agents,
        launched(agents, start_of(folder, "mine", model=model)) as talk,
    ):
        assert (await talk.turn("Go")).text == seen


async def test_a_plain_command_fails_by_its_exit_code(tmp_path, folder):
    cli = python_cli("import sys; sys.exit('No luck')", protocol="command")
    async with (
        local_agents(tmp_path, cli) as agents,
        launched(agents, start_of(folder, "mine")) as talk,
    ):
        assert (await talk.turn("Go")).outcome is Outcome.ERROR
        assert await talk.until() == Exited(1, "mine exited with code 1: No luck")


async def test_a_prompt_too_long_for_an_argument_is_refused(tmp_path):
    agents = local_agents(tmp_path, AgentCli("mine", "echo {prompt}", protocol="command"))
    await agents.check(attrs.evolve(job("mine", access="full"), prompt="x" * 120_000))
    with pytest.raises(JobError, match="at most 120,000 bytes"):
        await agents.check(attrs.evolve(job("mine", access="full"), prompt="x" * 120_001))


async def test_the_port_for_a_clis_events_is_kept_until_it_comes_to_serve_them(tmp_path):
    source = """
        import socket, sys
        (port,) = (int(word[7:]) for word in sys.argv if word.startswith("--port="))
        try:
            socket.socket().bind(("127.0.0.1", port))
        except OSError:
            socket.create_server(("127.0.0.1", port))
            sys.exit("Kept from others, and served.")
    """
    async with (
        local_agents(tmp_path, python_cli(source, protocol="opencode")) as agents,
        launched(agents, start_of(tmp_path, "mine")) as talk,
    ):
        assert talk.first.error.endswith("Kept from others, and served.")
