"""Usage readings, limits and provider faults of the real CLIs."""

import time

import pytest

from agentvera_core import Reason, State
from agentvera_core.events import (
    ONE_WEEK,
    Outcome,
    Retrying,
    Said,
    SwitchFailed,
    TurnEnded,
    UsageRead,
)
from tests.agents.bench import EVERY_CLI, NATIVE, allow, until
from tests.support.scripted_model import script

pytestmark = [pytest.mark.agents, pytest.mark.anyio]


@pytest.mark.parametrize("cli", NATIVE)
async def test_a_reading_of_90_percent_holds_the_next_job(bench, cli):
    bench.model.usage = 0.9
    async with bench.fleet() as fleet:
        first = await fleet.submit(bench.job(cli, {"shell": "true"}, {"shell": "sleep 317"}))
        await until(lambda: bench.processes("sleep 317") and len(set(bench.seen(UsageRead))) > 1)
        second = fleet.agent(await fleet.submit(bench.job(cli, task="Second.", shared_folder=True)))

        assert fleet.agent(first).state is State.WORKING
        assert second.state is State.QUEUED
        assert [(w.reason, w.until) for w in second.waits] == [
            (Reason.USAGE, bench.model.resets_at)
        ]
    weekly = UsageRead(12, bench.model.resets_at + 6 * 24 * 3600, ONE_WEEK)
    assert set(bench.seen(UsageRead)) == {UsageRead(90, bench.model.resets_at), weekly}
    assert not any(turn.mentions("Second.") for turn in bench.model.turns)


@pytest.mark.parametrize("cli", NATIVE)
async def test_a_limit_parks_the_job_until_the_reset(bench, cli):
    model = bench.model
    step = "echo step-$((6*7)); touch began; until [ -e go ]; do sleep 0.1; done"
    job = bench.job(cli, {"shell": step}, {"limit": True}, task="Go far.")
    async with bench.fleet() as fleet:
        agent = await fleet.submit(job)
        await until((bench.repo / "began").exists)
        model.resets_at = int(time.time()) + 15
        (bench.repo / "go").touch()
        await until(lambda: fleet.agent(agent).state is State.QUEUED)
        assert fleet.status().running == 0
        assert (Reason.EXHAUSTED, model.resets_at) in [
            (wait.reason, wait.until) for wait in fleet.agent(agent).waits
        ]
        model.outage = {"say": "Resumed."}
        result = await fleet.wait(agent)

    assert time.time() >= model.resets_at
    assert (result.state, result.text, result.steps) == (State.DONE, "Resumed.", ())
    assert model.turns[-1].mentions("Go far.")
    assert model.turns[-1].mentions("step-42")
    assert bench.seen(Said) == [Said("Resumed.")]


@pytest.mark.parametrize("cli", ["gemini", "opencode"])
async def test_a_limit_without_a_reset_time_parks_the_job_too(bench, cli):
    async with bench.fleet(approve=allow) as fleet:
        agent = await fleet.submit(bench.job(cli, {"shell": "true"}, {"limit": True}))
        await until(lambda: bench.seen(TurnEnded) and fleet.agent(agent).state is State.QUEUED)
        assert [wait.reason for wait in fleet.agent(agent).waits] == [Reason.EXHAUSTED]


@pytest.mark.parametrize("cli", EVERY_CLI)
async def test_an_overloaded_provider_is_not_the_agents_fault(bench, cli):
    bench.model.outage = {"error": 503, "message": "Overloaded"}
    async with bench.fleet(approve=allow) as fleet:
        agent = await fleet.submit(bench.job(cli, {"say": "Back."}))
        await until(lambda: bench.seen(Retrying))
        bench.model.outage = None
        result = await fleet.wait(agent)

    assert (result.state, result.steps) == (State.DONE, ())
    assert {turn.outcome for turn in bench.seen(TurnEnded)} <= {Outcome.OK, Outcome.PROVIDER_FAULT}


@pytest.mark.parametrize("cli", EVERY_CLI)
@pytest.mark.parametrize(
    ("status", "message", "outcome"),
    [(400, "boom", Outcome.ERROR), (404, "The model does not exist.", Outcome.FATAL)],
)
async def test_a_bad_request_is_an_error_and_a_bad_model_is_fatal(
    bench, cli, status, message, outcome
):
    async with bench.fleet(approve=allow) as fleet:
        await fleet.submit(bench.job(cli, {"error": status, "message": message}))
        turn, *_ = await until(lambda: bench.seen(TurnEnded))  # an error is tried again

    assert turn.outcome is outcome
    assert not bench.seen(Said)


@pytest.mark.parametrize("cli", NATIVE)
async def test_a_hard_model_that_does_not_exist_does_not_end_the_job(bench, cli):
    bench.model.missing_models.add("typo")
    job = bench.job(cli, {"shell": "sh test.sh", "loop": True, "delay": 0.1})
    async with bench.fleet(settings={"models": {cli: {"hard": "typo"}}}) as fleet:
        agent = await fleet.submit(job)
        assert "the switch failed" in (await fleet.wait(agent)).attention
        await fleet.message(agent, script({"say": "Went on."}))
        await until(lambda: fleet.agent(agent).state is State.DONE)

    assert bench.seen(SwitchFailed)
    assert bench.seen(Said) == [Said("Went on.")]
    assert bench.model.turns[-1].model == bench.model.turns[0].model
