"""A folder in which real hosts live and die, and the evidence that their agents leave in it."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio
import psutil

from agentvera_core import Orchestrator, Settings
from agentvera_core.adapters import SqliteStore
from agentvera_core.errors import StoreError
from agentvera_core.testing import FakeProcesses, script
from tests.support.git import git, make_repo
from tests.support.keepers import kill_with_keepers
from tests.support.zones import zone_of_noon

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 120
_CHORE = Path(__file__).with_name("chore.py")


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)
    return value


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def is_stopped(host):
    return psutil.Process(host.pid).status() == psutil.STATUS_STOPPED


class Site:
    def __init__(self, folder, store_in_repo=False):
        self.folder = Path(folder)
        self.repo = make_repo(self.folder / "repo")
        self.store = (self.repo if store_in_repo else self.folder / "state") / "fleet.db"
        self.second_hosts = []  # for each, whether it was let in
        self.check_steps_met = []  # at which hosts have died
        self.deletions = 0
        self.life = 0
        self._hosts = []
        self._zone = zone_of_noon()
        for name in ("locks", "tmp", "home"):
            (self.folder / name).mkdir()
        for name in ("marks", "set-ups", "checks", "accepted", "errors"):
            (self.folder / name).touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self._hosts:
            with host:
                host.kill()
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        shutil.rmtree(self.folder / "locks")

    # Jobs

    def chore(self, name, step, seconds=0):
        words = sys.executable, "-IS", _CHORE, self.folder, name, step, seconds
        return shlex.join(map(str, words))

    def job(self, name, *steps, **fields):
        """A scripted job, which can be resumed. A number among `steps` is a chore that long."""
        usual = {"source": "automation", "agent": "scripted", "access": "full", "key": name}
        return {"prompt": self.script(name, *steps), "cwd": str(self.repo), **usual, **fields}

    def command_job(self, name, *seconds, **fields):
        """A plain command, which cannot be resumed."""
        line = "; ".join(self.chore(name, *chore) for chore in enumerate(seconds))
        return self.job(name, agent="command", prompt=line, **fields)

    def script(self, name, *steps):
        played, chores = [], 0
        for step in steps:
            is_chore = not isinstance(step, dict)
            played.append({"shell": self.chore(name, chores, step)} if is_chore else step)
            chores += is_chore
        return script(*played, task=name)

    # Hosts

    def start(self, *batches, daily_limit=500, helpers=False, under=(), clean="", **orders):
        """The next life. Each batch of jobs is submitted once the one before it has settled.

        With `clean`, each chore runs `git clean` with those options.
        """
        self.life += 1
        scheduler = {"daily_limit": daily_limit, "timezone": self._zone}
        settings = {"scheduler": scheduler, "helpers": {"enabled": helpers}}
        settings["hand_in"] = {"check_attempts": 20}  # each kill may cost an agent one attempt
        orders |= {"batches": batches, "settings": settings, "store": str(self.store)}
        (self.folder / "orders.json").write_text(json.dumps(orders))
        for name in ("begun", "leave", "open", "report.json"):
            (self.folder / name).unlink(missing_ok=True)
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder / "tmp"),
            "HOST_SITE": str(self.folder),
            "HOST_LIFE": str(self.life),
            "HOST_CLEAN": clean,
        }
        with (self.folder / "errors").open("a") as errors:
            host = subprocess.Popen(
                [*under, sys.executable, "-m", "tests.recovery.host", self.folder],
                cwd=ROOT,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
            )
        self._hosts.append(host)
        return host

    def end(self, host, how="kill"):
        """End a host by "kill", "kill with its keepers", "ctrl-c" or "exit". False if it had
        finished already."""
        if how == "kill":
            host.kill()
        elif how == "kill with its keepers":
            with suppress(psutil.NoSuchProcess):
                kill_with_keepers(host.pid)
            host.kill()
        elif how == "ctrl-c":
            # While it starts up, Python itself may turn Ctrl-C into another error.
            until(lambda: (self.folder / "begun").exists() or host.poll() is not None)
            host.send_signal(signal.SIGINT)
        else:
            (self.folder / "leave").touch()
        code = self.wait(host)
        assert code in (0, -signal.SIGKILL, -signal.SIGINT), self.errors
        return code != 0 or how == "exit"

    def wait(self, host):
        host.communicate(timeout=PATIENCE_SECONDS)
        return host.returncode

    def run(self, *batches, **orders):
        """A whole life, and its last status."""
        assert self.wait(self.start(*batches, **orders)) == 0, self.errors
        return json.loads((self.folder / "report.json").read_text())

    @contextmanager
    def frozen(self, host):
        """Hold the host still, and say whether it has the store open."""
        host.send_signal(signal.SIGSTOP)
        try:
            until(lambda: host.poll() is not None or is_stopped(host))
            yield host.poll() is None and (self.folder / "open").exists()
        finally:
            host.send_signal(signal.SIGCONT)

    def try_a_second_host(self):
        async def open_it():
            async with Orchestrator(Settings(), process=FakeProcesses(), store=store, paused=True):
                pass

        store = SqliteStore(self.store)
        try:
            anyio.run(open_it)
        except StoreError as error:
            self.second_hosts.append("another orchestrator has it open" not in str(error))
        else:
            self.second_hosts.append(True)

    def delete_the_store(self, host):
        """As an agent's `git clean -fdx` does. Return once the host has written it again."""
        files = [Path(f"{self.store}{suffix}") for suffix in ("", "-lock", "-wal")]
        with self.frozen(host) as has_it_open:
            if not has_it_open:
                return
            git(self.repo, "clean", "-fdx", "--exclude=*.txt")
            assert not any(map(Path.exists, files))
            self.deletions += 1
            if sys.platform == "linux":  # elsewhere the lock goes with its files
                self.try_a_second_host()
        until(lambda: all(map(Path.exists, files)) or host.poll() is not None)

    # Evidence

    @property
    def errors(self):
        return (self.folder / "errors").read_text()

    @property
    def accepted(self):
        return (self.folder / "accepted").read_text().split()

    @property
    def marks(self):
        return self._log("marks")

    @property
    def set_ups(self):
        return self._log("set-ups")

    @property
    def checks(self):
        """One entry as each begins, with `passed` None, and one as it ends."""
        return self._log("checks")

    def _log(self, name):
        return list(map(json.loads, (self.folder / name).read_text().split("\n")[:-1]))

    def processes(self):
        """All that is alive of this site's hosts and of what they started."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("HOST_SITE") == str(self.folder)
            and is_alive(process)
        ]
