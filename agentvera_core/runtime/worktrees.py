"""All that the runtime does with a workspace's worktrees."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence

import anyio
import attrs

from ..effects import Prune, Release, Start
from ..errors import JobError, WorkspaceError
from ..events import Checkout, Worktree, WorktreeReleased
from ..jobs import Job
from ..ports import Workspace
from ..status import AgentStatus, State
from .exceptions import calling_port, describe

# Reports `WorktreeReady`, and returns once that is saved.
RecordWorktree = Callable[[Worktree], Awaitable[None]]

_RELEASE_SECONDS = 120
_INSPECT_SECONDS = 30


class Worktrees:
    """`is_local` says whether a job's agent runs on this computer, where the workspace is."""

    def __init__(self, workspace: Workspace | None) -> None:
        self._workspace = workspace

    async def checkout_of(self, job: Job, *, is_local: bool) -> Checkout | None:
        """Where a job that is being submitted will work. Raises `JobError` if it could not."""
        if job.worktree and not (is_local and self._workspace):
            raise JobError(f"No worktree can be made for {job.agent}: it has no workspace here.")
        return None

    async def prepare(self, start: Start, record: RecordWorktree, *, is_local: bool) -> Start:
        """The start in its own worktree, if it is to have one. Raises `WorkspaceError`."""
        if start.wants_worktree is False:
            return start
        previous, worktree = start.worktree, None
        if previous and previous.set_up and not await _is_still_there(previous):
            # Saved first, or after a crash the remade worktree would pass for one that is set up.
            await record(previous := attrs.evolve(previous, set_up=False))
        if self._workspace and is_local:
            worktree = await self._workspace.create_worktree(
                start.job.cwd, start.job.name, previous=previous, on_planned=record
            )
        if worktree:
            await record(worktree)
            return attrs.evolve(start, worktree=worktree, folder=worktree.folder)
        if start.wants_worktree:
            raise WorkspaceError(
                f"No worktree can be made from {start.job.cwd}: that takes a git repository "
                "with a commit, on this computer."
            )
        return start

    async def after_setup(self, worktree: Worktree) -> Worktree:
        """`Job.setup` has ended well in it, and no agent has started. The result is recorded."""
        return attrs.evolve(worktree, set_up=True)

    async def release(self, release: Release) -> WorktreeReleased:
        """Never raises: a worktree that cannot be looked at is kept."""
        worktree = attrs.evolve(release.worktree, kept="there is no workspace to look at it with")
        try:
            if self._workspace:
                with calling_port(_RELEASE_SECONDS):
                    worktree = await self._workspace.release(release.worktree)
        except Exception as error:
            worktree = attrs.evolve(worktree, kept=f"it could not be checked: {describe(error)}")
        return WorktreeReleased(worktree)

    async def prune(self, prune: Prune) -> None:
        """A forgotten agent's worktree stays on disk. An exception here becomes `PortFailed`."""

    async def inspect_idle(self, helpers: Sequence[AgentStatus]) -> dict[Worktree | None, Worktree]:
        """Each idle helper's worktree, and how it is now."""
        fresh: dict[Worktree | None, Worktree] = {}
        for helper in helpers:
            if self._workspace and helper.worktree and helper.state is State.IDLE:
                # Without it, the branch and path still say where to look.
                with contextlib.suppress(Exception), calling_port(_INSPECT_SECONDS):
                    fresh[helper.worktree] = await self._workspace.inspect(helper.worktree)
        return fresh


async def _is_still_there(worktree: Worktree) -> bool:
    return not worktree.removed and await anyio.Path(worktree.path).exists()
