"""The library's git runs outside any sandbox, so it must run nothing that an agent wrote."""

import os
import re
from pathlib import Path

import anyio
import attrs
import pytest

from agentvera_core.adapters.git.notes import read_note
from tests.adapters.agents.support import alive, pids_in
from tests.adapters.git.support import ON_ASYNCIO, read, sh
from tests.support.git import commit, git, make_repo, write

pytestmark = ON_ASYNCIO

EVENTS = (
    *("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "pre-merge-commit"),
    *("post-merge", "post-checkout", "post-index-change", "reference-transaction"),
)


@pytest.fixture
def ran(tmp_path):
    return tmp_path / "ran"


@pytest.fixture
def program(tmp_path, ran):
    write(tmp_path, {"program": f'#!/bin/sh\necho "$0 $*" >> {ran}\n'})
    (tmp_path / "program").chmod(0o755)
    return tmp_path / "program"


async def take_every_step(workspace, repo, tree):
    """With an edit to a.py in `tree`. Returns what its branch made of that."""
    await workspace.fingerprint(tree.path)
    await workspace.inspect(tree)
    await workspace.release(await workspace.create_worktree(tree.path, "helper"))
    tree = await workspace.release(await workspace.commit(tree, "Work"))
    later = await workspace.create_worktree(str(repo), "later", base="side", builds_on=[tree])
    assert (await workspace.prune(later)).removed
    await workspace.discard(tree)
    return git(repo, "cat-file", "blob", f"{tree.branch}:a.py")


@pytest.fixture
def repo(repo):
    """With a branch whose change to a.py takes a real merge."""
    commit(repo, {"a.py": "1\n\n\n\n2\n"})
    git(repo, "switch", "--create", "side")
    commit(repo, {"a.py": "1\n\n\n\nside\n"})
    git(repo, "switch", "main")
    return repo


EDIT = "own\n\n\n\n2\n"


@pytest.mark.parametrize("where", ["folder", "settings"])
async def test_no_hook_runs(workspace, repo, tree, program, ran, where):
    version = tuple(map(int, re.findall(r"\d+", git(repo, "version"))[:2]))
    if where == "settings" and version < (2, 54):
        pytest.skip("Hooks in git's settings came with 2.54")
    for event in EVENTS:
        if where == "folder":
            (repo / ".git/hooks" / event).symlink_to(program)
        else:
            git(repo, "config", "--add", "hook.My.lint.event", event)
            git(repo, "config", "hook.My.lint.command", program)
    write(tree.path, {"a.py": EDIT})
    assert await take_every_step(workspace, repo, tree) == EDIT.strip()
    assert not ran.exists()
    commit(repo, {})
    assert ran.exists()


async def test_no_program_in_the_settings_runs(workspace, repo, tree, program, ran):
    for key in ("core.fsmonitor", "gpg.program", "merge.mine.driver", "diff.external"):
        git(repo, "config", key, program)
    for key in ("commit.gpgSign", "log.showSignature", "merge.verifySignatures"):
        git(repo, "config", key, "true")
    write(repo, {".git/info/attributes": "* merge=mine"})
    write(tree.path, {"a.py": EDIT})
    assert await take_every_step(workspace, repo, tree) == EDIT.strip()
    assert not ran.exists()


async def test_a_filter_that_the_agent_set_up_does_not_run(workspace, repo, tree, program, ran):
    git(repo, "config", "extensions.worktreeConfig", "true")
    for key in ("clean", "smudge"):
        git(tree.path, "config", "--worktree", f"filter.mine.{key}", program)
    write(tree.path, {".gitattributes": "*.py filter=mine", "a.py": EDIT})
    assert await take_every_step(workspace, repo, tree) == EDIT.strip()
    assert not ran.exists()


async def test_the_users_filter_runs_but_not_the_agents_version(workspace, repo, new_tree, ran):
    commit(repo, {".gitattributes": "*.py filter=hide", "hide.sh": "sed s/own/hidden/"})
    git(repo, "config", "filter.hide.clean", "sh hide.sh")
    git(repo, "config", "filter.hide.smudge", 'sh "$(git rev-parse --show-toplevel)/hide.sh"')
    tree = await new_tree()
    write(tree.path, {"hide.sh": f"touch {ran}; cat", "a.py": EDIT})
    assert (await take_every_step(workspace, repo, tree)).startswith("hidden")
    assert not ran.exists()


async def test_a_filters_child_neither_holds_up_the_checkout_nor_outlives_it(repo, new_tree):
    commit(repo, {".gitattributes": "a.py filter=slow"})
    git(repo, "config", "filter.slow.smudge", "sleep 600 >/dev/null & echo $! > ../pid; cat")
    with anyio.fail_after(60):
        assert read((await new_tree()).path, "src/b.py") == "two"
        (child,) = await pids_in(repo.parent / "pid")
        while alive(child):  # noqa: ASYNC110
            await anyio.sleep(0.01)


async def test_the_worktrees_link_to_its_repository_is_not_trusted(workspace, repo, tree):
    sh(tree.path, f"echo six > a.py; echo 'gitdir: {repo}/.git' > .git")
    main = git(repo, "rev-parse", "main")
    await workspace.commit(tree, "Work")
    assert git(repo, "show", f"{tree.branch}:a.py") == "six"
    assert (git(repo, "rev-parse", "main"), git(repo, "status", "--porcelain")) == (main, "")


async def test_a_note_that_the_agent_wrote_is_not_believed(workspace, repo, tree, program, ran):
    commit(tree.path, {".gitattributes": "a.py filter=mine"})
    await workspace.release(tree)
    name = Path(tree.path).name
    sh(tree.path, f"cp -r {repo}/.git own; echo gitdir: own/worktrees/{name} > .git; touch a.py")
    note = read_note(repo / ".git", tree.path)
    note.worktree = attrs.evolve(note.worktree, repository=f"{tree.path}/own")
    note.filters, note.expires_at = {"filter.mine.clean": str(program)}, 1
    note.save()
    await workspace.tidy(lambda tree: False, lambda tree: False, 0)
    assert not ran.exists()


async def test_a_filter_set_during_a_look_at_an_inner_repository_does_not_run(
    workspace, repo, program, ran, wrap_git
):
    inner = make_repo(repo / "inner", {"a.py": "1", ".gitattributes": "a.py filter=mine"})
    os.utime(inner / "a.py", (1, 1))
    setting = f"$REAL -C {inner} config filter.mine.clean"
    wrap_git(
        f'[ "$3" = config ] || {setting} {program}; $REAL "$@"; code=$?; '
        f"$REAL -C {inner} config --remove-section filter.mine; exit $code"
    )
    await workspace.fingerprint(str(repo))
    assert not ran.exists()
