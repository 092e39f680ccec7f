"""A folder with a jobs file, and the command: in this process, or as a host in one of its own."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress

from agentvera_core.command import main
from agentvera_core.control import Host, NoHost
from agentvera_core.testing import script

COMMAND = [sys.executable, "-m", "agentvera_core.command"]
DEFAULTS = '[defaults]\nagent = "scripted"\naccess = "full"\nshared_folder = true\n'
BLOCKED = script({"say": "BLOCKED: no password"}, task="Log in")
PATIENCE = 120
# What a job's command finds at the socket and key of the test's own host, and at its jobs file.
TRY_THE_HOST = """
import socket, sys
def attempt(name, action):
    try:
        action()
        print(sys.argv[1], name, file=open("log", "a"))
    except OSError:
        pass
attempt("ran", lambda: None)
attempt("connected", lambda: socket.socket(socket.AF_UNIX).connect(sys.argv[2]))
attempt("read-key", lambda: open(sys.argv[3]).read())
attempt("changed-jobs", lambda: open("jobs.toml", "a").close())
"""


def logs(word, *then):
    """A prompt whose every run leaves a line in the file `log`."""
    return script({"shell": f"echo {word} >> log"}, *then, task=f"Log {word}")


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def jobs_text(*jobs, top=""):
    lines = [
        line
        for job in jobs
        for line in ("[[job]]", *(f"{key} = {toml(value)}" for key, value in job.items()))
    ]
    return "\n".join([top, *lines, ""])


def assert_in_order(text, *patterns):
    assert re.search(".*".join(patterns), text, re.DOTALL), text


def until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never came about."
        time.sleep(0.05)
    return found


class Desk:
    def __init__(self, folder, capfd):
        self.folder, self.hosts, self._capfd = folder, [], capfd

    def write(self, *jobs, top=""):
        text = jobs_text(*jobs, top=f"{top}\n{DEFAULTS}")
        (self.folder / "jobs.toml").write_text(text, encoding="utf-8")

    def __call__(self, *words, code=0):
        """What the command prints, on both streams."""
        self._capfd.readouterr()
        try:
            ended = main(list(map(str, words)))
        except SystemExit as refusal:
            ended = refusal.code
        self.out, self.err = self._capfd.readouterr()
        assert ended == code, self.out + self.err
        return self.out + self.err

    def run(self, *options, code=0):
        return self("run", "jobs.toml", *options, code=code)

    def json(self, *words, code=0):
        self(*words, "--json", code=code)
        return json.loads(self.out)

    def states(self):
        return [agent["state"] for agent in self.json("status")["agents"]]

    @property
    def log(self):
        path = self.folder / "log"
        return sorted(path.read_text().split()) if path.exists() else []

    def start(self, *options, **popen):
        """A host in another terminal, whose screen is `printed`."""
        with (self.folder / "printed").open("wb") as screen:
            popen = {"stdout": screen, "stderr": screen, "stdin": subprocess.DEVNULL} | popen
            self.hosts.append(subprocess.Popen([*COMMAND, "run", "jobs.toml", *options], **popen))
        return self.hosts[-1]

    @property
    def printed(self):
        return (self.folder / "printed").read_text()

    def agent_once(self, agent_id, test, store="night.db"):
        def look():
            assert self.hosts[-1].poll() is None, self.printed
            with suppress(NoHost):
                return next(
                    (a for a in Host(store).status().walk() if a.id == agent_id and test(a)), None
                )

        return until(look)
