"""Makes an editable install of a checkout import the code of the job's worktree.

This folder leads PYTHONPATH in a worktree, so every Python there runs this file as it starts. It
changes only an interpreter that has such an install. It must stay quick, and run on old Pythons.

AGENTVERA_WORKTREE_OF has the worktree on its first line, and a checkout on each further one.
"""

# ruff: noqa: PTH110, PTH117, PTH118, PTH120, PTH123, PTH208 - pathlib is slow to import
import os
import sys
from contextlib import suppress


def _is_inside(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder + "/")


def _in_worktree(path: str, checkout: str, worktree: str) -> str:
    """The same place in the worktree, if it is one of the project's own. Else the path itself."""
    real, prefix = os.path.realpath(path), os.path.realpath(sys.prefix)
    is_installed = _is_inside(prefix, checkout) and _is_inside(real, prefix)
    if not os.path.isabs(path) or not _is_inside(real, checkout) or is_installed:
        return path
    moved = worktree + real[len(checkout) :]
    return moved if os.path.exists(moved) or os.path.exists(moved + ".py") else path


def _lines_of_pth_files() -> "list[str]":
    """Python has left out those that name a folder which the sandbox hides."""
    lines = []
    for folder in (entry for entry in sys.path if entry.endswith("-packages")):
        with suppress(OSError):
            for name in sorted(name for name in os.listdir(folder) if name.endswith(".pth")):
                with open(os.path.join(folder, name), "rb") as file:
                    lines += os.fsdecode(file.read()).splitlines()
    return [line for line in lines if os.path.isabs(line)]


def _redirect(checkout: str, worktree: str) -> None:
    sys.path[:] = [_in_worktree(entry, checkout, worktree) for entry in sys.path]
    for line in _lines_of_pth_files():
        moved = _in_worktree(line, checkout, worktree)
        if moved != line and moved not in sys.path:
            sys.path.append(moved)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools maps some packages one by one
            mapping = getattr(module, "MAPPING", {})
            for package, path in mapping.items():
                mapping[package] = _in_worktree(path, checkout, worktree)


def _run_the_file_that_this_one_hides() -> None:
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    _worktree, *_checkouts = os.environ.get("AGENTVERA_WORKTREE_OF", "").split("\n")
    for _checkout in _checkouts:
        _redirect(_checkout, _worktree)
    _run_the_file_that_this_one_hides()
