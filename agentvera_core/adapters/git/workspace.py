"""Making worktrees, and removing those that hold no work."""

import os
import re
import shutil
import unicodedata
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread
import attrs

from ...errors import WorkspaceError
from ...events import Worktree
from . import work
from .commands import STATUS, commit_of, git, git_at, ignores, shared_git_directory, top_of
from .contents import Digests
from .probe import Fingerprinter

T = TypeVar("T")

_RETRY_SECONDS = (0.05, 0.2, 0.5)
_CHECKOUT_SECONDS = 1800


@attrs.define
class _Guard:
    """The lock on a repository or a worktree, in a form that is forgotten when unused."""

    lock: anyio.Lock = attrs.field(factory=anyio.Lock)


class GitWorkspace:
    """Gives agents worktrees of their own, and tells when their folders change.

    Worktrees are made in `root`: by default ``agentvera/worktrees`` in ``$XDG_DATA_HOME``, or in
    ``~/.local/share``. They hold unmerged work, so never choose a folder that gets cleaned.
    """

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
        self._root = root or Path(data, "agentvera", "worktrees")
        self._digests = Digests()
        self._guards: WeakValueDictionary[str, _Guard] = WeakValueDictionary()

    async def fingerprint(self, folder: str) -> str:
        """Equal for equal content and commit, whatever the files' times; blind to ignored files."""
        return await Fingerprinter(self._digests).fingerprint(await _resolved(folder))

    async def create_worktree(
        self,
        folder: str,
        name: str,
        *,
        previous: Worktree | None = None,
        on_planned: Callable[[Worktree], Awaitable[None]] | None = None,
    ) -> Worktree | None:
        """A worktree from the folder's commit, on a new branch ``oto/…`` made from any `name`.

        With `previous`, that one again at the same path, remade if it was removed. None if the
        folder is in no repository or has no commit. An error or a cancellation leaves nothing.
        """
        try:
            if previous and previous.planned:
                await self.release(previous)
            if previous and not previous.planned:
                worktree = attrs.evolve(previous, kept="", removed=False)
            elif plan := await self._plan(await _resolved(folder), name):
                if on_planned:
                    await on_planned(attrs.evolve(plan, planned=True))
                worktree = plan
            else:
                return None
            async with self._locked(worktree.path):
                if not await anyio.Path(worktree.path, ".git").exists():
                    await self._make(worktree)
                elif await anyio.to_thread.run_sync(_was_never_checked_out, worktree):
                    await _check_out(worktree)
        except OSError as error:
            raise WorkspaceError(f"No worktree could be made for {folder}: {error}") from error
        return worktree

    async def inspect(self, worktree: Worktree) -> Worktree:
        """With `changed_files` brought up to date, or as they were if git cannot tell."""
        with suppress(WorkspaceError, OSError):
            return attrs.evolve(worktree, changed_files=await work.changed_files(worktree))
        return worktree

    async def release(self, worktree: Worktree) -> Worktree:
        """Remove it and its branch if shown to hold no work; else say why it is `kept`.

        Never raises, and may be repeated.
        """
        try:
            async with self._locked(worktree.path):
                kept = await self._exclusively(worktree, _remove_if_unused)
        except (WorkspaceError, OSError) as error:
            kept = f"it could not be shown to hold no work ({error})"
        if kept:
            return attrs.evolve(await self.inspect(worktree), kept=kept, removed=False)
        return attrs.evolve(worktree, changed_files=(), kept="", removed=True, planned=False)

    async def _plan(self, folder: Path, name: str) -> Worktree | None:
        top = await top_of(folder)
        if not top or not (base := await commit_of(top / ".git", "HEAD")):
            return None
        root = await _resolved(self._root)
        label = f"{_slug(name) or 'agent'}-{os.urandom(4).hex()}"
        path = root / f"{_slug(top.name) or 'repository'}-{label}"
        if root.is_relative_to(top) and not await ignores(top, path):
            raise WorkspaceError(
                f"Worktrees go in {root}, which is part of the repository {top}. "
                "Have git ignore that folder, or choose another with GitWorkspace(root=...)."
            )
        lacks = await anyio.to_thread.run_sync(work.uncommitted, top, await git(top, *STATUS))
        return Worktree(
            path=str(path),
            folder=str(path / folder.relative_to(top)),
            branch=f"oto/{label}/work",  # a folder of refs each, which a sandbox can grant
            base=base,
            repository=str(await shared_git_directory(top)),
            lacks=tuple(sorted(set(lacks))),
        )

    async def _make(self, worktree: Worktree) -> None:
        path = anyio.Path(worktree.path)
        # These checks are what entitles `_undo` to delete: all that it finds was made here.
        if await path.exists():
            raise WorkspaceError(f"{path} is no longer a worktree. Move it away to have a new one.")
        if await commit_of(worktree.repository, "refs/heads/oto"):
            raise WorkspaceError(
                "The branch 'oto' makes every branch 'oto/…' impossible. "
                "Rename it with: git branch -m oto NEW_NAME"
            )
        if await anyio.Path(work.records_of(worktree)).exists():  # the folder was deleted by hand
            if reason := await work.reason_to_keep_records(worktree):
                raise WorkspaceError(f"{path} is gone, and cannot be made again because {reason}.")
            await self._exclusively(worktree, _remove_folder)
        is_new = not await commit_of(worktree.repository, f"refs/heads/{worktree.branch}")

        async def register(worktree: Worktree) -> None:
            await _undo(worktree, is_new)  # a failed attempt leaves its branch behind
            start = ("--no-track", "-b", worktree.branch) if is_new else ()
            add = *start, "--", worktree.path, worktree.base if is_new else worktree.branch
            with anyio.CancelScope(shield=True):  # killed, git would leave its lock files
                await git_at(worktree.repository, "worktree", "add", "--no-checkout", *add)

        await path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            await self._exclusively(worktree, register)
            await _check_out(worktree)
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(WorkspaceError):
                await self._exclusively(worktree, lambda worktree: _undo(worktree, is_new))
            raise

    async def _exclusively(self, worktree: Worktree, step: Callable[[Worktree], Awaitable[T]]) -> T:
        """Take a step under the repository's lock, with retries: agents run git outside it."""
        for pause in _RETRY_SECONDS:
            with suppress(WorkspaceError):
                async with self._locked(worktree.repository):
                    return await step(worktree)
            await anyio.sleep(pause)
        async with self._locked(worktree.repository):
            return await step(worktree)

    @asynccontextmanager
    async def _locked(self, path: str) -> AsyncIterator[None]:
        guard = self._guards.setdefault(path, _Guard())
        async with guard.lock:
            yield


async def _check_out(worktree: Worktree) -> None:
    """The slow part. It needs no lock and can be cancelled: unlike `reset`, it locks no branch."""
    checkout = "read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD"
    await work.git_in(worktree, *checkout, timeout=_CHECKOUT_SECONDS)
    await anyio.Path(worktree.folder).mkdir(parents=True, exist_ok=True)


def _was_never_checked_out(worktree: Worktree) -> bool:
    """As a host that was killed while making it leaves it."""
    is_bare = all(entry.name == ".git" for entry in Path(worktree.path).iterdir())
    return is_bare and not (work.records_of(worktree) / "index").exists()


async def _undo(worktree: Worktree, with_branch: bool) -> None:
    """Delete a worktree that no agent has been given yet."""
    for folder in (worktree.path, work.records_of(worktree)):
        await anyio.to_thread.run_sync(shutil.rmtree, folder, True)
    if with_branch:
        await _remove_branch(worktree)


async def _remove_if_unused(worktree: Worktree) -> str:
    if worktree.planned:
        await _undo(worktree, with_branch=True)
        return ""
    if reason := await work.reason_to_keep(worktree):
        return reason
    if await anyio.Path(work.records_of(worktree)).exists():
        await _remove_folder(worktree)
    await _remove_branch(worktree)
    return ""


async def _remove_folder(worktree: Worktree) -> None:
    remove = "worktree", "remove", "--", worktree.path
    with anyio.CancelScope(shield=True):  # half a worktree would look like work
        await git_at(worktree.repository, *remove, timeout=_CHECKOUT_SECONDS)


async def _remove_branch(worktree: Worktree) -> None:
    branch = f"refs/heads/{worktree.branch}"
    with anyio.CancelScope(shield=True):
        if await commit_of(worktree.repository, branch):
            # Given the base, git refuses if the branch has moved meanwhile.
            await git_at(worktree.repository, "update-ref", "-d", branch, worktree.base)


async def _resolved(path: str | os.PathLike[str]) -> Path:
    try:
        return await anyio.to_thread.run_sync(lambda: Path(path).expanduser().resolve())
    except RuntimeError as error:  # the home of an unknown user, or a loop of links
        raise WorkspaceError(f"{path} cannot be found: {error}") from error


def _slug(name: str) -> str:
    """
    >>> _slug("../Crème brûlée --force")
    'creme-brulee-force'
    """
    letters = unicodedata.normalize("NFKD", name[:200]).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", letters.lower()))[:40].rstrip("-")
