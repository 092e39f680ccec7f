"""Telling what a job's set-up or check makes from what its agent does.

What a set-up makes stays, and is not work for as long as it stays as it is. The same holds for a
check's ignored files. Its other changes and its commits are undone: they could make the next check
pass on files that the branch lacks, as a formatter's or a snapshot test's would.
"""

import anyio

from .closing import quit_operations, sparing_outside_commits, undo_changes, undo_commits
from .copying import what_is_missing
from .files import differences, names_of_work, note_as_given
from .opened import Opened


async def begin(it: Opened, *, is_check: bool) -> None:
    await end(it)
    found = await differences(it)
    it.note.work_before_command = await names_of_work(it, found)
    it.note.differed_before_check = [each.name for each in found] if is_check else None
    it.note.checked_commit = await it.tip()
    await it.save()


async def end(it: Opened, *, has_just_run: bool = False) -> None:
    """With no command under way, do nothing. After a crash, the next step calls this."""
    work, differed = it.note.work_before_command, it.note.differed_before_check
    if work is None or not await it.has_folder():
        return
    try:
        if differed is None:
            await note_as_given(it, but=set(work))
        else:
            # A check begins with no merge under way. After a crash, one may be a person's.
            if has_just_run:
                await quit_operations(it)
            async with sparing_outside_commits(it, it.note.checked_commit):
                await undo_commits(it, it.note.checked_commit)
                await undo_changes(it, but=set(differed))
                await note_as_given(it, but=set(work))
        it.update(missing=await what_is_missing(it))
    finally:
        # Even after a failure, or the agent's next edits would pass for the command's.
        it.note.work_before_command = it.note.differed_before_check = None
        with anyio.CancelScope(shield=True):
            await it.save()
