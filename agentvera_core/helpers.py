"""The five helper operations, and how a helper is described to its parent."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Protocol

import attrs

from .events import Worktree
from .jobs import Access
from .status import AgentStatus, State

__all__ = ["HelperReply", "HelperTools"]

MAX_WAIT_SECONDS = 50  # below the shortest time-out of any MCP client measured
_MAX_FILES_LISTED = 50


@attrs.frozen
class HelperReply:
    """`note` is written for the model that asked."""

    note: str
    helpers: tuple[AgentStatus, ...] = ()
    timed_out: bool = False


class HelperTools(Protocol):
    """The operations of one parent, on its own helpers only.

    A limit or another agent's helper raises `Refused`; a bad argument raises `JobError`.
    """

    async def spawn(
        self,
        prompt: str,
        *,
        name: str | None = None,
        agent: str | None = None,
        model: str | None = None,
        access: Access | str | None = None,
        worktree: bool = False,
    ) -> HelperReply: ...

    async def wait(self, ids: Sequence[str] = (), timeout: float = MAX_WAIT_SECONDS) -> HelperReply:
        """Until one of these helpers, or any, hands in, fails or needs attention."""
        ...

    async def status(self, ids: Sequence[str] = ()) -> HelperReply: ...

    async def message(self, id: str, text: str, *, interrupt: bool = False) -> HelperReply: ...

    async def stop(self, id: str) -> HelperReply: ...


def describe_helper(helper: AgentStatus) -> str:
    """All that a parent needs to know of a helper, as text."""
    state = "handed in" if helper.handed_in else helper.state
    lines = [f"Helper {helper.id} ({helper.job.name}, on {helper.job.agent}): {state}."]
    if helper.attention:
        lines.append(f"It needs attention: {helper.attention}")
    if helper.error:
        lines.append(f"Error: {helper.error}")
    for wait in helper.waits:
        until = datetime.fromtimestamp(wait.until, UTC) if wait.until else None
        lines.append(f"Held: {wait.detail}" + (f", until {until:%F %R} UTC." if until else "."))
    lines += [
        f"Supervisor: {step.action}, because it {step.finding.all_evidence}"
        + (f" (not taken: {step.obstacle})." if step.obstacle else ".")
        for step in helper.steps[-3:]
    ]
    lines += [f"Denied: {denial}" for denial in helper.denials[-3:]]
    if helper.worktree:
        lines += _describe_worktree(helper.worktree)
    if helper.text:
        lines.append(f"Result:\n{helper.text}")
    elif helper.handed_in or helper.state is State.DONE:
        lines.append(f"It finished without a result. Last output: {helper.last_output or 'none'}")
    elif helper.last_output:
        lines.append(f"Last output: {helper.last_output}")
    return "\n".join(lines)


def _describe_worktree(worktree: Worktree) -> list[str]:
    elsewhere = [f"It left work in: {_some(worktree.elsewhere)}."] if worktree.elsewhere else []
    if worktree.discarded:
        return [f"Its worktree, on the branch {worktree.branch}, was discarded.", *elsewhere]
    if worktree.removed:
        why = "It left nothing there" if elsewhere else "It changed nothing"
        if worktree.commit not in ("", worktree.base):
            why = f"Its work, up to {worktree.commit[:12]}, is merged"
        return [f"{why}, so its worktree and branch {worktree.branch} were removed.", *elsewhere]
    lines = [f"Branch {worktree.branch}, from {worktree.base[:12]}, in {worktree.path}."]
    if worktree.lacks:
        lines.append(f"It lacks your uncommitted changes to: {_some(worktree.lacks)}.")
    if worktree.missing:
        lines.append(f"It is without {_some(worktree.missing)}.")
    if worktree.changed_files:
        lines.append(f"Changed files, not merged: {_some(worktree.changed_files)}.")
    if worktree.kept:
        lines.append(f"Kept: {worktree.kept}.")
    return lines + elsewhere


def _some(files: Sequence[str]) -> str:
    more = len(files) - _MAX_FILES_LISTED
    return ", ".join(files[:_MAX_FILES_LISTED]) + (f" and {more} more" if more > 0 else "")
