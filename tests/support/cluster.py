"""A real Temporal server, and workers as the `agentvera worker` command, all on loopback."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import anyio
from temporalio.client import Client

from agentvera_core import AgentveraError, Job
from agentvera_core.temporal import FleetClient
from agentvera_core.testing import script
from tests.support.git import git, make_repo

ROOT = Path(__file__).parents[2]
TEMPORAL = shutil.which("temporal") or shutil.which(ROOT / ".tools/temporal/bin/temporal")
QUICK_WORKERS = Path(__file__).with_name("quick_workers.py")
PATIENCE = 150


async def until(look, seconds=PATIENCE):
    """What `look` finds, once that is true. It may be asynchronous."""
    with anyio.fail_after(seconds):
        while True:
            found = look()
            if found := (await found if asyncio.iscoroutine(found) else found):
                return found
            await anyio.sleep(0.1)


def job(*steps, task="Scripted job", **fields):
    fields = {"source": "automation", "agent": "scripted", "access": "full", **fields}
    return Job(script(*steps, task=task), **fields)


class Program:
    """One that can be killed and started again. Its output goes to `log`."""

    def __init__(self, folder, command, environment):
        self.folder, self.command, self.log = folder, command, folder / "log"
        self.environment = {
            "PATH": os.environ["PATH"],
            **dict.fromkeys(("HOME", "TMPDIR"), str(folder)),
            **environment,
        }
        self.process = None

    def start(self):
        if self.is_running:
            return
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=self.environment, stdout=log, stderr=log
            )

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def kill(self):
        if self.is_running:
            self.process.kill()
            self.process.wait()


class Relay:
    """The network between one worker and the server. While it is cut, bytes just do not arrive."""

    def __init__(self, port):
        self._port, self._is_whole, self._tasks = port, asyncio.Event(), set()
        self.mend()

    def cut(self):
        self._is_whole.clear()

    def mend(self):
        self._is_whole.set()

    async def open(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1")
        return self._server.sockets[0].getsockname()[1]

    def close(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()

    async def _connect(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        writer.close()

    async def _copy(self, reader, writer):
        try:
            while data := await reader.read(65536):
                await self._is_whole.wait()
                writer.write(data)
        finally:
            writer.close()


class Cluster:
    def __init__(self, root, stack):
        assert TEMPORAL, "Run `make install-temporal`."
        self.root, self._stack, self.workers, self.relays = root, stack, {}, {}
        self.marks, self._zone = Marks(root), zone_at_noon()
        self.origin = make_repo(root / "origin", {"README.md": "A project.\n", "web/page": "\n"})

    async def start_server(self, *, on_disk):
        # Bound and not listening, so that the system gives it to nobody else between two lives.
        reserved = self._stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        self.port = reserved.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        options = ["--headless", "--ip=127.0.0.1", f"--port={self.port}", "--log-level=error"]
        options += ["--db-filename=temporal.db"] * on_disk
        command = [TEMPORAL, "server", "start-dev", *options]
        self.server = self._program("server", command, GOGC="400")  # memory, for less CPU
        await until(self._has_started)
        self.client = await self.connect()
        self.fleet = FleetClient(self.client)
        await self.configure()

    def _has_started(self):
        """It answers before that, and gives up if it is slow or loses a port that it has picked."""
        self.server.start()
        return "Temporal Server:" in self.server.log.read_text()

    async def connect(self):
        return await Client.connect(self.address, identity="client")

    async def add_worker(self, name, *, slots=1, accepts=("full", "push"), tables="", **options):
        """With a clone, a store and a home of its own. It is not started yet."""
        port = self.port
        if options.pop("through_relay", False):
            self.relays[name] = relay = Relay(self.port)
            port = await relay.open()
            self._stack.callback(relay.close)
        command = [sys.executable, "-m", "agentvera_core.command", "worker", "worker.toml"]
        worker = self._program(name, command, TEMPORAL_ADDRESS=f"127.0.0.1:{port}")
        worker.clone = worker.folder / "app"
        git(worker.folder, "clone", "--quiet", self.origin, "app")
        repository = options.pop("repository", "app")
        own = {"name": name, "accepts": list(accepts), **options}
        lines = [
            *("[worker]", *(f"{key} = {json.dumps(value)}" for key, value in own.items())),
            *("[repositories]", f"{repository} = 'app'", "[alerts]", "desktop = false"),
            *("[scheduler]", f"max_running = {slots}", "keep_awake = false", tables),
        ]
        (worker.folder / "worker.toml").write_text("\n".join(lines))
        self.workers[name] = worker
        return worker

    async def start_workers(self, *names, **options):
        """Returns once each has told the queue of its slots."""
        for name in names:
            (self.workers.get(name) or await self.add_worker(name, **options)).start()
        await self._until_joined(names, names)

    async def start_quick_workers(self, *names, machines_each=1):
        for name in names:
            worker = await self.add_worker(name)
            worker.command = [sys.executable, "-P", QUICK_WORKERS, name, str(machines_each)]
            worker.start()
        machines = [f"{name}-{number}" for name in names for number in range(machines_each)]
        await self._until_joined(names, machines)

    async def _until_joined(self, workers, machines):
        async def have_joined():
            for name in workers:
                assert self.workers[name].is_running, self.workers[name].log.read_text()
            with suppress(AgentveraError):
                known = (await self.fleet.status()).machines
                return set(machines) <= {machine.name for machine in known if machine.slots}

        await until(have_joined)

    async def configure(self, scheduler=None, **tables):
        scheduler = {"timezone": self._zone, **(scheduler or {})}
        await self.fleet.configure({"scheduler": scheduler, **tables})

    async def submit(self, *steps, repository="app", push=False, **fields):
        return await self.fleet.submit(job(*steps, **fields), repository=repository, push=push)

    async def status(self):
        """Once a worker answers. After a kill or a cut, a client may give up sooner."""

        async def look():
            with suppress(AgentveraError):
                return await self.fleet.status()

        return await until(look)

    async def until_job(self, job_id, is_so):
        async def look():
            status = await self.fleet.job(job_id)
            return is_so(status) and status

        return await until(look)

    async def until_held(self, job_id, reason):
        return await self.until_job(job_id, lambda it: reason in [wait.reason for wait in it.waits])

    async def local_status(self, name):
        """As the command shows it on that machine."""
        worker = self.workers[name]
        command = [*worker.command[:3], "status", "--json"]
        done = await anyio.run_process(command, cwd=worker.folder, env=worker.environment)
        return json.loads(done.stdout)

    def _program(self, name, command, **environment):
        (folder := self.root / name).mkdir()
        program = Program(folder, command, environment)
        self._stack.callback(program.kill)
        return program


@asynccontextmanager
async def new_cluster(root, *, on_disk=False):
    async with AsyncExitStack() as stack:
        cluster = Cluster(root, stack)
        await cluster.start_server(on_disk=on_disk)
        yield cluster


class Marks:
    """What the agents really did, as their own commands wrote it down."""

    def __init__(self, folder):
        self._folder = folder / "marks"
        self._folder.mkdir()
        self._log = self._folder / "log"
        self._log.touch()

    def step(self, name, *, seconds=0, until_released=False):
        """It holds the name's lock meanwhile, so a second run at once is written down too."""
        note = f"echo {name} $(basename $HOME) >> {self._log}"
        gate = f"until test -e {self._folder}/{name}.go; do sleep 0.2; done"
        work = f"{note}; {gate if until_released else f'sleep {seconds}'}"
        overlap = f"test $? != 99 || echo {name} TWICE >> {self._log}"
        return {"shell": f"flock -n -E 99 {self._folder}/{name} -c '{work}'; {overlap}"}

    def release(self, name):
        (self._folder / f"{name}.go").touch()

    def is_at_work(self, name):
        return subprocess.run(["flock", "-n", self._folder / name, "true"]).returncode != 0

    def read(self):
        """Each step's name and machine, in order."""
        return [tuple(line.split()) for line in self._log.read_text().split("\n")[:-1]]

    def machines_of(self, name):
        return [machine for each, machine in self.read() if each == name]


def zone_at_noon():
    """So that no test meets the end of a day."""
    return f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"
