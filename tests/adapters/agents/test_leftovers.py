"""A killed run's placeholders and temporary folders go, and nothing else does."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from agentvera_core.adapters.agents.placeholders import PLACEHOLDER_NAMES, clearing_placeholders
from agentvera_core.adapters.agents.tree import marked, new_mark
from agentvera_core.adapters.temporary import temporary_folder
from agentvera_core.events import Worktree
from tests.adapters.agents.support import local_agents
from tests.recovery.namespaces import OWN_MOUNTS, skip_without

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("temporary")]

HOST = """
import anyio, os, sys
from agentvera_core.adapters.agents.placeholders import clearing_placeholders
from agentvera_core.adapters.temporary import temporary_folder

async def main(run_id, folder):
    async with temporary_folder() as scratch:
        (scratch / "cache/module").mkdir(parents=True)
        (scratch / "cache/link").symlink_to(folder)
        (scratch / "cache").chmod(0o500)
        with clearing_placeholders(run_id, folder, None):
            print(flush=True)
            input()

anyio.run(main, *sys.argv[1:])
"""


@pytest.fixture
def run_id(tmp_path):
    """Reaping ends every process of that run on the machine, so no other test may have its id."""
    return str(tmp_path)


@contextmanager
def killed_on_leaving(command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, **options) as process:
        assert process.stdout.readline()
        yield
        process.kill()


def crashing_host(run_id, folder):
    return killed_on_leaving([sys.executable, "-c", HOST, run_id, folder])


def place(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
        (folder / name).chmod(0o444)


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


async def test_reap_removes_placeholders_and_none_of_the_users_files(
    agents, folder, temporary, run_id
):
    place(folder, ".profile")
    mode = folder.stat().st_mode
    with crashing_host(run_id, folder):
        place(folder, ".git/config.lock", ".bashrc", ".claude/agents", ".keep")
        (folder / ".zshrc").touch()
        (folder / ".gitmodules").write_text("mine")
        (folder / ".gitmodules").chmod(0o444)
    await agents.reap(run_id)
    assert files(folder) == {".profile", ".keep", ".zshrc", ".gitmodules"}
    assert (list(temporary.iterdir()), folder.stat().st_mode) == ([], mode)


async def test_opening_clears_up_after_a_dead_host_and_not_a_live_one(
    tmp_path, folder, temporary, run_id
):
    with crashing_host(run_id, folder):
        place(folder, ".bashrc")
        in_use = set(temporary.iterdir())
        async with local_agents(tmp_path):
            assert (files(folder), set(temporary.iterdir())) == ({".bashrc"}, in_use)
    async with local_agents(tmp_path):
        assert (files(folder), set(temporary.iterdir())) == (set(), set())


async def test_they_stay_while_a_dead_hosts_agent_lives(tmp_path, folder, run_id):
    with crashing_host(run_id, folder):
        place(folder, ".bashrc")
    with killed_on_leaving(["sh", "-c", "echo; read _"], env=marked(new_mark(run_id))):
        async with local_agents(tmp_path) as agents:
            assert files(folder) == {".bashrc"}
            await agents.reap(run_id)
    assert files(folder) == set()


async def test_the_last_run_in_a_folder_clears_it(agents, folder, tmp_path, run_id):
    with crashing_host(run_id, folder):
        place(folder, ".bashrc")
    (link := tmp_path / "link").symlink_to(folder)
    with clearing_placeholders("second", str(link), None):
        await agents.reap(run_id)
        assert files(folder) == {".bashrc"}
    assert files(folder) == set()


def test_worktrees_share_only_the_lock(folder):
    def run_in(name):
        tree = Worktree(str(folder / name), str(folder / name), name, "abc", str(folder / ".git"))
        return clearing_placeholders(name, tree.folder, tree)

    with run_in("one"):
        with run_in("two"):
            place(folder, ".git/config.lock", "one/.bashrc", "two/.bashrc")
        assert files(folder) == {".git/config.lock", "one/.bashrc"}
    assert files(folder) == set()


async def test_one_that_the_users_own_sandbox_has_mounted_stays_until_it_is_free(
    agents, tmp_path, run_id
):
    skip_without(*OWN_MOUNTS)
    (folder := tmp_path / "my project").mkdir()
    with crashing_host(run_id, folder):
        place(folder, ".bashrc", ".zshrc")
    session = [*OWN_MOUNTS, "sh", "-c", "mount --bind /dev/null .bashrc && echo && read _"]
    with killed_on_leaving(session, cwd=folder):
        await agents.reap(run_id)
        assert files(folder) == {".bashrc"}
    await agents.reap(f"{run_id}-another")
    assert files(folder) == set()


def test_the_next_run_clears_those_whose_note_went_with_a_reboot(folder, temporary, run_id):
    with crashing_host(run_id, folder):
        place(folder, ".git/config.lock", *PLACEHOLDER_NAMES)
    for noted in temporary.glob("agentvera-placeholders-*"):
        shutil.rmtree(noted)
    with clearing_placeholders("resumed", str(folder), None):
        pass
    assert files(folder) == set()


async def test_a_temporary_folder_is_private_and_goes_on_leaving(temporary):
    async with temporary_folder() as scratch:
        assert (scratch.parent, scratch.stat().st_mode & 0o777) == (temporary, 0o700)
        (scratch / "file").touch()
    assert not scratch.exists()
