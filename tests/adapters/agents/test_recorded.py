"""Recorded conversations with real CLIs give the same events in every protocol."""

import functools
import json
from pathlib import Path

import pytest

from agentvera_core.adapters.agents.acp import Acp
from agentvera_core.adapters.agents.claude import Claude
from agentvera_core.adapters.agents.codex import Codex
from agentvera_core.adapters.agents.fields import at
from agentvera_core.events import (
    Outcome,
    PermissionAsked,
    Said,
    Started,
    ToolCall,
    ToolKind,
    ToolStarted,
    TurnEnded,
    TurnStarted,
    UsageRead,
)
from tests.adapters.agents.support import Wire
from tests.adapters.agents.wires import only

STREAMS = Path(__file__).with_name("streams")
DIALECTS = {"claude": Claude, "codex": Codex}
NOT_RECORDED = ("account/read", "config/read", "get_settings", "get_usage")
WITH_USAGE = ["claude", "codex", "claude-agent-acp", "codex-acp"]
EVERY = [*WITH_USAGE, "gemini-acp", "opencode-acp"]


def method_of(message):
    return message.get("method") or at(message, "request", "subtype")


def replay(name, alter=lambda message: [message]):
    """Do what the recorded client did, and feed the dialect what the recorded agent said."""
    wire = Wire(DIALECTS.get(name, Acp))
    dialect, events, ids, answered = wire.dialect, [], {}, None
    for line in (STREAMS / f"{name}.jsonl").read_text().splitlines():
        sender, message = json.loads(line).values()
        method = method_of(message)
        if sender == "agent":
            if message.get("type") == "control_response":
                message["response"]["request_id"] = ids.get(message["response"]["request_id"])
            elif "id" in message and not method:
                message["id"] = ids.get(message["id"])
            events += wire.hear(*alter(message))
            while method_of(wire.last) in NOT_RECORDED and wire.last is not answered:
                answered = wire.last
                events += wire.reply({})
            continue
        if method in ("session/prompt", "turn/start") or message.get("type") == "user":
            dialect.send("Go")
        elif method in ("session/cancel", "turn/interrupt", "interrupt"):
            dialect.interrupt()
        elif method in ("set_model", "session/set_model", "session/set_config_option"):
            params = message.get("params") or message["request"]
            dialect.switch_model(params.get("model") or params.get("modelId") or params["value"])
        elif not method:
            dialect.answer(str(at(message, "response", "request_id") or message["id"]), True)
        if method and wire.last:
            ours = next((m for m in reversed(wire.written) if method_of(m) == method), {})
            ids[message.get("id", message.get("request_id"))] = ours.get(
                "id", ours.get("request_id")
            )
    return events


@functools.cache
def turns_of(name):
    started, *events = replay(name)
    assert isinstance(started, Started)
    turns = [[]]
    for event in events:
        turns[-1].append(event)
        if isinstance(event, TurnEnded):
            turns.append([])
    return turns[:-1]


@pytest.mark.parametrize("name", EVERY)
def test_each_turn_ends_as_it_did(name):
    # OpenCode tells of its limit only in its log, so that turn was cancelled.
    last = Outcome.INTERRUPTED if name == "opencode-acp" else Outcome.LIMIT
    assert [(turn[-1].outcome, turn[-1].text) for turn in turns_of(name)] == [
        (Outcome.OK, "All done."),
        (Outcome.INTERRUPTED, ""),
        (Outcome.OK, "New direction."),
        (Outcome.OK, "Other model here."),
        (Outcome.ERROR, ""),
        (last, ""),
    ]
    assert all(len(only(TurnStarted, turn)) == 1 for turn in turns_of(name))


@pytest.mark.parametrize("name", EVERY)
def test_tool_calls_come_with_their_output_and_failure(name):
    work = turns_of(name)[0]
    failing, fine, edit, helper = calls = only(ToolCall, work)

    assert [call.kind for call in only(ToolStarted, work)] == [call.kind for call in calls]
    assert (failing.kind, failing.input) == (ToolKind.SHELL, "echo out; echo err >&2; exit 3")
    assert {"out", "err"} <= set(failing.output.splitlines())
    assert failing.failed is (None if name == "gemini-acp" else True)
    assert (fine.input, fine.output.strip(), bool(fine.failed)) == ("echo fine", "fine", False)
    assert (edit.kind, edit.changed_files, "a.txt" in edit.input) == (ToolKind.EDIT, True, True)
    assert (helper.kind, helper.name) == (ToolKind.OTHER, "wait_agent")
    assert helper.output == "waited 0 id=None"
    assert {request.kind for request in only(PermissionAsked, work)} <= {ToolKind.SHELL}


@pytest.mark.parametrize("name", EVERY)
def test_the_command_that_an_interrupt_killed_is_no_error(name):
    _, interrupted, following, *_ = turns_of(name)
    (command,) = only(ToolStarted, interrupted)
    assert command.input == "sh -c 'echo $$ > stuck.pid; exec sleep 120'"
    assert not only(ToolCall, interrupted + following)


@pytest.mark.parametrize("name", EVERY)
def test_a_turn_names_its_model(name):
    first, _, before, after = (only(TurnStarted, turn)[0].model for turn in turns_of(name)[:4])
    assert first == before != after
    assert None not in (before, after)


@pytest.mark.parametrize("name", EVERY)
def test_the_text_of_an_error_is_never_said(name):
    failed, limited = turns_of(name)[-2:]
    assert "boom" in failed[-1].error
    assert not only(Said, failed + limited)


@pytest.mark.parametrize("name", WITH_USAGE)
def test_usage_is_in_percent_and_a_limit_has_its_reset(name):
    (reading,) = set(only(UsageRead, turns_of(name)[0]))
    assert (reading.percent, reading.window_minutes) == (87, 300)
    assert reading.resets_at in (1798895819, 1798895820)
    assert turns_of(name)[-1][-1].resets_at == reading.resets_at


@pytest.mark.parametrize("name", EVERY)
def test_unknown_messages_and_fields_change_nothing(name):
    def with_novelties(message):
        return [{"type": "novel", "method": "novel", "params": [1]}, [], {**message, "novel": {}}]

    assert replay(name, with_novelties)[1:] == replay(name)[1:]


def with_one_field_as(value, odd):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for replacement in (odd, *with_one_field_as(value[key], odd)):
                copy = value.copy()
                copy[key] = replacement
                yield copy


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(
    "odd", [None, 10**400, "\ud83d", [[]], {"": {}}], ids=lambda odd: type(odd).__name__
)
def test_a_field_of_the_wrong_type_raises_nothing_and_spoils_no_event(name, odd):
    def with_damaged_copies(message):
        is_reply = "id" in message and "method" not in message
        is_reply |= message.get("type") == "control_response"
        return [message] if is_reply else [*with_one_field_as(message, odd), message]

    events = replay(name, with_damaged_copies)
    assert only(TurnEnded, events)
    calls = only(ToolStarted | ToolCall | PermissionAsked, events)
    assert not any("\ud83d" in call.name + call.input for call in calls)
    assert all(0 <= reading.percent <= 100 for reading in only(UsageRead, events))
