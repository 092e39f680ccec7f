"""How a worktree's files differ from its last commit, and which of that is work.

`git status` is only the start. It leaves out ignored files, the insides of submodules, anything
named `.git`, files that git was told to overlook and what a clean filter strips, all of which go
with the folder.
"""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path

import anyio.from_thread
import anyio.to_thread
import attrs

from .commands import INDEX, STATUS, Change, changes, entries, readable
from .contents import MAX_FILE_BYTES, Digests, is_file_or_link
from .litter import Litter
from .opened import Opened

_MAX_HASHED_BYTES = 1 << 20
SUBMODULE = b"160000"
_FOLDER = b"folder"  # in place of its content
_WHILE_UNSEEN = "ignored "  # begins the signature of a given file that was out of git's sight
_MODULES = ".git/modules"  # stands among the given files for the submodules' refs


class Kind(Enum):
    """Each value is the reason to keep a worktree that has such a difference."""

    CHANGED = "it has uncommitted changes, such as {}"
    OVERLOOKED = "git was told to overlook changes to {}"
    FILTERED = "{} has content that a filter leaves out of commits"
    INNER = "it has files in a submodule or a repository of their own, such as {}"
    IGNORED = "it has ignored files, such as {}"
    OWN = "it holds the library's own file {}"
    LITTER = ""  # this and the next are not work
    GIVEN = None  # as the checkout, the copying, the set-up or a check left it


_OUT_OF_SIGHT = Kind.IGNORED, Kind.INNER
_ORDER = {kind: place for place, kind in enumerate(Kind)}


@attrs.frozen
class Difference:
    change: Change
    kind: Kind
    within: bytes = b""  # the folder that git named in its place, if it did
    is_rewritten: bool = False  # a tracked file, by the set-up

    @property
    def name(self) -> str:
        return os.fsdecode(self.change.path)

    @property
    def reason_to_keep(self) -> str:
        return str(self.kind.value or "").format(readable(self.change.path))


async def differences(it: Opened) -> list[Difference]:
    """All of them, the plainest kinds of work first."""
    unseen = Kind.OVERLOOKED, Kind.FILTERED
    found = [
        each
        for each in await _possible_differences(it)
        if each.kind not in unseen or not await _is_as_committed(it, each)
    ]
    return sorted(found, key=lambda difference: _ORDER[difference.kind])


async def _possible_differences(it: Opened) -> list[Difference]:
    if not await it.has_folder():
        return []
    status = await it.inside(*STATUS, "--ignored=matching")
    index = await it.inside(*INDEX)
    filtered = await it.inside("ls-files", "-z", "--", ":(exclude,attr:!filter)")
    return await anyio.to_thread.run_sync(_Sorter(it).sort, status, index, filtered.split(b"\0"))


def committable(it: Opened, found: Collection[Difference]) -> list[Difference]:
    copied = set(it.note.copied)
    return [x for x in found if x.kind in (Kind.CHANGED, Kind.OVERLOOKED) and x.name not in copied]


async def note_as_given(it: Opened, but: Collection[str] = ()) -> None:
    """Take what now differs for no agent's work, for as long as it stays as it is.

    A file that is ignored or in a submodule must also stay out of git's sight, unless it is a
    copy: those are never committed.
    """
    found, sorter, copied = await _possible_differences(it), _Sorter(it), set(it.note.copied)

    def signature(each: Difference) -> str:
        is_conditional = each.kind in _OUT_OF_SIGHT and each.name not in copied
        return (_WHILE_UNSEEN if is_conditional else "") + sorter.signature(each.change)

    def signatures() -> dict[str, str]:
        new = (x for x in found if x.reason_to_keep and x.name not in but)
        modules = {} if _MODULES in but else {_MODULES: _modules_signature(it.records)}
        return {x.name: signature(x) for x in new} | modules

    it.note.given |= await anyio.to_thread.run_sync(signatures)


async def names_of_work(it: Opened, found: Collection[Difference]) -> list[str]:
    names = [x.name for x in found if x.reason_to_keep]
    return [*names, _MODULES] if await has_work_in_submodules(it) else names


async def has_work_in_submodules(it: Opened) -> bool:
    """Their repositories lie among the worktree's records, and would go with it."""
    now = await anyio.to_thread.run_sync(_modules_signature, it.records)
    return now not in ("", it.note.given.get(_MODULES))


def _modules_signature(records: Path) -> str:
    places = "HEAD", "packed-refs", "refs/**/*", "logs/**/*", "reftable/*"
    files = sorted({file for place in places for file in records.glob(f"modules/**/{place}")})
    return " ".join(_content(os.fsencode(file), "sha1").decode() for file in files)


async def _is_as_committed(it: Opened, difference: Difference) -> bool:
    """Whether a checkout would make the very same bytes, filters and all."""
    file = anyio.Path(it.worktree.path, difference.name)
    mode, _, blob = difference.change.committed.decode().partition(" ")
    if mode == "120000" or await file.is_symlink() or not await file.is_file():
        return False
    if (await file.stat()).st_size > MAX_FILE_BYTES:
        return False
    made = await it.inside("cat-file", "--filters", f"--path={difference.name}", blob)
    return made == await file.read_bytes()


class _Sorter:
    """Gives each path its kind. Everything here blocks."""

    def __init__(self, it: Opened) -> None:
        self._top = os.fsencode(it.worktree.path)
        self._given = it.note.given
        self._own = paths_within(Path(it.worktree.path), it.own_files)
        self._algorithm = "sha256" if len(it.worktree.base) == 64 else "sha1"

    def sort(self, status: bytes, index: bytes, filtered: list[bytes]) -> list[Difference]:
        listed, indexed = list(changes(status)), list(entries(index))
        new = {change.path for change in listed if not change.committed}
        self._litter = Litter(self._top, {change.path for _, change in indexed} - new)
        found: list[Difference] = []
        for change in listed:
            if change.path.endswith(b"/"):
                found += self._walk(change.path, Kind.IGNORED if change.ignored else Kind.INNER)
            else:
                found.append(self._sorted(change, Kind.IGNORED if change.ignored else Kind.CHANGED))
        seen, has_filter = {change.path: change for change in listed}, set(filtered)
        for tag, change in indexed:
            if change.committed.startswith(SUBMODULE):
                found += self._walk(change.path + b"/", Kind.INNER)
            elif tag != b"H" or (change.path in has_filter and change.path not in seen):
                content = self._content(change)
                is_left_out = not content and tag in b"Ss"  # of a sparse checkout
                if content != change.committed and not is_left_out:
                    kind = Kind.FILTERED if tag == b"H" else Kind.OVERLOOKED
                    found.append(self._sorted(change, kind))
        walked = {x.path.removesuffix(b"/") for x in listed if x.path.endswith(b"/")}
        walked |= {x.path for _, x in indexed if x.committed.startswith(SUBMODULE)}
        ignored = {x.path for x in listed if x.ignored}
        return [*found, *self._under_dot_git(walked, ignored)]

    def _under_dot_git(self, walked: set[bytes], ignored: set[bytes]) -> Iterator[Difference]:
        """Git says nothing of a `.git` that is no repository, or is in a folder that it tracks."""
        waiting = self._folders_in(b"")
        while waiting:
            anyio.from_thread.check_cancelled()
            if (folder := waiting.pop()) in walked or self._is_litter(folder + b"/", Kind.INNER):
                continue
            waiting += self._folders_in(folder + b"/")
            if not os.path.lexists(self._top + b"/" + (path := folder + b"/.git")):
                continue
            # A tool's output may ignore itself, with a "*" that covers its .gitignore too.
            kind = Kind.IGNORED if folder + b"/.gitignore" in ignored else Kind.INNER
            if self._content(Change(path)) == _FOLDER:
                inside = self._walk(path + b"/", kind)
                yield from (attrs.evolve(each, within=folder) for each in inside)
            else:
                yield self._sorted(Change(path), kind, folder)

    def _folders_in(self, prefix: bytes) -> list[bytes]:
        with suppress(OSError), os.scandir(self._top + b"/" + prefix) as listing:
            names = [entry.name for entry in listing if entry.is_dir(follow_symlinks=False)]
            return [prefix + name for name in names if name != b".git"]
        return []  # it has just gone, or git could not read it either

    def signature(self, change: Change) -> str:
        # With what is committed: after a commit of the file, going back to this content is work.
        return (change.committed + b" " + self._content(change)).decode()

    def _content(self, change: Change) -> bytes:
        anyio.from_thread.check_cancelled()
        return _content(self._top + b"/" + change.path, self._algorithm)

    def _sorted(self, change: Change, kind: Kind, within: bytes = b"") -> Difference:
        given = self._given.get(os.fsdecode(change.path), "")
        if kind in _OUT_OF_SIGHT:
            given = given.removeprefix(_WHILE_UNSEEN)
        if change.path in self._own:
            kind = Kind.OWN
        elif not change.committed and self._is_litter(change.path, kind):
            kind = Kind.LITTER
        elif given and given == self.signature(change):
            is_rewritten = kind is Kind.CHANGED and bool(change.committed)
            return Difference(change, Kind.GIVEN, within, is_rewritten)
        return Difference(change, kind, within)

    def _is_litter(self, path: bytes, kind: Kind) -> bool:
        holds_own_file = any(own.startswith(path) for own in self._own)
        return not holds_own_file and self._litter.includes(path, ignored=kind is Kind.IGNORED)

    def _walk(self, top: bytes, kind: Kind) -> Iterator[Difference]:
        waiting = [top]
        while waiting:
            anyio.from_thread.check_cancelled()
            folder = waiting.pop()
            whole = Path(os.fsdecode(self._top + b"/" + folder))
            if self._is_litter(folder, kind) or whole.is_symlink() or not whole.is_dir():
                continue
            with os.scandir(os.fsencode(whole)) as listing:
                for entry in listing:
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(folder + entry.name + b"/")
                    else:
                        yield self._sorted(Change(folder + entry.name), kind, top.rstrip(b"/"))


def _content(path: bytes, algorithm: str) -> bytes:
    """A small file's mode and object id, a large one's size and times, or nothing."""
    try:
        info = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    if stat.S_ISDIR(info.st_mode):
        return _FOLDER
    if info.st_size > _MAX_HASHED_BYTES or not is_file_or_link(info):
        return b"%d %d %d" % (info.st_size, info.st_mtime_ns, info.st_ctime_ns)
    return Digests().of(path, info, algorithm, whole=True)


def paths_within(top: Path, paths: Collection[Path]) -> set[bytes]:
    """Those that lie under `top`, as git names them."""
    return {os.fsencode(path.relative_to(top)) for path in paths if path.is_relative_to(top)}
