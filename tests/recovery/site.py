"""A folder in which real hosts live and die, and the evidence that their agents leave in it."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from agentvera_core.testing import script
from tests.support.git import make_repo
from tests.support.keepers import kill_with_keepers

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


class Site:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.repo = make_repo(self.folder / "repo")
        self.store = self.folder / "state" / "fleet.db"
        self.life = 0
        self._hosts = []
        self._zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"  # where midnight is far off
        for name in ("locks", "tmp", "home"):
            (self.folder / name).mkdir()
        for name in ("marks", "accepted", "errors"):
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

    def start(self, *batches, daily_limit=500, helpers=False, under=(), **orders):
        """The next life. Each batch of jobs is submitted once the one before it has settled."""
        self.life += 1
        scheduler = {"daily_limit": daily_limit, "timezone": self._zone}
        settings = {"scheduler": scheduler, "helpers": {"enabled": helpers}}
        orders |= {"batches": batches, "settings": settings}
        (self.folder / "orders.json").write_text(json.dumps(orders))
        for name in ("leave", "report.json"):
            (self.folder / name).unlink(missing_ok=True)
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder / "tmp"),
            "HOST_SITE": str(self.folder),
            "HOST_LIFE": str(self.life),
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
            kill_with_keepers(host.pid)
        elif how == "ctrl-c":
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

    # Evidence

    @property
    def errors(self):
        return (self.folder / "errors").read_text()

    @property
    def accepted(self):
        return (self.folder / "accepted").read_text().split()

    @property
    def marks(self):
        return list(map(json.loads, (self.folder / "marks").read_text().split("\n")[:-1]))

    def processes(self):
        """All that is alive of this site's hosts and of what they started."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("HOST_SITE") == str(self.folder)
            and is_alive(process)
        ]
