"""Real git repositories for tests, whatever the user's own git configuration says."""

import os
import subprocess
from pathlib import Path


def git(folder, *args):
    """Run git in `folder` and return what it printed."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *args], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def commit(folder, files):
    """Write `files`, commit all that has changed, and return the commit's id."""
    write(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=Change")
    return git(folder, "rev-parse", "HEAD")


def make_repo(path, files=None):
    """A repository on `main` with one commit of `files` (a README by default); none for `{}`."""
    path = Path(path)
    path.mkdir(parents=True, exist_ok=True)
    git(path, "init", "--quiet", "--initial-branch=main")
    with (path / ".git" / "config").open("a") as config:
        config.write("[user]\n\tname = Test\n\temail = test@example.invalid\n")
    if files != {}:
        commit(path, files or {"README.md": "A project.\n"})
    return path
