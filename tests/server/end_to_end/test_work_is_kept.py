"""Worktrees as a parent sees them: no stop, failure or clean-up loses a helper's work."""

from pathlib import Path

import anyio
import pytest

from agentvera_core import State
from agentvera_core.adapters import SqliteStore
from agentvera_core.events import Started
from tests.server.end_to_end.host import BUSY
from tests.support.git import commit, git, write

pytestmark = pytest.mark.anyio

EDITS = {"write": "README.md", "text": "changed"}, {"write": "new.txt", "text": "new"}


def branches(host):
    return git(host.repo, "branch", "--list", "oto/*", "--format=%(refname:short)").split()


def assert_kept(host, helper_id):
    worktree = host.fleet.agent(helper_id).worktree
    assert Path(worktree.path, "README.md").read_text() == "changed"
    assert Path(worktree.path, "new.txt").read_text() == "new"
    assert worktree.branch in branches(host)
    assert (host.repo / "README.md").read_text() == "A project.\n"
    return worktree


async def editing(host, parent, *steps):
    helper = await parent.spawn(*EDITS, *steps, {"shell": "echo Edited."}, BUSY, worktree=True)
    await host.until(lambda: host.fleet.agent(helper).last_output == "Edited.")
    return helper


async def test_a_stopped_helpers_files_survive_and_the_reply_says_where(host):
    async with host.open():
        parent = await host.parent()
        helper = await editing(host, parent)
        reply = await parent.call("stop_agent", id=helper)
    assert assert_kept(host, helper).path in reply.text
    assert "Changed files, not merged: README.md, new.txt." in reply.text


async def test_a_worktree_that_git_cannot_check_is_kept(host):
    async with host.open():
        parent = await host.parent()
        helper = await editing(
            host, parent, {"shell": "echo x > $(git rev-parse --git-path index)"}
        )
        reply = await parent.call("stop_agent", id=helper)
    assert_kept(host, helper)
    assert "Kept: it could not be shown to hold no work" in reply.text


@pytest.mark.parametrize("ending", ["stop", "failure"])
async def test_when_a_parent_ends_its_helper_is_stopped_and_the_work_kept(host, ending):
    async with host.open() as fleet:
        gate = host.gate()
        parent = await host.parent(gate.step, {"error": "Unknown model", "status": 404})
        helper = await editing(host, parent)
        if ending == "stop":
            await fleet.stop(parent.id)
        else:
            gate.open()
            assert (await fleet.wait(parent.id)).state is State.FAILED
        assert fleet.agent(helper).state is State.STOPPED
    assert assert_kept(host, helper).changed_files == ("README.md", "new.txt")


async def test_a_host_that_fails_keeps_the_work(host):
    with pytest.raises(KeyError):
        async with host.open():
            helper = await editing(host, await host.parent())
            raise KeyError
    assert_kept(host, helper)


async def test_a_helpers_work_and_result_outlive_a_restart(host):
    async with host.open(store=SqliteStore(host.folder / "state.db")):
        parent = await host.parent(BUSY, {"say": "Back."})
        helper = await parent.spawn(*EDITS, {"say": "Edited."}, worktree=True)
        await host.ended(helper)
    async with host.open(store=SqliteStore(host.folder / "state.db")) as fleet:
        [restored] = (await fleet.wait(parent.id)).helpers
    assert restored.text == "Edited."
    assert_kept(host, helper)


async def test_a_helper_that_fails_keeps_its_work(host):
    async with host.open():
        parent = await host.parent()
        prompt = "printf changed > README.md; printf new > new.txt; echo Trying; exit 1"
        await parent.call("spawn_agent", prompt=prompt, agent="shell", worktree=True)
        reply = await parent.call("wait_agent")
    assert reply.result == "helper_in_trouble"
    assert assert_kept(host, reply.helper["id"]).path in reply.text


async def test_a_helper_that_cannot_commit_has_handed_in_with_its_changes_listed(host):
    async with host.open(), host.attached(access="edit") as parent:
        commit_all = {"shell": "git add --all && git commit -m Edit"}
        reply = await parent.delegate(*EDITS, commit_all, {"say": "Not committed."}, worktree=True)
    assert (reply.result, reply.helper["handed_in"], reply.helper["access"]) == ("ok", True, "edit")
    assert "Denied:" in reply.text
    assert assert_kept(host, reply.helper["id"]).changed_files == ("README.md", "new.txt")


async def test_of_twenty_helpers_the_eighteen_that_changed_nothing_leave_nothing(host):
    work = {7: "echo new > new.txt", 13: "git commit -q --allow-empty -m Note"}

    async def delegate(numbers):
        for number in numbers:
            prompt = work.get(number, "true")
            reply = await parent.call("spawn_agent", prompt=prompt, agent="shell", worktree=True)
            await host.ended(reply.helper["id"])

    async with host.open():
        parent = await host.parent()
        async with anyio.create_task_group() as lanes:
            for lane in range(3):
                lanes.start_soon(delegate, range(lane, 20, 3))
        reply = await parent.call("agent_status")
    kept = [each["worktree"] for each in reply.helpers if not each["worktree"]["removed"]]
    assert (reply.text.count("Kept: "), reply.text.count("were removed")) == (2, 18)
    assert sorted(each["branch"] for each in kept) == branches(host)
    assert {each["path"] for each in kept} == set(map(str, host.worktrees.iterdir()))


async def test_a_worktree_starts_from_the_parents_commit_and_lists_what_it_lacks(host):
    async with host.open() as fleet:
        parent = await host.parent(worktree=True)
        own = fleet.agent(parent.id).worktree.path
        head = commit(own, {"committed.txt": "yes"})
        write(own, {"draft.txt": "not yet"})
        reply = await parent.call("spawn_agent", prompt="ls", agent="shell", worktree=True)
        listing = (await parent.call("wait_agent")).helper["text"]
    assert "It lacks your uncommitted changes to: draft.txt." in reply.text
    assert reply.helper["worktree"]["base"] == head
    assert not Path(reply.helper["worktree"]["path"]).is_relative_to(own)
    assert sorted(listing.split()) == ["README.md", "committed.txt"]


async def test_what_a_helper_writes_in_its_parents_worktree_is_kept(host):
    async with host.open() as fleet:
        parent = await host.parent(worktree=True)
        await parent.delegate(*EDITS)
        await fleet.stop(parent.id)
    assert_kept(host, parent.id)


async def test_a_spawn_whose_worktree_cannot_be_made_fails_and_leaves_nothing(host):
    async with host.open(settings={"helpers": {"per_agent": 1}}):
        parent = await host.parent()
        host.worktrees.write_text("in the way")
        assert "No worktree could be made" in await parent.refusal(worktree=True)
        assert (branches(host), len(host.seen(Started))) == ([], 1)
        host.worktrees.unlink()
        await parent.spawn(BUSY, worktree=True)


async def test_outside_a_repository_a_spawn_with_a_worktree_fails(host):
    async with host.open(), host.attached(cwd=host.folder) as parent:
        assert "takes a git repository" in await parent.refusal(worktree=True)
    assert host.seen(Started) == []


async def test_a_name_stays_text(host):
    async with host.open(), host.attached() as parent:
        for name in "../x", "--force", "$(touch marker); a..b.lock", "名前":
            helper = (await parent.delegate({"write": "a.txt"}, name=name, worktree=True)).helper
            assert helper["name"] == name
            assert Path(helper["worktree"]["path"]).parent == host.worktrees
            assert helper["worktree"]["branch"] in branches(host)
    assert list(host.folder.rglob("marker")) == []
