import subprocess
from pathlib import Path

import pytest

from tests.support.git import git

# The steps are the same on trio, which test_making_and_releasing.py covers.
ON_ASYNCIO = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


def sh(folder, script):
    """Do what an agent would, with git's hooks and filters on."""
    done = subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def traces(repo, root):
    """How many branches, folders and registrations there are."""
    branches = git(repo, "for-each-ref", "refs/heads/oto/").splitlines()
    return len(branches), len(list(root.iterdir())), len(list(repo.glob(".git/worktrees/*")))


def read(folder, name):
    return Path(folder, name).read_text()


def exists(*path):
    return Path(*path).exists()


def files_on(repo, branch):
    return git(repo, "ls-tree", "-r", "--name-only", branch).splitlines()
