"""Work that `git status` does not show, or that has left the worktree."""

import pytest

from agentvera_core.errors import WorkspaceError
from tests.adapters.git.support import ON_ASYNCIO, exists, read, sh
from tests.support.git import commit, git, make_repo, write

pytestmark = ON_ASYNCIO


@pytest.mark.parametrize("hands_in", [False, True])
async def test_an_edit_that_a_filter_strips_is_kept(workspace, repo, new_tree, hands_in):
    commit(repo, {".gitattributes": "*.nb filter=strip", "x.nb": "code\n"})
    git(repo, "config", "filter.strip.clean", "grep -v ^OUT")
    tree = await new_tree()
    sh(tree.path, "echo OUT result >> x.nb; git add --all")
    if hands_in:
        tree = await workspace.commit(tree, "Work")
    tree = await workspace.prune(await workspace.release(tree))
    assert tree.kept == "x.nb has content that a filter leaves out of commits"
    assert (tree.changed_files, read(tree.path, "x.nb")) == (("x.nb",), "code\nOUT result\n")


async def test_what_a_filter_made_at_checkout_is_not_work(workspace, repo, new_tree):
    commit(repo, {".gitattributes": "*.nb filter=case", "x.nb": "code\n"})
    git(repo, "config", "filter.case.clean", "tr A-Z a-z")
    git(repo, "config", "filter.case.smudge", "tr a-z A-Z")
    assert (await workspace.release(await new_tree())).removed
    tree = await new_tree()
    write(tree.path, {"x.nb": "MORE\n"})
    tree = await workspace.commit(tree, "Work")
    assert git(repo, "show", f"{tree.branch}:x.nb") == "more"
    assert (await workspace.prune(tree)).removed


async def test_with_ignore_stat_an_edit_is_seen_and_no_edit_is_none(workspace, repo, new_tree):
    git(repo, "config", "core.ignoreStat", "true")
    edited, untouched = await new_tree(), await new_tree()
    write(edited.path, {"a.py": "six"})
    git(untouched.path, "update-index", "--really-refresh", "a.py")
    assert (await workspace.release(edited)).changed_files == ("a.py",)
    assert (await workspace.release(untouched)).removed


async def test_work_on_another_branch_is_named(workspace, repo, tree):
    sh(repo, "git switch -qc theirs; git commit -q --allow-empty -m Theirs; git switch -q main")
    sh(tree.path, f"git switch -q theirs; git switch -qc side {tree.branch}")
    sh(tree.path, f"echo 1 > a.py; git commit -qam Side; git switch -q {tree.branch}")
    tree = await workspace.release(tree)
    assert (tree.removed, tree.elsewhere) == (True, ("the branch side",))
    assert await workspace.release(tree) == tree


@pytest.mark.parametrize("first", [":", "git switch --detach", "git switch --create side"])
async def test_its_own_stash_is_named_and_nobody_elses(workspace, repo, new_tree, tree, first):
    sh(tree.path, f"{first}; echo 1 > a.py; git stash push -m 'a: b'; git switch {tree.branch}")
    own = git(repo, "rev-parse", "stash")
    for folder in (repo, (await new_tree()).path):
        sh(folder, "echo 2 > a.py; git stash")
    assert (await workspace.release(tree)).elsewhere == (f"the stash {own[:12]}",)


@pytest.mark.parametrize("reflogs", ["true", "false"])
async def test_a_commit_that_only_the_worktree_holds_keeps_it(workspace, repo, new_tree, reflogs):
    git(repo, "config", "core.logAllRefUpdates", reflogs)
    for script in (
        "git update-ref refs/worktree/mine $(git commit-tree -m Mine HEAD^{tree})",
        "git switch --detach; git commit --allow-empty -m Mine; git switch -",
    ):
        tree = await new_tree()
        sh(tree.path, script)
        assert "which is on no branch" in (await workspace.prune(tree)).kept


async def test_the_librarys_own_file_keeps_it_even_in_a_cache(workspace, tree):
    workspace.protect([f"{tree.path}/.tox/night.db"])
    write(tree.path, {".tox/.gitignore": "*", ".tox/night.db": "queue"})
    assert "library's own file" in (await workspace.prune(tree)).kept
    assert exists(tree.path, ".tox/night.db")


async def test_work_in_a_repository_inside_is_named(workspace, tree):
    make_repo(f"{tree.path}/apps/web")
    write(tree.path, {"a.py": "six"})
    with pytest.raises(WorkspaceError, match="apps/web is a repository of its own"):
        await workspace.commit(tree, "Work")
    tree = await workspace.release(tree)
    assert (tree.changed_files, tree.elsewhere) == (("a.py",), ("the repository apps/web",))


@pytest.mark.parametrize("hands_in", [False, True])
async def test_a_branch_that_became_an_alias_does_no_harm_to_the_other(
    workspace, repo, tree, hands_in
):
    git(tree.path, "symbolic-ref", f"refs/heads/{tree.branch}", "refs/heads/main")
    if hands_in:
        write(tree.path, {"a.py": "six"})
        await workspace.commit(tree, "Work")
        assert git(repo, "show", f"{tree.branch}:a.py") == "six"
    assert (await workspace.prune(tree)).removed
    assert git(repo, "rev-parse", "main") == tree.base


def commit_from_outside(repo, tree, files):
    """As a person does who mends a job's branch in their own checkout."""
    git(repo, "switch", "--detach", tree.branch)
    git(repo, "update-ref", f"refs/heads/{tree.branch}", commit(repo, files))
    git(repo, "switch", "main")


@pytest.mark.parametrize("when", ["parked", "working"])
async def test_a_commit_put_on_its_branch_from_outside_is_not_reverted(
    workspace, repo, tree, new_tree, when
):
    write(tree.path, {"draft.py": "1"})
    commit_from_outside(repo, tree, {"a.py": "mended", "theirs.py": "1"})
    if when == "parked":
        await new_tree(previous=tree)
        assert read(tree.path, "a.py") == "mended"
    await workspace.commit(tree, "Work")
    changed = git(repo, "diff", "--name-only", "main", tree.branch).split()
    assert changed == ["a.py", "draft.py", "theirs.py"]


async def test_the_agent_may_then_take_that_commit_back(workspace, repo, tree, new_tree):
    commit_from_outside(repo, tree, {"theirs.py": "1"})
    await new_tree(previous=tree)
    sh(tree.path, "git rm -q theirs.py")
    await workspace.commit(tree, "Work")
    assert git(repo, "diff", "--name-only", "main", tree.branch) == ""


async def test_one_that_clashes_with_uncommitted_edits_needs_a_person(
    workspace, repo, tree, new_tree
):
    write(tree.path, {"a.py": "the agent's"})
    commit_from_outside(repo, tree, {"a.py": "mended"})
    with pytest.raises(WorkspaceError, match="moved from outside") as refusal:
        await new_tree(previous=tree)
    assert refusal.value.needs_person
    with pytest.raises(WorkspaceError, match="moved from outside"):
        await workspace.commit(tree, "Work")
    assert read(tree.path, "a.py") == "the agent's"
    assert git(repo, "show", f"{tree.branch}:a.py") == "mended"
    git(tree.path, "reset", "--soft", tree.base)  # as the message advises
    assert await new_tree(previous=tree)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(".env", ".env"), (".env/key", ".env"), (".env", ".env/key")]
)
async def test_one_that_would_replace_an_ignored_file_needs_a_person(
    repo, tree, new_tree, ours, theirs
):
    write(tree.path, {ours: "the agent's"})
    commit_from_outside(repo, tree, {".gitignore": "", theirs: "theirs"})
    with pytest.raises(WorkspaceError, match=f"the ignored file {ours} must first be moved"):
        await new_tree(previous=tree)
    assert read(tree.path, ours) == "the agent's"
    sh(tree.path, "mkdir aside; mv .env aside")
    await new_tree(previous=tree)
    assert read(tree.path, theirs) == "theirs"


@pytest.mark.parametrize("crashes", [False, True])
async def test_one_made_during_a_check_is_not_undone_with_it(
    workspace, repo, tree, new_tree, crashes
):
    await workspace.before_check(tree)
    write(tree.path, {"a.py": "formatted", "report": "1"})
    commit_from_outside(repo, tree, {"a.py": "mended"})
    theirs = git(repo, "rev-parse", tree.branch)
    await (new_tree(previous=tree) if crashes else workspace.after_check(tree))
    assert (read(tree.path, "a.py"), exists(tree.path, "report")) == ("mended", False)
    assert (await workspace.commit(tree, "Work")).commit == theirs


async def test_the_closing_commit_is_no_move_from_outside(workspace, repo, tree):
    sh(tree.path, "git switch -qc side; echo 1 > new.py")
    await workspace.commit(tree, "Work")
    sh(tree.path, "git rm -q new.py")
    await workspace.commit(tree, "Again")
    assert git(repo, "diff", "--name-only", "main", tree.branch) == ""


@pytest.mark.parametrize("encoding", ["UTF-16", "ISO-8859-1"])
async def test_the_users_encoding_for_logs_changes_nothing(workspace, repo, tree, encoding):
    sh(tree.path, "echo 1 > a.py; git stash -q; echo 1 > new.py")
    git(repo, "config", "i18n.logOutputEncoding", encoding)
    git(repo, "config", "i18n.commitEncoding", "ISO-8859-1")
    tree = await workspace.release(await workspace.commit(tree, "Café"))
    assert len(tree.elsewhere) == 1
    assert git(repo, "log", "-1", "--encoding=UTF-8", "--format=%s", tree.branch) == "Café"
