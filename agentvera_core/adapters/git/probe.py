"""A fingerprint of a folder: its commit, and the content of whatever differs from that commit.

Git says which paths may differ, and their content settles whether they do. A folder without git
has no commit, so all of it differs. In a repository inside, all counts that is not ignored.
"""

import hashlib
import os
import re
import stat
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import anyio.from_thread
import anyio.to_thread

from ...errors import WorkspaceError
from .checkouts import top_of
from .commands import INDEX, STATUS, Change, Git, changes, entries
from .contents import MAX_BYTES, MAX_FILE_BYTES, MAX_FILES, Digests, is_file_or_link, is_placeholder
from .files import paths_within

MAX_REPOSITORIES = 100
_COMMIT = re.compile(rb"# branch\.oid (\w+)")

# What running things leaves behind, where there is no .gitignore to say so.
_CACHES = frozenset(
    b".git .hg .svn .cache .DS_Store .coverage .gradle .hypothesis .mypy_cache .next .nox "
    b".pytest_cache .ruff_cache .tox .venv __pycache__ node_modules venv".split()
)


class Fingerprinter:
    """One look at one folder."""

    def __init__(self, digests: Digests, own_files: Collection[Path]) -> None:
        self._digests = digests
        self._own_files = own_files
        self._fingerprint = hashlib.sha256()
        self._files_left = MAX_FILES
        self._bytes_left = MAX_BYTES
        self._repositories: list[Path] = []

    async def fingerprint(self, folder: Path) -> str:
        try:
            top = await top_of(folder)
        except WorkspaceError:  # git is missing, or distrusts the folder's owner
            top = None
        if top:
            await self._add_checkout(top, folder)
        else:
            await anyio.to_thread.run_sync(self._add, folder, "", _walk(folder))
        for inner in self._repositories:  # grows on the way
            with suppress(WorkspaceError):  # a broken one must not hide the work around it
                if await top_of(inner) == inner:
                    self._fingerprint.update(os.fsencode(inner.relative_to(folder)) + b"\0")
                    await self._add_inner_repository(inner)
        return self._fingerprint.hexdigest()[:32]

    async def _add_checkout(self, top: Path, folder: Path) -> None:
        git = await Git(folder).guarded()
        status = await git(*STATUS, "--branch", "--no-ahead-behind", "--", ".")
        commit = found[1].decode() if (found := _COMMIT.match(status)) else ""
        # Status is silent on files marked assume-unchanged, as all are under core.ignoreStat.
        index = await git(*INDEX, "--full-name")
        submodules = [
            Change(path)
            for path in await declared_submodules(top)
            if (top / os.fsdecode(path)).is_relative_to(folder)
        ]
        await anyio.to_thread.run_sync(self._add, top, commit, submodules, _listed(status, index))

    async def _add_inner_repository(self, top: Path) -> None:
        """By all its files: `status` runs filters, and here an agent can add one at any moment."""
        git = Git(top)
        names = await git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        files = map(Change, names.split(b"\0")[:-1])
        await anyio.to_thread.run_sync(self._add, top, await git.commit_of("HEAD"), files)

    def _add(self, top: Path, commit: str, *sources: Iterable[Change]) -> None:
        """Take in the paths that differ from `commit`, whether or not they are staged."""
        paths: dict[bytes, bytes] = {}
        for source in sources:
            for path, committed, *_ in source:
                path = path.rstrip(b"/")
                paths[path] = paths.get(path) or committed
        for path in paths_within(top, self._own_files):
            paths.pop(path, None)  # not even opened, which would drop a store's POSIX locks

        self._fingerprint.update(commit.encode() + b"\0")
        algorithm = "sha256" if len(commit) == 64 else "sha1"
        prefix = os.fsencode(top) + b"/"
        # In a fixed order, and with the tracked first so that no flood of new files hides them.
        for path in sorted(sorted(paths), key=lambda path: not paths[path]):
            content = self._content(prefix, path, algorithm, is_new=not paths[path])
            if content != paths[path]:
                self._fingerprint.update(b"%b\0%b\0" % (path, content))

    def _content(self, prefix: bytes, path: bytes, algorithm: str, *, is_new: bool) -> bytes:
        """The file's mode and object id, or nothing for what is no file."""
        if not self._files_left:
            return b"unread"
        anyio.from_thread.check_cancelled()
        try:
            info = os.lstat(prefix + path)
            if stat.S_ISDIR(info.st_mode):
                self._note_repository(Path(os.fsdecode(prefix + path)))
            if not is_file_or_link(info) or (is_new and is_placeholder(path, info)):
                return b""
            whole = info.st_size <= min(MAX_FILE_BYTES, self._bytes_left)
            self._files_left -= 1
            self._bytes_left -= info.st_size if whole else 0
            return self._digests.of(prefix + path, info, algorithm, whole=whole)
        except (FileNotFoundError, NotADirectoryError):
            return b""
        except OSError:
            return b"unread"

    def _note_repository(self, folder: Path) -> None:
        if len(self._repositories) < MAX_REPOSITORIES and (folder / ".git").exists():
            self._repositories.append(folder)


def _listed(status: bytes, index: bytes) -> Iterator[Change]:
    listed = list(changes(status))
    paths = {change.path for change in listed}
    yield from listed
    yield from (entry for _, entry in entries(index, b"h") if entry.path not in paths)


def _walk(folder: Path) -> Iterator[Change]:
    """The files and repositories in a folder, those nearest the top first."""
    prefix = os.fsencode(folder) + b"/"
    waiting = deque([b""])
    left = MAX_FILES
    while waiting and left:
        anyio.from_thread.check_cancelled()
        inner = waiting.popleft()
        with suppress(OSError), os.scandir(prefix + inner) as listing:
            found = {entry.name: entry for _, entry in zip(range(left), listing, strict=False)}
            left -= len(found)
            if inner and b".git" in found:
                yield Change(inner)
            elif not inner or b"CACHEDIR.TAG" not in found:
                for name in sorted(found.keys() - _CACHES):
                    if found[name].is_dir(follow_symlinks=False):
                        waiting.append(inner + name + b"/")
                    else:
                        yield Change(inner + name)


async def declared_submodules(top: Path) -> list[bytes]:
    if not await anyio.Path(top, ".gitmodules").is_file():
        return []
    query = "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$"
    with suppress(WorkspaceError):  # it may be in the middle of a merge
        found = (await Git(top)("config", *query, may_say_no=True)).split(b"\0")
        return [path for entry in found if (path := entry.partition(b"\n")[2])]
    return []
