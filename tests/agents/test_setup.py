"""The real CLIs when something about their set-up is unusual."""

import base64
import json

import anyio
import attrs
import pytest

from agentvera_core import State
from agentvera_core.adapters.agents import CATALOGUE
from agentvera_core.events import Exited, Outcome, Started, TurnEnded, UsageRead
from tests.agents.bench import EVERY_CLI, PATIENCE, allow, start_for, until
from tests.support.git import write

pytestmark = [pytest.mark.agents, pytest.mark.anyio]


async def first_event(bench, cli, **fields):
    start = start_for(bench.job(cli), **fields)
    async with bench.agents() as agents, agents.launch(start, None) as process:
        return await anext(process.events())


@pytest.mark.parametrize("cli", ["claude", "codex", "gemini"])
async def test_a_cli_that_is_not_logged_in_says_what_to_run(bench, cli):
    del bench.environment["CLAUDE_CODE_OAUTH_TOKEN"], bench.environment["GEMINI_API_KEY"]
    config = bench.configuration[".codex/config.toml"]
    config = config.replace('env_key = "SCRIPTED_API_KEY"', "requires_openai_auth = true")
    write(bench.home, {".codex/config.toml": config})
    event = await first_event(bench, cli)

    assert isinstance(event, Exited)
    assert f"run `{CATALOGUE[cli].login}`" in event.error


async def test_claude_takes_an_api_key_for_a_login(bench):
    bench.environment["ANTHROPIC_API_KEY"] = bench.environment.pop("CLAUDE_CODE_OAUTH_TOKEN")
    assert (await bench.run(bench.job("claude"))).state is State.DONE


@pytest.mark.parametrize("cli", EVERY_CLI)
async def test_a_lost_conversation_is_not_replaced_by_an_empty_one(bench, cli):
    event = await first_event(bench, cli, resume="74a52894-e409-4eef-b577-861c2d863928")

    assert isinstance(event, Exited)
    assert "could not resume" in event.error


@pytest.mark.parametrize("cli", EVERY_CLI)
async def test_a_cli_runs_through_a_prefix(bench, cli):
    far_away = attrs.evolve(CATALOGUE[cli], prefix="sh -c")
    job = bench.job(cli, {"write": str(bench.repo / "app.txt"), "text": "fixed\n"})
    async with bench.fleet(far_away, approve=allow) as fleet:
        result = await fleet.wait(await fleet.submit(job))

    assert result.state is State.DONE
    assert (bench.repo / "app.txt").read_text() == "fixed\n"
    assert not any("spawn_agent" in name for name in bench.model.turns[-1].tools)
    await until(lambda: not bench.processes())  # the far side's watcher leaves a moment later


@pytest.mark.parametrize("cli", EVERY_CLI)
async def test_an_interrupt_right_behind_the_prompt_ends_the_turn(bench, cli):
    job = bench.job(cli, {"say": "Too late.", "delay": 2 * PATIENCE})
    async with bench.agents() as agents, agents.launch(start_for(job), None) as process:
        with anyio.fail_after(PATIENCE):
            async for event in process.events():
                if isinstance(event, Started):
                    await process.send(job.prompt)
                    await process.interrupt()
                elif isinstance(event, TurnEnded):
                    break
    assert event == TurnEnded(Outcome.INTERRUPTED)


async def test_claude_without_a_real_subscription_has_no_reading_and_spends_nothing(bench):
    async with bench.agents() as agents:
        assert await agents.read_usage("claude", "claude") == []
    assert not bench.model.turns


async def test_codex_tells_a_subscriptions_usage_without_a_turn(bench):
    claims = {"https://api.openai.com/auth": {"chatgpt_plan_type": "plus"}}
    dummy = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"
    tokens = {"id_token": dummy, "access_token": "dummy", "refresh_token": "", "account_id": "a"}
    login = {"tokens": tokens, "last_refresh": "2100-01-01T00:00:00Z"}
    write(bench.home, {".codex/auth.json": json.dumps(login)})
    bench.model.usage = 0.42
    async with bench.agents() as agents:
        assert await agents.read_usage("codex", "codex") == [UsageRead(42, bench.model.resets_at)]
    assert not bench.model.requests
