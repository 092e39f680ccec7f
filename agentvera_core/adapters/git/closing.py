"""The closing commit: putting on a worktree's branch what its agent left uncommitted.

It is made of git's low-level commands on a copy of the index, so a failure changes nothing.
"""

import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import anyio.to_thread

from ...errors import WorkspaceError
from . import history
from .commands import UPDATE_REF, Git, readable
from .files import Difference, Kind, committable, differences
from .inner import changed_by_commands, inner_work
from .opened import Opened
from .removing import MAX_LISTED

UNDONE = "refs/agentvera/undone"
_UNDONE_MESSAGE = "Changed during the check of {}"
_AUTOSTASHES = "MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash"


async def with_identity(git: Git) -> Git:
    """The user's name and address where git has them, and else the library's."""
    settings = await git.settings()
    name = settings.get("user.name") or "agentvera"
    email = settings.get("user.email") or os.environ.get("EMAIL") or "agentvera@localhost"
    return git.using({"user.name": name, "user.email": email})


async def follow_branch(it: Opened) -> None:
    """Bring in what was put on the branch from outside, or the next commit would revert it."""
    if not (old := await history.commit_left_behind(it)) or await history.unfinished_operation(it):
        return
    tip = await it.tip()
    ignored = [each.change.path for each in await differences(it) if each.kind is Kind.IGNORED]
    async with _copy_of_index(it) as (git, draft):
        await git("update-index", "-q", "--refresh", may_say_no=True)
        with anyio.CancelScope(shield=True):
            try:
                await _refuse_to_overwrite(it, ignored, old, tip)
                await git("read-tree", "-m", "-u", "--no-recurse-submodules", old, tip)
            except WorkspaceError as error:
                raise WorkspaceError(
                    f"{it.worktree.branch} was moved from outside its worktree, whose files cannot "
                    f"follow ({error}). There, run `git reset --soft {old[:12]}`, commit, "
                    f"and merge {tip[:12]}.",
                    needs_person=True,
                ) from None
            await draft.replace(it.records / "index")
            await _return_to_branch(it, git)


async def _refuse_to_overwrite(it: Opened, ignored: list[bytes], old: str, new: str) -> None:
    """Git guards other files itself, but lets a new file or folder replace an ignored one."""
    names = await it.shared("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", old, new)
    added = set(names.split(b"\0")[:-1])
    folders = {folder for path in added for folder in _folders_above(path)}
    for path in ignored:
        if path in folders or not added.isdisjoint([path, *_folders_above(path)]):
            raise WorkspaceError(f"the ignored file {readable(path)} must first be moved away")


def _folders_above(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


async def _return_to_branch(it: Opened, git: Git) -> None:
    # Only with a message is it logged, and `commit_left_behind` goes by that log.
    await git("symbolic-ref", "-m", "reset: to its branch", "HEAD", it.ref)


async def commit_all(it: Opened, message: str) -> None:
    """Make the branch hold what the folder does, or as much as it can before raising."""
    tip, head = await it.tip(), await it.inside.commit_of("HEAD")
    off_branch = await history.head_off_branch(it)
    if obstacle := await _obstacle(it, tip, head, off_branch):
        raise WorkspaceError(f"Nothing was committed on {it.worktree.branch}, because {obstacle}.")
    work = committable(it, found := await differences(it))
    async with _copy_of_index(it) as (git, draft):
        await _stage(it, git, found, work)
        commit = await _commit_staged(git, head, message)
        with anyio.CancelScope(shield=True):
            # The index first: after a crash here the work is staged, and is committed next time.
            await draft.replace(it.records / "index")
            if commit != tip:
                await git(*UPDATE_REF, "-m", "commit: closing", it.ref, commit, tip)
            if off_branch:
                await _return_to_branch(it, git)
    if problems := await inner_work(it, found) | await _refused_name(it, work):
        named = "; ".join(f"{what} ({advice})" for what, advice in problems.items())
        raise WorkspaceError(f"Some work cannot go on the branch: {named}.")
    # Only a person can tell these from build output, so they are named and not refused.
    rewritten = {x.change.path for x in found if x.is_rewritten}
    left_out = sorted(rewritten.union(await changed_by_commands(it, found)))
    left_out += sorted(x.change.path for x in found if x.kind is Kind.IGNORED)
    it.update(commit=commit, committed=True, left_out=tuple(map(readable, left_out[:MAX_LISTED])))


async def _refused_name(it: Opened, work: list[Difference]) -> dict[str, str]:
    """Git passes over a name that is unsafe on some disk, such as `git~1`, and does not fail."""
    if not (new := {each.change.path for each in work if not each.change.committed}):
        return {}
    untracked = await it.inside("ls-files", "-z", "--others", "--exclude-standard")
    if not (refused := new.intersection(untracked.split(b"\0"))):
        return {}
    return {f"git refuses the name {readable(min(refused))}": "rename it, or have git ignore it"}


async def quit_operations(it: Opened) -> None:
    """Forget a half-done merge or the like, and leave its changes to be undone as any others."""
    if any([await it.has_records(name) for name in _AUTOSTASHES]):
        return  # nothing else names the files that it put aside
    # Not by git's `--quit`, which would delete any refs that a confined command listed there.
    for record in (it.records / name for name in history.OPERATIONS):
        await anyio.to_thread.run_sync(_delete, record)
    unmerged = (await it.inside("ls-files", "-z", "--unmerged")).split(b"\0")[:-1]
    if paths := b"".join(entry.partition(b"\t")[2] + b"\0" for entry in unmerged):
        async with _copy_of_index(it) as (git, draft):
            await git("update-index", "-z", "--add", "--remove", "--stdin", input=paths)
            await draft.replace(it.records / "index")


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@asynccontextmanager
async def sparing_outside_commits(it: Opened, checked: str) -> AsyncIterator[None]:
    """Around the undoing of a check: what was put on the branch from another checkout meanwhile
    is not the check's, and is put back afterwards."""
    theirs = await it.tip() if await history.commit_left_behind(it) == checked else ""
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            if theirs and await it.tip() == checked:
                # From outside again, so that `commit_left_behind` knows it until the files follow.
                await it.shared(*UPDATE_REF, "-m", "reset: put back", it.ref, theirs, checked)
                with suppress(WorkspaceError):  # the next launch or commit says why they cannot
                    await follow_branch(it)


async def undo_commits(it: Opened, checked: str) -> None:
    """Put the branch and HEAD back on the commit that was checked. What the later ones changed is
    then staged, for `undo_changes`, and the reflog of `UNDONE` keeps them."""
    moved = {await it.tip(), await it.inside.commit_of("HEAD")} - {checked}
    if not (moved or await history.head_off_branch(it)) or await history.unfinished_operation(it):
        return
    git = await with_identity(it.inside)
    with anyio.CancelScope(shield=True):
        for commit in moved - {""}:
            await _keep_as_undone(it, git, commit)
        await git(*UPDATE_REF, "-m", "reset: undoing the check", it.ref, checked)
        await _return_to_branch(it, git)


async def undo_changes(it: Opened, but: Collection[str]) -> None:
    """Take back what a closing commit would take in, and keep a copy in the reflog of `UNDONE`."""
    found = await differences(it)
    changed = [each for each in committable(it, found) if each.name not in but]
    head = await it.inside.commit_of("HEAD")
    if not changed or await _obstacle(it, head, head, ""):
        return
    async with _copy_of_index(it) as (git, draft):
        # The user's guard on line endings is for work, and would only keep the check's files in.
        await _stage(it, git.using({"core.safecrlf": "false"}), found, changed)
        copy = await _commit_staged(git, head, _UNDONE_MESSAGE.format(it.worktree.branch))
        with anyio.CancelScope(shield=True):
            await _keep_as_undone(it, git, copy)
            await git("read-tree", "-m", "-u", "--no-recurse-submodules", copy, head)
            await draft.replace(it.records / "index")


async def _keep_as_undone(it: Opened, git: Git, commit: str) -> None:
    message = _UNDONE_MESSAGE.format(it.worktree.branch)
    await git(*UPDATE_REF, "--create-reflog", "-m", message, UNDONE, commit)


@asynccontextmanager
async def _copy_of_index(it: Opened) -> AsyncIterator[tuple[Git, anyio.Path]]:
    draft = it.records / f"index-{os.urandom(4).hex()}"
    try:
        await anyio.to_thread.run_sync(shutil.copy2, it.records / "index", draft)
        yield await with_identity(it.inside.using(GIT_INDEX_FILE=str(draft))), anyio.Path(draft)
    finally:
        draft.unlink(missing_ok=True)


async def _commit_staged(git: Git, head: str, message: str) -> str:
    """A new commit on no branch, or `head` if nothing is staged."""
    if (tree := await git.text("write-tree")) == await git.text("rev-parse", f"{head}^{{tree}}"):
        return head
    text = message.replace("\0", "").encode(errors="replace") + b"\n"
    return await git.text("commit-tree", "--no-gpg-sign", "-p", head, tree, input=text)


async def _obstacle(it: Opened, tip: str, head: str, off_branch: str) -> str:
    if operation := await history.unfinished_operation(it):
        return operation
    if await it.inside("ls-files", "--unmerged"):
        return "it has unresolved conflicts"
    if not head:
        return "its HEAD is on no commit"
    if not off_branch:
        return ""
    # The branch can follow only a HEAD that is ahead of it, or it would lose commits.
    if not await it.shared.is_ancestor(tip or it.worktree.base, of=head):
        return f"{off_branch}, which lacks commits of that branch"
    return await history.checked_out_elsewhere(it)


async def _stage(it: Opened, git: Git, found: list[Difference], work: list[Difference]) -> None:
    wanted = {each.name for each in work}
    # `git add --all` by the agent has staged litter too.
    unwanted = [x.change for x in found if x.change.staged and x.name not in wanted]
    nothing = b"0 " + b"0" * len(it.worktree.base)
    restored = (b"%b\t%b\0" % (x.committed or nothing, x.path) for x in unwanted)
    overlooked = _paths(x for x in work if x.kind is Kind.OVERLOOKED)
    # Apart, since git refuses to look for a file whose folder has become a link.
    deleted = _paths(x for x in work if x.change.deleted)
    edited = _paths(x for x in work if x.change.unstaged and not x.change.deleted)
    steps = {
        ("--index-info",): b"".join(restored),
        ("--no-assume-unchanged", "--stdin"): overlooked,
        ("--no-skip-worktree", "--stdin"): overlooked,
        ("--force-remove", "--stdin"): deleted,
        ("--add", "--remove", "--replace", "--stdin"): edited,
    }
    for options, paths in steps.items():
        if paths:
            await git("update-index", "-z", *options, input=paths)


def _paths(found: Iterable[Difference]) -> bytes:
    return b"".join(each.change.path + b"\0" for each in found)


async def uncommitted_work(it: Opened) -> str:
    """Why the branch is not all of the worktree's work, or nothing."""
    if not await it.has_folder():
        return ""
    work = committable(it, found := await differences(it))
    return (
        await history.unfinished_operation(it)
        or await history.head_off_branch(it)
        or (work[0].reason_to_keep if work else "")
        or "; ".join(await inner_work(it, found))
    )
