"""The sandbox of one run or one command: what its job may read and write."""

import os
import pwd
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from ....effects import Start
from ....jobs import Access
from ....server.grants import COMMAND
from ..catalogue import CATALOGUE, footprint_of
from ..environment import Environment
from ..footprint import Footprint, existing, expand
from . import srt, toolchains
from .bubblewrap import Bubblewrap
from .credentials import CREDENTIALS, secrets_in
from .probe import find_program
from .repository import GIT_SETTINGS, Repository, UserSettings, git_variables, ignore_patterns
from .rules import Mode, PathRules, resolve
from .upkeep import PackedRefs, Upkeep

# Writing one of these makes an agent CLI run a command later, outside any sandbox. A .env
# file is also the project's own, which a job may well have to write.
_MASKED = {name for cli in CATALOGUE.values() for name in footprint_of(cli).masked}
PROJECT_SETTINGS = tuple(sorted({".claude", ".mcp.json", ".codex", *_MASKED} - {".env"}))
_SETTINGS_ENDINGS = tuple(f"/{name}" for name in PROJECT_SETTINGS)
# Signing needs keys that are hidden, and housekeeping would rewrite what is read-only.
_GIT_OPTIONS = {"commit.gpgSign": "false", "gc.auto": "0", "maintenance.auto": "false"}
_PACKAGE = COMMAND.parents[2]


class Sandbox:
    """`rules` hold for the job's commands. Its CLI gets more, from a `CliSandbox`.

    With no `bubblewrap` the rules are the same, for others to enforce, but no folder is private.
    """

    def __init__(
        self, start: Start, environment: Environment, scratch: Path, bubblewrap: Bubblewrap | None
    ) -> None:
        self.rules = PathRules()
        self.variables: dict[str, str] = {}  # to add to the environment
        self.without_filters: dict[str, str] = {}  # to add to those, for a CLI's own use of git
        self.folder = resolve(Path(start.folder).absolute())[0]
        self.temporary = scratch / "tmp"
        self.job, self.environment = start.job, environment
        self._start = start
        self.scratch, self.bubblewrap = scratch, bubblewrap
        self.missing_settings: list[Path] = []  # which the job could make, as no mount guards them
        self.secrets: set[str] = set()  # in the files of credentials that the job is granted
        self.upkeep = Upkeep()
        self.repository = Repository.around(self.folder)

    async def draw_up(
        self,
        footprint: Footprint,
        *,
        access: Access,
        logins: Iterable[Path],
        protected: Sequence[Path],
        obeyed: Sequence[Path] = (),
        litter: Sequence[str] = (),
    ) -> None:
        """- `logins`: those of every CLI and account.
        - `protected`: the library's own files.
        - `obeyed`: files that tell the host what to run.
        - `litter`: names that the CLI's own sandbox may make in the folder.
        """
        variables = self.environment.for_cli
        footprint.make_folders(variables)
        top = self.repository.top if self.repository else self.folder
        git = await UserSettings.read(top, self.environment.for_commands)
        readable = [*git.files, *existing(footprint.public, variables)]
        logins = [*logins, *existing(footprint.state, variables)]
        guarded = [*self._obeyed_outside(git), *obeyed]
        await anyio.to_thread.run_sync(
            self._add_rules, access, readable, guarded, logins, protected
        )
        self.missing_settings += (resolve(path)[0] for path in footprint.missing_obeyed(variables))
        options = dict(_GIT_OPTIONS)
        if repository := self.repository:
            made = (self.folder / name for name in litter)
            unwanted = (*protected, *(path for path in made if not has_content(path)))
            if patterns := ignore_patterns(unwanted, repository.top):
                file = self.write("ignore", f"{git.ignored}{patterns}\n")
                options["core.excludesFile"] = str(file)
            if access is Access.WORKSPACE:
                await repository.pack_history(self.scratch)
        self.variables = git_variables(options, variables)
        if not self.job.network:  # or each use of npm would show as a denied request
            self.variables["npm_config_update_notifier"] = "false"
        self.without_filters = git_variables(git.switching_off_filters(), self.variables)

    def _add_rules(
        self,
        access: Access,
        readable: Iterable[Path],
        guarded: Sequence[Path],
        logins: Iterable[Path],
        protected: Iterable[Path],
    ) -> None:
        """In order: hide, grant, take back what must not change or be seen, and grant by name."""
        rules, variables = self.rules, self.environment.for_cli
        self._hide_homes_and_temporary_folders()

        may_write = Mode.READ if access is Access.READ_ONLY else Mode.WRITE
        granted = dict.fromkeys(map(_in_full, self.job.readable), Mode.READ)
        granted |= dict.fromkeys(map(_in_full, self.job.writable), may_write)
        rules.widen(Path(self._start.folder).absolute(), may_write)
        for path in sorted(granted, key=granted.__getitem__, reverse=True):
            rules.widen(path, granted[path])
        if repository := self.repository:
            repository.allow_reading(rules)
            if access is Access.WORKSPACE:
                worktree = self._start.worktree
                repository.allow_commits(rules, worktree.branch if worktree else None)
                if not self.bubblewrap:
                    repository.name_other_refs(rules)
        for path in dict.fromkeys(self._toolchains()):
            rules.widen(path, Mode.READ)
        if self.bubblewrap:
            self._add_caches(with_contents=self.bubblewrap.has_overlays)

        for path in guarded:
            rules.narrow(path, Mode.READ)
        unguarded = (path for path in guarded if rules.mode(path) is Mode.WRITE)
        missing = (path for path in unguarded if not has_content(path))
        self.missing_settings = [path for path in missing if not self._is_for_review(path)]
        for path in (*logins, *existing(CREDENTIALS, variables)):
            if resolve(path)[0] != self.folder:
                rules.narrow(path, Mode.HIDDEN)

        for path in readable:
            rules.widen(path, Mode.READ)
        for path, mode in granted.items():  # what a job names outright, it gets
            rules.widen(path, mode)
        self.secrets.update(secrets_in(granted, variables))
        for path in protected:
            rules.narrow(path, Mode.HIDDEN)
        if self.bubblewrap:
            refs = self._allow_git_to_delete_refs() if access is Access.WORKSPACE else None
            self.upkeep = Upkeep(self._guards_among(guarded), refs)

    def _allow_git_to_delete_refs(self) -> PackedRefs | None:
        """To delete even a worktree's own CHERRY_PICK_HEAD, git makes packed-refs.lock.

        The job sees a read-only copy of packed-refs even where there is none, or its own `git gc`
        would move its branch to a file that is thrown away.
        """
        if not self.repository:
            return None
        rules, shared = self.rules, self.repository.shared
        is_closed = rules.mode(shared) is rules.mode(shared / "refs/heads") is Mode.READ
        if not is_closed or (shared / "packed-refs").is_symlink():
            return None
        self.allow_additions(rules, shared, follow_links=False)
        refs = PackedRefs(shared, self._branch_folders(), self.write("packed-refs", ""))
        rules.set(shared / "packed-refs", Mode.READ, refs.copy)
        return refs

    def _is_for_review(self, path: Path) -> bool:
        """All that is in a job's worktree is for its branch, which a person will merge."""
        repository = self.repository
        if not (repository and str(path).endswith(_SETTINGS_ENDINGS)):
            return False
        return self._start.worktree is not None or repository.is_a_jobs_worktree()

    def _guards_among(self, guarded: Iterable[Path]) -> Iterator[Path]:
        """With those of submodules. Empty ones are a CLI's placeholders, which come and go."""
        rules, wanted = self.rules, {resolve(path)[0] for path in guarded}
        for path in rules.having(Mode.READ):
            is_obeyed = path in wanted or (path.name in GIT_SETTINGS and "modules" in path.parts)
            if is_obeyed and rules.mode(path.parent) is Mode.WRITE and has_content(path):
                yield path

    def _obeyed_outside(self, git: UserSettings) -> Iterator[Path]:
        """What the host, git or a CLI runs or obeys outside any sandbox."""
        paths = [self.folder / name for name in PROJECT_SETTINGS]
        # The host's own environment may lie in the job's folder, and lead its PATH.
        paths += [_PACKAGE, resolve(Path(sys.executable))[0]]
        paths += [Path(folder, "git") for folder in os.get_exec_path() if folder.startswith("/")]
        if repository := self.repository:
            paths += [repository.own / name for name in GIT_SETTINGS]
            # In a worktree, those that lie among its files are work, which a person will merge.
            paths += git.obeyed if repository.own == repository.shared else ()
        return (resolve(path.parent)[0] / path.name for path in paths)

    def _hide_homes_and_temporary_folders(self) -> None:
        rules, variables = self.rules, self.environment.for_cli
        homes = {variables.get("HOME", ""), os.environ.get("HOME", "")}
        with suppress(KeyError):
            homes.add(pwd.getpwuid(os.geteuid()).pw_dir)
        for home in filter(Path.is_absolute, map(Path, homes)):
            rules.widen(home, Mode.HIDDEN)  # for the links that lead there
            rules.set(home, Mode.HIDDEN)
        # A home that is kept in git must not be opened by that.
        top = self.repository.top if self.repository else self.folder
        holds_home = any(home.is_relative_to(top) for home in rules.having(Mode.HIDDEN))
        if holds_home and top != self.folder:
            self.repository = None
        if self.bubblewrap:
            shared = (tempfile.gettempdir(), "/tmp", "/var/tmp", "/run", "${TMPDIR}")
            for folder in set(existing(shared, variables)):
                self._make_private(rules, folder)
        self.temporary.mkdir()
        rules.widen(self.scratch, Mode.READ)
        rules.widen(self.temporary, Mode.WRITE)

    def _add_caches(self, *, with_contents: bool) -> None:
        """A job's writes there are its own, or it could poison what the user installs next."""
        rules, variables = self.rules, self.environment.for_cli
        for folder in {Path(expand(each, variables)) for each in toolchains.CACHE_FOLDERS}:
            real, _ = resolve(folder)
            # One that is missing can be made only in a folder that stands empty.
            widest = Mode.READ if os.path.isdir(real) else Mode.HIDDEN  # noqa: PTH112
            if folder.is_absolute() and real not in rules.modes and rules.mode(real) <= widest:
                self._make_private(rules, folder)
        for path in existing(toolchains.CACHES, variables) if with_contents else ():
            rules.widen(path, Mode.OVERLAY)

    def allow_additions(self, rules: PathRules, folder: Path, *, follow_links: bool) -> None:
        """What is there can be read, or keeps its own rule. What is added is thrown away."""
        self._make_private(rules, folder)
        for entry in set(folder.iterdir()) - rules.modes.keys():
            if follow_links or not entry.is_symlink():
                rules.widen(entry, Mode.READ)
            else:
                rules.links[entry] = str(entry.readlink())

    def _make_private(self, rules: PathRules, folder: Path) -> None:
        rules.set(folder, Mode.PRIVATE, Path(tempfile.mkdtemp(dir=self.scratch)))

    def _toolchains(self) -> Iterator[Path]:
        variables = self.environment.for_cli
        yield from existing(toolchains.TOOLCHAINS, variables)
        # For the helpers' command.
        yield from (Path(sys.base_prefix), _PACKAGE)
        yield from toolchains.needed_by_program(Path(sys.executable))
        for folder in map(Path, variables.get("PATH", "").split(os.pathsep)):
            # A job may have put links in a folder that it can write, so those are not followed.
            if folder.is_absolute() and self.rules.mode(folder) <= Mode.PRIVATE:
                yield from toolchains.needed_by_folder(folder)

    def around_command(self, *, network: bool) -> list[str] | None:
        """The words to put before a set-up command or a check. None if nothing can confine it."""
        if self.bubblewrap:
            return self.bubblewrap.around_command(self.rules, self.scratch, network=network)
        if program := find_program("srt", self.environment.for_cli.get("PATH", os.defpath)):
            for path in toolchains.needed_by_program(Path(program)):
                self.rules.widen(path, Mode.READ)
            self.variables |= self.temporary_variables()
            return srt.around_command(program, self.rules, self.scratch, network=network)
        return None

    def temporary_variables(self) -> dict[str, str]:
        """Where no folder can be made private, commands are pointed at one of their own."""
        if self.bubblewrap:
            return {}
        caches = {name: f"{self.temporary}/{name}" for name in ("UV_CACHE_DIR", "npm_config_cache")}
        return caches | dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), str(self.temporary))

    def writable_git_folders(self) -> list[Path]:
        """Where git keeps the refs, logs and messages that a commit writes."""
        if not self.repository:
            return []
        shared = self.repository.shared
        found = [path for path in self.rules.having(Mode.WRITE) if path.is_relative_to(shared)]
        return [path for path in found if path not in (shared / "objects", shared / "lfs")]

    def anchors(self) -> list[Path]:
        """Files to keep in the folders of its branch, which git removes, mounts and all, once it
        has packed what they hold. It passes over a name that ends in ".lock"."""
        return [folder / f"{self.scratch.name}.lock" for folder in self._branch_folders()]

    def _branch_folders(self) -> list[Path]:
        if not (self.repository and self.bubblewrap):
            return []
        heads = self.repository.shared / "refs/heads"
        return [path for path in self.rules.having(Mode.WRITE) if heads in path.parents]

    def write(self, name: str | Path, text: str) -> Path:
        (path := self.scratch / name).write_bytes(os.fsencode(text))
        return path


def _in_full(path: str) -> Path:
    return Path(path).expanduser().absolute()


def has_content(path: Path) -> bool:
    """The CLIs' own sandboxes leave empty files and folders under these names."""
    try:
        if path.is_dir() and not path.is_symlink():
            return any(map(has_content, path.iterdir()))
        return path.lstat().st_size > 0
    except OSError:
        return os.path.lexists(path)
