"""The steps that make a worktree. `GitWorkspace` takes them in order, under its locks."""

import os
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import anyio
import anyio.to_thread
import attrs

from ...errors import WorkspaceError
from ...events import Worktree
from . import history
from .checkouts import ignores, starting_point, top_of
from .closing import uncommitted_work, with_identity
from .commands import STATUS, Git, changes, readable
from .contents import is_placeholder
from .copying import copy_ignored_files, what_is_missing
from .files import note_as_given, paths_within
from .opened import Opened
from .removing import MAX_LISTED

_CHECKOUT_SECONDS = 1800
_MAX_CONFLICTS_NAMED = 20


async def plan(
    folder: Path, name: str, base: str | None, root: Path, own_files: Collection[Path]
) -> Worktree | None:
    if not (top := await top_of(folder)):
        return None
    commit, base_branch = await starting_point(top, base)
    if not commit:
        return None
    label = f"{_slug(name) or 'agent'}-{os.urandom(4).hex()}"
    path = root / f"{_slug(top.name) or 'repository'}-{label}"
    if root.is_relative_to(top) and not await ignores(top, path):
        raise WorkspaceError(
            f"Worktrees go in {root}, which is part of the repository {top}. "
            "Have git ignore that folder, or choose another with GitWorkspace(root=...)."
        )
    git = await Git(top).guarded()
    return Worktree(
        path=str(path),
        folder=str(path / folder.relative_to(top)),
        branch=f"oto/{label}/work",  # a folder of refs each, which a sandbox can grant
        base=commit,
        repository=await git.text("rev-parse", "--path-format=absolute", "--git-common-dir"),
        lacks=await uncommitted_files(git, top, own_files),
        source=str(top),
        base_branch=base_branch,
        commit=commit,
    )


async def uncommitted_files(git: Git, top: Path, own_files: Collection[Path]) -> tuple[str, ...]:
    return await anyio.to_thread.run_sync(_uncommitted, top, await git(*STATUS), own_files)


def _uncommitted(top: Path, status: bytes, own_files: Collection[Path]) -> tuple[str, ...]:
    paths = set()
    for change in islice(changes(status), MAX_LISTED):
        with suppress(OSError):
            file = top / os.fsdecode(change.path)
            if not change.committed and is_placeholder(change.path, file.lstat()):
                continue
        paths.add(change.path)
    return tuple(sorted(map(readable, paths - paths_within(top, own_files))))


def _slug(name: str) -> str:
    """
    >>> _slug("../Crème brûlée --force")
    'creme-brulee-force'
    """
    letters = unicodedata.normalize("NFKD", name[:200]).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", letters.lower()))[:40].rstrip("-")


async def work_off_branches(earlier: Sequence[Opened], base: str) -> tuple[str, ...]:
    """The branches of these that lack some of their job's work, each with where that is."""
    found = []
    for it in earlier:
        places = [f"it is in {place}" for place in await history.still_elsewhere(it, base)]
        if not it.worktree.committed and (reason := await uncommitted_work(it)):
            places.insert(0, f"in its worktree, {reason}")
        found += [f"{it.worktree.branch}, which lacks some of the work: {x}" for x in places]
    return tuple(found)


async def commits_to_merge(earlier: Sequence[Opened]) -> dict[str, str]:
    """The last commit of each of these that holds any work, by its branch's name."""
    commits = {}
    for it in earlier:
        tree = it.worktree
        commit = await it.tip() or tree.commit or tree.base
        if commit == tree.base and not tree.builds_on:
            continue
        if not await it.shared.commit_of(commit):
            raise WorkspaceError(
                f"It builds on {tree.branch}, which was deleted along with its commit "
                f"{commit[:12]}. Make that branch again, on a commit that has its work.",
                needs_person=True,
            )
        commits[tree.branch] = commit
    return commits


async def commit_to_resume_from(it: Opened) -> str:
    """For a worktree with no branch: its last commit, or else the nearest thing that is left."""
    tree = it.worktree
    for name in filter(None, (tree.commit, tree.base, tree.base_branch, "HEAD")):
        if commit := await it.shared.commit_of(name):
            if name != tree.commit:
                it.update(base=commit, commit=commit)
            return commit
    raise WorkspaceError(f"{tree.repository} has no commit to make {tree.path} from.")


async def register(it: Opened, start: str | None) -> None:
    """Add the worktree with no files in it; with a `start`, on a new branch."""
    tree = it.worktree
    new_branch = ("--no-track", "-b", tree.branch) if start else ()
    add = "worktree", "add", "--no-checkout", *new_branch, "--", tree.path, start or tree.branch
    with anyio.CancelScope(shield=True):  # killed, git would leave its lock files
        await it.shared(*add)


async def fill(it: Opened, to_merge: dict[str, str]) -> None:
    """The slow part, which needs no lock."""
    await it.look_inside()
    git = attrs.evolve(it.inside, may_fetch=True)
    # Unlike `reset`, this locks no branch, so it can be killed.
    checkout = "read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD"
    await git(*checkout, timeout=_CHECKOUT_SECONDS, ends_with_host=True)
    if to_merge:
        await _merge(it, await with_identity(git), to_merge)
    await anyio.Path(it.worktree.folder).mkdir(parents=True, exist_ok=True)
    await copy_ignored_files(it)
    await note_as_given(it)
    it.update(missing=await what_is_missing(it))


async def _merge(it: Opened, git: Git, commits: dict[str, str]) -> None:
    tree = it.worktree
    merged = [tree.base_branch.split("/", 2)[-1] or tree.base[:12]]
    git = git.using({"pull.twohead": "recursive", "rerere.enabled": "false"})
    options = "--ff", "--no-edit", "--no-gpg-sign", "--no-verify-signatures", "--no-autostash"
    for branch, commit in commits.items():
        try:
            with anyio.CancelScope(shield=True):
                await git("merge", *options, f"--message=Merge {branch}", commit)
        except WorkspaceError as error:
            unmerged = await git("ls-files", "-z", "--unmerged")
            files = sorted({readable(x.partition(b"\t")[2]) for x in unmerged.split(b"\0")[:-1]})
            more = len(files) - _MAX_CONFLICTS_NAMED
            named = ", ".join(files[:_MAX_CONFLICTS_NAMED]) + f" and {more} more" * (more > 0)
            why = f"they conflict in {named}" if files else str(error)
            advice = f"Settle that on {branch}."
            if not await it.shared.commit_of(f"refs/heads/{branch}"):
                advice = (
                    f"It was deleted. If it was squashed in, run: git branch {branch} {merged[0]}"
                )
            raise WorkspaceError(
                f"It builds on {branch}, which cannot be merged with {' and '.join(merged)}: "
                f"{why}. {advice}",
                needs_person=True,
            ) from None
        merged.append(branch)
    head = await git.commit_of("HEAD")
    it.update(base=head, commit=head, builds_on=tuple(commits))
