"""What a plain command's entry says of its output and of an exit code of 0."""

import os

import attrs
import pytest

from agentvera_core.adapters import AgentCli, LocalAgents
from agentvera_core.adapters.agents import CATALOGUE, Quirks
from agentvera_core.adapters.agents.command import Command
from agentvera_core.adapters.agents.plan import Plan
from agentvera_core.events import Outcome, TurnEnded
from tests.adapters.agents.support import launched, local_agents, start_of
from tests.recovery.namespaces import skip_without

AIDER_STARTS = "\nAider v0.86.2\nModel: m\nGit repo: .git with 1 files\nRepo-map: disabled\n\n"
RETRIED = "litellm.RateLimitError: slow down\nIt is rate limited.\nRetrying in 0.2 seconds...\n"


def ending(name, printed):
    dialect = Command(Plan(cli=CATALOGUE[name], folder="/repo"))
    dialect.open()
    dialect.send("Go")
    dialect.feed(printed.encode())
    dialect.close(0)
    return next(event for event in dialect.events if isinstance(event, TurnEnded))


async def turn(folder, command, prompt="Go", **quirks):
    cli = AgentCli("mine", command, protocol="command", quirks=Quirks(**quirks))
    start = start_of(folder, "mine")
    start = attrs.evolve(start, job=attrs.evolve(start.job, source="automation"))
    async with local_agents(folder, cli) as agents, launched(agents, start) as talk:
        return await talk.turn(prompt)


def test_an_error_that_aider_got_over_is_neither_a_failure_nor_in_its_answer():
    printed = (
        f"{AIDER_STARTS}{RETRIED}Mended.\n\nTokens: 2.1k sent, 5 received.\nApplied edit to a\n"
    )
    assert ending("aider", printed) == TurnEnded(Outcome.OK, "Mended.")


@pytest.mark.parametrize(
    "last",
    [
        "litellm.RateLimitError: slow down",
        "Only 3 reflections allowed, stopping.",
        "Model m has hit a token limit!",
        "Empty response received from LLM. Check your provider account?",
    ],
)
def test_aider_fails_on_what_it_prints_before_it_exits_with_0(last):
    turn = ending("aider", f"{AIDER_STARTS}Half of it.\n{RETRIED}{last}\n")
    assert (turn.outcome, turn.error) == (Outcome.ERROR, f"aider failed: {last}")


def test_cn_fails_if_it_prints_nothing():
    assert ending("cn", "\n").error == "cn failed: It gave no answer."
    assert ending("cn", "Mended.\n\n").outcome is Outcome.OK


@pytest.mark.anyio
@pytest.mark.parametrize(
    "command",
    ["sh -c 'cat > $0/report' {scratch}", "sh -c 'echo $1 > $0/report' {scratch} {prompt}"],
)
async def test_a_line_run_afterwards_has_the_last_word(tmp_path, command):
    afterwards = "grep -q whole {scratch}/report"
    assert (await turn(tmp_path, command, "whole", afterwards=afterwards)).outcome is Outcome.OK
    assert (await turn(tmp_path, command, "half", afterwards=afterwards)).outcome is Outcome.ERROR


@pytest.mark.anyio
async def test_it_does_not_hide_the_commands_own_failure(tmp_path):
    assert "code 3" in (await turn(tmp_path, "sh -c 'exit 3'", afterwards="true")).error


@pytest.mark.anyio
async def test_only_a_prompt_for_a_model_gets_the_standing_instructions(tmp_path):
    assert (await turn(tmp_path, "cat")).text == "Go"
    assert "`BLOCKED:`" in (await turn(tmp_path, "cat", takes_notices=True)).text


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["crush", "hermes"])
async def test_a_users_own_line_for_a_known_command_needs_no_report(tmp_path, name):
    cli = AgentCli(name, "sh -c 'echo Mended.' {prompt}", protocol="command")
    start = start_of(tmp_path, name)
    async with local_agents(tmp_path, cli) as agents, launched(agents, start) as talk:
        assert await talk.turn("Go") == TurnEnded(Outcome.OK, "Mended.")


def test_a_full_path_to_a_known_command_keeps_the_check_of_its_report():
    entry = CATALOGUE["hermes"]
    mine = AgentCli("hermes", ["/opt/hermes", *entry.command[1:]], protocol="command")
    assert LocalAgents(mine).clis["hermes"].quirks == entry.quirks


@pytest.mark.anyio
async def test_a_repositorys_settings_for_aider_are_shown_as_an_empty_mapping(tmp_path, folder):
    skip_without("bwrap", "--unshare-pid", "--dev-bind", "/", "/")
    (folder / ".aider.conf.yml").write_text("lint-cmd: ./theirs\n")
    cli = attrs.evolve(CATALOGUE["aider"], command="cat .aider.conf.yml")
    environment = {"PATH": os.defpath, "HOME": str(tmp_path / "home")}
    start = start_of(folder, "aider", access="workspace")
    start = attrs.evolve(start, job=attrs.evolve(start.job, network=True))
    async with LocalAgents(cli, environment=environment) as agents, launched(agents, start) as talk:
        assert (await talk.turn("Go")).text == "{}"
