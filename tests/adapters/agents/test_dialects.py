"""What the recordings do not show: races, refusals and rarer messages."""

import sys

import pytest

from agentvera_core import Access
from agentvera_core.adapters.agents import usage
from agentvera_core.adapters.agents.acp import Acp
from agentvera_core.adapters.agents.acp_flavours import OpenCode
from agentvera_core.adapters.agents.dialect import MAX_LINE_BYTES
from agentvera_core.adapters.agents.faults import classify
from agentvera_core.adapters.agents.plan import Confinement
from agentvera_core.adapters.agents.sandbox import PathRules
from agentvera_core.events import (
    ONE_WEEK,
    Exited,
    Outcome,
    PermissionAsked,
    PermissionWithdrawn,
    Retrying,
    Said,
    SwitchFailed,
    TurnEnded,
    TurnStarted,
    UsageRead,
)
from agentvera_core.server import TOKEN_VARIABLE, Grant
from tests.adapters.agents.support import Wire
from tests.adapters.agents.wires import INIT, acp_in_a_turn, chunk, claude, codex

HELPERS = Grant("http://127.0.0.1/mcp", "s3cret")
OPTIONS = [
    {"kind": kind, "optionId": kind} for kind in ("allow_always", "reject_once", "allow_once")
]


def ask(wire, **call):
    params = {"sessionId": "s", "options": OPTIONS, "toolCall": {"toolCallId": "c", **call}}
    events = wire.hear({"id": 0, "method": "session/request_permission", "params": params})
    return any(isinstance(event, PermissionAsked) for event in events)


def test_a_turn_that_claude_starts_by_itself_is_reported():
    result = {"type": "result", "result": "Built.", "origin": {"kind": "task-notification"}}
    assert claude().hear(INIT, result) == [TurnStarted("haiku"), TurnEnded(text="Built.")]


def test_a_turn_that_gets_in_ahead_of_a_prompt_does_not_answer_it():
    wire = claude()
    wire.dialect.send("Go")
    own = {"type": "result", "origin": {"kind": "task-notification"}, "queued_turn_count": 1}
    events = wire.hear(INIT, own, INIT, {"type": "result", "result": "Went."})
    assert events == [TurnStarted("haiku"), TurnEnded(text="Went.")]


@pytest.mark.parametrize(("overage", "limited"), [(False, True), (True, False)])
def test_an_exit_right_after_a_limit_event_is_a_limit(overage, limited):
    wire = claude()
    wire.dialect.send("Go")
    info = {"status": "rejected", "resetsAt": 1_800_000_000, "isUsingOverage": overage}
    wire.hear(INIT, {"type": "rate_limit_event", "rate_limit_info": info})
    wire.dialect.close(1)
    *turns, exited = wire.hear()
    assert [(t.outcome, t.resets_at) for t in turns] == [(Outcome.LIMIT, 1_800_000_000)] * limited
    assert exited.code == 1


def test_a_withdrawn_request_is_not_answered():
    wire = claude()
    request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ls"}}
    wire.hear({"type": "control_request", "request_id": "r", "request": request})
    events = wire.hear({"type": "control_cancel_request", "request_id": "r"})
    wire.dialect.answer("r", True)
    assert events == [PermissionWithdrawn("r")]
    assert not wire.dialect.output


@pytest.mark.parametrize(
    ("access", "sandbox", "reason", "asked"),
    [
        (Access.WORKSPACE, {}, "other", False),
        (Access.WORKSPACE, {"excludedCommands": ["docker *"]}, "other", False),
        (Access.WORKSPACE, {"excludedCommands": ["make:*"]}, "other", True),
        (Access.WORKSPACE, {"allowUnsandboxedCommands": True}, "other", True),
        (Access.WORKSPACE, {}, "safetyCheck", True),
        (Access.EDIT, {}, "other", True),
    ],
)
def test_claude_runs_a_command_unasked_only_inside_its_sandbox(access, sandbox, reason, asked):
    wire = claude({"enabled": True, "allowUnsandboxedCommands": False} | sandbox, access=access)
    request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ma'ke' $A"}}
    request["decision_reason_type"] = reason
    assert (
        bool(wire.hear({"type": "control_request", "request_id": "r", "request": request})) is asked
    )


def test_opencode_is_stopped_when_its_log_tells_of_a_limit():
    wire = acp_in_a_turn(OpenCode)
    line = 'level=ERROR message="stream error" modelID=m small=false agent=a error.error="{}"'
    wire.dialect.receive_stderr(line.format("Overloaded"))
    assert wire.hear() == [Retrying("Overloaded")]
    prompt = wire.last["id"]
    wire.dialect.receive_stderr(line.format("The usage limit has been reached"))
    assert wire.last["method"] == "session/cancel"
    (turn,) = wire.hear({"id": prompt, "result": {"stopReason": "end_turn"}})
    assert turn.outcome is Outcome.LIMIT


@pytest.mark.parametrize("access", Access)
def test_only_full_access_passes_a_bypass_flag(access):
    command = " ".join(claude(access=access, helpers=HELPERS).dialect.command())
    sandbox = codex(access=access).last["params"].get("sandbox", "")
    assert ("bypass" in command) is ("danger" in sandbox) is (access is Access.FULL)
    assert "s3cret" not in command


@pytest.mark.parametrize("own", [False, True])
def test_only_an_unsupervised_agent_keeps_its_own_subagents(own):
    assert ("--disallowedTools" not in " ".join(claude(own_subagents=own).dialect.command())) is own
    assert codex(own_subagents=own).last["params"]["config"].get("agents.enabled", True) is own


def test_an_interrupt_waits_for_the_id_of_a_codex_turn():
    wire = codex()
    wire.dialect.send("Go")
    wire.dialect.interrupt()
    assert wire.last["method"] == "turn/start"
    wire.hear({"method": "turn/started", "params": {"threadId": "t", "turn": {"id": "1"}}})
    assert (wire.last["method"], wire.last["params"]["turnId"]) == ("turn/interrupt", "1")


@pytest.mark.parametrize("outages", [0, 1])
def test_a_new_model_that_turns_out_not_to_exist_is_taken_back(outages):
    wire = codex()
    wire.dialect.switch_model("typo")
    for _ in range(outages):
        wire.dialect.send("Go")
        assert wire.reply(message="Overloaded")[-1].outcome is Outcome.PROVIDER_FAULT
    failed = {"status": "failed", "error": {"message": "The model typo does not exist."}}
    over = {"method": "turn/completed", "params": {"threadId": "t", "turn": failed}}
    wire.dialect.send("Go")
    *_, switch, turn = wire.hear(over)
    assert (type(switch), turn.outcome) == (SwitchFailed, Outcome.ERROR)
    wire.dialect.send("Go")
    assert wire.last["params"]["model"] == "small"
    assert wire.hear(over)[-1].outcome is Outcome.FATAL


def test_an_unknown_request_is_answered_so_that_the_agent_goes_on():
    wire = acp_in_a_turn()
    wire.hear({"id": 3, "method": "fs/read_text_file"})  # also the id of our open prompt
    assert (wire.last["id"], wire.last["error"]["code"]) == (3, -32601)
    assert wire.dialect.in_turn


def test_chunks_are_said_as_one_message():
    wire = acp_in_a_turn()
    assert wire.hear(chunk("Hel"), chunk("lo")) == []
    assert wire.reply({"stopReason": "end_turn"}) == [Said("Hello"), TurnEnded(text="Hello")]


def test_a_load_replays_nothing_and_sets_the_model_again():
    wire = Wire(Acp, resume="s", model="large")
    wire.reply({"agentCapabilities": {"loadSession": True}})
    assert wire.last["method"] == "session/load"
    wire.hear(chunk("Old words"))
    assert wire.reply({"models": {"currentModelId": "small"}}) == []
    assert wire.last["params"] == {"sessionId": "s", "modelId": "large"}
    wire.reply({})
    wire.dialect.send("Go")
    assert wire.reply({"stopReason": "end_turn"}) == [TurnStarted("large"), TurnEnded("empty")]


def test_an_agent_without_http_gets_the_bridge_and_declares_what_it_lacks():
    wire = Wire(Acp, helpers=HELPERS)
    wire.reply({})
    (server,) = wire.last["params"]["mcpServers"]
    assert [server["command"], *server["args"]] == list(HELPERS.bridge)
    assert {"name": TOKEN_VARIABLE, "value": "s3cret"} in server["env"]
    (started,) = wire.reply({"sessionId": "s"})
    assert (started.abilities.resume, started.abilities.switch_model) == (False, False)


def test_an_agent_that_is_not_logged_in_says_what_to_run():
    wire = Wire(Acp)
    wire.reply({})
    wire.reply(code=-32000, message="Please sign in.")
    wire.dialect.close(-15)
    (exited,) = wire.hear()
    assert isinstance(exited, Exited)
    assert "run `cli login`" in exited.error


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("new/a.txt", True),
        (".github/ci.yml", True),
        ("inner-link/a.txt", True),
        ("../a.txt", False),
        ("../job-2/a.txt", False),
        ("outer-link/a.txt", False),
        ("outer-link/../a.txt", False),
        ("inner-link/../../a.txt", False),
        ("dangling", False),
        ("~/a.txt", False),
        (".git/hooks/pre-commit", False),
        (".claude/settings.json", False),
        ("", False),
    ],
)
def test_edit_access_ends_at_the_folder(folder, path, allowed):
    (folder / "sub/deep").mkdir(parents=True)
    (folder / "inner-link").symlink_to(folder / "sub/deep")
    (folder / "outer-link").symlink_to(folder.parent)
    (folder / "dangling").symlink_to(folder.parent / "nothing")
    wire = acp_in_a_turn(folder=folder, access=Access.EDIT)
    assert ask(wire, kind="edit", locations=[{"path": path}]) is not allowed
    assert (
        wire.last.get("result", {}).get("outcome", {}).get("optionId") == "allow_once"
    ) is allowed


@pytest.mark.parametrize(("kind", "asked"), [("other", False), ("execute", True)])
def test_a_command_cannot_pass_for_a_helper_tool(kind, asked):
    wire = acp_in_a_turn(access=Access.READ_ONLY)
    assert ask(wire, kind=kind, title="agentvera-agents_wait_agent") is asked


@pytest.mark.parametrize("network", [False, True])
def test_fetching_is_asked_about_unless_the_job_has_the_network(network):
    assert ask(acp_in_a_turn(network=network), kind="fetch") is not network


def test_an_interrupt_cancels_open_requests():
    wire = acp_in_a_turn(access=Access.EDIT)
    ask(wire, kind="execute", title="ls")
    wire.dialect.interrupt()
    assert wire.last["result"] == {"outcome": {"outcome": "cancelled"}}
    assert wire.hear() == [PermissionWithdrawn("0")]


@pytest.mark.parametrize(
    ("size", "survives"), [(MAX_LINE_BYTES, True), (MAX_LINE_BYTES + 1, False)]
)
def test_a_message_has_a_size_limit(size, survives):
    dialect = acp_in_a_turn().dialect
    dialect.feed(b"{".ljust(size))
    assert (dialect.ending is None) is survives


def test_the_source_fixes_the_unit_of_usage():
    event = {"unifiedWindows": {"five_hour": {"utilization": 0.85}}}
    report = {"seven_day": {"utilization": 0.85, "resets_at": "2027-01-15T08:00:00Z"}}
    limits = {"primary": None, "secondary": {"usedPercent": 0.85, "windowDurationMins": 300}}
    assert list(usage.claude_event(event)) == [UsageRead(85)]
    assert list(usage.claude_report(report)) == [UsageRead(0.85, 1_800_000_000, ONE_WEEK)]
    assert list(usage.codex_limits(limits)) == [UsageRead(0.85)]


@pytest.mark.parametrize(
    ("error", "status", "outcome"),
    [
        ("Prompt is too long", 400, Outcome.ERROR),
        ("Overloaded", None, Outcome.PROVIDER_FAULT),
        ("connect ECONNREFUSED", None, Outcome.PROVIDER_FAULT),
        ("Invalid API key", 400, Outcome.PROVIDER_FAULT),
        ("Slow down", 429, Outcome.PROVIDER_FAULT),
        ("The model is not available just now", 503, Outcome.PROVIDER_FAULT),
        ("You have exhausted your daily quota on this model.", 429, Outcome.LIMIT),
        ("The model `typo` does not exist", 400, Outcome.FATAL),
        ("The model does not exist.", 500, Outcome.FATAL),
        ("There is an issue with your billing.", 402, Outcome.LIMIT),
        ("Quota exceeded for metric: input tokens per minute.", 429, Outcome.PROVIDER_FAULT),
        ("You exceeded your current quota. Please retry in 2.5s.", 429, Outcome.PROVIDER_FAULT),
        ("Quota exceeded: RequestsPerDay. Please retry in 40s.", 429, Outcome.LIMIT),
        ("Incomplete response returned, reason: content_filter", 503, Outcome.FATAL),
        ("stream disconnected: Incomplete, reason: max_output_tokens", 503, Outcome.ERROR),
        ("model: typo", 404, Outcome.FATAL),
        ("unexpected status 404 Not Found: <html>nginx</html>", 404, Outcome.PROVIDER_FAULT),
        ("The model's upstream was not found, try again", 502, Outcome.PROVIDER_FAULT),
    ],
)
def test_whose_fault_an_error_is(error, status, outcome):
    assert classify(error, status) is outcome


def test_thinking_after_a_retry_shows_once_that_the_provider_is_back():
    thought = {"type": "stream_event", "event": {"delta": {"type": "thinking_delta"}}}
    retry = {"type": "system", "subtype": "api_retry", "error": "overloaded"}
    events = claude().hear(INIT, thought, retry, thought, thought)
    assert events == [TurnStarted("haiku"), Retrying("overloaded"), Said("")]


def opencode_serves(wire, *events):
    for kind, details in events:
        wire.dialect.receive_event({"type": kind, "properties": {"sessionID": "s", **details}})
    return wire.hear()


def opencode_status(kind, **fields):
    return "session.status", {"status": {"type": kind, **fields}}


def opencode_reply(key, text):
    part = {"sessionID": "s", "messageID": "m"}
    return [
        ("message.updated", {"info": {"id": "m", "role": "assistant"}}),
        ("message.part.updated", {"part": part | {"type": "step-start"}}),
        ("message.part.updated", {"part": part | {"type": "text", "id": key, "text": text}}),
    ]


def opencode_at_work():
    wire = acp_in_a_turn(OpenCode)
    opencode_serves(wire, ("server.connected", {}), opencode_status("busy"))
    return wire


@pytest.mark.parametrize("chunks_come_first", [True, False])
def test_a_reply_that_opencode_asked_for_again_is_no_part_of_the_answer(chunks_come_first):
    wire = opencode_at_work()
    chunks = [chunk(text, messageId="m") for text in ("Half a sen", "BLOCKED: no key")]
    wire.hear(*chunks * chunks_come_first)
    retry = opencode_status("retry", message="Reset by server")
    served = *opencode_reply("1", "Half a sen"), retry, *opencode_reply("2", "BLOCKED: no key")
    assert opencode_serves(wire, *served) == [Retrying("Reset by server")]
    wire.hear(*chunks * (not chunks_come_first))
    wire.reply({"stopReason": "end_turn"})
    assert opencode_serves(wire, opencode_status("idle"))[-1] == TurnEnded(text="BLOCKED: no key")


def test_a_retry_that_opencode_both_logs_and_serves_counts_once():
    wire = opencode_at_work()
    wire.dialect.receive_stderr('message="stream error" small=false error.error="Overloaded"')
    retry = opencode_status("retry", message="Overloaded")
    assert opencode_serves(wire, retry) == [Retrying("Overloaded")]


@pytest.mark.parametrize(
    ("status", "outcome"),
    [(400, Outcome.ERROR), (401, Outcome.PROVIDER_FAULT), (503, Outcome.PROVIDER_FAULT)],
)
def test_opencodes_failure_is_judged_by_its_status_whatever_its_words(status, outcome):
    wire = opencode_at_work()
    wire.reply(code=-32603, message="Internal error: Something went wrong")
    failure = "session.error", {"error": {"name": "APIError", "data": {"statusCode": status}}}
    assert opencode_serves(wire, failure, opencode_status("idle"))[-1].outcome is outcome


@pytest.mark.parametrize("access", Access)
def test_a_mention_of_a_file_shows_claude_nothing_below_full_access(access):
    variables = claude(access=access).dialect.variables()
    assert ("CLAUDE_CODE_DISABLE_FILE_MENTIONS" in variables) is (access is not Access.FULL)


@pytest.mark.skipif(sys.platform != "linux", reason="Its sandbox for Linux does that.")
@pytest.mark.parametrize("network", [False, True])
def test_codex_is_told_that_it_has_no_sockets_without_the_network(network):
    rules = PathRules({})
    wire = codex(network=network, confinement=Confinement(rules=rules, inner_rules=rules))
    told = wire.last["params"]["developerInstructions"]
    assert ("refuses all sockets" in told) is not network
