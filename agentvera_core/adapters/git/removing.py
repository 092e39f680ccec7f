"""Saying what a worktree holds, and deleting it. `git worktree remove` would lose much work."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

import anyio
import anyio.to_thread

from ...events import Worktree
from ..temporary import remove
from . import history
from .commands import UPDATE_REF, readable
from .files import Difference, Kind, differences
from .notes import TRASH
from .opened import Opened, records_of

MAX_LISTED = 1000


async def take_stock(it: Opened) -> list[Difference]:
    """Bring the worktree's description up to date, and return how its files differ."""
    tree, tip, names = it.worktree, await it.tip(), set[str]()
    found = await differences(it) if it.note.is_whole else []
    tips = {tip}
    if await it.has_records():
        tips.add(await it.inside.commit_of("HEAD"))
        inner = {f"the repository {readable(x.within)}" for x in found if x.kind is Kind.INNER}
        it.update(elsewhere=(*await history.work_elsewhere(it), *sorted(inner)))
    elif not tip:
        return found  # removed: what was last seen of it stands
    for commit in tips - {"", tree.base}:
        names |= await history.committed_files(it, commit)
    visible = Kind.CHANGED, Kind.OVERLOOKED, Kind.FILTERED
    names |= {readable(each.change.path) for each in found if each.kind in visible}
    it.update(commit=tip or tree.commit, changed_files=tuple(sorted(names)[:MAX_LISTED]))
    return found


async def reason_to_keep_folder(it: Opened, tip: str, found: Collection[Difference]) -> str:
    return await history.reason_to_keep_records(it, tip) or next(
        (each.reason_to_keep for each in found if each.reason_to_keep), ""
    )


def unregister(worktree: Worktree) -> None:
    """Move the folder aside, in one step since half of it would look like work. This blocks."""
    if os.path.lexists(worktree.path):
        empty_trash(worktree.path)
        Path(worktree.path).rename(worktree.path + TRASH)
    shutil.rmtree(records_of(worktree), ignore_errors=True)


def empty_trash(path: str) -> None:
    """Delete what `unregister` moved aside from `path`. This blocks."""
    trash = Path(path + TRASH)
    if trash.is_symlink():
        trash.unlink()
    remove(trash)


async def delete_branch(it: Opened, tip: str) -> None:
    if tip:
        with anyio.CancelScope(shield=True):
            # Given the tip, git refuses if the branch has moved meanwhile.
            await it.shared(*UPDATE_REF, "-d", it.ref, tip)
