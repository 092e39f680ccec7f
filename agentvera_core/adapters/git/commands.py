"""Running git so that it runs nothing of an agent's, and reading what it says.

Git runs here outside any sandbox, in folders and on settings that agents may have written.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import anyio
import attrs

from ..._host_variables import host_variables
from ...errors import WorkspaceError
from ...text import excerpt
from ..programs import run_program

TIMEOUT = 120
OLDEST_GIT = (2, 31)  # older ones ignore settings given in the environment, without a word

STATUS = (
    "status",
    "--porcelain=v2",
    "-z",
    "--no-renames",
    "--untracked-files=all",
    "--ignore-submodules=dirty",
)
INDEX = "ls-files", "-z", "-v", "--stage"
UPDATE_REF = "update-ref", "--no-deref"  # an agent can make its branch an alias of any other

# Any other GIT_* variable may aim git at another repository, as those of a hook's caller do.
_INHERITED = re.compile(
    r"GIT_(EXEC_PATH|(AUTHOR|COMMITTER)_(NAME|EMAIL)"
    r"|CONFIG_(GLOBAL|SYSTEM|NOSYSTEM|COUNT|KEY_\d+|VALUE_\d+))"
)
_VARIABLES = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
}
_CONFIG = {
    "core.hooksPath": os.devnull,
    "hook.reference-transaction.enabled": "false",
    "core.fsmonitor": "false",
    "log.showSignature": "false",
    "i18n.commitEncoding": "UTF-8",  # what we write and read, whatever the user's terminal takes
    "i18n.logOutputEncoding": "UTF-8",
    "maintenance.auto": "false",
    "core.ignoreStat": "false",  # it would hide every edit to the files that we check out
    "core.logAllRefUpdates": "true",  # the reflog is how work on other branches is found
}
_FILTER_SETTING = re.compile(r"(filter|lfs\.extension|lfs\.customtransfer)\..*", re.DOTALL)
_FILTER_COMMAND = re.compile(r"filter\..*\.(clean|smudge|process)", re.DOTALL)
_LFS_COMMAND = re.compile(r"git-lfs (clean|smudge|filter-process)( --skip)?( -- %f| %f)?")
_ELSEWHERE = (
    'unset GIT_DIR GIT_COMMON_DIR GIT_WORK_TREE GIT_INDEX_FILE; cd "$FILTER_HOME" || exit; '
)

_recent_enough: set[str | None] = set()  # each PATH whose git's version has been checked


@attrs.frozen
class Git:
    """Git in one place. Commands that read files or move refs need a `guarded` one."""

    folder: str | Path
    variables: Mapping[str, str] = attrs.Factory(dict)
    config: Mapping[str, str] = attrs.Factory(dict)
    may_fetch: bool = False  # as a partial clone does by itself, with programs that settings name

    @classmethod
    def on(cls, git_dir: str | Path) -> Self:
        """On a git directory, named outright as `safe.bareRepository` may demand."""
        return cls(Path(git_dir).parent, {"GIT_DIR": str(git_dir)})

    def using(self, config: Mapping[str, str] | None = None, /, **variables: str) -> Self:
        config = {**self.config, **(config or {})}
        return attrs.evolve(self, variables={**self.variables, **variables}, config=config)

    async def guarded(self, filters: Mapping[str, str] | None = None, home: str = "/") -> Self:
        """With no hook or merge driver, and of filters only Git LFS and those in `filters`.

        These run in `home`, since a filter may be a script of the repository, or import one.
        """
        config = {}
        for key, value in (await self.settings()).items():
            if key.startswith("hook.") and key.endswith((".command", ".event")):
                config[key.rpartition(".")[0] + ".enabled"] = "false"
            elif key.startswith("merge.") and key.endswith(".driver"):
                config[key] = "git merge-file %A %O %B"
            elif _FILTER_SETTING.fullmatch(key) and not _LFS_COMMAND.fullmatch(value):
                config[key] = ""
        for key, value in (filters or {}).items():
            moves = value and _FILTER_COMMAND.fullmatch(key) and not _LFS_COMMAND.fullmatch(value)
            config[key] = _ELSEWHERE + value if moves else value
        return self.using(config, FILTER_HOME=home)

    async def filters(self) -> dict[str, str]:
        return {k: v for k, v in (await self.settings()).items() if _FILTER_SETTING.fullmatch(k)}

    async def settings(self) -> dict[str, str]:
        entries = os.fsdecode(await self("config", "--list", "-z")).split("\0")[:-1]
        parts = (entry.partition("\n") for entry in entries)
        return {key: value if has_value else "true" for key, has_value, value in parts}

    async def commit_of(self, name: str) -> str:
        """The commit that `name` stands for, or nothing."""
        query = "rev-parse", "--quiet", "--verify", "--end-of-options", name + "^{commit}"
        found = await self.text(*query, may_say_no=True)
        return found if found.isalnum() else ""  # "^main" is answered too

    async def branch(self) -> str:
        """The full name of the branch that is checked out, or nothing."""
        return await self.text("symbolic-ref", "--quiet", "HEAD", may_say_no=True)

    async def head(self) -> tuple[str, str]:
        """The commit of HEAD and its branch, in one run of git where it has a commit."""
        git = self.using({"core.warnAmbiguousRefs": "false"})  # a tag may be named HEAD
        query = "rev-parse", "--revs-only", "HEAD^{commit}", "--symbolic-full-name", "HEAD"
        commit, _, ref = (await git.text(*query)).partition("\n")
        if not commit:
            return "", await self.branch()  # which tells a damaged branch from a new one
        return commit, ref if ref.startswith("refs/heads/") else ""

    async def is_ancestor(self, commit: str, of: str) -> bool:
        return not await self("rev-list", "-1", commit, "--not", of, "--")

    async def text(self, *args: str, input: bytes = b"", may_say_no: bool = False) -> str:
        output = await self(*args, input=input, may_say_no=may_say_no)
        return os.fsdecode(output).removesuffix("\n")

    async def __call__(
        self,
        *args: str,
        input: bytes = b"",
        may_say_no: bool = False,
        timeout: float = TIMEOUT,
        ends_with_host: bool = False,
    ) -> bytes:
        """What git printed, or `WorkspaceError`. For a query that `may_say_no`, exit 1 is fine."""
        command = ["git", "-C", str(self.folder), *args]
        try:
            with anyio.fail_after(timeout):
                await _check_version()
                code, output, complaint = await run_program(
                    command, self._environment(), input=input, ends_with_host=ends_with_host
                )
        except TimeoutError:
            raise WorkspaceError(f"git took over {timeout:g} s in {self.folder}") from None
        except OSError as error:
            raise WorkspaceError(f"git could not be run ({error}); is it installed?") from error
        if code > may_say_no or code < 0:
            said = excerpt(readable(complaint), 400) or f"exit code {code}"
            raise WorkspaceError(f"git failed in {self.folder}: {said}")
        return output

    def _environment(self) -> dict[str, str]:
        hosts = host_variables()
        env = {k: v for k, v in hosts.items() if k[:4] != "GIT_" or _INHERITED.fullmatch(k)}
        # Ours come after the host's, such as safe.directory, and so win.
        count = int(given) if (given := env.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
        for key, value in {**_CONFIG, **self.config}.items():
            env |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
            count += 1
        if not self.may_fetch:
            env["GIT_ALLOW_PROTOCOL"] = "none"
        return {**env, **_VARIABLES, **self.variables, "GIT_CONFIG_COUNT": str(count)}


async def _check_version() -> None:
    if (path := os.environ.get("PATH")) not in _recent_enough:
        _, output, _ = await run_program(["git", "version"])
        if tuple(map(int, re.findall(rb"\d+", output)[:2])) < OLDEST_GIT:
            raise WorkspaceError(
                f"Worktrees need git {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or later, "
                f"and {shutil.which('git')} says {readable(output)!r}."
            )
        _recent_enough.add(path)


def readable(output: bytes) -> str:
    return output.decode(errors="replace").removesuffix("\n")


class Change(NamedTuple):
    """A path that may differ from the last commit."""

    path: bytes
    committed: bytes = b""  # its mode and object id there, if it is there
    ignored: bool = False
    staged: bool = False
    unstaged: bool = True
    deleted: bool = False  # from the folder, though it is still in the index


def changes(status: bytes) -> Iterator[Change]:
    """Read the output of `STATUS`: tracked paths come first."""
    for entry in status.split(b"\0"):
        match entry[:1]:
            case b"1":
                _, state, _, mode, _, _, blob, _, path = entry.split(b" ", 8)
                committed = mode + b" " + blob if int(mode) else b""
                staged, unstaged = state[:1] != b".", state[1:] != b"."
                deleted = state[1:] == b"D"
                yield Change(path, committed, staged=staged, unstaged=unstaged, deleted=deleted)
            case b"u":
                yield Change(entry.split(b" ", 10)[10])
            case b"?" | b"!" as kind:
                yield Change(entry[2:], ignored=kind == b"!")


def entries(index: bytes, tags: bytes = b".") -> Iterator[tuple[bytes, Change]]:
    """Read the output of `INDEX`: the entries whose tag matches the pattern, with that tag.

    "H" is an ordinary file, "S" is marked skip-worktree, and lower case is assume-unchanged.
    """
    for tag, staged, path in re.findall(rb"\0(%b) (\d+ \w+) \d\t([^\0]*)" % tags, b"\0" + index):
        yield tag, Change(path, staged)
