"""Work in submodules and in repositories inside a worktree, which no commit on its branch holds."""

import os
from collections.abc import Collection
from pathlib import Path

import anyio
import attrs

from .commands import INDEX, Git, entries, readable
from .files import SUBMODULE, Difference, Kind
from .opened import Opened
from .probe import declared_submodules


async def inner_work(it: Opened, found: Collection[Difference]) -> dict[str, str]:
    """Each piece of it in words, with how an agent can mend it."""
    inner = [each for each in found if each.kind is Kind.INNER]
    new_files = {each.change.path for each in inner}
    links, problems = await _links(it.inside), {}
    declared = await declared_submodules(Path(it.worktree.path)) if links else []
    nested = {each.within for each in inner} - links.keys()
    for path, commit in links.items():
        is_new = commit != await _link_at_base(it, path)
        if is_new and path not in declared:
            nested.add(path)
        elif path not in declared and await _has_lost_its_repository(it, path):
            what = f"{readable(path)} is no submodule now, but git has only a link to it"
            problems[what] = "remove that with `git rm --cached`, and add its files"
        elif is_new and await _is_unpublished(it, path, commit):
            what = f"a commit of the submodule {readable(path)} exists only in this worktree"
            problems[what] = "push it, or take it back"
        elif edited := await _edited_file(it, path, new_files):
            what = f"{readable(edited)} is changed in a submodule"
            problems[what] = "commit and push it there, or take it back"
    advice = "remove its .git and add its files, or have git ignore it"
    return problems | {f"{readable(x)} is a repository of its own": advice for x in sorted(nested)}


async def changed_by_commands(it: Opened, found: Collection[Difference]) -> list[bytes]:
    """The submodules in which a set-up or a check has left a change, which later checks see."""
    given = {each.change.path for each in found if each.kind is Kind.GIVEN and each.within}
    links = await _links(it.inside) if given else {}
    return [path for path in links if await _edited_file(it, path, given)]


async def _links(git: Git) -> dict[bytes, str]:
    """The commit that the index names for each repository inside, by its path."""
    indexed = ((x.path, *x.committed.split()) for _, x in entries(await git(*INDEX)))
    return {path: commit.decode() for path, mode, commit in indexed if mode == SUBMODULE}


async def _link_at_base(it: Opened, path: bytes) -> str:
    name = f"{it.worktree.base}:{os.fsdecode(path)}"
    return await it.shared.text("rev-parse", "--quiet", "--verify", name, may_say_no=True)


async def _git_in(it: Opened, path: bytes) -> Git | None:
    folder = Path(it.worktree.path, os.fsdecode(path))
    return Git(folder) if await anyio.Path(folder, ".git").exists() else None


async def _has_lost_its_repository(it: Opened, path: bytes) -> bool:
    return os.fsdecode(path + b"/.git") in it.note.given and not await _git_in(it, path)


async def _is_unpublished(it: Opened, path: bytes, commit: str) -> bool:
    checked_out = await _git_in(it, path)
    for git in [checked_out] if checked_out else await _stored_submodules(it):
        if await git.commit_of(commit):
            return bool(await git("rev-list", "-1", commit, "--not", "--remotes", "--"))
    return False


async def _stored_submodules(it: Opened) -> list[Git]:
    """Their repositories, which stay among the worktree's records after a `deinit`."""
    heads = anyio.Path(it.records).glob("modules/**/HEAD")
    folders = [str(x.parent) async for x in heads if await x.with_name("objects").is_dir()]
    # Git would refuse to start if the working tree that their settings name has gone.
    return [Git.on(folder).using(GIT_WORK_TREE=folder) for folder in folders]


async def _edited_file(it: Opened, path: bytes, new_files: Collection[bytes]) -> bytes:
    """One that differs from the submodule's commit: among `new_files`, or deleted."""
    if not (git := await _git_in(it, path)):
        return _first_in(path, new_files)
    # Its index, but the worktree's guarded settings: its own may name filters of an agent's.
    index = await git.text("rev-parse", "--path-format=absolute", "--git-path", "index")
    guarded = it.inside.using(GIT_WORK_TREE=str(git.folder), GIT_INDEX_FILE=index)
    guarded = attrs.evolve(guarded, folder=git.folder)
    names = await guarded("ls-files", "-z", "--modified", "--others", "--exclude-standard")
    names += await git("diff-index", "-z", "--cached", "--name-only", "HEAD", "--")
    for name in (b"%b/%b" % (path, name) for name in names.split(b"\0")[:-1]):
        file = anyio.Path(it.worktree.path, os.fsdecode(name))
        is_deleted = not (await file.exists() or await file.is_symlink())
        if is_deleted or name in new_files or (await file.is_dir() and _first_in(name, new_files)):
            return name
    for link in await _links(git):
        if edited := await _edited_file(it, b"%b/%b" % (path, link), new_files):
            return edited
    return b""


def _first_in(folder: bytes, files: Collection[bytes]) -> bytes:
    return min((x for x in files if x.startswith(folder.rstrip(b"/") + b"/")), default=b"")
