"""What the runtime asks of a workspace, and makes of its answers."""

import pytest
from anyio import wait_all_tasks_blocked as settled

from agentvera_core import Orchestrator, Settings, State
from agentvera_core.adapters import GitWorkspace
from agentvera_core.errors import Refused, WorkspaceError
from agentvera_core.events import Exited, Started, Worktree
from agentvera_core.ports import ProcessPort
from agentvera_core.testing import FakeProcesses, ManualClock
from tests.support.git import git, make_repo
from tests.support.scenario import job

pytestmark = pytest.mark.anyio


class OneWorktree:
    async def fingerprint(self, folder):
        return ""

    async def create_worktree(self, folder, name, **_):
        return Worktree("/tree", "/tree", "oto/x", "abc123", "/repo/.git")

    async def release(self, worktree):
        return worktree


class Echo(ProcessPort):
    def launch(self, start, tools):
        return FakeProcesses(lambda agent, _: agent.finish(start.folder)).launch(start, tools)


class WithAttribute(Echo):
    def __init__(self):
        self.workspace = OneWorktree()


class WithProperty(Echo):
    @property
    def workspace(self):
        return OneWorktree()


@pytest.mark.parametrize("port", [WithAttribute, WithProperty])
async def test_process_port_gives_its_workspace_as_an_attribute_or_a_property(port):
    async with Orchestrator(Settings(), process=port()) as fleet:
        result = await fleet.wait(await fleet.submit(job(worktree=True)))
    assert (result.state, result.text) == (State.DONE, "/tree")


@pytest.mark.parametrize("needs_person", [False, True])
async def test_worktree_that_cannot_be_made_is_fatal_unless_a_person_can_mend_it(needs_person):
    class Conflicted(OneWorktree):
        async def create_worktree(self, folder, name, **_):
            raise WorkspaceError("The branches conflict.", needs_person=needs_person)

    seen = []
    ports = {"process": Echo(), "workspace": Conflicted(), "listener": seen.append}
    async with Orchestrator(Settings(), clock=ManualClock(), **ports) as fleet:
        await fleet.submit(job(worktree=True))
        await settled()
    (exited,) = [update.what for update in seen if isinstance(update.what, Exited)]
    assert (exited.error, exited.launched) == ("The branches conflict.", False)
    assert (exited.fatal, exited.needs_person) == (not needs_person, needs_person)


@pytest.mark.parametrize("folder", ["plain", "repo/new"])
async def test_a_confined_agent_gets_no_worktree_from_a_repository_that_it_made(tmp_path, folder):
    make_repo(tmp_path / "repo")
    (tmp_path / folder).mkdir()
    process, workspace = FakeProcesses(), GitWorkspace(tmp_path / "worktrees")
    async with Orchestrator(Settings(), process=process, workspace=workspace) as fleet:
        with fleet.updates() as updates:
            parent = await fleet.submit(job(cwd=tmp_path / folder))
            async for update in updates:
                if isinstance(update.what, Started):
                    break
        make_repo(tmp_path / folder, {".gitattributes": "* filter=own"})
        git(tmp_path / folder, "config", "filter.own.smudge", f"touch {tmp_path}/ran; cat")
        with pytest.raises(Refused, match="was not a repository with a commit when"):
            await process.agents[parent].tools.spawn("Help", worktree=True)
    assert not (tmp_path / "ran").exists()
