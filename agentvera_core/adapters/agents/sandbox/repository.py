"""What a job needs of git: a commit on its own branch, and the user's settings."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import anyio
import attrs

from ...programs import run_program
from ..footprint import CONFIG_HOME, expand
from .rules import Mode, PathRules, resolve

# Through these, git runs a program or reaches another repository.
GIT_SETTINGS = ("hooks", "config", "config.worktree", "commondir", "gitdir")
_OF_WORKTREES = ("worktrees", "agentvera")  # git's records, and our notes, which name filters
_MAX_GUARDED_BRANCHES = 200  # each is a mount, and mounts cost time at every launch
_FILE_SETTINGS = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template")
_PACK = 'git pack-objects -q --window=0 "$GIT_DIR/objects/pack/pack" <"$0" && git prune-packed -q'
_GIT_SECONDS = 60


@attrs.frozen
class Repository:
    top: Path
    own: Path  # the git directory of this working tree
    shared: Path  # the same, but for a linked worktree

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        """A job can write a `.git` that points anywhere, so the far end must point back."""
        for top in (folder, *folder.parents):
            if os.path.isfile((mark := top / ".git") / "HEAD") and not mark.is_symlink():  # noqa: PTH113
                return cls(top, mark, mark)
            if pointer := re.match(r"gitdir: (.+)", _text(mark)):
                own = resolve(top / pointer[1])[0]
                is_linked = resolve(own / _text(own / "gitdir").strip())[0] == mark
                if is_linked and own.parent.name == "worktrees" and _text(own.parents[1] / "HEAD"):
                    return cls(top, own, own.parents[1])
                submodule = re.search(r"(?m)^\s*worktree = (.+)", _text(own / "config"))
                if submodule and resolve(own / submodule[1])[0] == top:
                    return cls(top, own, own)
                return None
        return None

    def is_a_jobs_worktree(self) -> bool:
        return self.own != self.shared and "refs/heads/oto/" in _text(self.own / "HEAD")

    def allow_reading(self, rules: PathRules) -> None:
        rules.widen(self.top, Mode.READ)
        rules.set(self.shared, Mode.READ)
        rules.narrow(self.top / ".git", Mode.READ)

    def allow_commits(self, rules: PathRules, branch: str | None) -> None:
        """On `branch`, or else on the one that is checked out."""
        shared, heads = self.shared, self.shared / "refs/heads"
        branch = branch or _text(self.own / "HEAD").strip().partition("refs/heads/")[2]
        # Git replaces a branch's file, so it takes the folder around that file.
        folder = heads if self.own == shared or not branch else (heads / branch).parent
        writable = [self.own, shared / "objects", shared / "lfs", shared / "reftable"]
        if (branch or self.own == shared) and resolve(folder)[0].is_relative_to(heads):
            of_branch = [folder, shared / "logs" / folder.relative_to(shared)]
            # Other jobs' worktrees may come later, and a mount cannot guard a missing name.
            for missing in (*of_branch, heads / "oto", *(shared / x for x in _OF_WORKTREES)):
                with suppress(OSError):
                    missing.mkdir(parents=True, exist_ok=True)
            writable += of_branch
        for path in writable:
            if resolve(path)[0] == path:  # no link that an earlier job left
                rules.set(path, Mode.WRITE)
        others = [path for path in folder.glob("*") if not (heads / branch).is_relative_to(path)]
        others.sort(key=Path.is_file)
        for git_dir in _with_submodules(self.own):
            for name in GIT_SETTINGS:
                rules.narrow(git_dir / name, Mode.READ)
        kept = ("info", *_OF_WORKTREES, "packed-refs", "refs", "objects/pack", "objects/info")
        for path in (*(shared / name for name in kept), *others[:_MAX_GUARDED_BRANCHES]):
            if path.suffix != ".lock":
                rules.narrow(path, Mode.READ)

    def name_other_refs(self, rules: PathRules) -> None:
        """For a sandbox that opens the whole repository to a worktree, but for what is named."""
        refs = self.shared / "refs"
        own = [path for path in rules.having(Mode.WRITE) if path.is_relative_to(refs)]
        above = {folder for path in own for folder in path.parents if folder.is_relative_to(refs)}
        others = sorted({entry for folder in above for entry in folder.iterdir()} - {*above, *own})
        for path in (self.shared / "packed-refs", *others[:_MAX_GUARDED_BRANCHES]):
            if path.suffix != ".lock" and not path.is_symlink():
                rules.set(path, Mode.READ)

    async def pack_history(self, scratch: Path) -> None:
        """New objects are written beside the loose ones, which could so be deleted. Packs cannot.

        Unlike `git repack` this walks no history, so its cost does not grow with the repository.
        """
        # Not `Path.glob`, which raises if another job's packing removes a folder just then.
        files = glob.iglob("[0-9a-f][0-9a-f]/[0-9a-f]*", root_dir=self.shared / "objects")  # noqa: PTH207
        loose = await anyio.to_thread.run_sync(list, files)
        if loose:
            ids = anyio.Path(scratch, "loose")
            await ids.write_text("".join(name.replace("/", "") + "\n" for name in loose))
            variables = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": str(self.shared)}
            await _output(["/bin/sh", "-c", _PACK, str(ids)], variables)


@attrs.frozen
class UserSettings:
    """Of git."""

    files: tuple[Path, ...]  # those outside the repository
    obeyed: tuple[Path, ...]  # every file of settings and folder of hooks, in the repository too
    ignored: str  # the user's own patterns
    filters: frozenset[str]

    @classmethod
    async def read(cls, top: Path, variables: Mapping[str, str]) -> Self:
        query = ["config", "--includes", "--show-scope", "--show-origin", "--list", "-z"]
        fields = iter((await _output(["git", "-C", str(top), *query], variables)).split("\0"))
        named = {
            "core.excludesfile": f"{CONFIG_HOME}/git/ignore",
            "core.attributesfile": f"{CONFIG_HOME}/git/attributes",
        }
        filters, obeyed = set(), set()
        for scope, origin, setting in zip(fields, fields, fields, strict=False):
            key, _, value = setting.partition("\n")
            if key.startswith("filter."):
                filters.add(key.rpartition(".")[0])
            obeyed.add(origin.removeprefix("file:") if origin.startswith("file:") else "")
            obeyed.add(value if key == "core.hookspath" else "")
            if scope == "global":
                named[origin] = origin.removeprefix("file:")
                named |= {key: value} if key in _FILE_SETTINGS else {}
        paths = {key: Path(expand(value, variables)) for key, value in named.items()}
        files = tuple(filter(Path.is_absolute, paths.values()))
        places = tuple(top / expand(name, variables) for name in sorted(obeyed) if name)
        return cls(files, places, _text(paths["core.excludesfile"]), frozenset(filters))

    def switching_off_filters(self) -> dict[str, str]:
        """A filter may be a script in the repository."""
        off = {"clean": "", "process": "", "required": "false"}
        return {f"{name}.{key}": off[key] for name in sorted(self.filters) for key in off}


def _with_submodules(git_dir: Path) -> Iterator[Path]:
    """A submodule's git directory is named by its path, which may have any depth."""
    yield git_dir
    for parent, folders, files in os.walk(git_dir / "modules"):
        if "HEAD" in files:
            yield Path(parent)
            folders[:] = {"modules"}.intersection(folders)


def git_variables(settings: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """Those that add these settings to any that `variables` holds."""
    count = variables.get("GIT_CONFIG_COUNT", "")
    first = int(count) if count.isdecimal() else 0
    added = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for index, (key, value) in enumerate(settings.items(), first):
        added |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return added


def ignore_patterns(paths: Iterable[Path], top: Path) -> str:
    inside = (str(path.relative_to(top)) for path in paths if path.is_relative_to(top))
    return "".join("\n/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", name) for name in inside)


async def _output(command: list[str], variables: Mapping[str, str]) -> str:
    """Nothing if git is missing or stuck: the job's own git will then say so."""
    with suppress(OSError), anyio.move_on_after(_GIT_SECONDS):
        return os.fsdecode((await run_program(command, variables))[1])
    return ""


def _text(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            return os.fsdecode(path.read_bytes())
    return ""
