"""What one job knows of those in its `after`."""

import attrs

from ..events import Worktree


@attrs.define
class EarlierJobs:
    ids: tuple[str, ...] = ()
    share_a_worktree: bool = False  # one has a worktree of this job's checkout
    # What stands in for those that are forgotten.
    worktrees_left: tuple[Worktree, ...] = ()
    lost: str = ""  # why one of them will never be done
    # Worked out again after a restart.
    unfinished: dict[str, None] = attrs.Factory(dict)
    _problems: dict[str, str] = attrs.Factory(dict)

    @property
    def are_done(self) -> bool:
        return not (self.unfinished or self.lost)

    @property
    def problem(self) -> str:
        """Why they will not all be done unless a person steps in."""
        return self.lost or next(iter(self._problems.values()), "")

    def note(self, job_id: str, *, is_done: bool, problem: str) -> None:
        if is_done:
            self.unfinished.pop(job_id, None)
        else:
            self.unfinished[job_id] = None
        if problem:
            self._problems[job_id] = problem
        else:
            self._problems.pop(job_id, None)

    def note_forgotten(self, job_id: str, worktree: Worktree | None) -> None:
        if job_id in self.unfinished:
            self.lost = f"it comes after {job_id}, which was never done and is now forgotten"
        elif worktree:
            self.worktrees_left += (worktree,)
        self.note(job_id, is_done=True, problem="")
