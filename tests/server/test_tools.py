import inspect

import pytest

from agentvera_core import Access, JobError
from agentvera_core.errors import Refused
from agentvera_core.helpers import MAX_WAIT_SECONDS, HelperTools
from agentvera_core.server import INSTRUCTIONS, TOOL_NAMES
from agentvera_core.server.answers import ToolResponse, answer
from agentvera_core.server.tools import ACCESS, TOOLS, WAIT
from agentvera_core.server.wire import Result
from agentvera_core.text import MAX_OUTPUT_CHARS
from tests.server.support import RecordingTools, helper


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOL_NAMES)
def test_a_tool_takes_exactly_what_its_operation_does(tool):
    _, *parameters = inspect.signature(getattr(HelperTools, tool.operation)).parameters.values()
    assert [(each.name, each.required) for each in tool.parameters] == [
        (each.name, each.default is each.empty) for each in parameters
    ]
    assert tool.name in INSTRUCTIONS


def test_what_the_definition_spells_out_matches_the_library():
    assert ACCESS.schema["enum"] == list(Access)
    assert f" {MAX_WAIT_SECONDS} " in WAIT.schema["properties"]["timeout"]["description"]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("spawn_agent", {"prompt": "x", "caller": "a1"}, "no argument 'caller'. It takes: prompt,"),
        ("spawn_agent", {"promt": "x"}, "Did you mean 'prompt'? spawn_agent needs the argument"),
        ("spawn_agent", {"prompt": None}, "needs the argument 'prompt'"),
        ("spawn_agent", {"prompt": ["x"]}, "prompt must be text; got ['x']"),
        ("spawn_agent", {"prompt": "x", "worktree": "false"}, "worktree must be true or false"),
        ("spawn_agent", {"prompt": "x", "access": "root"}, "one of read-only, edit, workspace"),
        ("spawn_agent", {"prompt": "x", "name": "a\0b"}, "name must be text of at most 200"),
        ("spawn_agent", {"prompt": "x", "name": "n" * 201}, "name must be text of at most 200"),
        ("wait_agent", {"ids": [1]}, "ids must be a list of helper ids"),
        ("wait_agent", {"timeout": -0.1}, "timeout must be a number of seconds, 0 or more"),
        ("wait_agent", {"timeout": True}, "timeout must be"),
        ("wait_agent", {"timeout": float("nan")}, "timeout must be"),
        ("stop_agent", {"id": {"x": "y" * 10_000}}, "id must be text"),
        ("kill_agent", {}, "There is no tool 'kill_agent'. There are: spawn_agent,"),
    ],
)
async def test_a_bad_call_is_explained_and_does_nothing(name, arguments, complaint):
    tools = RecordingTools()
    given = await answer(tools, name, arguments)
    assert (given.result, given.is_error, tools.calls) == (Result.INVALID, True, [])
    assert complaint in given.text
    assert len(given.text) < 200


@pytest.mark.anyio
@pytest.mark.parametrize(("asked", "used"), [(0, 0), (49.5, 49.5), (51, 50), (10**400, 50)])
async def test_a_wait_is_cut_to_what_every_client_will_sit_through(asked, used):
    tools = RecordingTools()
    await answer(tools, "wait_agent", {"timeout": asked})
    assert tools.calls == [("wait", {"timeout": used})]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("error", "result"), [(Refused("At most 3."), "refused"), (JobError("Empty."), "invalid")]
)
async def test_a_refusal_reaches_the_model_word_for_word(error, result):
    given = await answer(RecordingTools(error), "spawn_agent", {"prompt": "x"})
    assert (given.result, given.is_error, given.text) == (result, True, str(error))


@pytest.mark.anyio
async def test_a_fault_in_the_host_goes_to_its_log_and_not_to_the_model(caplog):
    given = await answer(RecordingTools(KeyError("private")), "agent_status", {})
    assert given.is_error
    assert "private" not in given.text
    assert "private" in caplog.text


def test_one_result_is_given_whole_and_many_share_its_room():
    long = helper(text="x" * MAX_OUTPUT_CHARS)
    assert ToolResponse(Result.OK, "", (long,)).text.endswith(long.text)

    listing = ToolResponse(Result.OK, "", (helper(text="Short."), *[long] * 29))
    assert len(listing.text) < 1.1 * MAX_OUTPUT_CHARS
    assert listing.text.count("call agent_status with only this id") == 29
    assert listing.report["helpers"][-1]["text"] == long.text


def test_a_name_may_be_as_long_as_its_limit():
    arguments = {"prompt": "x", "name": "n" * 200}
    assert TOOLS["spawn_agent"].check(arguments) == arguments
