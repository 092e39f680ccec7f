"""Care of the files that the library keeps, a store or a recording, which may lie among a job's."""

import itertools
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

# An orchestrator cannot see a recorder that the host's own listener calls, so they are listed here.
open_recorders: WeakSet[object] = WeakSet()


def real_path(path: str | os.PathLike[str]) -> Path:
    """The same for every spelling: absolute, with ``~`` and links resolved."""
    try:
        return Path(path).expanduser().resolve()
    except RuntimeError as error:  # an unknown user's home, or a loop of links
        raise OSError(str(error).rstrip(".")) from error


def control_folder() -> Path:
    """Where this user's hosts have their sockets, made if missing. Every sandbox hides it.

    Not in ``$TMPDIR``, which differs between a service and a terminal, nor beside a store, whose
    path may be too long for a socket and may lie among a job's files.
    """
    folder = Path(f"/tmp/agentvera-control-{os.geteuid()}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    info = folder.lstat()
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.geteuid() or info.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a private folder of this user's; remove it")
    return folder


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


def unused_name(path: Path, label: str) -> Path:
    """Beside `path`, the first of ``-label-1``, ``-label-2``… that no file's name begins with."""
    taken = [file.name for file in path.parent.iterdir()]
    names = (beside(path, f"{label}-{number}") for number in itertools.count(1))
    return next(new for new in names if not any(name.startswith(new.name) for name in taken))


def hide_from_git(paths: Iterable[Path]) -> None:
    """List these real paths in ``info/exclude`` of the repository that they lie in, if any.

    Git then ignores them, though no tracked file changes: `git clean -fd`, `git add -A` and
    `git stash -u` pass them by, and so does a look at the folder for progress.
    """
    for path in paths:
        with suppress(OSError):  # a repository that we may not write is no reason not to run
            if top := next(filter(_is_checkout, path.parents), None):
                _add_line(_shared_git_folder(top) / "info" / "exclude", _pattern(path, top))


def _is_checkout(folder: Path) -> bool:
    return (folder / ".git" / "HEAD").exists() or (folder / ".git").is_file()


def _shared_git_folder(top: Path) -> Path:
    folder = top / ".git"
    if folder.is_file():  # in a worktree or a submodule, it names the real folder
        folder = top / os.fsdecode(folder.read_bytes().removeprefix(b"gitdir: ").rstrip())
    if (pointer := folder / "commondir").exists():
        folder /= os.fsdecode(pointer.read_bytes().rstrip())
    return folder


def _pattern(path: Path, top: Path) -> bytes:
    literal = re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", os.fsencode(path.relative_to(top)))
    return b"/" + re.sub(rb"[\r\n]", b"?", literal)


def _add_line(path: Path, line: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    content = path.read_bytes() if path.exists() else b""
    if line not in content.splitlines():
        with path.open("ab") as file:
            file.write(line + b"\n" if content[-1:] in b"\n" else b"\n" + line + b"\n")
