"""Each real CLI works, is supervised and is resumed, as seen from the model's side."""

import anyio
import pytest

from agentvera_core import Action, State, Tier
from agentvera_core.events import Exited, Outcome, Said, ToolCall, ToolKind, TurnEnded
from agentvera_core.tiers import DEFAULT_MODELS
from tests.agents.bench import EVERY_CLI, allow, until
from tests.support.git import git
from tests.support.scripted_model import script

pytestmark = [pytest.mark.agents, pytest.mark.anyio, pytest.mark.parametrize("cli", EVERY_CLI)]

SUBAGENT_TOOLS = {"Agent", "Task", "Workflow", "invoke_agent", "task"}


def is_tier(cli, request, tier):
    return (DEFAULT_MODELS[cli][tier] if cli in DEFAULT_MODELS else tier) in request.model


async def test_a_job_edits_a_file_and_finishes(bench, cli):
    job = bench.job(
        cli,
        {"shell": "echo out; ls missing"},
        {"write": str(bench.repo / "app.txt"), "text": "fixed\n"},
        {"shell": "sh test.sh"},
        {"say": "All fixed."},
        task="/clear the bug.",
        model="simple",
    )
    result = await bench.run(job, approve=allow)

    assert (result.state, result.text) == (State.DONE, "All fixed.")
    assert (bench.repo / "app.txt").read_text() == "fixed\n"
    assert "PASSED" in bench.results()[-1]
    last = bench.model.turns[-1]
    assert last.mentions("/clear the bug.")
    assert is_tier(cli, last, Tier.SIMPLE)
    assert SUBAGENT_TOOLS.isdisjoint(last.tools)
    assert last.tools.get("spawn_agent", {}).get("namespace", "mcp__").startswith("mcp__")
    failing, edit, passing = bench.seen(ToolCall)
    assert (failing.kind, failing.input) == (ToolKind.SHELL, "echo out; ls missing")
    assert "No such file" in failing.output
    assert failing.failed is (None if cli == "gemini" else True)  # Gemini tells no exit code
    assert (edit.kind, edit.changed_files) == (ToolKind.EDIT, True)
    assert not passing.failed
    assert bench.seen(Said) == [Said("All fixed.")]
    assert bench.configuration_now() == bench.configuration


async def test_a_looping_agent_climbs_the_whole_ladder(bench, cli):
    job = bench.job(cli, {"shell": "sh test.sh", "loop": True, "delay": 0.1}, task="Be stubborn.")
    async with bench.fleet(approve=allow) as fleet:
        result = await fleet.wait(await fleet.submit(job))
        await until(lambda: bench.alerts)

    assert [(step.action, step.obstacle) for step in result.steps] == [(a, "") for a in Action]
    redirected = next(turn for turn in bench.model.turns if turn.mentions("you look stuck"))
    assert is_tier(cli, redirected, Tier.NORMAL)
    switched = next(turn for turn in bench.model.turns if is_tier(cli, turn, Tier.HARD))
    assert switched.mentions("Be stubborn.")
    assert sum("you look stuck" in text for _, text in switched.history) == 2
    assert "is stuck" in bench.alerts[0].title


async def test_an_interrupt_kills_the_running_command(bench, cli):
    async with bench.fleet(approve=allow) as fleet:
        agent = await fleet.submit(bench.job(cli, {"shell": "sleep 317"}))
        await until(lambda: bench.processes("sleep 317"))
        await fleet.message(agent, script({"shell": "sleep 318"}), interrupt=True)
        await until(lambda: bench.processes("sleep 318"))
        with anyio.fail_after(30):  # well before a CLI's own time limit would end it
            await until(lambda: not bench.processes("sleep 317"))
        await fleet.stop(agent)
        assert not bench.processes()

    assert [turn.outcome for turn in bench.seen(TurnEnded)] == [Outcome.INTERRUPTED]
    assert not bench.seen(ToolCall)
    assert git(bench.repo, "status", "--short") == ""


async def test_a_killed_agent_resumes_its_conversation(bench, cli):
    job = bench.job(cli, {"shell": "echo step-$((6*7))"}, {"shell": "sleep 317"}, task="Survive.")
    async with bench.fleet(approve=allow) as fleet:
        agent = await fleet.submit(job)
        (sleeper,) = await until(lambda: bench.processes("sleep 317"))
        await until(lambda: bench.has_saved(cli, "step-42"))
        bench.model.outage = {"say": "Resumed."}
        bench.kill_cli_of(sleeper)
        result = await fleet.wait(agent)

    assert (result.state, result.text) == (State.DONE, "Resumed.")
    assert git(bench.repo, "status", "--short") == ""
    assert not (bench.repo / ".git/config.lock").exists()
    assert "mid-turn" in bench.seen(Exited)[0].error
    last = bench.model.turns[-1]
    assert last.mentions("Survive.")
    assert last.mentions("step-42")
    assert is_tier(cli, last, Tier.NORMAL)
    assert any("spawn_agent" in name for name in last.tools) or last.mentions("spawn_agent")
