"""Which of a CLI's requests the job's access covers, and which go to the host."""

import pytest

from agentvera_core.adapters.agents.acp_flavours import OpenCode
from agentvera_core.adapters.agents.claude import Claude
from tests.adapters.agents.support import Wire
from tests.adapters.agents.test_dialects import acp_in_a_turn, ask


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
