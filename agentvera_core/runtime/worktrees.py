"""All that the runtime does with a workspace's worktrees."""

import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread
import attrs

from ..effects import Prune, Release, Start
from ..errors import JobError, UnknownAgent, WorkspaceError
from ..events import Checkout, Worktree, WorktreeReleased
from ..jobs import Job, Source
from ..ports import Workspace, as_full
from ..status import AgentStatus, State
from .exceptions import calling_port, describe
from .gateway import EngineGateway

# Reports `WorktreeReady`, and returns once that is saved.
RecordWorktree = Callable[[Worktree], Awaitable[None]]

_RELEASE_SECONDS = 120
_INSPECT_SECONDS = 30
_MAX_FOLDERS_ON_LOOP = 100


class Worktrees:
    """`is_local` says whether a job's agent runs on this computer, where the workspace is."""

    def __init__(self, workspace: Workspace | None, engine: EngineGateway) -> None:
        self._workspace = workspace
        self._full = as_full(workspace)
        self._engine = engine

    def check(self, job: Job, *, is_local: bool) -> None:
        """Raise `JobError` if the job asks for more than this workspace can do."""
        if (job.worktree or job.base) and not (is_local and self._workspace):
            raise JobError(f"No worktree can be made for {job.agent}: it has no workspace here.")
        if is_local and self._workspace and not self._full:
            _check_needs_no_more(job, self._workspace)

    async def checkout_of(self, job: Job) -> Checkout | None:
        """Where a local job will work. Raises `JobError` if its base is unknown there."""
        if not self._full:
            return None
        try:
            return await self._full.checkout(job.cwd, job.base)
        except WorkspaceError as error:
            raise JobError(str(error)) from error

    async def prepare(self, start: Start, record: RecordWorktree, *, is_local: bool) -> Start:
        """The start in its own worktree, if it is to have one. Raises `WorkspaceError`."""
        if start.wants_worktree is False:
            return start
        previous, worktree = start.worktree, None
        if previous and not await _is_still_there(previous):
            if self._full and _may_have_held_work(previous, start):
                await record(attrs.evolve(previous, removed=True, kept="", set_up=False))
                raise WorkspaceError(
                    "Its worktree has vanished, with whatever was not committed. "
                    "A message lets it go on in a new one, from its last commit.",
                    needs_person=True,
                )
            if previous.set_up:
                # Saved first, or after a crash the remade worktree would pass for one that is.
                await record(previous := attrs.evolve(previous, set_up=False))
        if self._workspace and is_local:
            worktree = await self._create(start, previous, record)
        if worktree:
            await record(worktree)
            return attrs.evolve(start, worktree=worktree, folder=worktree.folder)
        if start.wants_worktree:
            raise WorkspaceError(
                f"No worktree can be made from {start.job.cwd}: that takes a git repository "
                "with a commit, on this computer."
            )
        return start

    async def _create(
        self, start: Start, previous: Worktree | None, record: RecordWorktree
    ) -> Worktree | None:
        async def record_plan(plan: Worktree) -> None:
            trusted = start.trusted_checkout
            source = trusted and trusted.head and (trusted.submodule or trusted.path)
            if trusted and plan.source and plan.source != source:
                raise WorkspaceError(
                    f"{plan.source} was not a repository with a commit when the job was submitted, "
                    "so no worktree is made from it. Open the helper without one."
                )
            await record(plan)

        assert self._workspace
        create = self._workspace.create_worktree
        if self._full:
            create = partial(self._full.create_worktree, base=start.base, builds_on=start.builds_on)
        return await create(
            start.job.cwd, start.job.name, previous=previous, on_planned=record_plan
        )

    async def before_setup(self, worktree: Worktree) -> None:
        if self._full:
            await self._full.before_setup(worktree)

    async def after_setup(self, worktree: Worktree) -> Worktree:
        """`Job.setup` has ended well in it, and no agent has started. The result is recorded."""
        if self._full:
            worktree = await self._full.after_setup(worktree)
        return attrs.evolve(worktree, set_up=True)

    @contextlib.asynccontextmanager
    async def undoing_changes(self, worktree: Worktree | None) -> AsyncIterator[None]:
        """Around a check, once the agent's work is committed."""
        if not (self._full and worktree):
            yield
            return
        try:
            await self._full.before_check(worktree)
            yield
        finally:
            with anyio.CancelScope(shield=True), calling_port(_RELEASE_SECONDS):
                await self._full.after_check(worktree)

    async def commit(self, agent_id: str, worktree: Worktree) -> Worktree:
        """Raises `WorkspaceError` if its work cannot be committed, as in mid-rebase."""
        if not self._full:
            return worktree
        with calling_port(_RELEASE_SECONDS):
            return await self._full.commit(worktree, self._engine.view.agent(agent_id).job.name)

    async def changed_files(self, start: Start) -> Sequence[str]:
        """As far as they can be told. In a checkout, those that are uncommitted."""
        with contextlib.suppress(Exception), calling_port(_INSPECT_SECONDS):
            if self._workspace and start.worktree:
                return (await self._workspace.inspect(start.worktree)).changed_files
            if self._full:
                return await self._full.uncommitted_files(start.folder)
        return ()

    async def release(self, release: Release) -> WorktreeReleased:
        """Never raises: a worktree that cannot be looked at is kept."""
        worktree, not_committed = release.worktree, ""
        if self._full:
            worktree = attrs.evolve(worktree, agent_id=release.agent_id)
        if self._full and release.commit:
            try:
                worktree = await self.commit(release.agent_id, worktree)
            except Exception as error:
                not_committed = f". {describe(error).rstrip('.')}"
        try:
            with calling_port(_RELEASE_SECONDS):
                worktree = await self._release(worktree)
        except Exception as error:
            worktree = attrs.evolve(worktree, kept=f"it could not be checked: {describe(error)}")
        if worktree.kept:
            worktree = attrs.evolve(worktree, kept=worktree.kept + not_committed)
        return WorktreeReleased(worktree)

    async def _release(self, worktree: Worktree) -> Worktree:
        if not self._workspace:
            return attrs.evolve(worktree, kept="there is no workspace to look at it with")
        if self._full and await self._is_in_use(worktree):
            return await self._full.release(worktree, in_use=True)
        return await self._workspace.release(worktree)

    async def prune(self, prune: Prune) -> None:
        """An exception here becomes `PortFailed`. What is missed here, `tidy` finds later."""
        if self._full and not prune.worktree.removed and not await self._is_in_use(prune.worktree):
            await self._full.prune(prune.worktree)

    async def tidy(self) -> None:
        """Remove the merged worktrees of ended agents, and those that all hosts have forgotten."""
        if self._full:
            keep = self._engine.view.settings.scheduler.keep_days * 24 * 3600
            with calling_port(_RELEASE_SECONDS):
                removed = await self._full.tidy(self._owns, await self._test_of_use(), keep)
            for worktree in removed:
                self._report_removed(worktree)

    async def on_disk(self) -> list[Worktree]:
        return await self._full.worktrees() if self._full else []

    async def discard(self, worktree: Worktree, *, with_branch: bool, abandoned: bool) -> None:
        if not self._full:
            raise WorkspaceError("This workspace cannot discard worktrees.")
        if await self._is_in_use(worktree):
            raise WorkspaceError(f"{worktree.path} is in use by an agent. Stop that agent first.")
        gone = await self._full.discard(worktree, with_branch=with_branch, abandoned=abandoned)
        self._report_removed(gone)

    def _report_removed(self, worktree: Worktree) -> None:
        if (owner := self._owner(worktree)) and owner.state.ended:
            self._engine.observe(owner.id, WorktreeReleased(worktree))

    def _owns(self, worktree: Worktree) -> bool:
        return self._owner(worktree) is not None

    def _owner(self, worktree: Worktree) -> AgentStatus | None:
        with contextlib.suppress(UnknownAgent):
            agent = self._engine.view.agent(worktree.agent_id)
            # By its path too, since other hosts give the same ids.
            if agent.worktree and agent.worktree.path == worktree.path:
                return agent
        return None

    async def _is_in_use(self, worktree: Worktree) -> bool:
        return (await self._test_of_use())(worktree)

    async def _test_of_use(self) -> Callable[[Worktree], bool]:
        """By its own agent, by one that was sent there, or as the base of a job. If jobs wait for
        many folders, those are resolved beforehand, on a worker thread."""
        view, resolved, reached = self._engine.view, set[str](), set[str]()
        if len(folders := view.folders_in_use()) > _MAX_FOLDERS_ON_LOOP:
            resolved, reached = folders, await anyio.to_thread.run_sync(_with_parents, folders)

        def is_in_use(worktree: Worktree) -> bool:
            if worktree.branch and any(worktree.branch in base for base in view.bases_in_use()):
                return True  # also as "BRANCH~1"
            path = str(Path(worktree.path))
            return path in reached or path in _with_parents(view.folders_in_use() - resolved)

        return is_in_use

    async def inspect_idle(self, helpers: Sequence[AgentStatus]) -> dict[Worktree | None, Worktree]:
        """Each idle helper's worktree, and how it is now."""
        fresh: dict[Worktree | None, Worktree] = {}
        for helper in helpers:
            if self._workspace and helper.worktree and helper.state is State.IDLE:
                # Without it, the branch and path still say where to look.
                with contextlib.suppress(Exception), calling_port(_INSPECT_SECONDS):
                    fresh[helper.worktree] = await self._workspace.inspect(helper.worktree)
        return fresh


def _with_parents(folders: set[str]) -> set[str]:
    """Where each really is, and every folder above that."""
    paths = (Path(os.path.realpath(folder)) for folder in folders)
    return {str(each) for path in paths for each in (path, *path.parents)}


def _check_needs_no_more(job: Job, workspace: Workspace) -> None:
    gets_worktree = job.source is Source.PARALLEL_TEAM if job.worktree is None else job.worktree
    if job.base or (job.after and gets_worktree):
        field = "base" if job.base else "after"
        raise JobError(
            f"{type(workspace).__name__} cannot start a worktree from the job's {field}. "
            f"Leave {field} out, or give that workspace the methods of FullWorkspace."
        )


def _may_have_held_work(gone: Worktree, start: Start) -> bool:
    """Whether an agent has worked in it, and nobody has accounted for that work since."""
    is_all_on_branch = gone.committed and gone.kept  # released after its closing commit
    has_begun = start.resume or start.takes_over
    return bool(has_begun) and not (gone.planned or gone.removed or is_all_on_branch)


async def _is_still_there(worktree: Worktree) -> bool:
    return not worktree.removed and await anyio.Path(worktree.path).exists()
