"""Tokens, dollars, paid overage and limits on one model, from each CLI's own way to tell them."""

import attrs
import pytest

from agentvera_core import ConfigError, Job, JobError, Orchestrator, Settings
from agentvera_core.adapters import AgentCli, LocalAgents
from agentvera_core.adapters.agents.acp_flavours import Gemini, OpenCode
from agentvera_core.adapters.agents.claude import Claude
from agentvera_core.adapters.agents.prices import Prices
from agentvera_core.adapters.agents.spending import Tokens
from agentvera_core.events import Outcome, Overage, Spent, ToolStarted, TurnEnded
from agentvera_core.testing import script
from tests.adapters.agents.support import Wire, launched, local_agents, start_of
from tests.adapters.agents.wires import (
    INIT,
    acp_in_a_turn,
    answer,
    chunk,
    claude,
    codex,
    codex_in_a_turn,
    command,
    completed,
    only,
    requests_so_far,
    result,
    told,
    update,
)

RESET = 1_800_000_000
# So that a token costs that many dollars.
PRICES = Prices({"small": {"input": 2e6, "output": 10e6, "cache_read": 1e6}})


def by_model(tokens, usd, **fields):
    counts = {"inputTokens": tokens - 3, "outputTokens": 1, "thinkingTokens": 1}
    cached = {"cacheReadInputTokens": 1, "cacheCreationInputTokens": 1}
    return {"haiku": {**counts, **cached, "costUSD": usd, **fields}}


def session(tokens, usd):
    return {"session": {"model_usage": by_model(tokens, usd)}}


def request_ends(stop):
    return {
        "type": "stream_event",
        "event": {"type": "message_delta", "delta": {"stop_reason": stop}},
    }


def claude_limit(**info):
    return {"type": "rate_limit_event", "rate_limit_info": {"resetsAt": RESET, **info}}


def codex_limit(percent, **fields):
    window = {"usedPercent": percent, "windowDurationMins": 300, "resetsAt": RESET}
    return told("account/rateLimits/updated", rateLimits={"primary": window, **fields})


def test_claude_is_counted_after_each_request_and_the_last_comes_with_the_end():
    wire = claude()
    wire.hear(INIT, request_ends("tool_use"))
    assert wire.reply(session(100, 1)) == [Spent(100, 1)]
    wire.hear(request_ends("end_turn"))
    assert wire.reply(session(150, 1.5)) == []
    assert wire.hear(result(modelUsage=by_model(150, 1.5))) == [
        Spent(50, 0.5, ends_turn=True),
        TurnEnded(text="Done."),
    ]
    assert not only(Spent, wire.hear(INIT, result(modelUsage={})))
    (spent,) = only(
        Spent, wire.hear(INIT, result(modelUsage=by_model(170, 2, costBasis="unknown")))
    )
    assert spent == Spent(20, 0.5, is_estimate=True, ends_turn=True)


def test_claude_is_asked_for_its_totals_once_at_a_time():
    wire = claude()
    wire.hear(INIT, *[request_ends("tool_use")] * 3)
    assert wire.reply(session(10, 1)) + wire.reply(session(30, 3)) == [Spent(10, 1), Spent(20, 2)]
    assert wire.last
    assert sum(sent["request"]["subtype"] == "get_usage" for sent in wire.written) == 2


@pytest.mark.parametrize("before", [10, 5000])
def test_a_resumed_claude_is_counted_from_wherever_its_total_stands(before):
    wire = Wire(Claude, resume="s")
    for reply in {}, {}, session(before, 1):
        wire.reply(reply)
    (spent,) = only(Spent, wire.hear(INIT, result(modelUsage=by_model(before + 70, 3))))
    assert (spent.tokens, spent.usd) == (70, 2)


def test_a_resumed_claude_that_cannot_say_where_its_total_stands_is_not_counted_again():
    wire = Wire(Claude, resume="s")
    wire.reply({})
    wire.reply({})
    refusal = {"subtype": "error", "request_id": wire.last["request_id"]}
    wire.hear({"type": "control_response", "response": refusal}, INIT, request_ends("tool_use"))
    events = wire.reply({}) + wire.hear(request_ends("tool_use")) + wire.reply(session(5000, 50))
    events += wire.hear(result(modelUsage=by_model(5070, 52)))
    assert only(Spent, events) == [Spent(70, 2, is_estimate=True, ends_turn=True)]


def test_what_was_held_back_is_reported_when_the_cli_dies():
    wire = claude()
    wire.hear(INIT, request_ends("end_turn"))
    wire.reply(session(100, 1))
    wire.dialect.close(-9)
    assert wire.hear()[0] == Spent(100, 1)


def test_a_request_that_codex_tells_of_twice_is_counted_once_and_before_its_call():
    wire = codex_in_a_turn(prices=PRICES)
    counts = {"inputTokens": 10, "cachedInputTokens": 4, "outputTokens": 5}
    events = wire.hear(told("rawResponse/completed", usage=counts), command("started", "make"))
    assert [type(event) for event in events] == [Spent, ToolStarted]
    assert events[0] == Spent(15, 6 * 2 + 4 * 1 + 5 * 10, is_estimate=True)
    assert not only(Spent, wire.hear(requests_so_far(1), answer(), completed()))


@pytest.mark.parametrize("repeats_its_total", [False, True])
def test_a_resumed_codex_is_not_counted_again(repeats_its_total):
    wire = codex(resume="t")
    assert wire.hear(*[requests_so_far(7, turnId="old")] * repeats_its_total)[1:] == []
    codex_in_a_turn(wire)
    events = wire.hear(answer(), requests_so_far(8), requests_so_far(8), completed())
    assert only(Spent, events) == [Spent(15, None, is_estimate=True, ends_turn=True)]


@pytest.mark.parametrize(
    "meanwhile",
    [command("completed", "make"), told("item/completed", item={"type": "webSearch", "id": "w"})],
)
def test_the_last_request_of_a_resumed_codex_comes_with_the_end_whatever_else_it_shows(meanwhile):
    wire = codex_in_a_turn(resume="t")
    assert only(Spent, wire.hear(answer("First,"), command("started", "make"), requests_so_far(1)))
    events = wire.hear(meanwhile, answer(), requests_so_far(2), completed())
    assert [spent.ends_turn for spent in only(Spent, events)] == [True]


def test_codexs_own_subagents_are_counted_without_what_they_inherit():
    wire = codex_in_a_turn(own_subagents=True)
    theirs = [requests_so_far(count, threadId="sub") for count in (4, 4, 5)]
    events = wire.hear(*theirs, answer(), requests_so_far(1), completed())
    assert [spent.tokens for spent in only(Spent, events)] == [15, 15, 15]


def opencode_after_its_last_request():
    wire = acp_in_a_turn(OpenCode)
    step = {"type": "step-finish", "sessionID": "s", "reason": "stop", "cost": 2}
    part = {"part": step | {"tokens": {"input": 10}}}
    wire.dialect.receive_event({"type": "server.connected"})
    wire.dialect.receive_event({"type": "message.part.updated", "properties": part})
    return wire


def cost_so_far(usd):
    return update("usage_update", cost={"amount": usd, "currency": "USD"})


def test_the_last_request_of_opencodes_comes_with_the_end():
    wire = opencode_after_its_last_request()
    events = wire.hear(chunk("Done."), cost_so_far(2)) + wire.reply({"stopReason": "end_turn"})
    assert only(Spent, events) == [Spent(10, 2, is_estimate=True, ends_turn=True)]


def test_opencode_is_not_counted_again_once_its_events_stop():
    wire = opencode_after_its_last_request()
    events = wire.hear(cost_so_far(2))
    wire.dialect.events_closed("it closed the connection.")
    events += wire.hear(cost_so_far(3))
    assert [spent.usd for spent in only(Spent, events)] == [2, 1]


def test_an_acp_agent_that_tells_its_cost_twice_after_its_answer_is_counted_with_the_end():
    wire = acp_in_a_turn()
    events = wire.hear(chunk("Done."), update("usage_update", used=10), cost_so_far(2))
    events += wire.reply({"stopReason": "end_turn"})
    assert only(Spent, events) == [Spent(None, 2, ends_turn=True)]


def test_gemini_is_counted_during_the_turn_and_made_exact_at_its_end():
    wire = acp_in_a_turn(Gemini, prices=PRICES)
    during = wire.hear(update("usage_update", used=100), update("usage_update", used=150))
    assert [(spent.tokens, spent.usd) for spent in during] == [(100, 200), (150, 200)]
    counts = {"inputTokens": 230, "cachedReadTokens": 80, "outputTokens": 20, "thoughtTokens": 7}
    (rest,) = only(Spent, wire.reply({"stopReason": "end_turn", "usage": counts}))
    assert (rest.tokens, 400 + rest.usd) == (7, 150 * 2 + 80 * 1 + 27 * 10)


@pytest.mark.parametrize(("cost", "spent"), [("USD", [Spent(None, 2)]), ("EUR", [])])
def test_any_acp_agents_cost_is_counted_if_it_is_in_dollars(cost, spent):
    assert (
        acp_in_a_turn().hear(update("usage_update", cost={"amount": 2, "currency": cost})) == spent
    )


@pytest.mark.anyio
async def test_the_scripted_agent_spends_what_it_is_told_to_across_a_resume(agents, folder):
    steps = {"spend": 100, "usd": 0.5}, {"end_turn": True}, {"spend": 20}, {"spend": 3, "usd": 1}
    async with launched(agents, start_of(folder)) as first:
        await first.turn(script(*steps))
    async with launched(agents, start_of(folder, resume=first.first.conversation)) as second:
        await second.turn("Go on")
    assert first.all(Spent) + second.all(Spent) == [Spent(100, 0.5), Spent(20, 0), Spent(3, 1)]


def test_overage_is_told_at_once_in_mid_turn_and_never_ahead_of_an_answer():
    wire = claude()
    paying = claude_limit(status="rejected", isUsingOverage=True)
    assert wire.hear(INIT, request_ends("end_turn"), paying)[1:] + wire.reply({}) == []
    assert wire.hear(result()) == [TurnEnded(text="Done."), Overage(RESET)]
    wire.hear(INIT, request_ends("tool_use"))
    assert wire.reply(session(10, 1)) == [Spent(10, 1), Overage(RESET)]
    wire.hear(result(), INIT, request_ends("tool_use"), claude_limit(status="allowed"))
    assert wire.reply(session(20, 2)) == [Spent(10, 1)]


@pytest.mark.parametrize(
    ("used", "credits", "pays"), [(100, True, 1), (99, True, 0), (100, False, 0)]
)
def test_codex_pays_once_a_window_is_spent_and_it_has_credits(used, credits, pays):
    events = codex_in_a_turn().hear(codex_limit(used, credits={"hasCredits": credits}))
    assert only(Overage, events) == [Overage(RESET)] * pays


@pytest.mark.parametrize(
    ("window", "week", "model"),
    [("seven_day_opus", 0.4, "haiku"), ("seven_day_opus", 1, None), ("seven_day", 1, None)],
)
def test_a_limit_of_claudes_may_hold_one_model(window, week, model):
    windows = {"seven_day": {"utilization": week, "resetsAt": RESET}}
    limit = claude_limit(status="rejected", rateLimitType=window, unifiedWindows=windows)
    turn = claude().hear(INIT, limit, result(is_error=True))[-1]
    assert (turn.outcome, turn.resets_at, turn.limited_model) == (Outcome.LIMIT, RESET, model)


@pytest.mark.parametrize(("account", "model"), [(40, "small"), (100, None)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_limit_of_codexs_may_hold_one_model(account, model, order):
    limits = [codex_limit(account), codex_limit(100, limitId="codex_small")][::order]
    failed = completed(status="failed", error={"codexErrorInfo": "usageLimitExceeded"})
    turn = codex_in_a_turn().hear(*limits, failed)[-1]
    assert (turn.outcome, turn.resets_at, turn.limited_model) == (Outcome.LIMIT, RESET, model)


def test_geminis_daily_quota_holds_one_model():
    wire = acp_in_a_turn(Gemini)
    wire.hear(chunk("Well"))
    turn = wire.reply(code=429, message="You have exhausted your daily quota on this model.")[-1]
    assert (turn.outcome, turn.limited_model) == (Outcome.LIMIT, "small")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("protocol", "models", "model", "counts"),
    [
        ("claude", {}, None, (True, True)),
        ("codex", {}, "priced", (True, True)),
        ("codex", {}, "unpriced", (True, False)),
        ("opencode", {}, None, (True, False)),
        ("gemini", dict.fromkeys(("simple", "normal", "hard"), "priced"), None, (True, True)),
        ("gemini", {"simple": "priced", "normal": "priced", "hard": "other"}, None, (True, False)),
        ("gemini", {"simple": "priced", "hard": "other"}, "simple", (True, True)),
        ("acp", {}, "priced", (False, False)),
        ("command", {}, "priced", (False, False)),
    ],
)
async def test_dollars_are_promised_only_where_each_model_has_a_price(
    tmp_path, protocol, models, model, counts
):
    cli = AgentCli("mine", "sh", protocol=protocol, models=models)
    agents = local_agents(tmp_path, cli, prices={"priced": {"input": 1, "output": 2}})
    can = await agents.check(attrs.evolve(start_of(tmp_path, "mine").job, model=model))
    assert (can.counts_tokens, can.counts_usd) == counts


@pytest.mark.anyio
async def test_a_limit_in_dollars_needs_the_price_of_each_model_that_the_settings_name(tmp_path):
    tiers = dict.fromkeys(("simple", "normal", "hard"), "priced")
    clis = (
        AgentCli("a", "sh", protocol="codex"),
        AgentCli("b", "sh", protocol="codex", models=tiers),
    )
    agents = local_agents(tmp_path, *clis, prices={"priced": {"input": 1, "output": 2}})
    settings = Settings.from_mapping({"models": {"a": tiers, "b": {"hard": "unpriced"}}})
    fields = {"source": "automation", "cwd": tmp_path, "access": "full", "budget": {"usd": 5}}
    async with Orchestrator(settings, process=agents, paused=True) as fleet:
        await fleet.submit(Job("Go", agent="a", **fields))
        await fleet.submit(Job("Go", agent="b", model="simple", **fields))
        with pytest.raises(JobError, match="Give its models' prices"):
            await fleet.submit(Job("Go", agent="b", **fields))


@pytest.mark.parametrize(
    "price",
    [
        5,
        {"input": 1},
        {"input": 1, "output": -2},
        {"input": "1$", "output": 2},
        {"in": 1, "out": 2},
    ],
)
def test_a_wrong_price_is_refused_with_the_right_form(price):
    with pytest.raises(ConfigError, match=r"price of 'mine' must give .*'input': 3"):
        LocalAgents(prices={"mine": price})


def test_the_package_prices_what_the_host_does_not_and_by_the_size_of_one_request():
    package = pytest.importorskip("genai_prices")
    model, tokens = "gemini-3.1-pro-preview", Tokens(input=1_000_000, output=1000)
    listed = package.calc_price(package.Usage(input_tokens=10_000, output_tokens=10), model)

    assert Prices().cost(model, tokens, 100) == pytest.approx(float(listed.total_price) * 100)
    assert Prices().cost(f"google/{model}", tokens) == Prices().cost(model, tokens)
    assert Prices({model: {"input": 7, "output": 0}}).cost(model, tokens) == 7
    assert Prices().cost("no-such-model", tokens) is None
