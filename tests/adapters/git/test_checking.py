"""The branch holds exactly what was checked, and nothing that the check made."""

import pytest

from agentvera_core.adapters import GitWorkspace
from agentvera_core.errors import WorkspaceError
from tests.adapters.git.support import ON_ASYNCIO, exists, files_on, read, sh
from tests.support.git import commit, git, write

pytestmark = ON_ASYNCIO

CHECK = """echo formatted > a.py; rm -r src; echo file > src; mkdir -p reports __pycache__
echo 1 > 'reports/:odd *'; echo 1 > .env; echo 1 > __pycache__/a.pyc"""


@pytest.fixture
def check(workspace, tree):
    async def run(script=CHECK):
        checked = await workspace.commit(tree, "Work")
        await workspace.before_check(tree)
        sh(tree.path, script)
        await workspace.after_check(tree)
        return checked.commit

    return run


@pytest.mark.parametrize("then", ["", "git add --all"])
async def test_what_a_check_made_is_not_committed_or_kept(workspace, repo, tree, check, then):
    write(tree.path, {"a.py": "six"})
    checked = await check(f"{CHECK}\n{then}")
    assert (read(tree.path, "a.py"), read(tree.path, "src/b.py")) == ("six", "two")
    assert git(tree.path, "status", "--porcelain") == "?? __pycache__/"
    assert (exists(tree.path, "reports"), exists(tree.path, ".env")) == (False, True)
    tree = await workspace.release(await workspace.commit(tree, "Again"))
    assert (tree.commit, tree.changed_files) == (checked, ("a.py",))
    git(repo, "merge", tree.branch)
    assert (await workspace.release(tree)).removed


async def test_what_was_undone_can_be_had_back(repo, check):
    await check("echo first > notes")
    await check("echo second > notes")
    assert git(repo, "show", "refs/agentvera/undone@{1}:notes") == "first"


async def test_the_same_change_is_work_when_the_agent_makes_it(repo, tree, check):
    await check("echo formatted > a.py; echo 1 > snapshot")
    sh(tree.path, "echo formatted > a.py; echo 1 > snapshot")
    await check("true")
    assert git(repo, "diff", "--name-only", "main", tree.branch).split() == ["a.py", "snapshot"]


async def test_what_was_there_before_the_check_stays(workspace, tree, check):
    await workspace.before_setup(tree)
    write(tree.path, {"a.py": "locked\n", "made.txt": "1\n"})
    await workspace.after_setup(tree)
    write(tree.path, {".env": "the agent's\n"})
    await check("echo 2 >> made.txt; echo 2 >> .env; echo 1 > report")
    assert (read(tree.path, "a.py"), read(tree.path, "made.txt")) == ("locked\n", "1\n2\n")
    tree = await workspace.release(await workspace.commit(tree, "Again"))
    assert (tree.commit, tree.kept) == (tree.base, "it has ignored files, such as .env")


@pytest.mark.parametrize("then", ["check again", "resume", "release"])
async def test_a_check_that_a_crash_cut_short_is_undone_too(workspace, repo, root, tree, then):
    await workspace.before_check(tree)
    sh(tree.path, CHECK)
    restarted = GitWorkspace(root)
    if then == "release":
        assert (await restarted.release(tree)).removed
    elif then == "check again":
        assert (await restarted.commit(tree, "Work")).commit == tree.base
    else:
        await restarted.create_worktree(str(repo), "fix", previous=tree)
        write(tree.path, {"new.py": "1"})
        await restarted.commit(tree, "Work")
        assert git(repo, "diff", "--name-only", "main", tree.branch) == "new.py"


async def test_a_failure_to_undo_costs_no_later_work(workspace, repo, tree, check, wrap_git):
    wrap_git('case $3 in read-tree) exit 1; esac; exec $REAL "$@"')
    with pytest.raises(WorkspaceError):
        await check("echo 1 > report")
    write(tree.path, {"new.py": "1"})
    await workspace.commit(tree, "Work")
    assert "new.py" in files_on(repo, tree.branch)


@pytest.mark.parametrize("before", ["", "git switch -qc side", "git reset -q --hard HEAD~"])
async def test_a_commit_of_the_check_is_undone(workspace, repo, tree, check, before):
    write(tree.path, {"a.py": "six"})
    checked = await check(f"{before}\necho 1 > passes; git add passes; git commit -qm Check")
    assert (git(repo, "rev-parse", tree.branch), read(tree.path, "a.py")) == (checked, "six")
    assert not exists(tree.path, "passes")
    assert git(repo, "show", "refs/agentvera/undone:passes") == "1"
    assert (await workspace.commit(tree, "Again")).commit == checked


async def test_what_the_check_saw_and_the_branch_lacks_is_named(workspace, tree, check):
    await workspace.before_setup(tree)
    write(tree.path, {"a.py": "locked", "tool": "1"})
    await workspace.after_setup(tree)
    write(tree.path, {"src/.env": "1", "new.py": "1", "__pycache__/a.pyc": "1"})
    committed = await workspace.commit(tree, "Work")
    tree = await workspace.release(committed)
    assert tree.left_out == ("a.py", "src/.env")
    assert tree.kept == "it has ignored files, such as src/.env; its branch has commits"
    await check("rm src/.env")
    assert "src/.env" in (await workspace.release(committed)).left_out


@pytest.mark.parametrize(
    "trial",
    [
        "git merge --no-commit side~",
        "! git merge side",
        "! git rebase side",
        "! git rebase --apply side",
        "! git cherry-pick side~ side",
        "git revert --no-commit HEAD",
        "! git merge --squash side",
    ],
)
async def test_a_merge_that_the_check_left_half_done_is_undone(workspace, repo, tree, check, trial):
    git(repo, "switch", "-c", "side")
    commit(repo, {"side.py": "1"})
    commit(repo, {"a.py": "clash"})
    write(tree.path, {"a.py": "six"})
    checked = await check(trial)
    assert (read(tree.path, "a.py"), exists(tree.path, "side.py")) == ("six", False)
    assert git(tree.path, "status", "--porcelain") == ""
    assert (await workspace.commit(tree, "Again")).commit == checked


async def test_undoing_a_rebase_deletes_no_ref_that_its_records_name(repo, check):
    git(repo, "branch", "other")
    await check(
        """! GIT_SEQUENCE_EDITOR=true git rebase --root --exec false
        echo refs/heads/other > "$(git rev-parse --git-path rebase-merge/refs-to-delete)" """
    )
    assert git(repo, "branch", "--list", "other") == "other"


async def test_the_line_endings_of_what_a_check_made_are_no_obstacle(repo, tree, check):
    sh(repo, "git config core.autocrlf input; git config core.safecrlf true")
    await check(r"printf 'a,b\r\n' > report.csv")
    assert not exists(tree.path, "report.csv")
