"""The real CLIs open helpers through the MCP server."""

import os
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from agentvera_core import State
from agentvera_core.events import PermissionAsked, ToolCall, ToolKind
from agentvera_core.server import TOKEN_VARIABLE
from tests.agents.bench import contents_of, until
from tests.support.git import git

pytestmark = [pytest.mark.agents, pytest.mark.anyio]


async def test_claude_gets_the_result_and_branch_of_a_codex_helper(bench):
    bench.model.rules["Mend the app"] = [
        {"shell": "echo fixed > app.txt && git add app.txt && git commit -m Mended"},
        {"say": "Mended by Codex."},
    ]
    spawn = {"prompt": "Mend the app", "name": "mend", "agent": "codex", "worktree": True}
    job = bench.job("claude", {"mcp": "spawn_agent", "args": spawn}, {"mcp": "wait_agent"})
    result = await bench.run(job)

    (helper,) = result.helpers
    assert (result.state, helper.job.agent) == (State.DONE, "codex")
    assert {turn.api for turn in bench.model.turns} == {"anthropic", "responses"}
    assert "Mended by Codex." in bench.results()[-1]
    assert helper.worktree.branch.startswith("oto/")
    assert helper.worktree.branch in bench.results()[-1]
    assert git(bench.repo, "show", f"{helper.worktree.branch}:app.txt") == "fixed"
    assert not (bench.repo / "app.txt").exists()


@pytest.mark.parametrize("cli", ["codex", "gemini", "opencode"])
async def test_a_read_only_parent_uses_the_tools_unasked(bench, cli):
    bench.model.rules["Find the answer"] = [{"say": "It is 42."}]
    job = bench.job(
        cli,
        {"mcp": "spawn_agent", "args": {"prompt": "Find the answer", "agent": "claude"}},
        {"mcp": "wait_agent"},
        {"mcp": "agent_status"},
        access="read-only",
    )
    result = await bench.run(job)

    assert result.state is State.DONE
    assert "It is 42." in bench.results()[1]
    calls = bench.seen(ToolCall)
    assert [call.name for call in calls] == ["spawn_agent", "wait_agent", "agent_status"]
    assert {call.kind for call in calls} == {ToolKind.OTHER}
    assert "It is 42." in calls[1].output
    assert not bench.seen(PermissionAsked)
    assert bench.configuration_now() == bench.configuration


@pytest.mark.parametrize("cli", ["claude", "codex"])
async def test_the_token_is_in_no_command_line_and_no_file(bench, cli):
    async with bench.fleet() as fleet:
        await fleet.submit(bench.job(cli, {"mcp": "agent_status"}, {"shell": "sleep 317"}))
        await until(lambda: bench.processes("sleep 317"))
        seen = []
        for process in bench.processes():
            with suppress(psutil.NoSuchProcess):  # a CLI runs git and the like in the background
                seen.append((" ".join(process.cmdline()), process.environ()))
        (token,) = {variables.get(TOKEN_VARIABLE) for _, variables in seen} - {None}

        assert not [line for line, _ in seen if token in line]
        # Unlike `rglob`, this gets past a folder that goes meanwhile.
        walk = os.walk(bench.root)
        files = contents_of(Path(folder, name) for folder, _, names in walk for name in names)
        assert not [path for path, content in files.items() if token.encode() in content]


@pytest.mark.parametrize("cli", ["claude", "codex", "gemini", "opencode"])
async def test_waiting_again_and_again_for_no_helper_is_a_loop(bench, cli):
    job = bench.job(cli, {"mcp": "wait_agent", "loop": True, "delay": 0.1}, access="read-only")
    async with bench.fleet() as fleet:
        agent = await fleet.submit(job)
        step, *_ = await until(lambda: fleet.agent(agent).steps)
    # Gemini CLI's own guard refuses a fifth equal call, so that is what is seen of it.
    seen = "was stopped by its CLI's own guard" if cli == "gemini" else "ran `wait_agent` 5 times"
    assert step.finding.evidence.startswith(seen)
