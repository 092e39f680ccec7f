"""The package as users get it, in fresh environments outside the checkout."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.git import git, make_repo
from tests.support.manual import ROOT, blocks

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

REQUIRED = {"agentvera-core", "anyio", "attrs", "cattrs", "typing-extensions"}
THEIRS = {"idna", "sniffio", "pip", "setuptools"}


def run(*command, cwd, check=True, **variables):
    environment = os.environ | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def install(requirement, folder):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run("env/bin/python", "-m", "pip", "install", requirement, cwd=folder)
    (folder / "host.py").write_text(blocks(ROOT / "README.md", "python")[0])


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_readme_host_and_the_command_run(source, wheel, tmp_path):
    url = wheel.as_uri() if source == "wheel" else f"git+file://localhost{ROOT}"
    install(f"agentvera_core[cli] @ {url}", tmp_path)
    repo = make_repo(tmp_path / "repo")
    printed = run("../env/bin/python", "../host.py", cwd=repo, HOME=str(tmp_path)).stdout
    assert printed.startswith("done, checked oto/")
    assert git(repo, "show", f"{printed.split()[-1]}:fix.txt") == "fixed"
    assert "spawn" in run("env/bin/agentvera-agents", "--help", cwd=tmp_path).stdout
    home = {"HOME": str(tmp_path), "DBUS_SESSION_BUS_ADDRESS": f"unix:path={tmp_path}/none"}
    run("env/bin/agentvera", "run", ROOT / "examples/jobs.toml", cwd=tmp_path, **home)
    status = json.loads(run("env/bin/agentvera", "status", "--json", cwd=tmp_path).stdout)
    assert [agent["state"] for agent in status["agents"]] == ["done", "done"]
    run("env/bin/agentvera", "report", cwd=tmp_path)
    assert "Look for a typo" in (tmp_path / "night.html").read_text()
    (package,) = tmp_path.glob("env/lib/*/site-packages/agentvera_core")
    assert (package / "py.typed").exists()
    assert os.access(package / "server/bin/agentvera-agents", os.X_OK)


def test_no_extra_brings_four_dependencies_and_serves_a_host_with_its_own_runner(wheel, tmp_path):
    install(wheel, tmp_path)
    listing = run("env/bin/python", "-m", "pip", "list", "--format=json", cwd=tmp_path).stdout
    assert {each["name"].replace("_", "-") for each in json.loads(listing)} - THEIRS == REQUIRED
    for example in ("custom_port.py", "sync_engine.py", "policies_alone.py"):
        run("env/bin/python", ROOT / "examples" / example, cwd=tmp_path)
    ports = "DesktopNotifier, GitWorkspace, SqliteStore, TelegramNotifier"
    run("env/bin/python", "-c", f"from agentvera_core.adapters import {ports}", cwd=tmp_path)
    assert (
        'pip install ".[agents]"'
        in run("env/bin/python", "host.py", cwd=tmp_path, check=False).stderr
    )
    refused = run("env/bin/agentvera", "status", cwd=tmp_path, check=False)
    assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)
    assert 'pip install ".[cli]"' in refused.stderr
