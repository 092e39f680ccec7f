"""The life of a worktree: made, set up, committed, released, and at last removed."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread
import attrs

from ...errors import WorkspaceError
from ...events import Checkout, Worktree
from . import history, job_commands, making, removing
from .checkouts import checkout_of, resolved, top_of
from .claims import Claim, new_claim
from .closing import commit_all, follow_branch
from .commands import Git
from .contents import Digests
from .notes import TRASH, Note, notes_in, read_note
from .opened import Opened, records_of
from .probe import Fingerprinter

T = TypeVar("T")

_RETRY_SECONDS = (0.05, 0.2, 0.5)
_LOOK_AGAIN_SECONDS = 3600  # at a worktree that is merged, and was kept all the same
_PRUNE_AGAIN_SECONDS = 24 * 3600
_CLAIM_SECONDS = 15  # a host that has lost its store's lock closes within this
_NOT_ENDED = "its job has not ended"
_IN_USE = "another agent needs it"
_UNMERGED = "its branch has commits"


@attrs.define
class _Guard:
    """The lock on a repository or a worktree, in a form that is forgotten when unused."""

    lock: anyio.Lock = attrs.field(factory=anyio.Lock)


class _Claimed(WorkspaceError):
    def __init__(self, worktree: Worktree, claim: Claim) -> None:
        self.reason = f"another host has it, in the process {claim.pid}"
        super().__init__(f"{worktree.path} cannot be used: {self.reason}.", needs_person=True)


class GitWorkspace:
    """Gives agents worktrees of their own, and tells when their folders change.

    Worktrees are made in `root`: by default ``agentvera/worktrees`` in ``$XDG_DATA_HOME``, or in
    ``~/.local/share``. They hold unmerged work, so never choose a folder that gets cleaned.
    One inside the repository is refused unless git ignores it. Each branch is
    ``oto/<name>-<8 hex digits>/work``: a folder of refs each, so that a sandbox can let a job move
    its own branch alone.

    `ports.FullWorkspace` says what each method promises. While it is entered, as an orchestrator
    does, no other `GitWorkspace` works in or removes the worktrees that it has given out.
    """

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
        self._root = root or Path(data, "agentvera", "worktrees")
        self._digests = Digests()
        self._guards: WeakValueDictionary[str, _Guard] = WeakValueDictionary()
        self._own_files: frozenset[Path] = frozenset()
        self._claim: Claim | None = None
        self._stack = AsyncExitStack()
        self._times_entered = 0  # orchestrators may share one

    async def __aenter__(self) -> Self:
        if not self._times_entered:
            self._claim = await self._stack.enter_async_context(new_claim())
        self._times_entered += 1
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._times_entered -= 1
        if not self._times_entered:
            await self._stack.aclose()

    def protect(self, paths: Sequence[str]) -> None:
        """Name the library's own files, which are never looked at, copied, committed or deleted."""
        self._own_files |= {Path(path).resolve() for path in paths}

    async def fingerprint(self, folder: str) -> str:
        fingerprinter = Fingerprinter(self._digests, self._own_files)
        return await fingerprinter.fingerprint(await resolved(folder))

    async def checkout(self, folder: str, base: str | None = None) -> Checkout:
        return await checkout_of(await resolved(folder), base)

    async def uncommitted_files(self, folder: str) -> Sequence[str]:
        if not (top := await top_of(await resolved(folder))):
            return ()
        return await making.uncommitted_files(await Git(top).guarded(), top, self._own_files)

    # Making

    async def create_worktree(
        self,
        folder: str,
        name: str,
        *,
        previous: Worktree | None = None,
        on_planned: Callable[[Worktree], Awaitable[None]] | None = None,
        base: str | None = None,
        builds_on: Sequence[Worktree] = (),
    ) -> Worktree | None:
        with _explained(f"No worktree could be made for {folder}"):
            if previous and not previous.planned:
                return await self._give_again(previous)
            if previous:
                async with self._own(previous):
                    await self._remove_if_safe(previous, is_forgotten=False)
            places = await resolved(folder), name, base, await resolved(self._root)
            if not (plan := await making.plan(*places, self._own_files)):
                return None
            # A job in another repository only had to come first.
            earlier = [await self._open(x) for x in builds_on if x.repository == plan.repository]
            to_merge = await making.commits_to_merge(earlier)
            # The plan remembers what a person was told, so that their message lets the job go on.
            missing = await making.work_off_branches(earlier, plan.base)
            if on_planned:
                await on_planned(attrs.evolve(plan, planned=True, missing=missing))
            if news := [x for x in missing if not previous or x not in previous.missing]:
                raise WorkspaceError(
                    f"It builds on {'; and on '.join(news)}. "
                    "Put what it needs on that branch, then message it.",
                    needs_person=True,
                )
            async with self._locked(plan.path):
                return await self._make(plan, to_merge)

    async def _give_again(self, previous: Worktree) -> Worktree:
        tree = attrs.evolve(previous, kept="", removed=False, committed=False)
        async with self._own(tree):
            if await anyio.to_thread.run_sync(_is_half_made, tree):
                await self._delete_folder(tree)
            if not await anyio.Path(tree.path, ".git").exists():
                return await self._make(tree, {})
            it = await self._open(tree)
            await job_commands.end(it)
            await follow_branch(it)
            it.note.has_job, it.note.claim, it.note.expires_at = True, self._claim, None
            await it.save()
            return tree

    async def _make(self, tree: Worktree, to_merge: dict[str, str]) -> Worktree:
        path = anyio.Path(tree.path)
        # These checks are what entitles `undo` to delete: all that it finds was made here.
        if await path.exists():
            raise WorkspaceError(f"{path} is no longer a worktree. Move it away to have a new one.")
        it = await self._open(tree)
        if await it.shared.commit_of("refs/heads/oto"):
            raise WorkspaceError(
                "The branch 'oto' makes every branch 'oto/…' impossible. "
                "Rename it with: git branch -m oto NEW_NAME"
            )
        tip = await it.tip()
        if reason := await history.reason_to_keep_records(it, tip):  # a folder deleted by hand
            raise WorkspaceError(f"{path} is gone, and cannot be made again because {reason}.")
        start = None if tip else await making.commit_to_resume_from(it)
        it.update(set_up=False)
        filters = await Git.on(tree.repository).filters()
        it.note = Note(
            it.worktree, filters, time.time(), is_whole=False, has_job=True, claim=self._claim
        )

        async def undo() -> None:
            await self._delete_folder(tree)
            if start:
                await removing.delete_branch(it, await it.tip())

        async def register() -> None:
            await undo()  # a failed attempt leaves its branch behind
            async with self._locked(tree.repository):
                await making.register(it, start)

        await path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            await it.save()
            await _retried(register)
            await making.fill(it, to_merge)
            it.note.is_whole = True
            await it.save()
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(WorkspaceError, OSError):
                await _retried(undo)
                it.note.delete()
            raise
        return it.worktree

    # In use

    async def before_setup(self, worktree: Worktree) -> None:
        async with self._step(worktree, "could not be looked at") as it:
            await job_commands.begin(it, is_check=False)

    async def after_setup(self, worktree: Worktree) -> Worktree:
        async with self._step(worktree, "could not be looked at") as it:
            await job_commands.end(it)
            return it.worktree

    async def before_check(self, worktree: Worktree) -> None:
        async with self._step(worktree, "could not be looked at") as it:
            await job_commands.begin(it, is_check=True)

    async def after_check(self, worktree: Worktree) -> None:
        async with self._step(worktree, "could not be put back as it was") as it:
            await job_commands.end(it, has_just_run=True)

    async def inspect(self, worktree: Worktree) -> Worktree:
        with suppress(WorkspaceError, OSError):
            it = await self._open(worktree)
            await removing.take_stock(it)
            return it.worktree
        return worktree

    async def commit(self, worktree: Worktree, message: str) -> Worktree:
        async with self._step(worktree, "could not be committed") as it:
            if it.note.is_whole and await it.has_folder():
                await job_commands.end(it)
                await follow_branch(it)
                await commit_all(it, message)
            return it.worktree

    # Removing

    async def release(self, worktree: Worktree, *, in_use: bool = False) -> Worktree:
        try:
            async with self._own(worktree):
                if in_use:
                    return await _keep(await self.inspect(worktree), _IN_USE, is_forgotten=False)
                return await self._remove_if_safe(worktree, is_forgotten=False)
        except _Claimed as error:
            return attrs.evolve(worktree, kept=error.reason)

    async def prune(self, worktree: Worktree) -> Worktree:
        async with self._locked(worktree.path):
            if (note := await _note_of(worktree)) and self._is_anothers(note):
                return note.worktree  # forgotten only in a copy of its host's store
            return await self._remove_if_safe(worktree, is_forgotten=True)

    async def tidy(
        self, owns: Callable[[Worktree], bool], in_use: Callable[[Worktree], bool], keep: float
    ) -> list[Worktree]:
        root, looked_at = await resolved(self._root), []
        merged: dict[tuple[str, str], dict[str, str]] = {}

        async def is_due(note: Note) -> bool:
            tree = note.worktree
            if not owns(tree):
                return note.expires_at is not None and note.expires_at < time.time()
            if tree.kept == _IN_USE:
                return True
            if (key := (tree.repository, tree.base_branch)) not in merged:
                git = Git.on(tree.repository)
                merged[key] = await history.merged_branches(git, tree.base_branch, "refs/heads/oto")
            tip = merged[key].get(tree.branch, tree.base)
            # A look takes some 30 runs of git, too many to repeat each time that a job ends.
            is_news = tree.kept.endswith(_UNMERGED) or tip != tree.commit
            is_stale = abs(time.time() - note.kept_at) > _LOOK_AGAIN_SECONDS
            return tip != tree.base and (is_news or is_stale)

        def sweep() -> list[Note]:
            for trash in root.glob("*" + TRASH):  # a crash cut its deletion short
                removing.empty_trash(str(trash).removesuffix(TRASH))
            return notes_in(root)

        for note in await anyio.to_thread.run_sync(sweep):
            if note.has_job or self._is_anothers(note):
                continue
            tree = note.worktree
            with suppress(WorkspaceError, OSError):  # one bad repository must not hold up the rest
                lacks_expiry, may_go = note.expires_at is None and owns(tree), await is_due(note)
                if not (lacks_expiry or may_go):
                    continue
                async with self._locked(tree.path):
                    if await _note_of(tree) != note:  # it was given again, say
                        continue
                    if lacks_expiry:
                        note.expires_at = time.time() + keep
                        await anyio.to_thread.run_sync(note.save)
                    if may_go and not in_use(tree):
                        tree = await self._remove_if_safe(tree, is_forgotten=not owns(tree))
                        looked_at.append(tree)
        return [tree for tree in looked_at if tree.removed]

    async def worktrees(self) -> list[Worktree]:
        notes = await anyio.to_thread.run_sync(notes_in, await resolved(self._root))
        return [
            attrs.evolve(x.worktree, kept=_NOT_ENDED) if x.has_job else x.worktree for x in notes
        ]

    async def discard(
        self, worktree: Worktree, *, with_branch: bool = False, abandoned: bool = False
    ) -> Worktree:
        root, path = await resolved(self._root), Path(worktree.path)
        if path.parent != root or path.name == "..":
            raise WorkspaceError(f"{worktree.path} is not one of the worktrees in {root}.")
        with _explained(f"{worktree.path} could not be discarded"):
            async with self._locked(worktree.path):
                note = await _note_of(worktree) or Note(worktree, {})
                if note.has_job and note.claim and note.claim.holds():
                    raise WorkspaceError(
                        f"{worktree.path} is in use by a job of the process {note.claim.pid}. "
                        "Stop that job first."
                    )
                if note.has_job and not abandoned:
                    raise WorkspaceError(
                        f"{worktree.path} is kept because {_NOT_ENDED}. Open that job's store and "
                        "stop the job, or pass abandoned=True if the store is gone for good."
                    )
                await self._delete_folder(worktree)
                note.delete()
                if worktree.branch and await anyio.Path(worktree.repository).exists():
                    it = await self._open(worktree)
                    tip = await it.tip()
                    goes = with_branch or not await history.is_branch_needed(it, tip)
                    if goes and not await history.checked_out_elsewhere(it):
                        await removing.delete_branch(it, tip)
        return attrs.evolve(worktree, kept="", removed=True, discarded=True)

    async def _remove_if_safe(self, worktree: Worktree, *, is_forgotten: bool) -> Worktree:
        try:
            return await _retried(lambda: self._try_removing(worktree, is_forgotten))
        except (WorkspaceError, OSError) as error:
            why = f"it could not be shown to hold no work ({error})"
        return await _keep(worktree, why, is_forgotten=is_forgotten)

    async def _try_removing(self, worktree: Worktree, is_forgotten: bool) -> Worktree:
        if worktree.planned:
            await self._delete_folder(worktree)
        it = await self._open(worktree)
        tip, keeps_branch = await it.tip(), False
        if not worktree.planned:
            await job_commands.end(it)
            found = await removing.take_stock(it)
            keeps_branch = await history.is_branch_needed(it, tip)
            # First comes what would be lost with the folder, and last what a branch holds.
            reasons = [await removing.reason_to_keep_folder(it, tip, found)]
            reasons.append(await history.checked_out_elsewhere(it))
            if not is_forgotten:
                reasons += await history.head_off_branch(it), _UNMERGED if keeps_branch else ""
            if kept := "; ".join(filter(None, reasons)):
                it.update(kept=kept, removed=False)
                if await it.has_folder():
                    await _note_as_kept(it.note, is_forgotten)
                return it.worktree
            await self._delete_folder(worktree)
        if not keeps_branch:
            await removing.delete_branch(it, tip)
        it.note.delete()
        return attrs.evolve(it.worktree, kept="", removed=True)

    async def _delete_folder(self, worktree: Worktree) -> None:
        async with self._locked(worktree.repository):
            await anyio.to_thread.run_sync(removing.unregister, worktree)
        await anyio.to_thread.run_sync(removing.empty_trash, worktree.path)

    async def _open(self, worktree: Worktree) -> Opened:
        return await Opened.of(worktree, self._own_files)

    @asynccontextmanager
    async def _step(self, worktree: Worktree, failure: str) -> AsyncIterator[Opened]:
        with _explained(f"{worktree.path} {failure}"):
            async with self._own(worktree):
                yield await self._open(worktree)

    @asynccontextmanager
    async def _own(self, worktree: Worktree) -> AsyncIterator[None]:
        """Lock it, once no other open host has it. Raises `_Claimed` if one does not let go."""
        deadline = anyio.current_time() + _CLAIM_SECONDS
        async with self._locked(worktree.path):
            while (note := await _note_of(worktree)) and note.claim and self._is_anothers(note):
                if anyio.current_time() > deadline:
                    raise _Claimed(worktree, note.claim)
                await anyio.sleep(0.2)
            yield

    def _is_anothers(self, note: Note) -> bool:
        return note.claim is not None and note.claim != self._claim and note.claim.holds()

    @asynccontextmanager
    async def _locked(self, path: str) -> AsyncIterator[None]:
        guard = self._guards.setdefault(path, _Guard())
        async with guard.lock:
            yield


async def _retried(step: Callable[[], Awaitable[T]]) -> T:
    """Agents and people run git outside our locks, and its own can make a step fail."""
    for pause in _RETRY_SECONDS:
        with suppress(WorkspaceError):
            return await step()
        await anyio.sleep(pause)
    return await step()


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkspaceError(f"{failure}: {error}") from error


async def _note_of(worktree: Worktree) -> Note | None:
    return await anyio.to_thread.run_sync(read_note, worktree.repository, worktree.path)


async def _keep(worktree: Worktree, why: str, *, is_forgotten: bool) -> Worktree:
    worktree = attrs.evolve(worktree, kept=why, removed=False)
    with suppress(OSError):
        if note := await _note_of(worktree):
            await _note_as_kept(attrs.evolve(note, worktree=worktree), is_forgotten)
    return worktree


async def _note_as_kept(note: Note, is_forgotten: bool) -> None:
    note.has_job, note.kept_at = False, time.time()
    if is_forgotten:
        note.expires_at = time.time() + _PRUNE_AGAIN_SECONDS
    await anyio.to_thread.run_sync(note.save)


def _is_half_made(worktree: Worktree) -> bool:
    """As a host that was killed while making it again leaves it."""
    if (note := read_note(worktree.repository, worktree.path)) and not note.is_whole:
        return True
    is_bare = [entry.name for entry in Path(worktree.path).glob("*")] == [".git"]
    return is_bare and not (records_of(worktree) / "index").exists()
