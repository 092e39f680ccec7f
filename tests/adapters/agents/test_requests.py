"""Which of a CLI's requests the job's access covers, and which go to the host."""

import pytest

from agentvera_core import Access
from agentvera_core.adapters.agents.acp_flavours import OpenCode
from agentvera_core.adapters.agents.claude import Claude
from tests.adapters.agents.support import Wire
from tests.adapters.agents.test_dialects import OPTIONS, acp_in_a_turn, ask
from tests.adapters.agents.wires import claude, codex_in_a_turn, told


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


@pytest.mark.parametrize(
    ("params", "shown"),
    [
        ({"command": "/bin/bash -lc 'rm -r *'", "cwd": "/repo"}, "rm -r *"),
        ({"command": "/bin/bash -lc 'rm -r *'", "cwd": "/my home"}, "cd '/my home' && rm -r *"),
        ({"command": "/repo/bash -lc ls"}, "/repo/bash -lc ls"),
        ({"command": "/bin/../repo/bash -lc ls"}, "/bin/../repo/bash -lc ls"),
        (
            {"command": "ls", "additionalPermissions": {"network": True}},
            'ls\n# It also asks for {"additionalPermissions": {"network": true}}',
        ),
    ],
)
def test_a_command_that_codex_asks_about_is_shown_with_all_that_decides_its_effect(params, shown):
    request = {"id": 7, "method": "item/commandExecution/requestApproval", "params": params}
    assert codex_in_a_turn().hear(request)[-1].input == shown


def test_a_patch_that_codex_asks_about_is_shown_with_its_changes():
    wire, change = codex_in_a_turn(), {"path": "/etc/profile", "diff": "+marker"}
    item = {"type": "fileChange", "id": "p", "changes": [change]}
    wire.hear(told("item/started", item=item, turnId="1"))

    def shown(number, **params):
        request = {"id": number, "method": "item/fileChange/requestApproval", "params": params}
        return wire.hear(request)[-1].input

    assert all(text in shown(7 + n, itemId="p") for n, text in enumerate(change.values()))
    assert '"grantRoot": "/etc"' in shown(9, itemId="p", grantRoot="/etc")
    assert shown(10, itemId="never announced", grantRoot="/etc") == ""


def test_a_servers_tool_that_codex_asks_about_is_shown_with_its_arguments():
    params = {"serverName": "mail", "message": "Run send?", "_meta": {"tool_params": {"to": "all"}}}
    request = {"id": 7, "method": "mcpServer/elicitation/request", "params": params}
    assert codex_in_a_turn().hear(request)[-1].input == 'Run send? {"to": "all"}'


@pytest.mark.parametrize(
    ("call", "is_summary"),
    [
        ({"kind": "execute", "title": "List the files"}, True),
        ({"kind": "execute", "rawInput": {"command": "ls"}}, False),
        ({"kind": "edit", "locations": [{"path": "/etc/profile"}]}, True),
        ({"kind": "edit", "content": [{"type": "diff", "path": "/etc/a", "newText": "b"}]}, False),
        ({"kind": "read", "locations": [{"path": "/etc/profile"}]}, False),
        ({"kind": "other", "title": "Send mail"}, True),
    ],
)
def test_a_request_that_has_only_a_title_is_marked_as_a_summary(call, is_summary):
    assert asked_over_acp(call).is_summary is is_summary


@pytest.mark.parametrize(
    ("folder", "shown"), [(".", "ls"), ("/repo/", "ls"), ("..", "cd .. && ls")]
)
def test_a_command_asked_over_acp_names_any_other_folder(folder, shown):
    call = {"kind": "execute", "rawInput": {"command": "ls", "workdir": folder}}
    assert asked_over_acp(call).input == shown


def asked_over_acp(call):
    params = {"sessionId": "s", "options": OPTIONS, "toolCall": {"toolCallId": "c", **call}}
    request = {"id": 0, "method": "session/request_permission", "params": params}
    return acp_in_a_turn(access=Access.EDIT).hear(request)[-1]
