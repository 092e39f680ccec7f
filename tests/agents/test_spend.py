"""What each real CLI spends is what the scripted model served, and limits act on that."""

import time

import pytest

from agentvera_core import Reason, State, Tier
from agentvera_core.events import Overage, Started, TurnEnded
from agentvera_core.testing.conformance.apis import TOKENS
from agentvera_core.tiers import DEFAULT_MODELS
from tests.agents.bench import EVERY_CLI, NATIVE, until
from tests.support.git import git
from tests.support.scripted_model import script

pytestmark = [pytest.mark.agents, pytest.mark.anyio]

# A dollar a token, of whatever kind.
PRICES = {
    model: {"input": 1e6, "output": 1e6}
    for model in (
        *DEFAULT_MODELS["codex"].values(),
        *DEFAULT_MODELS["gemini"].values(),
        "scripted/normal",
    )
}
# Requests whose command was cut short: by the kill in a resumed Codex, and by both in OpenCode.
NEVER_TOLD = {"codex": 1, "opencode": 2}
EDITS_FOR_EVER = {"shell": "date +%N >> log.txt; cat log.txt", "loop": True}


def slow_down_request(bench, number):
    """A stop is promised within one request, which must then take a while, as a real one does."""

    def answer(request):
        if request.tools and len(bench.model.turns) + 1 == number:
            return EDITS_FOR_EVER | {"delay": 20}
        return None

    bench.model.answer = answer


@pytest.mark.parametrize("cli", EVERY_CLI)
async def test_tokens_are_those_served_across_turns_an_interrupt_a_kill_and_resumes(bench, cli):
    bench.prices = PRICES
    job = bench.job(cli, {"shell": "true"}, {"say": "BLOCKED: for now"})
    async with bench.fleet() as fleet:
        agent = await fleet.submit(job)
        assert (await fleet.wait(agent)).spent.tokens == bench.model.served == 2 * TOKENS
        await fleet.message(agent, script({"shell": "true"}, {"shell": "sleep 317"}))
        await until(lambda: bench.processes("sleep 317"))
        await fleet.message(
            agent, script({"shell": "true"}, {"shell": "sleep 318"}), interrupt=True
        )
        (sleeper,) = await until(lambda: bench.processes("sleep 318"))
        # A CLI tells of a request beside running its command, and what a kill overtakes is lost.
        told = bench.model.served - NEVER_TOLD.get(cli, 0) * TOKENS
        await until(lambda: fleet.agent(agent).spent.tokens >= told)
        await until(lambda: bench.has_saved(cli, "sleep 318"))
        bench.model.outage = {"say": "Resumed."}
        bench.kill_cli_of(sleeper)
        result = await fleet.wait(agent)

    assert (result.state, len(bench.seen(Started))) == (State.DONE, 3)
    assert bench.model.served == 7 * TOKENS
    assert result.spent.tokens == bench.model.served - NEVER_TOLD.get(cli, 0) * TOKENS
    assert result.spent.is_estimate is (cli != "claude")
    if cli == "claude":
        assert 0 < result.spent.usd < 0.01
    else:
        assert result.spent.usd == pytest.approx(result.spent.tokens)


@pytest.mark.parametrize("cli", NATIVE)
async def test_an_endless_turn_is_parked_at_its_budget_and_goes_on_once_that_is_raised(bench, cli):
    bench.prices, bench.model.scale = PRICES, 100  # or it would cost less than the least budget
    job = bench.job(cli, EDITS_FOR_EVER, task="Never stop.", budget={"tokens": 400 * TOKENS})
    slow_down_request(bench, 5)
    async with bench.fleet() as fleet:
        agent = await fleet.submit(job)
        await fleet.wait(agent)
        await until(lambda: not fleet.status().running)
        parked, requests = fleet.agent(agent), len(bench.model.turns)
        assert "budget" in parked.attention
        assert 4 <= requests <= 5
        assert 400 * TOKENS <= parked.spent.tokens <= bench.model.served
        assert not bench.processes()

        # Then in dollars, and in a resumed conversation.
        each = parked.spent.usd * 100 * TOKENS / parked.spent.tokens
        slow_down_request(bench, requests + 4)
        await fleet.set_budget(agent, {"tokens": "unlimited", "usd": parked.spent.usd + 2.5 * each})
        await until(lambda: len(bench.seen(Started)) == 2 and not fleet.status().running)
        assert "budget" in fleet.agent(agent).attention
        assert 3 <= len(bench.model.turns) - requests <= 4

    assert len({started.conversation for started in bench.seen(Started)}) == 1
    last = bench.model.turns[-1]
    assert last.mentions("Never stop.")
    assert sum(role == "call" for role, _ in last.history) >= 4


async def test_a_job_that_hits_its_limit_on_claude_finishes_on_codex(bench):
    def limit_claude_after_an_edit(request):
        if request.api != "anthropic":
            has_edited = request.history[-1][0] == "result"
            return {"say": "Finished."} if has_edited else {"shell": "echo two > second.txt"}
        return {"limit": True} if len(bench.model.turns) else {"shell": "echo one > first.txt"}

    bench.model.answer = limit_claude_after_an_edit
    job = bench.job("claude", task="Write both.", worktree=True, fallback=[{"agent": "codex"}])
    async with bench.fleet() as fleet:
        result = await fleet.wait(await fleet.submit(job))
        status = fleet.status()

    assert (result.state, result.text, result.job.agent) == (State.DONE, "Finished.", "codex")
    assert (len(status.agents), status.started_today) == (1, 1)
    assert git(bench.repo, "branch", "--list", "oto/*").count("oto/") == 1
    changed = git(bench.repo, "diff", "--name-only", "main", result.worktree.branch)
    assert changed.split() == ["first.txt", "second.txt"]
    taken_over = next(turn for turn in bench.model.turns if turn.api == "responses")
    assert taken_over.mentions("Write both.")
    assert taken_over.mentions("You are taking over")
    assert taken_over.mentions("Files changed so far:\nfirst.txt")
    assert result.spent.tokens == bench.model.served


@pytest.mark.parametrize("cli", NATIVE)
async def test_a_spent_subscription_does_not_go_on_at_a_price(bench, cli):
    bench.model.usage = 1.0
    claude = {"status": "rejected", "overage-status": "allowed", "overage-in-use": "true"}
    codex = {"has-credits": "true", "unlimited": "false", "balance": "25"}
    bench.model.headers = {f"anthropic-ratelimit-unified-{k}": v for k, v in claude.items()}
    bench.model.headers |= {f"x-codex-credits-{k}": v for k, v in codex.items()}
    slow_down_request(bench, 2)
    async with bench.fleet() as fleet:
        agent = await fleet.submit(bench.job(cli, EDITS_FOR_EVER))
        await until(lambda: bench.seen(Overage) and fleet.agent(agent).state is State.QUEUED)
        waits = [(wait.reason, wait.until) for wait in fleet.agent(agent).waits]

    assert (Reason.EXHAUSTED, bench.model.resets_at) in waits
    assert len(bench.model.turns) <= 2


@pytest.mark.parametrize("cli", [*NATIVE, "gemini"])
async def test_a_limit_on_one_model_leaves_the_account_open(bench, cli):
    hard = DEFAULT_MODELS[cli][Tier.HARD]
    week = int(time.time()) + 5 * 24 * 3600
    claude = {"representative-claim": "seven_day_opus", "reset": week}
    claude |= {"5h-status": "allowed", "5h-utilization": 0.1}
    codex = {"primary-used-percent": 100, "primary-window-minutes": 10080, "primary-reset-at": week}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in claude.items()}
    headers |= {f"x-codex-astra-{name}": value for name, value in codex.items()}
    headers |= {"x-codex-active-limit": "codex_astra", "x-codex-primary-used-percent": 10}
    limit = {"limit": True, "headers": headers}
    bench.model.answer = lambda request: limit if hard in request.model else None
    async with bench.fleet() as fleet:
        held = await fleet.submit(bench.job(cli, model="hard", access="read-only"))
        (turn,) = await until(lambda: bench.seen(TurnEnded))
        other = await fleet.submit(bench.job(cli, {"say": "Went."}, model="simple"))
        assert (await fleet.wait(other)).text == "Went."
        assert fleet.agent(held).state is State.QUEUED

    assert hard in turn.limited_model
    assert turn.resets_at == (None if cli == "gemini" else week)
