"""Where a worktree's commits are: on its branch, merged, elsewhere, or held by it alone."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import anyio

from .commands import Git, readable
from .files import has_work_in_submodules
from .opened import Opened

_MAKES_A_COMMIT = re.compile(r"(commit|merge|pull|rebase|cherry-pick|revert|am)\b")
# These only move to a commit that was there, such as the one to rebase onto.
_ONLY_MOVES = re.compile(r"[^:]*\((start|finish|abort|reset)\):|(merge|pull)[^:]*: Fast-forward")
_BRANCH, _STASH = "the branch ", "the stash "  # as `Worktree.elsewhere` names them
_REBASES = re.compile(r"(pull [^:]*)?rebase\b|pull [^:]*\((pick|squash|fixup|continue)\)")
OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisection",
}


class _Move(NamedTuple):
    """An entry of a reflog."""

    commit: str
    time: int  # the commit's
    parents: list[str]
    subject: str


async def _reflog(git: Git, ref: str) -> list[_Move]:
    if not await git.commit_of(ref):
        return []
    log = await git.text("log", "--walk-reflogs", "-z", "--format=%H %ct %P%n%gs", ref, "--")
    moves = []
    for entry in log.split("\0")[:-1]:
        facts, _, subject = entry.partition("\n")
        commit, time, *parents = facts.split()
        moves.append(_Move(commit, int(time), parents, subject))
    return moves


async def merge_targets(git: Git, base_branch: str) -> list[str]:
    """The branch that a worktree began from, and its upstream.

    Any other branch that holds the work may be only a copy, a trial or a push for review.
    """
    if not base_branch:
        return []
    upstream = await git.text("for-each-ref", "--format=%(upstream)", base_branch)
    return [name for name in (base_branch, upstream) if name and await git.commit_of(name)]


async def merged_branches(git: Git, base_branch: str, among: str) -> dict[str, str]:
    """The last commit of each merged branch under `among`, by the branch's name."""
    if not (targets := await merge_targets(git, base_branch)):
        return {}
    query = "--format=%(refname:lstrip=2) %(objectname)", *(f"--merged={x}" for x in targets)
    lines = (await git("for-each-ref", *query, among)).splitlines()  # text would split at U+2028
    return dict(os.fsdecode(line).split(" ") for line in lines)


async def is_branch_needed(it: Opened, tip: str) -> bool:
    tree = it.worktree
    if not tip:
        return False
    if tip == tree.base and not tree.builds_on:
        return False
    if tip == tree.base:  # the merge of the earlier branches, which later jobs may build on
        others = f"--exclude={tree.branch}", "--branches"
        return bool(await it.shared("rev-list", "-1", tip, "--not", *others, "--"))
    return (await merged_branches(it.shared, tree.base_branch, it.ref)).get(tree.branch) != tip


async def checked_out_elsewhere(it: Opened) -> str:
    folder = await it.shared.text("for-each-ref", "--format=%(worktreepath)", it.ref)
    return "" if folder in ("", it.worktree.path) else f"its branch is checked out in {folder}"


async def unfinished_operation(it: Opened) -> str:
    for name, operation in OPERATIONS.items():
        if await it.has_records(name):
            return f"it is in the middle of a {operation}"
    return ""


async def head_off_branch(it: Opened) -> str:
    if not await it.has_records() or (head := await it.inside.branch()) == it.ref:
        return ""
    name = readable(os.fsencode(head.removeprefix("refs/heads/")))
    return f"it has the branch {name} checked out" if head else "its HEAD is detached"


async def commit_left_behind(it: Opened) -> str:
    """The commit that its files are from, if its branch was since moved from another checkout.

    Git logs such a move for the branch, and not for this worktree's HEAD.
    """
    seen = await _reflog(it.inside, "HEAD") if await it.has_records() else []
    tip = await it.tip()
    if not seen or seen[0].commit == tip or await head_off_branch(it):
        return ""
    moves = await _reflog(it.shared, it.ref)
    return seen[0].commit if moves and moves[0].commit == tip else ""


async def reason_to_keep_records(it: Opened, tip: str) -> str:
    """What would be lost with the repository's records of the worktree, even with no folder."""
    if not await it.has_records():
        return ""
    if await it.has_records("locked"):
        return "it is locked"
    link = os.fsdecode(await anyio.Path(it.records, "gitdir").read_bytes()).removesuffix("\n")
    if (folder := Path(os.path.normpath(it.records / link)).parent) != Path(it.worktree.path):  # noqa: ASYNC240
        return f"it was moved to {folder}"
    if await has_work_in_submodules(it):
        return "it has submodules"
    return await unfinished_operation(it) or await _commit_held_by_it_alone(it, tip)


async def _commit_held_by_it_alone(it: Opened, tip: str) -> str:
    moves = await _reflog(it.inside, "HEAD")
    visited = {move.commit for move in moves}
    if tip not in ("", it.worktree.base):
        # Drafts of what the branch now holds, which an amendment or a rebase replaced.
        visited -= {move.commit for move in moves if _REBASES.match(move.subject)}
        visited -= {move.commit for move in await _reflog(it.shared, it.ref)}
    own_refs = await it.inside.text("for-each-ref", "--format=%(objectname)", "refs/worktree")
    visited |= {await it.inside.commit_of("HEAD"), *own_refs.split()}
    if not (visited := visited - {"", it.worktree.base}):
        return ""
    held = "--not", it.worktree.base, "--branches", "--tags", "--remotes"
    lost = await it.shared.text(
        "rev-list", "-1", "--stdin", *held, input="\n".join(visited).encode()
    )
    return lost and f"its reflog holds the commit {lost[:12]}, which is on no branch"


async def work_elsewhere(it: Opened) -> tuple[str, ...]:
    """The stashes and other branches that hold what was made in this worktree."""
    moves = await _reflog(it.inside, "HEAD")
    switches = (x.subject for x in moves if x.subject.startswith("checkout: "))
    visited = {it.worktree.branch} | {subject.split()[-1] for subject in switches}
    found = [_BRANCH + name for name in await _other_branches(it, moves, visited)]
    found += [_STASH + commit[:12] for commit in await _stashes(it, moves, visited)]
    return tuple(readable(os.fsencode(place)) for place in found)


async def still_elsewhere(it: Opened, base: str) -> list[str]:
    """Those of its stashes that are not dropped, and of its other branches that are neither
    deleted nor merged into its own or into `base`."""
    if not (places := it.worktree.elsewhere):
        return []
    left = {_STASH + entry.commit[:12] for entry in await _reflog(it.shared, "refs/stash")}
    unmerged = (f"--no-merged={commit}" for commit in (base, await it.tip()) if commit)
    names = await it.shared("for-each-ref", "--format=%(refname:lstrip=2)", *unmerged, "refs/heads")
    left |= {_BRANCH + readable(name) for name in names.splitlines()}
    return [place for place in places if place in left]


async def _other_branches(it: Opened, moves: list[_Move], visited: set[str]) -> list[str]:
    moves = [move for move in moves if not _ONLY_MOVES.match(move.subject)]
    if not (made := {move.commit for move in moves if _MAKES_A_COMMIT.match(move.subject)}):
        return []
    tree = it.worktree
    targets = await merge_targets(it.shared, tree.base_branch)
    unmerged = await it.shared.text(
        "rev-list", "--stdin", "--not", tree.base, *targets, input="\n".join(made).encode()
    )
    if not (made := made & set(unmerged.split())):
        return []
    query = "--format=%(refname:lstrip=2)", *(f"--contains={commit}" for commit in made)
    names = (await it.shared.text("for-each-ref", *query, "refs/heads")).split()
    # Later jobs' branches hold these commits too.
    return [x for x in names if x != tree.branch and (x in visited or not x.startswith("oto/"))]


async def _stashes(it: Opened, moves: list[_Move], visited: set[str]) -> list[str]:
    """All worktrees share the stash. An entry tells only its branch, its commit and its time."""
    commits = {it.worktree.base} | {move.commit for move in moves}
    if len(visited) > 1:
        visited = visited | {"(no branch)"}
    return [
        entry.commit
        for entry in await _reflog(it.shared, "refs/stash")
        if re.sub("^(WIP on|On) ", "", entry.subject).partition(":")[0] in visited
        and commits.intersection(entry.parents[:1])
        and entry.time >= int(it.note.made_at)
    ]


async def committed_files(it: Opened, tip: str) -> set[str]:
    """What the commits up to `tip` changed, less what they took in from the base's branch."""
    since, base_branch = it.worktree.base, it.worktree.base_branch
    if base_branch and await it.shared.commit_of(base_branch):
        shared = await it.shared.text("merge-base", tip, base_branch, may_say_no=True)
        if shared not in ("", since, tip) and await it.shared.is_ancestor(since, of=shared):
            since = shared
    names = await it.shared("diff-tree", "-r", "-z", "--name-only", since, tip)
    return set(map(readable, names.split(b"\0")[:-1]))
