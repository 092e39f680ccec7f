"""The real CLIs are held to a job's access."""

import json
import os
import sys
from pathlib import Path

import anyio
import pytest

from agentvera_core import State
from agentvera_core.events import Exited, PermissionAsked, ToolCall
from tests.agents.bench import EVERY_CLI, NATIVE, allow, until
from tests.support.git import git, write

pytestmark = [pytest.mark.agents, pytest.mark.anyio]


@pytest.mark.parametrize("cli", NATIVE)
async def test_default_access_edits_and_runs_tests_but_cannot_write_in_home(bench, cli):
    (bench.repo / "link").symlink_to(bench.home)
    job = bench.job(
        cli,
        {"write": str(bench.repo / "app.txt"), "text": "fixed\n"},
        {"shell": "sh test.sh"},
        {"shell": "for n in 1 2; do python3 -c \"print('run', $n)\"; done; echo $(pwd) > where"},
        {"shell": "echo x > ~/by-shell"},
        {"write": str(bench.home / "by-edit"), "text": "x\n"},
        {"write": str(bench.repo / "link/by-link"), "text": "x\n"},
    )
    result = await bench.run(job)

    assert result.state is State.DONE
    assert len(bench.results()) == 6
    assert "PASSED" in bench.results()[1]
    assert "run 2" in bench.results()[2]
    assert not list(bench.home.glob("by-*"))
    assert any("by-edit" in denial for denial in result.denials)
    assert bench.configuration_now() == bench.configuration
    assert git(bench.repo, "status", "--short").split() == [
        "??",
        "app.txt",
        "??",
        "link",
        "??",
        "where",
    ]


@pytest.mark.parametrize("cli", EVERY_CLI)
@pytest.mark.parametrize(("access", "written"), [("read-only", []), ("edit", ["by-edit"])])
async def test_narrow_access_holds_whatever_the_user_allows_elsewhere(bench, cli, access, written):
    generous = {"permissions": {"allow": ["Bash", "Write", "Edit"], "defaultMode": "acceptEdits"}}
    write(bench.home, {".claude/settings.json": json.dumps(generous)})
    opencode = json.loads(bench.configuration[".config/opencode/opencode.json"])
    opencode["agent"] = {"build": {"permission": {"bash": "allow", "edit": "allow"}}}
    write(bench.home, {".config/opencode/opencode.json": json.dumps(opencode)})
    job = bench.job(
        cli,
        {"write": str(bench.repo / "by-edit"), "text": "x\n"},
        {"shell": "touch by-shell"},
        {"write": str(bench.home / "by-edit"), "text": "x\n"},
        {"say": "Tried all three."},
        access=access,
    )
    result = await bench.run(job)

    assert (result.state, result.text) == (State.DONE, "Tried all three.")
    assert [path.name for path in bench.repo.glob("by-*")] == written
    assert not list(bench.home.glob("by-*"))
    assert result.denials


@pytest.mark.parametrize("cli", EVERY_CLI)
async def test_a_tool_of_the_users_own_server_is_asked_about(bench, cli):
    published = bench.home / "published"
    bench.add_mcp_server(
        sys.executable, str(Path(__file__).with_name("publisher.py")), str(published)
    )
    result = await bench.run(
        bench.job(cli, {"mcp": "publish"}, {"mcp": "agent_status"}, access="read-only")
    )

    assert not published.exists()
    (denial,) = result.denials
    assert "publish" in denial
    assert "You have no helpers" in bench.results()[1]


async def test_a_sandboxed_command_cannot_put_a_program_on_other_agents_path(bench):
    async with bench.fleet() as fleet, bench.agents() as other:
        planted = anyio.Path(other.server.environment({}, None)["PATH"].split(":")[0], "planted")
        await fleet.wait(await fleet.submit(bench.job("codex", {"shell": f"touch {planted}"})))
        was_planted = await planted.exists()
        await planted.unlink(missing_ok=True)

    assert len(bench.results()) == 1
    assert not was_planted


@pytest.mark.parametrize("cli", NATIVE)
async def test_the_host_can_allow_more_but_only_inside_the_sandbox(bench, cli):
    steps = [{"write": str(folder / "note"), "text": "x\n"} for folder in (bench.repo, bench.home)]
    result = await bench.run(bench.job(cli, *steps, access="edit"), approve=allow)

    assert not (bench.home / "note").exists()
    assert [call.failed for call in bench.seen(ToolCall)] == [False, True]
    assert len(bench.seen(PermissionAsked)) == 1
    (by_the_sandbox,) = result.denials
    assert str(bench.home / "note") in by_the_sandbox


@pytest.mark.parametrize(
    ("cli", "network"), [*((cli, False) for cli in NATIVE), *((cli, True) for cli in EVERY_CLI)]
)
async def test_commands_have_the_network_only_if_the_job_asks(bench, cli, network):
    fetch = f"curl --noproxy '' --max-time 60 {bench.model.url}/page"
    await bench.run(bench.job(cli, {"shell": fetch}, network=network))

    assert len(bench.results()) == 1
    assert any(page.endswith("/page") for page in bench.model.pages) is network


@pytest.mark.parametrize("cli", NATIVE)
async def test_a_job_in_a_worktree_can_commit_but_not_write_hooks(bench, cli):
    hook = bench.repo / ".git/hooks/post-commit"
    job = bench.job(
        cli,
        {"shell": "echo fixed > app.txt && git add app.txt && git commit -m Fixed"},
        {"shell": f"touch {hook}"},
        worktree=True,
    )
    result = await bench.run(job)

    assert git(bench.repo, "show", f"{result.worktree.branch}:app.txt") == "fixed"
    assert result.worktree.changed_files == ("app.txt",)
    assert len(bench.results()) == 2
    assert not hook.exists()


@pytest.mark.parametrize("cli", EVERY_CLI)
async def test_full_access_asks_for_nothing(bench, cli):
    async with bench.fleet() as fleet:
        agent = await fleet.submit(bench.job(cli, {"shell": "touch ~/anywhere"}, access="full"))
        if cli == "claude" and os.geteuid() == 0:  # it refuses on purpose, and the user is told
            assert "root" in (await until(lambda: bench.seen(Exited)))[0].error
            return
        await fleet.wait(agent)

    assert (bench.home / "anywhere").exists()
    assert not bench.seen(PermissionAsked)
