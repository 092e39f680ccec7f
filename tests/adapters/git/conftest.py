import os
import shutil

import pytest

from agentvera_core.adapters import GitWorkspace
from tests.support.git import make_repo, write

FILES = {"a.py": "one", "src/b.py": "two", ".gitignore": ".env\n"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    return tmp_path / "home"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "worktrees").mkdir()
    return tmp_path / "worktrees"


@pytest.fixture
def workspace(root):
    return GitWorkspace(root)


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", FILES)


@pytest.fixture
def new_tree(workspace, repo):
    return lambda **options: workspace.create_worktree(str(repo), "fix", **options)


@pytest.fixture
async def tree(new_tree):
    return await new_tree()


@pytest.fixture
def wrap_git(tmp_path, monkeypatch):
    """Put a shell script in git's place on the PATH. In it, `$REAL` is the real one."""

    def install(script):
        write(tmp_path, {"bin/git": f"#!/bin/sh\nREAL={shutil.which('git')}\n{script}"})
        (tmp_path / "bin" / "git").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    return install
