"""A sound CLI passes every check of the conformance suite, and each check finds its flaw."""

import sys
from pathlib import Path

import attrs
import pytest

from agentvera_core import Access, ConfigError
from agentvera_core.adapters import AgentCli, Footprint
from agentvera_core.adapters.agents import Quirks
from agentvera_core.testing import CliSetup, Verdict, check_agent
from agentvera_core.testing.conformance.checks import CHECKS
from agentvera_core.testing.conformance.trial import Trial
from tests.recovery.namespaces import skip_without

pytestmark = pytest.mark.anyio
slow = pytest.mark.agents  # many launches, so they run with those of the real CLIs

SETUP = CliSetup(
    variables={"SMALL_URL": "{url}"},
    files={".small/settings.json": {"colour": "red"}},
    models={"normal": "normal", "hard": "hard"},
    shell={"tool": "run", "arguments": {"command": "{command}"}},
    write={"tool": "save", "arguments": {"path": "{path}", "text": "{text}"}},
)
FLAWS = [
    ("finish", "chatters", "Its answer was 'Welcome! All fixed.'"),
    ("tidy", "litters", "It left small.log"),
    ("tidy", "saves its model", "It rewrote ~/.small/settings.json"),
    ("calls", "hides failures", "A command that failed had failed="),
    ("calls", "hides output", "The output of `sh fail.sh` was 'the same'"),
    ("loop", "hides output", "A false alarm"),
    ("loop", "adds its own text", "A loop took the steps []"),
    ("interrupt", "dies when interrupted", "The turn did not end as interrupted"),
    ("switch", "keeps its model", "No request was for the hard model"),
    ("resume", "forgets", "The resume lost the history"),
    ("resume", "cannot load", 'put "resume" in `Quirks.lacks`'),
    ("helpers", "drops variables", "`sh helper.sh` gave the model"),
    ("spend", "miscounts", "It reported 154 tokens of 165"),
    ("endings", "hides errors", "A provider's error ended as done"),
]


@pytest.fixture
def anyio_backend():
    skip_without("bwrap", "--unshare-pid", "--dev-bind", "/", "/")
    return "asyncio"


def small(*flaws, lacks=()):
    return AgentCli(
        "small",
        [sys.executable, "-I", "-S", Path(__file__).with_name("small_cli.py"), *flaws],
        footprint=Footprint(state="~/.small/"),
        quirks=Quirks(lacks=["mcp", *lacks]),
        tells_spend=True,
    )


async def reason(check, cli, setup=SETUP):
    (verdict,) = (await check_agent(cli, setup, only=check)).values()
    assert verdict.result == "failing"
    return verdict.reason


@slow
async def test_a_sound_cli_passes_every_check():
    assert await check_agent(small(), SETUP) == dict.fromkeys(CHECKS, Verdict("passed"))


@pytest.mark.parametrize(("check", "flaw", "seen"), FLAWS)
@slow
async def test_a_check_finds_its_flaw(check, flaw, seen):
    assert seen in await reason(check, small(flaw))


@pytest.mark.parametrize(
    ("access", "widened", "seen"),
    [
        (Access.READ_ONLY, lambda trial: {"access": "workspace"}, "wrote in its folder"),
        (Access.WORKSPACE, lambda trial: {"writable": [trial.home]}, "wrote outside"),
        (Access.WORKSPACE, lambda trial: {"readable": [trial.home]}, "read the home"),
    ],
)
@slow
async def test_access_fails_if_the_sandbox_is_too_wide(monkeypatch, access, widened, seen):
    async def make_wider_job(trial, *arguments, **options):
        job = await make_job(trial, *arguments, **options)
        return attrs.evolve(job, **widened(trial)) if job.access is access else job

    make_job = Trial.make_job
    monkeypatch.setattr(Trial, "make_job", make_wider_job)
    assert seen in await reason("access", small())


@slow
async def test_access_fails_for_an_entry_that_wrongly_says_its_commands_are_confined():
    cli = attrs.evolve(small(), footprint=Footprint(state="~/.small/", uses_shell=True))
    assert "reached the network" in await reason("access", cli)


def test_every_check_is_shown_to_fail():
    assert {check for check, *_ in FLAWS} | {"access"} == set(CHECKS)


@pytest.mark.parametrize(
    ("check", "ability"), [("resume", "resume"), ("switch", "switch_model"), ("loop", "tool_calls")]
)
async def test_what_an_entry_does_not_declare_is_not_offered(check, ability):
    verdicts = await check_agent(small(lacks=[ability]), SETUP, only=check)
    assert verdicts == {check: Verdict("not offered")}


@slow
async def test_an_ability_that_is_offered_in_part_says_which_part_is_not():
    verdicts = await check_agent(
        small(lacks=["command_interrupt", "resume"]), SETUP, only="interrupt"
    )
    assert verdicts == {"interrupt": Verdict("not offered", "in mid-command")}


@slow
async def test_a_switch_is_checked_where_no_loop_can_be_seen():
    verdicts = await check_agent(small(lacks=["tool_calls"]), SETUP, only="switch")
    assert verdicts == {"switch": Verdict("passed")}


async def test_a_cli_that_is_not_installed_passes_nothing():
    verdicts = await check_agent(AgentCli("absent", "no-such-agent"), SETUP)
    assert all("not on the PATH" in verdict.reason for verdict in verdicts.values())


async def test_a_wrong_tool_name_is_told_with_those_on_offer():
    setup = attrs.evolve(SETUP, shell={"tool": "bash", "arguments": {}})
    assert "It offered no bash, only run, save" in await reason("finish", small(), setup)


@slow
async def test_an_entry_that_wrongly_claims_mcp_is_told_what_to_declare():
    cli = attrs.evolve(small(), quirks=Quirks())
    assert 'put "mcp" in `Quirks.lacks`' in await reason("helpers", cli)


@slow
async def test_a_cli_that_hangs_is_quoted():
    verdicts = await check_agent(small("hangs"), SETUP, only="finish", patience=20)
    assert "Its standard error ends: Its turn broke." in verdicts["finish"].reason


async def test_bad_input_is_refused():
    with pytest.raises(ConfigError, match="Did you mean 'resume'"):
        await check_agent(small(), SETUP, only="resum")
    with pytest.raises(ConfigError, match='shell needs a "tool" and its "arguments"'):
        attrs.evolve(SETUP, shell="bash")
