"""Finding the work in a worktree. `git worktree remove` would delete much of it without a word."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

import anyio
import anyio.to_thread

from ...events import Worktree
from .commands import STATUS, TIMEOUT, changes, commit_of, git, git_at, readable
from .contents import is_placeholder

MAX_LISTED = 1000


def records_of(worktree: Worktree) -> Path:
    """Where the repository keeps this worktree's HEAD, index and reflog."""
    return Path(worktree.repository, "worktrees", Path(worktree.path).name)


async def git_in(worktree: Worktree, *args: str, timeout: float = TIMEOUT) -> bytes:
    """Run git in a worktree without trusting its `.git` file, which the agent can change."""
    where = f"--git-dir={records_of(worktree)}", f"--work-tree={worktree.path}"
    return await git(worktree.path, *where, *args, timeout=timeout)


def uncommitted(top: str | Path, status: bytes) -> list[str]:
    names = []
    for path, committed, _ in islice(changes(status), MAX_LISTED):
        with suppress(OSError):
            if not committed and is_placeholder(path, Path(top, os.fsdecode(path)).lstat()):
                continue
        names.append(readable(path))
    return names


async def changed_files(worktree: Worktree) -> tuple[str, ...]:
    """What differs from the base: on the branch, at a HEAD that has left it, or uncommitted."""
    names = set()
    tips = {await commit_of(worktree.repository, f"refs/heads/{worktree.branch}")}
    if await anyio.Path(worktree.path).exists():
        status = await git_in(worktree, *STATUS)
        names.update(await anyio.to_thread.run_sync(uncommitted, worktree.path, status))
        tips.add(await commit_of(records_of(worktree), "HEAD"))
    for tip in tips - {"", worktree.base}:
        diff = "diff-tree", "-r", "-z", "--name-only", worktree.base, tip
        names.update(readable(await git_at(worktree.repository, *diff)).split("\0")[:-1])
    return tuple(sorted(names)[:MAX_LISTED])


async def reason_to_keep(worktree: Worktree) -> str:
    """Why removing the worktree and its branch could lose something, or nothing."""
    return (
        await _in_branch(worktree)
        or await reason_to_keep_records(worktree)
        or await _in_folder(worktree)
    )


async def _in_branch(worktree: Worktree) -> str:
    query = "--format=%(objectname) %(worktreepath)", f"refs/heads/{worktree.branch}"
    found = await git_at(worktree.repository, "for-each-ref", *query)
    tip, _, checkout = os.fsdecode(found).removesuffix("\n").partition(" ")
    if tip not in ("", worktree.base):
        return "its branch has commits"
    if checkout not in ("", worktree.path):
        return f"its branch is checked out in {checkout}"
    return ""


async def reason_to_keep_records(worktree: Worktree) -> str:
    """What would be lost with the repository's records of the worktree, even with no folder."""
    records = anyio.Path(records_of(worktree))
    if not await records.exists():
        return ""
    if await (records / "locked").exists():
        return "it is locked"
    if await (records / "modules").exists():
        return "it has submodules"
    head = readable(await git_at(str(records), "rev-parse", "--symbolic-full-name", "HEAD"))
    if head == "HEAD":
        return "its HEAD is detached"
    if head != f"refs/heads/{worktree.branch}":
        return f"it has the branch {head.removeprefix('refs/heads/')} checked out"
    visited = set(
        readable(await git_at(str(records), "rev-list", "--walk-reflogs", "HEAD")).split()
    )
    if visited := visited - {worktree.base}:
        held = worktree.base, "--branches", "--tags", "--remotes"
        if lost := await git_at(worktree.repository, "rev-list", "-1", *visited, "--not", *held):
            return f"its reflog holds the commit {readable(lost)[:12]}, which is on no branch"
    return ""


async def _in_folder(worktree: Worktree) -> str:
    if not await anyio.Path(worktree.path).exists():
        return ""
    status = await git_in(worktree, *STATUS, "--ignored=matching")
    if first := next(changes(status), None):
        kind = "ignored files" if first.ignored else "uncommitted changes"
        return f"it has {kind}, such as {readable(first.path)}"
    index = await git_in(worktree, "ls-files", "-z", "-v", "--stage")
    return await anyio.to_thread.run_sync(_hidden_from_status, worktree.path, index)


def _hidden_from_status(top: str, index: bytes) -> str:
    for entry in index.split(b"\0")[:-1]:
        is_watched, is_submodule = entry.startswith(b"H"), entry[2:8] == b"160000"
        if is_watched and not is_submodule:
            continue
        name = entry.partition(b"\t")[2]
        path = Path(top, os.fsdecode(name))
        if is_submodule and path.is_dir() and any(path.iterdir()):
            return f"it has files in the submodule {readable(name)}"
        if not is_submodule and os.path.lexists(path):
            return f"git was told to overlook changes to {readable(name)}"
    return ""
