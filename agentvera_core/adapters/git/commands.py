"""Running git, and reading what it says."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.to_thread

from ...errors import WorkspaceError
from ...text import excerpt
from ..programs import run_program

# Any other GIT_* variable may aim git at another repository, as those of a hook's caller do.
_INHERITED = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")

_CONFIG = {
    # An agent may be able to write these programs, and here they would run outside its sandbox.
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    # With "no", `git worktree remove` deletes untracked files.
    "status.showUntrackedFiles": "all",
}

TIMEOUT = 120

STATUS = (
    "status",
    "--porcelain=v2",
    "-z",
    "--no-renames",
    "--untracked-files=all",
    "--ignore-submodules=dirty",
)


async def git(
    folder: str | Path,
    *args: str,
    config: Mapping[str, str] | None = None,
    may_say_no: bool = False,
    timeout: float = TIMEOUT,
) -> bytes:
    """What git printed, or a `WorkspaceError`. For a query that `may_say_no`, exit 1 is fine."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k in _INHERITED}
    env |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
    settings = {**_CONFIG, **(config or {})}
    env["GIT_CONFIG_COUNT"] = str(len(settings))
    for index, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    try:
        with anyio.fail_after(timeout):
            code, output, complaint = await run_program(["git", "-C", str(folder), *args], env)
    except TimeoutError:
        raise WorkspaceError(f"git did not finish within {timeout:g} s in {folder}") from None
    except OSError as error:
        raise WorkspaceError(f"git could not be run ({error}); is it installed?") from error
    if code > may_say_no or code < 0:
        said = excerpt(readable(complaint), 400) or f"exit code {code}"
        raise WorkspaceError(f"git failed in {folder}: {said}")
    return output


async def git_at(
    git_dir: str | Path, *args: str, may_say_no: bool = False, timeout: float = TIMEOUT
) -> bytes:
    """Run git on a git directory, named outright as `safe.bareRepository` may demand."""
    args = f"--git-dir={git_dir}", *args
    return await git(Path(git_dir).parent, *args, may_say_no=may_say_no, timeout=timeout)


def readable(output: bytes) -> str:
    return output.decode(errors="replace").removesuffix("\n")


def _as_path(output: bytes) -> Path:
    return Path(os.fsdecode(output.removesuffix(b"\n")))


async def top_of(folder: Path) -> Path | None:
    """The top of the working tree that `folder` is part of. One that ignores it does not count."""
    marks = (parent / ".git" for parent in (folder, *folder.parents))
    if not await anyio.to_thread.run_sync(any, map(os.path.lexists, marks)):
        return None
    try:
        top = _as_path(await git(folder, "rev-parse", "--show-toplevel"))
    except WorkspaceError as error:
        if "not a git repository" in str(error):
            return None
        raise
    return None if top != folder and await ignores(top, folder) else top


async def ignores(top: Path, folder: Path) -> bool:
    return bool(await git(top, "check-ignore", "--", str(folder), may_say_no=True))


async def shared_git_directory(top: Path) -> Path:
    return _as_path(await git(top, "rev-parse", "--path-format=absolute", "--git-common-dir"))


async def commit_of(git_dir: str | Path, name: str) -> str:
    """The commit that `name` stands for, or nothing."""
    query = "rev-parse", "--quiet", "--verify", name
    return readable(await git_at(git_dir, *query, may_say_no=True))


class Change(NamedTuple):
    """A path that may differ from the last commit."""

    path: bytes
    committed: bytes = b""  # its mode and object id there, if it is there
    ignored: bool = False


def changes(status: bytes) -> Iterator[Change]:
    """Read the output of `STATUS`: tracked paths come first."""
    for entry in status.split(b"\0"):
        match entry[:1]:
            case b"1":
                _, _, _, mode, _, _, blob, _, path = entry.split(b" ", 8)
                yield Change(path, mode + b" " + blob if int(mode) else b"")
            case b"u":
                yield Change(entry.split(b" ", 10)[10])
            case b"?" | b"!" as kind:
                yield Change(entry[2:], ignored=kind == b"!")
