"""A worktree that starts from the branches of earlier jobs."""

import pytest

from agentvera_core.errors import WorkspaceError
from tests.adapters.git.support import ON_ASYNCIO, exists, read, sh, traces
from tests.support.git import commit, git, make_repo, write

pytestmark = ON_ASYNCIO


@pytest.fixture
def done(workspace, new_tree):
    async def hand_in(files, **options):
        tree = await new_tree(**options)
        write(tree.path, files)
        return await workspace.release(await workspace.commit(tree, "Work"))

    return hand_in


def collect_garbage(repo):
    sh(repo, "git reflog expire --expire=now --all; git gc --quiet --prune=now")


async def test_it_has_their_work_and_the_bases_and_lists_only_its_own(repo, done):
    earlier = [await done({"one.py": "1"}), await done({"two.py": "2"})]
    commit(repo, {"later.py": "3"})
    sh(repo, "git config merge.ff only; git config --remove-section user")
    tree = await done({"own.py": "4"}, base="main", builds_on=earlier)
    assert [read(tree.path, f"{x}.py") for x in ("one", "two", "later", "own")] == list("1234")
    assert tree.changed_files == ("own.py",)
    assert tree.builds_on == tuple(each.branch for each in earlier)


@pytest.mark.parametrize("since", ["pruned", "merged", "deleted"])
async def test_work_whose_worktree_has_gone_is_still_there(workspace, repo, done, new_tree, since):
    git(repo, "branch", "old")
    first = await done({"one.py": "1"})
    if since == "merged":
        git(repo, "merge", first.branch)
    assert (await workspace.prune(first)).removed
    if since == "deleted":
        git(repo, "branch", "-D", first.branch)
    assert read((await new_tree(base="old", builds_on=[first])).path, "one.py") == "1"


async def test_a_job_that_changed_nothing_passes_on_what_it_built_on(repo, done, new_tree):
    earlier = [await done({"one.py": "1"}), await done({"two.py": "2"})]
    idle = await done({}, builds_on=earlier)
    also_idle = await done({}, builds_on=[idle])
    assert (idle.removed, also_idle.removed) == (False, True)  # only the first holds the merge
    collect_garbage(repo)
    tree = await new_tree(builds_on=[also_idle])
    assert (read(tree.path, "one.py"), read(tree.path, "two.py")) == ("1", "2")


async def test_a_job_with_no_work_or_elsewhere_adds_nothing(workspace, repo, done, new_tree):
    sh(repo, "git switch -qc side; touch side.py; git add .; git commit -qm Side; git switch -q -")
    other = await workspace.create_worktree(str(make_repo(repo.parent / "other")), "other")
    commit(other.path, {"other.py": "1"})
    tree = await new_tree(builds_on=[await done({}, base="side"), other])
    assert (tree.base, tree.builds_on) == (git(repo, "rev-parse", "main"), ())


async def test_a_conflict_is_explained_leaves_nothing_and_can_be_settled(
    repo, root, done, new_tree
):
    first, second = await done({"a.py": "1", "é.py": "1"}), await done({"a.py": "2", "é.py": "2"})
    with pytest.raises(WorkspaceError) as caught:
        await new_tree(builds_on=[first, second])
    assert caught.value.needs_person
    assert f"{second.branch}, which cannot be merged with main and {first.branch}" in str(
        caught.value
    )
    assert "conflict in a.py, é.py" in str(caught.value)
    assert (traces(repo, root), len(list(repo.glob(".git/agentvera/*")))) == ((2, 2, 2), 2)

    git(second.path, "merge", "--strategy-option=ours", "--no-edit", first.branch)
    assert read((await new_tree(builds_on=[first, second])).path, "a.py") == "2"


async def test_work_that_never_reached_the_branch_is_not_left_out(workspace, new_tree, tree):
    write(tree.path, {"one.py": "1"})
    first = await workspace.release(tree)
    with pytest.raises(WorkspaceError, match=r"lacks some of the work.*one\.py") as caught:
        await new_tree(builds_on=[first])
    assert caught.value.needs_person
    commit(tree.path, {})
    assert exists((await new_tree(builds_on=[first])).path, "one.py")


async def test_work_that_is_gone_for_good_needs_a_person(workspace, repo, done, new_tree):
    first = await done({"one.py": "1"})
    await workspace.discard(first, with_branch=True)
    collect_garbage(repo)
    with pytest.raises(WorkspaceError, match="was deleted") as caught:
        await new_tree(builds_on=[first])
    assert caught.value.needs_person
    assert read((await new_tree(previous=first)).path, "a.py") == "one"  # it can still be resumed


async def test_what_it_took_in_from_its_base_is_not_its_own(workspace, repo, tree):
    commit(tree.path, {"own.py": "1"})
    commit(repo, {"theirs.py": "2"})
    git(tree.path, "rebase", "main")
    assert (await workspace.inspect(tree)).changed_files == ("own.py",)
