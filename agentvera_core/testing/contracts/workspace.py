"""The workspace port's contract."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import attrs

from ...events import Worktree
from ...ports import Workspace
from .runner import PATIENCE_SECONDS, Contract, Unmet, expect


async def check_workspace(
    workspace: Workspace, *, only: str | None = None, patience: float = PATIENCE_SECONDS
) -> list[str]:
    """Check a workspace on temporary git repositories, and remove the worktrees that it makes."""
    return await CONTRACT.run(lambda: _repository(workspace), only, patience)


async def _git(folder: str | Path, *args: str, check: bool = True) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    author = "-c", "user.name=Check", "-c", "user.email=check@example.invalid"
    done = await anyio.run_process(["git", *author, *args], cwd=folder, env=env, check=check)
    return done.stdout.decode().strip()


async def _commit(folder: str | Path) -> None:
    await _git(folder, "add", "--all")
    await _git(folder, "commit", "--allow-empty", "--message=Change")


def _write(folder: str | Path, name: str, text: str) -> None:
    Path(folder, name).write_text(text)


def _read(folder: str | Path, name: str) -> str | None:
    return file.read_text() if (file := Path(folder, name)).exists() else None


@attrs.frozen
class _Subject:
    workspace: Workspace
    repository: Path
    made: list[Worktree] = attrs.Factory(list)

    async def fingerprint(self) -> str:
        return await self.workspace.fingerprint(str(self.repository))

    async def worktree(self, name: str = "Check", previous: Worktree | None = None) -> Worktree:
        tree = await self.workspace.create_worktree(str(self.repository), name, previous=previous)
        if tree is None:
            raise Unmet("It made no worktree of a repository with a commit.")
        self.made.append(tree)
        return tree

    async def has_branch(self, tree: Worktree) -> bool:
        return bool(await _git(self.repository, "for-each-ref", f"refs/heads/{tree.branch}"))


@asynccontextmanager
async def _repository(workspace: Workspace) -> AsyncIterator[_Subject]:
    with tempfile.TemporaryDirectory() as parent:
        await _git(parent, "init", "repository")
        it = _Subject(workspace, Path(await anyio.Path(parent, "repository").resolve()))
        _write(it.repository, "a.txt", "one")
        _write(it.repository, ".gitignore", "*.log\n")
        await _commit(it.repository)
        try:
            yield it
        finally:
            with anyio.CancelScope(shield=True):
                for tree in it.made:  # git removes only what is a worktree of this repository
                    await _git(it.repository, "worktree", "remove", "-f", tree.path, check=False)


CONTRACT = Contract[_Subject]()


@CONTRACT.check
async def equal_content_has_one_fingerprint(it: _Subject) -> None:
    """An agent that undoes its edit has made no progress: digest content, not times."""
    before = await it.fingerprint()
    _write(it.repository, "a.txt", "one")
    os.utime(it.repository / "a.txt", (1e9, 1e9))
    expect(await it.fingerprint() == before, "Writing the same bytes changed the fingerprint.")


@CONTRACT.check
async def new_content_has_a_new_fingerprint(it: _Subject) -> None:
    """Digest the content of changed and untracked files, not only their names and sizes."""
    seen = [await it.fingerprint()]
    for name, text in (("a.txt", "two"), ("a.txt", "six"), ("b.txt", "one"), ("b.txt", "two")):
        _write(it.repository, name, text)
        seen.append(await it.fingerprint())
        expect(seen[-1] not in seen[:-1], f"Writing {text!r} to {name} gave no new fingerprint.")


@CONTRACT.check
async def a_commit_has_a_new_fingerprint(it: _Subject) -> None:
    """A commit is progress: include the current one in the fingerprint."""
    before = await it.fingerprint()
    await _commit(it.repository)
    expect(await it.fingerprint() != before, "A commit left the fingerprint as it was.")


@CONTRACT.check
async def ignored_files_leave_the_fingerprint(it: _Subject) -> None:
    """A looping build writes logs for ever: skip what git ignores."""
    before = await it.fingerprint()
    _write(it.repository, "build.log", "noise")
    expect(await it.fingerprint() == before, "An ignored file changed the fingerprint.")


@CONTRACT.check
async def a_worktree_is_the_commit_on_a_branch_of_its_own(it: _Subject) -> None:
    """Check the folder's commit out elsewhere, on a new branch ``oto/…``, and say which."""
    _write(it.repository, "a.txt", "uncommitted")
    tree = await it.worktree()
    expect(_read(tree.folder, "a.txt") == "one", f"{tree.folder} lacks the committed a.txt.")
    branch = await _git(tree.folder, "branch", "--show-current")
    is_named = branch == tree.branch and branch.startswith("oto/")
    expect(is_named, f"It is on the branch {branch!r}, and says {tree.branch!r}.")
    expect(tree.base == await _git(it.repository, "rev-parse", "HEAD"), f"Its base is {tree.base}.")


@CONTRACT.check
async def any_name_gives_a_new_worktree(it: _Subject) -> None:
    """Names are jobs' titles, and repeat: keep only safe characters, and add a unique part."""
    trees = [await it.worktree(name) for name in ("Fix it", "Fix it", "--force ~é:..?.lock", "?")]
    for values in ({tree.path for tree in trees}, {tree.branch for tree in trees}):
        expect(len(values) == len(trees), f"{len(trees)} worktrees share {sorted(values)}.")


@CONTRACT.check
async def no_commit_gives_no_worktree(it: _Subject) -> None:
    """Return None for a repository with no commit, so that a team's job can run in its folder."""
    await _git(it.repository.parent, "init", "empty")
    tree = await it.workspace.create_worktree(str(it.repository.with_name("empty")), "Check")
    expect(tree is None, f"It gave {tree!r}.")


@CONTRACT.check
async def inspect_lists_the_changed_files(it: _Subject) -> None:
    """List what differs from the base, committed or not, by its path in the worktree."""
    tree = await it.worktree()
    _write(tree.folder, "a.txt", "two")
    await _commit(tree.folder)
    _write(tree.folder, "b.txt", "new")
    files = sorted((await it.workspace.inspect(tree)).changed_files)
    expect(files == ["a.txt", "b.txt"], f"It listed {files}, not a.txt and b.txt.")


@CONTRACT.check
async def release_removes_an_unused_worktree(it: _Subject) -> None:
    """Remove the folder and the branch, and set `removed`. After a crash it is asked again."""
    tree = await it.worktree()
    for time in ("first", "second"):
        expect((await it.workspace.release(tree)).removed, f"The {time} release did not say so.")
        expect(_read(tree.folder, "a.txt") is None, "Its folder is still there.")
        expect(not await it.has_branch(tree), "Its branch is still there.")


@CONTRACT.check
async def release_keeps_work(it: _Subject) -> None:
    """Remove a worktree only once it is shown to hold no work, and else say why it is `kept`."""
    for name, committed in (("a.txt", False), ("untracked.txt", False), ("committed.txt", True)):
        tree = await it.worktree()
        _write(tree.folder, name, "work")
        if committed:
            await _commit(tree.folder)
        released = await it.workspace.release(tree)
        is_there = _read(tree.folder, name) == "work" and await it.has_branch(tree)
        expect(is_there, f"The work in {name} is gone.")
        expect(released.kept and not released.removed, f"It said {released!r}.")


@CONTRACT.check
async def a_previous_worktree_comes_back(it: _Subject) -> None:
    """A conversation resumes in its folder: reuse `previous`, and remake it if it was removed."""
    first = await it.worktree()
    again = await it.worktree(previous=await it.workspace.release(first))
    expect(again.folder == first.folder, f"It moved from {first.folder} to {again.folder}.")
    expect(_read(again.folder, "a.txt") == "one" and not again.removed, "It was not made again.")
    _write(again.folder, "a.txt", "work")
    again = await it.worktree(previous=again)
    expect(_read(again.folder, "a.txt") == "work", "The work of the earlier run is gone.")
