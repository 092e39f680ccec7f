"""Which of a CLI's requests the job's access covers, and which go to the host."""

import pytest

from agentvera_core import Access
from agentvera_core.adapters.agents.acp_flavours import OpenCode
from agentvera_core.adapters.agents.claude import Claude
from tests.adapters.agents.support import Wire
from tests.adapters.agents.test_dialects import acp_in_a_turn, ask
from tests.adapters.agents.wires import claude, codex_in_a_turn


@pytest.mark.parametrize(
    ("path", "asked"),
    [
        ("app.py", False),
        ("../data/a.csv", False),
        (".env.example", False),
        (".env", True),
        ("config/.env.local", True),
        ("../data-2/a.csv", True),
        ("~/.ssh/key", True),
        ("/proc/1/environ", True),
    ],
)
def test_a_read_is_granted_in_the_folder_and_what_the_job_names(folder, path, asked):
    wire = acp_in_a_turn(OpenCode, folder=folder, readable=[str(folder.parent / "data")])
    assert ask(wire, kind="read", locations=[{"path": path}]) is asked


@pytest.mark.parametrize(
    ("rule", "asked"),
    [("Bash(git push:*)", True), ("Bash(git push *)", True), ("Bash", True), ("Bash(rm:*)", False)],
)
def test_a_users_ask_rule_holds_inside_a_compound_command(rule, asked):
    sandbox = {"enabled": True, "allowUnsandboxedCommands": False}
    wire = Wire(Claude)
    wire.reply({})
    wire.reply({"effective": {"sandbox": sandbox, "permissions": {"ask": [rule, "Edit"]}}})
    request = {"subtype": "can_use_tool", "tool_name": "Bash"}
    request |= {
        "input": {"command": "A=1; git  'push'"},
        "decision_reason_type": "subcommandResults",
    }
    events = wire.hear({"type": "control_request", "request_id": "r", "request": request})
    assert bool(events) is asked


@pytest.mark.parametrize("kind", ["read", "edit"])
@pytest.mark.parametrize("path", ["a\0b", "a" * 5000, "~nobody-at-all/a"], ids=["nul", "long", "~"])
def test_a_path_that_no_file_can_have_still_gets_an_answer(folder, kind, path):
    wire = acp_in_a_turn(folder=folder)
    assert ask(wire, kind=kind, locations=[{"path": path}]) or "result" in wire.last


def test_a_form_that_a_server_puts_to_claude_is_declined():
    wire = claude()
    wire.hear({"type": "control_request", "request_id": "r", "request": {"subtype": "elicitation"}})
    declined = {"request_id": "r", "subtype": "success", "response": {"action": "decline"}}
    assert wire.last["response"] == declined


@pytest.mark.parametrize(
    ("params", "action"),
    [
        ({"mode": "form", "requestedSchema": {"properties": {}}}, "accept"),
        ({"mode": "form", "requestedSchema": {"properties": {"name": {}}}}, "decline"),
        ({"mode": "url"}, "decline"),
    ],
)
def test_codex_accepts_only_what_a_plain_yes_can_answer(params, action):
    wire = codex_in_a_turn(access=Access.FULL)
    wire.hear({"id": 7, "method": "mcpServer/elicitation/request", "params": params})
    assert wire.last["result"]["action"] == action
