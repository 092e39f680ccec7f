"""The ignored files that a new worktree needs from the checkout that it was made from."""

import os
import shutil
from pathlib import Path

import anyio
import anyio.from_thread
import anyio.to_thread

from .commands import INDEX, Git, entries, readable
from .files import paths_within
from .opened import Opened, main_checkout

_INCLUDE = ".worktreeinclude"
_UNTRACKED = "ls-files", "-z", "--others"


async def copy_ignored_files(it: Opened) -> None:
    """Those that `.worktreeinclude` names, and the hooks that git would look for."""
    top, main = Path(it.worktree.path), main_checkout(it.worktree)
    source = Path(it.worktree.source or main)
    if not await anyio.Path(source, ".git").exists():  # a parent's worktree that has gone since
        source = main
    if not await anyio.Path(source, ".git").exists():
        return
    git, named = Git(source), b""
    lists = [x / _INCLUDE for x in (source, main) if await anyio.Path(x, _INCLUDE).is_file()]
    if lists:
        named += await git(*_UNTRACKED, "--ignored", f"--exclude-from={lists[0]}")
    if hooks := await _hooks_folder(it):
        named += await git(*_UNTRACKED, "--", f":(literal){hooks}")
    if not named:
        return
    # With "./", a name that starts with a colon is not read as a pattern.
    paths = b"".join(b"./%b\0" % path for path in set(named.split(b"\0")[:-1]))
    ignored = await git("check-ignore", "-z", "--stdin", input=paths, may_say_no=True)
    wanted = {path.removeprefix(b"./") for path in ignored.split(b"\0")[:-1]}

    def copy_all() -> None:
        for name in map(os.fsdecode, sorted(wanted - paths_within(source, it.own_files))):
            anyio.from_thread.check_cancelled()
            if _copy(source, top, name):
                it.note.copied.append(name)

    await anyio.to_thread.run_sync(copy_all)


def _copy(source: Path, top: Path, name: str) -> bool:
    """Never through a link, at either end: an agent may have aimed it anywhere."""
    old, new = source / name, top / name
    if os.path.lexists(new) or new.parent.resolve() != new.parent:
        return False
    if not (old.is_symlink() or old.is_file()):  # such as a repository inside
        return False
    new.parent.mkdir(parents=True, exist_ok=True)
    if old.is_symlink():
        target = Path(os.path.normpath(old.parent / old.readlink()))
        new.symlink_to(
            top / target.relative_to(source) if target.is_relative_to(source) else target
        )
    else:
        shutil.copy2(old, new, follow_symlinks=False)
    return True


async def _hooks_folder(it: Opened) -> str:
    """`core.hooksPath`, if it names a folder in each worktree, as husky's does."""
    values = await it.shared.text("config", "-z", "--get-all", "core.hooksPath")
    *theirs, _ours, _ = values.split("\0")
    path = os.path.normpath(theirs[-1]) if theirs else "."  # noqa: ASYNC240
    return "" if path == "." or path.startswith(("/", "~", "..", "%(")) else path


async def what_is_missing(it: Opened) -> tuple[str, ...]:
    """What git would use in the worktree, and does not find there."""
    top, missing = anyio.Path(it.worktree.path), []
    if (hooks := await _hooks_folder(it)) and not await (top / hooks).is_dir():
        missing.append(f"the hooks folder {readable(os.fsencode(hooks))}")
    index = await it.inside(*INDEX)
    for _, entry in entries(index, b"H(?= 160000)"):
        if not await (top / os.fsdecode(entry.path) / ".git").exists():
            missing.append(f"the submodule {readable(entry.path)}")
    return tuple(missing)
