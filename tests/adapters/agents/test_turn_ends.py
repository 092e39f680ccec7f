"""A turn is reported as finished only if it is: races, leftovers, refusals and hidden calls."""

import json

import pytest

from agentvera_core import Access
from agentvera_core.adapters.agents import usage
from agentvera_core.adapters.agents.acp import Acp
from agentvera_core.adapters.agents.acp_flavours import Gemini, OpenCode
from agentvera_core.events import (
    BackgroundEnded,
    Denied,
    Outcome,
    Said,
    ToolCall,
    ToolKind,
    TurnEnded,
    TurnStarted,
    UsageRead,
)
from tests.adapters.agents.support import Wire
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
    system,
    told,
    update,
)

OWN = {"origin": {"kind": "task-notification"}, "queued_turn_count": 0}
RUNNING, IDLE = (system("session_state_changed", state=state) for state in ("running", "idle"))


def claude_in_a_turn():
    wire = claude()
    wire.dialect.send("Go")
    wire.hear(RUNNING, INIT)
    return wire


def raw_call(cmd, printed):
    source = f"text(await tools.exec_command({{cmd: {json.dumps(cmd)}}}))"
    output = f"Script completed\nOutput:\n{json.dumps({'chunk_id': 'ab', 'output': printed})}"
    items = [{"type": "custom_tool_call", "name": "exec", "input": source}]
    items.append({"type": "custom_tool_call_output", "output": output})
    return [told("rawResponseItem/completed", item=item) for item in items]


# Claude Code


def test_a_turn_of_claudes_own_that_ends_before_it_reads_our_prompt_does_not_answer_it():
    wire = claude()
    wire.dialect.send("Go")
    assert not only(TurnEnded, wire.hear(INIT, result("Built.", **OWN), INIT))
    assert wire.hear(result("Went.")) == [TurnEnded(text="Went.")]


def test_a_turn_of_claudes_own_that_takes_our_prompt_in_answers_it():
    wire = claude()
    wire.hear(INIT)
    wire.dialect.send("Go")
    joined = result("Both.", user_message_uuids=[wire.last["uuid"]], **OWN)
    assert wire.hear(joined) == [TurnEnded(text="Both.")]


def test_an_end_that_was_not_yet_reported_does_not_answer_a_later_prompt():
    wire = claude()
    for message in INIT, result("Built.", **OWN):
        wire.dialect.receive(message)
    wire.dialect.send("Go")
    assert only(TurnEnded, wire.hear(INIT, result("Went."))) == [TurnEnded(text="Went.")]


def test_claudes_background_commands_are_named_but_not_its_own_watchers():
    tasks = [{"description": "the suite"}, {"description": "a watcher", "ambient": True}]
    (turn,) = claude_in_a_turn().hear(system("background_tasks_changed", tasks=tasks), result())
    assert turn.still_running == ("the suite",)


@pytest.mark.parametrize(
    ("then", "text"), [([], "Soon."), ([INIT, result("Green.", **OWN)], "Green.")]
)
def test_after_a_command_has_ended_claude_is_finished_only_once_it_is_idle(then, text):
    wire = claude_in_a_turn()
    assert wire.hear(system("task_notification"), result("Soon.")) == []
    assert wire.hear(*then, IDLE) == [TurnEnded(text=text)]


def test_an_end_that_waits_for_claude_to_be_idle_does_not_answer_a_later_prompt():
    wire = claude()
    wire.hear(RUNNING, INIT, system("task_notification"), result("Built.", **OWN))
    wire.dialect.send("Go")
    assert only(TurnEnded, wire.hear(IDLE, INIT, result("Went."))) == [TurnEnded(text="Went.")]


@pytest.mark.parametrize(
    ("fields", "fault", "outcome"),
    [
        ({"terminal_reason": "stop_hook_prevented"}, "", Outcome.OK),
        ({"terminal_reason": "hook_stopped"}, "", Outcome.ERROR),
        ({"terminal_reason": "a_new_reason"}, "", Outcome.ERROR),
        ({"terminal_reason": "prompt_too_long", "is_error": True}, "", Outcome.CONTEXT_FULL),
        ({"is_error": True, "api_error_status": 402}, "", Outcome.LIMIT),
        ({"is_error": True, "api_error_status": 400}, "billing_error", Outcome.LIMIT),
        ({"is_error": True, "api_error_status": 400}, "account_on_hold", Outcome.PROVIDER_FAULT),
    ],
)
def test_how_a_turn_of_claudes_ended(fields, fault, outcome):
    error = {"type": "assistant", "is_api_error_message": True, "error": fault}
    assert claude_in_a_turn().hear(error, result(**fields))[-1].outcome is outcome


def test_a_model_that_the_cli_puts_in_place_of_ours_is_named():
    fallback = system("model_refusal_fallback", fallback_model="other")
    assert claude_in_a_turn().hear(fallback) == [TurnStarted("other")]
    assert codex_in_a_turn().hear(told("model/rerouted", toModel="other")) == [TurnStarted("other")]


# Codex


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("contextWindowExceeded", Outcome.CONTEXT_FULL),
        ("apiKeySpendLimitExceeded", Outcome.LIMIT),
        ("projectSpendLimitExceeded", Outcome.LIMIT),
        ("organizationSpendLimitExceeded", Outcome.LIMIT),
        ("bioPolicy", Outcome.FATAL),
        ("misalignmentPolicyViolation", Outcome.FATAL),
        ("modelNotFound", Outcome.FATAL),
    ],
)
def test_how_a_turn_of_codexs_failed(code, outcome):
    failed = completed(status="failed", error={"message": "Stopped.", "codexErrorInfo": code})
    assert codex_in_a_turn().hear(failed)[-1].outcome is outcome


@pytest.mark.parametrize(("taken_by", "ends"), [("1", 1), ("2", 0)])
def test_a_turn_that_ends_as_codex_takes_our_prompt_answers_it_only_if_it_took_it(taken_by, ends):
    wire = codex()
    wire.dialect.send("Go")
    assert not only(TurnEnded, wire.hear(told("turn/started", turn={"id": "1"}), completed()))
    assert len(only(TurnEnded, wire.reply({"turn": {"id": taken_by}}))) == ends


def test_a_command_is_one_call_while_codex_only_waits_for_it():
    wire = codex_in_a_turn()
    waiting = wire.hear(command("started", "make"), *map(requests_so_far, range(1, 9)))
    assert not only(ToolCall, waiting)
    ended = command("completed", "make", exitCode=2, aggregatedOutput="red")
    events = wire.hear(ended, requests_so_far(9), answer(), requests_so_far(10), completed())
    assert only(ToolCall, events) == [ToolCall("shell", "shell", "make", "red", True)]
    assert events[-1] == TurnEnded(text="Done.")


def test_a_command_that_codex_turns_away_from_ends_as_a_call_and_is_news_later():
    wire = codex_in_a_turn()
    both = wire.hear(command("started", "serve"), command("started", "make"), requests_so_far(1))
    assert not only(ToolCall, both)
    calls = only(ToolCall, wire.hear(command("started", "ls"), command("completed", "ls")))
    assert [call.input for call in calls] == ["serve", "make", "ls"]
    assert wire.hear(requests_so_far(2), answer(), completed())[-1].still_running == (
        "serve",
        "make",
    )

    ends = [
        command("completed", key, exitCode=1, aggregatedOutput="red") for key in ("make", "serve")
    ]
    assert wire.hear(*ends) == [BackgroundEnded("`make` exited with code 1:\nred")]
    *_, turn, news = codex_in_a_turn(wire, "2").hear(answer(turnId="2"), completed("2"))
    assert turn.still_running == ("serve",)
    assert news == BackgroundEnded("`serve` exited with code 1:\nred")


@pytest.mark.parametrize(("printed", "denied"), [("Permission denied", 1), ("sandbox.py: red", 0)])
def test_a_command_that_codex_hides_is_read_from_its_raw_events(printed, denied):
    events = codex_in_a_turn().hear(*raw_call('touch "a"', printed), requests_so_far(1))
    assert only(ToolCall, events) == [ToolCall("shell", "shell", 'touch "a"', printed, True)]
    assert only(Denied, events) == [Denied("shell", 'touch "a"')] * denied


def test_a_command_that_codex_shows_is_not_counted_twice():
    asked, printed = raw_call("ls", "a.txt")
    shown = command("started", "ls"), command("completed", "ls")
    events = codex_in_a_turn().hear(asked, *shown, printed, requests_so_far(1))
    assert len(only(ToolCall, events)) == 1


@pytest.mark.parametrize(("access", "denials"), [(Access.WORKSPACE, 3), (Access.FULL, 0)])
def test_without_raw_events_each_request_that_shows_nothing_but_the_last_is_a_call(access, denials):
    wire = codex_in_a_turn(resume="t", access=access)
    rounds = [message for n in range(1, 5) for message in (answer("Again."), requests_so_far(n))]
    events = wire.hear(*rounds, completed())
    assert [(call.kind, call.failed) for call in only(ToolCall, events)] == [
        (ToolKind.OTHER, True)
    ] * 3
    assert len(only(Denied, events)) == denials


def test_half_of_a_surrogate_pair_is_not_sent():
    wire = codex()
    wire.dialect.send("a\ud83db")
    assert wire.last["params"]["input"][0]["text"] == "a?b"


# ACP


@pytest.mark.parametrize(
    ("dialect", "stop", "outcome"),
    [
        (Acp, "end_turn", Outcome.EMPTY),
        (Acp, "max_tokens", Outcome.ERROR),
        (Gemini, "max_tokens", Outcome.CONTEXT_FULL),
        (Gemini, "max_turn_requests", Outcome.LOOP),
    ],
)
def test_how_an_acp_turn_ended(dialect, stop, outcome):
    assert acp_in_a_turn(dialect).reply({"stopReason": stop})[-1].outcome is outcome


@pytest.mark.parametrize("reply", [{"stopReason": "a_new_reason"}, {}])
def test_an_acp_turn_that_stops_for_no_known_reason_is_no_success(reply):
    wire = acp_in_a_turn()
    wire.hear(chunk("First I will"))
    assert wire.reply(reply)[-1].outcome is Outcome.ERROR


def test_an_overloaded_acp_agent_is_not_to_blame():
    (turn,) = acp_in_a_turn().reply(code=-32004, message="Not now.")
    assert turn.outcome is Outcome.PROVIDER_FAULT


def test_an_agent_that_speaks_another_version_is_not_tried_again():
    wire = Wire(Acp)
    wire.reply({"protocolVersion": 2})
    assert wire.dialect.ending.fatal
    assert "version 2" in wire.dialect.ending.error


def test_a_stream_that_begins_again_replaces_its_first_attempt():
    wire = acp_in_a_turn(Gemini)
    retry = update("agent_thought_chunk", content={"text": "[Retry 1/4] NO_FINISH_REASON."})
    wire.hear(chunk("It is fo"), retry, chunk("It is five.", _meta={"reset": True}))
    assert wire.reply({"stopReason": "end_turn"}) == [
        Said("It is five."),
        TurnEnded(text="It is five."),
    ]


@pytest.mark.parametrize(
    ("output", "plan", "is_denied"),
    [
        ('Tool execution for "Shell" denied by policy.', {}, True),
        ("The user has specified a rule which prevents you from using this.", {}, True),
        ("touch: a: Read-only file system", {}, True),
        ("touch: a: Read-only file system", {"access": Access.FULL}, False),
        ("curl: (6) Could not resolve host: a.invalid", {}, True),
        ("curl: (6) Could not resolve host: a.invalid", {"network": True}, False),
        ("1 failed: expected 'denied by policy'", {}, False),
    ],
)
def test_a_call_that_was_refused_unasked_is_a_denial(output, plan, is_denied):
    call = update("tool_call", toolCallId="c", kind="execute", status="failed", rawOutput=output)
    assert bool(only(Denied, acp_in_a_turn(**plan).hear(call))) is is_denied


@pytest.mark.parametrize("dialect", [Acp, Gemini, OpenCode])
@pytest.mark.parametrize("unattended", [False, True])
def test_only_an_unattended_agent_is_told_that_nobody_is_there(dialect, unattended):
    task, *notices = acp_in_a_turn(dialect, unattended=unattended).last["params"]["prompt"]
    assert task["text"] == "Go"
    assert ["BLOCKED:" in notice["text"] for notice in notices] == [True] * unattended


@pytest.mark.parametrize(("first", "other"), [(99, 1), (1, 100)])
def test_only_the_first_pool_of_a_quota_is_the_accounts(first, other):
    meters = [[], *([{"window": "PT5H", "usedPercent": used}] for used in (first, other))]
    assert usage.acp_quota({"pools": [{"meters": each} for each in meters]}) == [UsageRead(first)]


def test_a_month_that_is_exceeded_needs_no_percentage():
    pool = {"state": "exhausted", "meters": [{"window": "P1M", "status": "exceeded"}]}
    assert usage.acp_quota({"pools": [pool]}) == [UsageRead(100, None, 30 * 24 * 60)]
