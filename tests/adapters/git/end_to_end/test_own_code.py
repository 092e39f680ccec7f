"""A worktree's commands import its own code, whatever the main checkout has installed."""

import os
import subprocess
import venv

import pytest

from tests.support.git import commit, write

pytestmark = pytest.mark.anyio

IMPORT = "-c 'import app; print(app.WHOSE)' > saw"
# What setuptools installs for a project with no src folder, in short.
FINDER = """
import sys
from importlib.util import spec_from_file_location
MAPPING = {"app": %r}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""


@pytest.fixture
def install(repo):
    commit(repo, {"src/app/__init__.py": "WHOSE = 'checkout'\n", ".gitignore": ".venv/\n"})

    def editable(environment, how="a path"):
        venv.create(environment, symlinks=True)
        (packages,) = environment.glob("lib/*/site-packages")
        write(packages, {"app.pth": f"{repo}/src\n"})
        if how == "a finder":
            finder = FINDER % str(repo / "src/app")
            write(packages, {"app.pth": "import __editable___app", "__editable___app.py": finder})
        return environment / "bin/python"

    return editable


def edit_and_import(python):
    return f"echo \"WHOSE = 'worktree'\" > src/app/__init__.py; {python} {IMPORT}"


@pytest.mark.parametrize("how", ["a path", "a finder"])
@pytest.mark.parametrize("place", ["repo/.venv", "elsewhere"])
async def test_an_editable_install_gives_the_worktrees_code(host, install, tmp_path, place, how):
    python = install(tmp_path / place, how)
    async with host.open():
        result = await host.run(edit_and_import(python), worktree=True)
    assert host.show(result, "saw") == "worktree"


async def test_it_does_so_where_the_sandbox_hides_the_checkout(host, install, tmp_path):
    try:
        subprocess.run(["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"], check=True)  # noqa: ASYNC221
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("bubblewrap does not work here")
    python = install(tmp_path / "elsewhere")
    fields = {"access": "workspace", "network": True, "readable": tmp_path / "elsewhere"}
    async with host.open():
        result = await host.run(edit_and_import(python), worktree=True, **fields)
    assert host.show(result, "saw") == "worktree"


async def test_the_checkouts_active_environment_is_not_passed_on(host, install, repo, monkeypatch):
    """A set-up would install the worktree into it."""
    monkeypatch.setenv("PATH", f"{install(repo / '.venv').parent}:{os.environ['PATH']}")
    monkeypatch.setenv("VIRTUAL_ENV", str(repo / ".venv"))
    async with host.open():
        setup = "echo $VIRTUAL_ENV $PATH > made"
        result = await host.run("cp made saw; echo $PATH >> saw", worktree=True, setup=setup)
    assert "/bin" in host.show(result, "saw")
    assert str(repo) not in host.show(result, "saw")


async def test_the_users_own_sitecustomize_still_runs(host, install, tmp_path, monkeypatch):
    write(tmp_path, {"mine/sitecustomize.py": "print('mine')"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "mine"))
    python = install(tmp_path / "elsewhere")
    async with host.open():
        result = await host.run(edit_and_import(python), worktree=True)
    assert host.show(result, "saw").split() == ["mine", "worktree"]
