"""Which checkout a folder belongs to, and which commit a name stands for there."""

import os
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from ..._own_files import real_path
from ...errors import WorkspaceError
from ...events import Checkout
from .commands import Git


async def resolved(path: str | os.PathLike[str]) -> Path:
    """The one spelling of a path: absolute, without links, and in the letter case on disk."""
    try:
        return await anyio.to_thread.run_sync(lambda: _as_on_disk(real_path(path)))
    except OSError as error:
        raise WorkspaceError(f"{path} cannot be found: {error}") from error


def _as_on_disk(path: Path) -> Path:
    found = Path(path.anchor)
    for name in path.parts[1:]:
        with suppress(OSError):
            # Listing is dear, and of use only where two spellings can name one file.
            if not name.isascii() or os.path.lexists(found / name.swapcase()):
                listed = [entry.name for entry in found.iterdir()]
                if name not in listed:
                    info = (found / name).lstat()
                    same = (x for x in listed if os.path.samestat((found / x).lstat(), info))
                    name = next(same, name)
        found /= name
    return found


async def top_of(folder: Path) -> Path | None:
    """The top of the working tree that `folder` is part of. One that ignores it does not count."""
    top = await _top_around(folder)
    return None if top and top != folder and await ignores(top, folder) else top


async def _top_around(folder: Path) -> Path | None:
    if not await anyio.to_thread.run_sync(_nearest_top, folder):
        return None
    try:
        return Path(await Git(folder).text("rev-parse", "--show-toplevel"))
    except WorkspaceError as error:
        if "not a git repository" in str(error):
            return None
        raise


async def _place_of_turns(folder: Path, top: Path | None) -> Path:
    """A repository's jobs also build in the folders that it ignores, and in its submodules."""
    if not top:
        top = await _top_around(folder)
        # A repository of dotfiles ignores all else in the home folder, and has no part in it.
        if not top or top == await resolved("~"):
            return folder
    query = "rev-parse", "--show-superproject-working-tree"
    while _nearest_top(top.parent) and (outer := await Git(top).text(*query)):
        top = Path(outer)
    return top


def _nearest_top(folder: Path) -> Path | None:
    return next((x for x in (folder, *folder.parents) if os.path.lexists(x / ".git")), None)


async def ignores(top: Path, path: Path) -> bool:
    return bool(await Git(top)("check-ignore", "--", str(path), may_say_no=True))


async def checkout_of(folder: Path, base: str | None) -> Checkout:
    try:
        top = await top_of(folder)
        commit, branch = await starting_point(top, None) if top else ("", "")
        place = await _place_of_turns(folder, top)
    except WorkspaceError:  # git is missing, too old, or distrusts the folder's owner
        if base:
            raise
        return Checkout(str(await anyio.to_thread.run_sync(_nearest_top, folder) or folder))
    if base and not top:
        raise WorkspaceError(f"There is no base {base!r}: {folder} is in no git repository.")
    if base and top:
        await starting_point(top, base)
    head = (commit and branch.removeprefix("refs/heads/")) or commit or None
    return Checkout(str(place), head, submodule=str(top) if top and top != place else "")


async def starting_point(top: Path, base: str | None) -> tuple[str, str]:
    """The commit that `base` or else HEAD stands for, and its branch's full name if it is one."""
    git = Git(top)
    if base in (None, "HEAD"):
        return await git.head()
    assert base is not None
    # Git would prefer a tag of the same name, though it is the branch that was checked out.
    for name in (f"refs/heads/{base}", f"refs/remotes/{base}", base):
        with suppress(WorkspaceError):  # some bad names, such as "@{u}", are fatal to git
            if commit := await git.commit_of(name):
                query = "rev-parse", "--symbolic-full-name", "--verify", "--end-of-options", name
                ref = await git.text(*query)
                return commit, ref if ref.startswith(("refs/heads/", "refs/remotes/")) else ""
    raise WorkspaceError(f"There is no branch or commit {base!r} in {top}.", needs_person=True)
