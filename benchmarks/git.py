"""The file-change probe and worktrees, in real repositories."""

import os
import subprocess
import time
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from agentvera_core.adapters import GitWorkspace

from .harness import Bench, Figures, Row, Watch, benchmark, require, tenfold


def git(folder: Path, *words: str, stdin: str = "") -> str:
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *words], cwd=folder, env=env, input=stdin, text=True)


def repository(bench: Bench, files: int) -> Path:
    """One commit of small files, 100 to a folder."""
    folder = Path(mkdtemp(dir=bench.folder))
    commit = "commit refs/heads/main\ncommitter Bench <bench@example.org> 0 +0000\ndata 0\n"
    entries = (
        f"M 644 inline part{n // 100}/file{n}.py\ndata 15\nvalue = {n:06}\n"
        for n in range(bench.size(files))
    )
    git(folder, "init", "-q", "-b", "main")
    git(folder, "fast-import", "--quiet", stdin=commit + "".join(entries))
    git(folder, "reset", "-q", "--hard")
    if not bench.tiny:
        time.sleep(1.1)  # git rereads every file that is as new as its index
    require(not git(folder, "status", "--porcelain"), "a clean checkout")
    return folder


@benchmark(
    "ms",
    tenfold("The probe, 100,000 files", "10,000 files"),
    Row("The probe, 100,000 files", "git status"),
)
def probe(bench: Bench) -> Figures:
    """Wall time for a fingerprint after one file has changed, with the file system's cache warm."""
    workspace, seen = GitWorkspace(bench.folder / "worktrees"), set()
    large, small = repository(bench, 100_000), repository(bench, 10_000)

    async def look(folder: Path) -> float:
        (folder / "part0/file0.py").write_text(f"edit = {len(seen)}\n")
        with Watch() as watch:
            fingerprint = await workspace.fingerprint(str(folder))
        require(fingerprint not in seen, "a new fingerprint")
        seen.add(fingerprint)
        return watch.wall

    def bare() -> float:
        with Watch() as watch:
            git(large, "status", "--porcelain")
        return watch.wall

    cases = {
        "The probe, 100,000 files": partial(look, large),
        "10,000 files": partial(look, small),
        "git status": bare,
    }
    return bench.compare(cases, rounds=7)


@benchmark(
    "ms",
    tenfold("A worktree, 10,000 files", "1,000 files"),
    Row("A worktree, 10,000 files", "git worktree add and remove"),
)
def worktree(bench: Bench) -> Figures:
    """Wall time to make a worktree and release it unchanged."""
    large, small = repository(bench, 10_000), repository(bench, 1000)

    async def make_and_release(folder: Path) -> float:
        workspace = GitWorkspace(bench.folder / "worktrees")
        with Watch() as watch:
            made = await workspace.create_worktree(str(folder), "benchmark")
            was_filled = Path(made.path, "part0/file0.py").exists()  # noqa: ASYNC240
            released = await workspace.release(made)
        require(was_filled and released.removed, "a worktree made, then removed")
        return watch.wall

    def bare() -> float:
        path = str(bench.folder / "bare")
        with Watch() as watch:
            git(large, "worktree", "add", "-q", "--detach", path)
            git(large, "worktree", "remove", path)
        return watch.wall

    cases = {
        "A worktree, 10,000 files": partial(make_and_release, large),
        "1,000 files": partial(make_and_release, small),
        "git worktree add and remove": bare,
    }
    return bench.compare(cases, rounds=3)
