"""A plain shell script as a parent, through the command."""

import shlex

import anyio
import pytest

from agentvera_core import State
from agentvera_core.testing import script
from tests.support.git import git

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])]

TASK = script(
    {"write": "fix.txt", "text": "fixed"},
    {"shell": "git add fix.txt && git commit -qm Fix"},
    {"say": "The parser is fixed."},
)
PARENT = f"""
set -e
id=$(agentvera-agents spawn --quiet --agent scripted --worktree --name parser {shlex.quote(TASK)})
agentvera-agents wait "$id"
"""


def check(host, parent_id, printed):
    [helper] = host.fleet.agent(parent_id).helpers
    branch = helper.worktree.branch
    assert (helper.state, helper.badge, helper.job.agent) == (State.DONE, "oto", "scripted")
    assert branch.startswith("oto/parser")
    assert f"Branch {branch}, from {git(host.repo, 'rev-parse', '--short=12', 'HEAD')}" in printed
    assert "Changed files, not merged: fix.txt." in printed
    assert printed.strip().endswith("Result:\nThe parser is fixed.")
    assert git(host.repo, "show", f"{branch}:fix.txt") == "fixed"
    assert not (host.repo / "fix.txt").exists()


async def test_a_script_that_the_library_launches_gets_a_result_and_a_branch(host):
    async with host.open() as fleet:
        result = await fleet.wait(await fleet.submit(host.job(PARENT, agent="shell")))
    assert result.state is State.DONE
    check(host, result.id, result.text)


async def test_a_script_that_the_host_starts_and_attaches_gets_the_same(host):
    async with host.open(), host.attached(agent="shell") as parent:
        env = host.agents.server.environment(host.environment, parent.grant)
        done = await anyio.run_process(["sh", "-c", PARENT], env=env, cwd=host.repo)
    check(host, parent.id, done.stdout.decode())
