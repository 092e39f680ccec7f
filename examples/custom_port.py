"""A process port of your own, with the contract checks that prove it. It needs no extra.

`Programs` runs any program that reads one prompt from standard input and exits. It is for Linux
and macOS, and for programs whose children stay in their process group.
"""

import fcntl
import os
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO

import anyio
from anyio.abc import Process
from anyio.streams.text import TextReceiveStream

from agentvera_core import Access, Job, JobError, Orchestrator, Settings, Tier
from agentvera_core.effects import Start
from agentvera_core.errors import AgentError
from agentvera_core.events import Abilities, Event, Exited, Said, Started, TurnEnded
from agentvera_core.helpers import HelperTools
from agentvera_core.ports import ProcessPort
from agentvera_core.testing import check_process

# The supervisor skips the steps that a program cannot take, and a restart never reruns it.
ABILITIES = Abilities(
    message=False,
    interrupt=False,
    switch_model=False,
    resume=False,
    tool_calls=False,
    restrict=False,
    sandbox=False,
)


class Program:
    def __init__(self, process: Process) -> None:
        self._process = process

    async def events(self) -> AsyncIterator[Event]:
        yield Started(abilities=ABILITIES)
        assert self._process.stdout
        output = ""
        async for text in TextReceiveStream(self._process.stdout, errors="replace"):
            output = (output + text)[-10_000:]
            yield Said(text)
        if (code := await self._process.wait()) == 0:
            yield TurnEnded(text=output.strip())
        yield Exited(code, output if code else "")

    async def send(self, text: str) -> None:
        assert self._process.stdin
        with suppress(anyio.BrokenResourceError, ConnectionError):  # its exit will say why
            await self._process.stdin.send(text.encode(errors="replace"))
            await self._process.stdin.aclose()

    async def interrupt(self) -> None:
        raise AgentError("A plain program cannot be interrupted.")

    async def switch_model(self, tier: Tier, model: str | None) -> None:
        raise AgentError("A plain program has no model to switch.")

    async def answer(self, request: str, allow: bool) -> None:
        """It never asks."""


class Programs(ProcessPort):
    """Each run has a file in `runs` that names its process group, and its processes inherit a
    lock on that file. So any later host can tell whether that number is still the run's."""

    def __init__(self, command: Sequence[str], runs: Path) -> None:
        self._command = command
        self._runs = runs

    async def check(self, job: Job) -> Abilities:
        if job.access is not Access.FULL:
            raise JobError('A plain program cannot be confined. Give the job access="full".')
        return ABILITIES

    @asynccontextmanager
    async def launch(self, start: Start, tools: HelperTools | None) -> AsyncIterator[Program]:
        process = await self._spawn(start)
        try:
            yield Program(process)
        finally:
            with anyio.move_on_after(10, shield=True):
                await self.reap(start.run_id)
                await process.aclose()

    async def _spawn(self, start: Start) -> Process:
        with (self._runs / start.run_id).open("x") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            process = await anyio.open_process(
                self._command,
                cwd=start.folder,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                pass_fds=[file.fileno()],
            )
            file.write(str(process.pid))
        return process

    async def reap(self, run_id: str) -> None:
        path = self._runs / run_id
        with suppress(FileNotFoundError), path.open() as file:
            if is_locked(file) and (group := file.read()):
                with suppress(ProcessLookupError):
                    os.killpg(int(group), signal.SIGKILL)
            while is_locked(file):  # noqa: ASYNC110
                await anyio.sleep(0.01)
            path.unlink()


def is_locked(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


async def main(folder: Path) -> None:
    # The program here is a shell, so a prompt is a command.
    job = Job("echo Hello", source="automation", agent="sh", cwd=folder, access="full")
    passed = await check_process(lambda: Programs(["sh"], folder), job, shell=lambda line: line)
    print(*(f"ok  {name}" for name in passed), sep="\n")

    async with Orchestrator(Settings(), process=Programs(["sh"], folder)) as fleet:
        result = await fleet.wait(await fleet.submit(job))
    print(f"{result.state}: {result.text}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        anyio.run(main, Path(scratch))
