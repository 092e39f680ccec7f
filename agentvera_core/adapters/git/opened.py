"""A worktree, with all that a step on it needs."""

from collections.abc import Collection
from pathlib import Path
from typing import Self

import anyio
import anyio.to_thread
import attrs

from ...events import Worktree
from .commands import Git
from .notes import Note, read_note


@attrs.define
class Opened:
    note: Note
    shared: Git  # on the repository
    inside: Git  # in the worktree, or on its records alone if its folder is gone
    own_files: Collection[Path]  # the library's

    @classmethod
    async def of(cls, worktree: Worktree, own_files: Collection[Path]) -> Self:
        shared = Git.on(worktree.repository)
        note = await anyio.to_thread.run_sync(read_note, worktree.repository, worktree.path)
        note = attrs.evolve(note or Note(worktree, await shared.filters()), worktree=worktree)
        self = cls(note, await shared.guarded(), shared, own_files)
        await self.look_inside()
        return self

    async def look_inside(self) -> None:
        """Aim `inside` at the worktree, without trusting its `.git`, which an agent can change."""
        tree = self.worktree
        self.inside = Git.on(self.records).using(GIT_COMMON_DIR=tree.repository)
        if await self.has_folder():
            inside = attrs.evolve(self.inside.using(GIT_WORK_TREE=tree.path), folder=tree.path)
            # The setting tells of the repository's disk. On one that minds case, it hides files.
            path = anyio.Path(tree.path)
            if not await path.with_name(path.name.swapcase()).exists():
                inside = inside.using({"core.ignoreCase": "false"})
            self.inside = await inside.guarded(self.note.filters, str(main_checkout(tree)))

    @property
    def worktree(self) -> Worktree:
        return self.note.worktree

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.worktree.branch}"

    @property
    def records(self) -> Path:
        """Where the repository keeps this worktree's HEAD, index and reflog."""
        return records_of(self.worktree)

    async def has_folder(self) -> bool:
        return await anyio.Path(self.worktree.path).exists()

    async def has_records(self, name: str = "") -> bool:
        return await anyio.Path(self.records, name).exists()

    async def tip(self) -> str:
        return await self.shared.commit_of(self.ref)

    def update(self, **fields: object) -> None:
        self.note.worktree = attrs.evolve(self.worktree, **fields)  # type: ignore[arg-type]

    async def save(self) -> None:
        await anyio.to_thread.run_sync(self.note.save)


def records_of(worktree: Worktree) -> Path:
    return Path(worktree.repository, "worktrees", Path(worktree.path).name)


def main_checkout(worktree: Worktree) -> Path:
    """The repository's own working tree, or the git directory if it has none beside it."""
    repository = Path(worktree.repository)
    return repository.parent if repository.name == ".git" else repository
