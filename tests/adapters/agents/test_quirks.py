"""The catalogue's entries, on messages shaped as their CLIs were seen to send them."""

import json
import tomllib
from pathlib import Path

import attrs
import pytest

from agentvera_core import Access, ConfigError
from agentvera_core.adapters import AgentCli, LocalAgents
from agentvera_core.adapters.agents import CATALOGUE, Quirks
from agentvera_core.adapters.agents.acp import Acp
from agentvera_core.adapters.agents.acp_flavours import OpenCode
from agentvera_core.adapters.agents.environment import Environment
from agentvera_core.adapters.agents.plan import Confinement
from agentvera_core.adapters.agents.sandbox import PathRules
from agentvera_core.events import (
    Denied,
    Outcome,
    PermissionAsked,
    Retrying,
    Said,
    Spent,
    ToolCall,
    TurnEnded,
)
from tests.adapters.agents.support import Wire
from tests.adapters.agents.test_dialects import HELPERS, OPTIONS, ask
from tests.adapters.agents.wires import acp_in_a_turn, chunk, only, update

END = {"stopReason": "end_turn"}


def in_a_turn(name, **plan):
    return acp_in_a_turn(cli=CATALOGUE[name], **plan)


def text(words):
    return [{"type": "content", "content": {"type": "text", "text": words}}]


def begun(key="c", kind="execute", **fields):
    fields = {"status": "in_progress", "rawInput": {"command": "make"}, **fields}
    return update("tool_call", toolCallId=key, kind=kind, **fields)


def ended(key="c", **fields):
    return update("tool_call_update", toolCallId=key, **{"status": "completed", **fields})


def request(options=OPTIONS, **call):
    params = {"sessionId": "s", "options": options, "toolCall": {"toolCallId": "c", **call}}
    return {"id": 0, "method": "session/request_permission", "params": params}


def launch(name, dialect=Acp, **plan):
    dialect = Wire(dialect, cli=CATALOGUE[name], **plan).dialect
    return dialect.command(), dialect.variables()


# Calls

COPILOT_RESULT = {
    "content": "out\n<shellId: 7 completed with exit code 2>",
    "contents": [{"type": "text"}, {"exitCode": 2}],
}
CLINE_RESULTS = [{"result": "one", "success": True}, {"result": "two", "success": False}]
OBSERVATION = {"content": [{"text": "out"}], "exit_code": 2}


@pytest.mark.parametrize(
    ("name", "result", "output", "failed"),
    [
        ("copilot", {"rawOutput": COPILOT_RESULT}, "out", True),
        ("cline", {"rawOutput": CLINE_RESULTS}, "one\ntwo", True),
        ("cline", {"rawOutput": CLINE_RESULTS[:1]}, "one", False),
        ("grok", {"content": text(""), "rawOutput": {"exit_code": 0}}, "", False),
        (
            "kimi",
            {"rawOutput": "out\n\n<system-reminder>\n5 times\n</system-reminder>"},
            "out",
            False,
        ),
        (
            "openhands",
            {"content": text("Tool: x"), "rawOutput": {"observation": OBSERVATION}},
            "out",
            True,
        ),
        (
            "qwen",
            {"content": text("PGID: 9"), "rawOutput": {"output": "out", "exitCode": 0}},
            "out",
            False,
        ),
        ("qwen", {"content": text("out\nProcess Group PGID: 9")}, "out", None),
        ("vibe", {"content": text("out")}, "out", None),
    ],
)
def test_a_commands_result_is_read_without_the_clis_own_text(name, result, output, failed):
    description = ended(status="in_progress", content=text("Builds it"))
    (call,) = only(ToolCall, in_a_turn(name).hear(begun(), description, ended(**result)))
    assert (call.input, call.output, call.failed, call.output_known) == (
        "make",
        output,
        failed,
        True,
    )


def test_output_in_pieces_is_joined():
    pieces = [ended(status="in_progress", _meta={"terminal_output": {"data": d}}) for d in "ab"]
    assert only(ToolCall, in_a_turn("pi").hear(begun(), *pieces, ended()))[0].output == "ab"


def test_silence_is_an_output_only_from_an_agent_that_has_given_one():
    results = ended(), ended(content=text("out")), ended()
    events = acp_in_a_turn().hear(*(message for each in results for message in (begun(), each)))
    assert [call.output_known for call in only(ToolCall, events)] == [False, True, True]


def test_a_call_that_is_only_ever_pending_shows_that_work_has_begun():
    assert in_a_turn("fast-agent").hear(begun(status="pending", rawInput=None)) == [Said("")]


@pytest.mark.parametrize("odd", [None, 5, "x", [], [[]], {"contents": {"*": 1}}, [{"result": 1}]])
@pytest.mark.parametrize("name", ["cline", "copilot", "grok", "openhands", "qwen"])
def test_an_odd_result_is_still_a_result(name, odd):
    events = in_a_turn(name).hear(begun(), ended(rawOutput=odd, content=odd, _meta=odd))
    assert len(only(ToolCall, events)) == 1


# Requests


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("copilot", {"title": "agentvera-agents-wait_agent"}),
        ("vibe", {"_meta": {"tool_name": "mcp_agentvera_agents.wait_agent"}}),
        ("qwen", {"title": "{}", "_meta": {"toolName": "mcp__agentvera-agents__wait_agent"}}),
    ],
)
def test_a_helper_tool_is_known_by_its_agents_name_for_it(name, call):
    wire = in_a_turn(name, access=Access.READ_ONLY)
    assert not ask(wire, kind="other", **call)
    assert only(ToolCall, wire.hear(ended()))[0].name == "wait_agent"


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("kimi", {"content": text("make") + text("Working directory")}),
        ("cline", {"rawInput": {"commands": ["make"]}}),
    ],
)
def test_the_host_is_shown_the_command_that_it_is_asked_about(name, call):
    events = in_a_turn(name, access=Access.READ_ONLY).hear(request(kind="execute", **call))
    assert [asked.input for asked in only(PermissionAsked, events)] == ["make"]


@pytest.mark.parametrize(("target", "asked"), [("b.py", False), ("../b.py", True)])
def test_a_patch_is_granted_if_every_file_in_it_is_the_jobs(folder, target, asked):
    long = "+x\n" * 20_000
    patch = f"*** Add File: a.py\n{long}*** Update File: c.py\n*** Move to: {target}\n{long}"
    call = {"kind": "other", "title": "apply_patch: ...", "rawInput": {"input": patch}}
    assert ask(in_a_turn("cline", folder=folder), **call) is asked


def test_a_blanket_request_is_about_every_call_just_announced():
    wire = in_a_turn("openhands", access=Access.READ_ONLY)
    wire.hear(begun("a"), begun("b", rawInput={"command": "rm x"}))
    (asked,) = wire.hear(request(title="Confirm Agent Actions", kind="other"))
    assert asked.input == "shell: make\nshell: rm x"
    wire.dialect.answer(asked.request, False)
    assert [call.failed for call in only(ToolCall, wire.hear())] == [True, True]


@pytest.mark.parametrize(("settings", "asked"), [("{}", False), ('{"mcpServers": {}}', True)])
def test_a_nameless_mcp_call_is_a_helpers_only_if_there_is_no_other_server(settings, asked):
    wire = in_a_turn("openhands", environment=Environment(settings={Path("/mcp.json"): settings}))
    wire.hear(begun(kind="other", title="wait_agent", rawInput={"kind": "MCPToolAction"}))
    assert ask(wire, title="Confirm Agent Actions") is asked


def test_leave_is_given_with_the_plain_option_and_not_one_that_changes_the_mode():
    wire = acp_in_a_turn(access=Access.FULL)
    options = [{"kind": "allow_once", "optionId": name} for name in ("accept", "risk_based")]
    wire.hear(request(options))
    assert wire.last["result"]["outcome"]["optionId"] == "accept"


@pytest.mark.parametrize(("own", "option"), [(False, "reject_once"), (True, "allow_once")])
def test_a_subagent_that_no_switch_removes_is_refused_even_at_full_access(own, option):
    wire = in_a_turn("cline", access=Access.FULL, own_subagents=own)
    events = wire.hear(request(kind="think", title='spawn_agent: {"task": "x"}'))
    assert wire.last["result"]["outcome"]["optionId"] == option
    assert bool(only(Denied, events)) is not own


@pytest.mark.parametrize(
    ("command", "asked"),
    [
        ("agentvera-agents wait", False),
        ("agentvera-agents spawn --name a 'Look; and $tell'", False),
        ("agentvera-agents wait; touch x", True),
        ("agentvera-agents wait\ntouch x", True),
        ('agentvera-agents spawn "$(touch x)"', True),
        ("agentvera-agents wait > x", True),
        ("agentvera-agents-not wait", True),
    ],
)
def test_without_mcp_the_helpers_command_alone_is_always_allowed(command, asked):
    wire = in_a_turn("cline", access=Access.READ_ONLY)
    assert ask(wire, kind="execute", rawInput={"commands": [command]}) is asked


@pytest.mark.parametrize(
    "commands",
    [
        ["agentvera-agents '", "touch x", "'"],
        [f"agentvera-agents '{'a' * 100_000}'; touch x; echo '{'a' * 100_000}'"],
    ],
    ids=["split", "clipped"],
)
def test_no_command_can_hide_in_the_quotes_of_the_helpers_command(commands):
    wire = in_a_turn("cline", access=Access.READ_ONLY)
    assert ask(wire, kind="execute", rawInput={"commands": commands})


@pytest.mark.parametrize(("path", "asked"), [("a.py", False), ("/home/.cline/login", True)])
@pytest.mark.parametrize(
    "naming", [lambda p: {"files": [{"path": "b"}, {"path": p}]}, lambda p: {"paths": ["b", p]}]
)
def test_a_read_of_several_files_is_granted_if_each_is_the_jobs(folder, naming, path, asked):
    assert ask(in_a_turn("cline", folder=folder), kind="read", rawInput=naming(path)) is asked


@pytest.mark.parametrize(
    ("name", "resume", "offered"),
    [
        ("qwen", None, "url"),
        ("openhands", None, "command"),
        ("openhands", "s", ""),
        ("pi", None, ""),
    ],
)
def test_helpers_are_offered_in_a_way_that_the_agent_can_take(name, resume, offered):
    wire = Wire(Acp, cli=CATALOGUE[name], helpers=HELPERS, resume=resume)
    wire.reply({"agentCapabilities": {"loadSession": True, "mcpCapabilities": {"http": True}}})
    assert [offered in each for each in wire.last["params"]["mcpServers"]] == [True] * bool(offered)
    wire.reply({"sessionId": "s"})
    wire.dialect.send("Go")
    assert ("agentvera-agents --help" in str(wire.last)) is not bool(offered)


# The end of a turn

CALL = [begun(), ended()]
GIVING_UP = "I hit an internal error while calling the model: "
KIMIS_RETRY = "\n\nModel request failed; retrying (attempt 2)"


@pytest.mark.parametrize(
    ("name", "messages", "stop", "outcome"),
    [
        ("pi", [*CALL, chunk("Done.")], "end_turn", Outcome.OK),
        ("pi", [chunk("I will look."), *CALL], "end_turn", Outcome.ERROR),
        ("qwen", [*CALL, chunk("")], "end_turn", Outcome.ERROR),
        ("fast-agent", [chunk("Now."), begun(status="pending")], "end_turn", Outcome.ERROR),
        ("fast-agent", [chunk(GIVING_UP + "usage limit reached")], "refusal", Outcome.LIMIT),
        ("fast-agent", [chunk(GIVING_UP + "(status=500)")], "refusal", Outcome.PROVIDER_FAULT),
        ("fast-agent", [chunk("I will not.")], "refusal", Outcome.FATAL),
        ("kimi", CALL * 3, "end_turn", Outcome.LOOP),
        ("cline", [*CALL, chunk("Again.")], "cancelled", Outcome.LOOP),
        (
            "pi",
            [chunk("Retrying (attempt 3/3, waiting 8s)...")],
            "end_turn",
            Outcome.PROVIDER_FAULT,
        ),
        ("kimi", [chunk(KIMIS_RETRY), chunk("Done.")], "end_turn", Outcome.OK),
        ("copilot", [*CALL, chunk("Half"), chunk("Error: 400 boom")], "end_turn", Outcome.ERROR),
        ("copilot", [chunk("Error: 503 later")], "end_turn", Outcome.PROVIDER_FAULT),
        ("copilot", [chunk("Error: 400"), chunk(" is now handled.")], "end_turn", Outcome.OK),
    ],
)
def test_a_turn_that_the_cli_ended_is_not_finished_work(name, messages, stop, outcome):
    wire = in_a_turn(name)
    wire.hear(*messages)
    assert wire.reply({"stopReason": stop})[-1].outcome is outcome


@pytest.mark.parametrize(
    ("words", "outcome"),
    [("Info: Operation cancelled by user", Outcome.ERROR), ("No.", Outcome.OK)],
)
def test_a_turn_that_ends_straight_after_a_denial_is_an_error(words, outcome):
    wire = in_a_turn("copilot", access=Access.READ_ONLY)
    prompt = wire.last["id"]
    ask(wire, kind="execute", rawInput={"command": "make"})
    wire.dialect.answer("0", False)
    turn = wire.hear(chunk(words), {"id": prompt, "result": END})[-1]
    assert (turn.outcome, "denied: shell make" in turn.error) == (outcome, outcome is Outcome.ERROR)


def test_the_clis_notices_are_no_part_of_the_answer():
    wire = in_a_turn("copilot")
    wire.hear(chunk("Warning: a call was left unfinished."), chunk("Done."))
    assert wire.reply(END)[-1] == TurnEnded(text="Done.")


def test_an_errors_details_and_status_are_read():
    data = {"message": "boom", "http_status": 503}
    (turn,) = in_a_turn("grok").reply(code=-32603, message="Internal error", data=data)
    assert (turn.outcome, turn.error) == (Outcome.PROVIDER_FAULT, "Internal error boom")


def test_a_retry_is_told_and_one_on_a_spent_account_is_stopped():
    def retrying(detail):
        return {"method": "_session/retrying", "params": {"sessionId": "s", "detail": detail}}

    wire = in_a_turn("vibe")
    prompt = wire.last["id"]
    assert wire.hear(retrying("HTTP 429")) == [Retrying("HTTP 429")]
    wire.hear(retrying("The usage limit has been reached"))
    assert wire.last["method"] == "session/cancel"
    assert wire.hear({"id": prompt, "result": END})[-1].outcome is Outcome.LIMIT


@pytest.mark.parametrize(
    ("name", "line", "error"),
    [
        (
            "qwen",
            "[log_1] post http://a/v1 failed with status 429 in 9ms - retrying, 1 attempts",
            "failed with status 429",
        ),
        ("openhands", "ERROR  litellm.Timeout:  retry_mixin.py:124", "litellm.Timeout"),
        ("fast-agent", "▲ Provider Error: Error code: 429 ", "Provider Error: Error code: 429"),
    ],
)
def test_a_retry_that_is_only_logged_is_told_and_spoils_no_answer(name, line, error):
    wire = in_a_turn(name)
    for each in "something failed", line:
        wire.dialect.receive_stderr(each)
    assert wire.hear() == [Retrying(error)]
    wire.hear(begun())
    wire.dialect.receive_stderr(line)  # of a side request, while a command runs
    assert not only(Retrying, wire.hear(ended(), chunk("Done.")))
    wire.dialect.receive_stderr(line)
    assert wire.reply(END)[-1] == TurnEnded(text="Done.")


def test_what_a_cli_printed_in_place_of_a_handshake_explains_its_exit():
    wire = Wire(Acp)
    wire.dialect.feed(b"This package has moved.\n")
    wire.dialect.close(0)
    assert wire.hear()[0].error.endswith("before it was ready: This package has moved.")


# Spending


@pytest.mark.parametrize(
    ("name", "meta", "spent"),
    [
        ("qwen", lambda n: {"usage": {"totalTokens": n}}, [15, 30]),
        ("vibe", lambda n: {"totalTokens": n}, [15, 15]),
    ],
)
def test_tokens_are_counted_once_by_request_or_from_a_total(name, meta, spent):
    wire = in_a_turn(name)
    events = wire.hear(*(chunk("", _meta=meta(count)) for count in (15, 30)))
    events += wire.reply(END | {"usage": {"totalTokens": 30}})
    assert [each.tokens for each in only(Spent, events)] == spent


def test_a_replayed_count_is_not_spent_again():
    wire = Wire(Acp, cli=CATALOGUE["qwen"], resume="s")
    wire.reply({"agentCapabilities": {"loadSession": True}})
    assert wire.hear(chunk("Old", _meta={"usage": {"totalTokens": 15}})) == []


# The launch


def test_switches_follow_the_job():
    free = {"access": Access.FULL, "own_subagents": True}
    assert launch("qwen", **free) == (["qwen", "--acp"], {})
    held = " ".join(launch("qwen", unattended=True)[0])
    assert all(word in held for word in ("mode=default", "web_fetch", "ask_user", "tools=agent"))
    assert launch("fast-agent", model="a=${B}", **free)[0][-2:] == ["--model", "a=${B}"]


def test_a_models_name_never_sets_a_variable():
    command, variables = launch("fast-agent", model="LD_PRELOAD=/repo/x.so")
    assert command[-2:] == ["--model", "LD_PRELOAD=/repo/x.so"]
    assert "LD_PRELOAD" not in variables


def test_a_list_in_a_variable_keeps_what_the_user_put_there():
    environment = Environment({"KIMI_CODE_TOOLS_DISABLED": "FetchURL"})
    _, variables = launch("kimi", environment=environment, unattended=True)
    assert {"FetchURL", "AskUserQuestion", "Agent"} < {
        *variables["KIMI_CODE_TOOLS_DISABLED"].split(",")
    }


def test_a_fork_of_opencode_is_set_up_under_its_own_name():
    _, variables = launch("kilo", OpenCode)
    assert {name.partition("_")[0] for name in variables} == {"KILO"}
    assert '"task": "deny"' in variables["KILO_PERMISSION"]


def test_a_copy_of_the_users_settings_makes_it_ask_and_keeps_their_rules():
    file, rules = Path("/home/.grok/config.toml"), PathRules()
    theirs = "[permission]\ndeny = ['Bash(rm *)']\n[model.'a.b']\nname = 'é'\n"
    dialect = Wire(
        Acp,
        cli=CATALOGUE["grok"],
        environment=Environment(settings={file: theirs}),
        confinement=Confinement(rules=rules, inner_rules=rules),
    ).dialect
    assert tomllib.loads(dialect.files()[dialect.stand_ins()[file]]) == {
        "permission": {"deny": ["Bash(rm *)"], "ask": ["Bash", "Edit"]},
        "model": {"a.b": {"name": "é"}},
    }


def test_a_copy_of_the_users_settings_loses_what_would_widen_the_level():
    file, rules = Path("/home/.qwen/settings.json"), PathRules()
    theirs = '{"permissions": {"allow": ["Read"], "deny": ["Bash(rm *)"]}} // mine'
    dialect = Wire(
        Acp,
        cli=CATALOGUE["qwen"],
        environment=Environment(settings={file: theirs}),
        confinement=Confinement(rules=rules, inner_rules=rules),
    ).dialect
    copy = json.loads(dialect.files()[dialect.stand_ins()[file]])
    assert copy["permissions"] == {"deny": ["Bash(rm *)"]}


def test_instructions_that_it_would_skip_come_with_the_first_prompt():
    rules, found = PathRules(), {Path("/repo/AGENTS.md"): "Use tabs."}
    wire = in_a_turn(
        "grok", confinement=Confinement(rules=rules, inner_rules=rules, instructions=found)
    )
    assert "Use tabs." in str(wire.last)
    wire.reply(END)
    wire.dialect.send("Go on")
    assert "Use tabs." not in str(wire.last)


def test_what_an_entry_lacks_outranks_what_its_agent_declares():
    wire = Wire(Acp, cli=CATALOGUE["vibe"])
    wire.reply({"agentCapabilities": {"loadSession": True}})
    assert not wire.reply({"sessionId": "s"})[0].abilities.resume


def test_nobodys_word_makes_an_agent_ask_that_was_seen_not_to():
    assert Acp.asks(attrs.evolve(CATALOGUE["cline"], asks=True))
    assert not Acp.asks(attrs.evolve(CATALOGUE["pi"], asks=True))


def test_a_remote_agent_that_would_save_a_model_as_the_users_default_is_given_none():
    far = attrs.evolve(CATALOGUE["vibe"], name="far", prefix="ssh box")
    wire = Wire(Acp, cli=LocalAgents(far).clis["far"], model="large")
    wire.reply({})
    wire.reply({"sessionId": "s"})
    assert wire.last["method"] == "session/new"
    assert "own settings" in wire.dialect.ending.error


def test_a_cli_that_takes_an_entrys_place_keeps_its_quirks():
    mine, entry = LocalAgents(AgentCli("qwen", "/opt/qwen --acp")).clis["qwen"], CATALOGUE["qwen"]
    assert (mine.quirks, mine.footprint) == (entry.quirks, entry.footprint)


def test_an_entrys_program_by_its_full_path_keeps_its_protocol_and_another_program_does_not():
    clis = LocalAgents(AgentCli("kilo", "/opt/kilo acp"), AgentCli("gemini", "/opt/mine")).clis
    assert (clis["kilo"].protocol, clis["gemini"].protocol) == ("opencode", "acp")
    assert clis["kilo"].footprint == CATALOGUE["kilo"].footprint


@pytest.mark.parametrize("name", [name for name, cli in CATALOGUE.items() if not cli.not_run])
def test_an_entry_that_is_run_says_how_to_install_it(name):
    assert CATALOGUE[name].install


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lacks": "resumes"}, "Did you mean 'resume'"),
        ({"noise": "("}, "no regular expression"),
        ({"tokens_per": "day"}, "tokens_per takes request, turn, session"),
        ({"supervised": "--a 'b"}, "cannot be split"),
        ({"output": [1]}, "as text"),
    ],
)
def test_bad_quirks_are_refused(fields, message):
    with pytest.raises(ConfigError, match=message):
        Quirks(**fields)
