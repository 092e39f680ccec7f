"""The host's side of a keeper: starting a command under one, and ending it."""

import codecs
import marshal
import math
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import TypeVar

import anyio
import psutil
from anyio.abc import Process

from ...errors import AgentError
from ...ports import CommandResult
from ...text import MAX_OUTPUT_CHARS
from ..programs import start_process
from . import keeper, tree
from .pipes import new_pipe, read_while

# Isolated and without site-packages: nothing in the job's folder or environment can change it.
# The real interpreter, since the link to it may lie in that folder.
KEEPER_COMMAND = (os.path.realpath(sys.executable), "-I", "-S", keeper.__file__)
_PYTHON_NEEDS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_DRAIN_SECONDS = 2.0

_End = TypeVar("_End", socket.socket, FileIO)


async def run_kept(
    command: Sequence[str],
    folder: str,
    env: Mapping[str, str],
    mark: str,
    seconds: float = math.inf,
    until: Callable[[], Awaitable[object]] = anyio.sleep_forever,
) -> CommandResult:
    """Run a command with no input, for `seconds` at most. On return or cancellation, all that it
    started is gone. `AgentError` if it cannot be started. It is killed if `until` returns."""
    output, decoder = "", codecs.getincrementaldecoder("utf-8")(errors="replace")

    def take(data: bytes) -> bool:
        nonlocal output
        output = (output + decoder.decode(data))[-MAX_OUTPUT_CHARS:]
        return True

    async def kill_when_due(run: KeptRun) -> None:
        await until()
        run.kill()

    async with (
        kept("The command", command, folder, env, mark, talks=False) as run,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(read_while, run.stdout, take)
        with anyio.move_on_after(seconds) as limit:
            async with anyio.create_task_group() as watching:
                watching.start_soon(kill_when_due, run)
                await run.process.wait()
                watching.cancel_scope.cancel()
        await run.end()
        # A process that is not the run's may have been handed the pipe.
        tasks.cancel_scope.deadline = anyio.current_time() + _DRAIN_SECONDS
    return CommandResult(None if limit.cancelled_caught else run.code or 0, output)


@asynccontextmanager
async def kept(
    name: str,
    command: Sequence[str],
    folder: str | None,
    env: Mapping[str, str],
    mark: str,
    *,
    talks: bool = True,
    is_prefix: bool = False,
) -> AsyncIterator["KeptRun"]:
    """Start the command. On leaving, it and all that it started are gone.

    - `name`: what to call it in the `AgentError`, if it cannot be started.
    - `talks`: it has three pipes. Otherwise it has no input, and one pipe for all its output.
    - `is_prefix`: it leads to another machine; see `Keeper`.
    """
    options = {
        "host": os.getpid(),
        "grace": tree.GRACE_SECONDS,
        "mark": mark,
        "is_prefix": is_prefix,
        "import_path": [str(path) for path in sys.path if Path(path).is_absolute()],
    }
    # Not as its own environment, which Python would both obey and add to.
    variables = {str(key): str(value) for key, value in {**env, **tree.marked(mark)}.items()}
    orders = marshal.dumps(([str(word) for word in command], variables, options))
    try:
        run = await _start_keeper(folder, mark, talks=talks)
    except (OSError, ValueError) as error:
        raise AgentError(f"{name} could not be started: {error}") from error
    try:
        if problem := await run.begin(orders):
            raise AgentError(f"{name} could not be started: {problem}")
        yield run
    finally:
        await run.close()


async def _start_keeper(folder: str | None, mark: str, *, talks: bool) -> "KeptRun":
    needs = {name: os.environ[name] for name in _PYTHON_NEEDS if name in os.environ}
    with ExitStack() as ours, ExitStack() as theirs:

        def share(ends: tuple[_End, _End]) -> tuple[_End, _End]:
            return ours.enter_context(ends[0]), theirs.enter_context(ends[1])

        channel, its_channel = share(socket.socketpair())
        stdout, its_stdout = share(new_pipe())
        stderr, its_stderr = share(new_pipe())
        process = await start_process(
            [*KEEPER_COMMAND, str(its_channel.fileno())],
            cwd=folder,
            env=needs | tree.keeper_variables(mark),
            stdin=subprocess.PIPE if talks else subprocess.DEVNULL,
            stdout=its_stdout,
            stderr=its_stderr if talks else its_stdout,
            pass_fds=[its_channel.fileno()],
            # So the terminal's Ctrl-C, or a kill of the host's group, reaches the host alone.
            start_new_session=True,
        )
        ours.pop_all()  # the run closes them
    return KeptRun(process, channel, stdout, stderr, mark)


class KeptRun:
    """`process` is the keeper. Its pipes are the command's, and it exits when the run is over."""

    def __init__(
        self, process: Process, channel: socket.socket, stdout: FileIO, stderr: FileIO, mark: str
    ) -> None:
        self.process, self.stdout, self.stderr = process, stdout, stderr
        self._channel = channel
        self._mark = mark
        self._received = b""
        self._is_silent = False  # the keeper will report no more
        self._has_ended = False
        channel.setblocking(False)

    @property
    def code(self) -> int | None:
        """The command's exit code, negative for a signal. None while it runs."""
        if code := self._reported("exited"):
            return int(code)
        return None if self.process.returncode is None else -signal.SIGKILL

    async def begin(self, orders: bytes) -> str | None:
        """Why the command could not be started, if it could not."""
        with suppress(ConnectionError):
            while orders:
                await anyio.wait_writable(self._channel)
                orders = orders[self._channel.send(orders) :]
        while b"\n" not in self._received and not self._is_silent:
            await anyio.wait_readable(self._channel)
            self._receive()
        if self._reported("started"):
            return None
        return self._reported("failed") or f"its keeper, run by {sys.executable}, died."

    def group(self) -> set[int]:
        """The living members of the command's own process group."""
        members, leaders = set(), self._sessions()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                in_group = os.getpgid(pid) in leaders
                if in_group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    members.add(pid)
        return members

    async def end(self) -> None:
        """Return when all of the run is gone, even when cancelled."""
        if self._has_ended:
            return
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)  # unlike closing, this holds after a fork
        try:
            with anyio.move_on_after(tree.GRACE_SECONDS + keeper.KILL_SECONDS + 1, shield=True):
                await self.process.wait()
        except BaseException:  # asyncio's own cancellation can go through a shield
            self._end_at_once()
            raise
        if self._reported("gone") is None:
            await tree.end_tree(self._mark, *self._sessions())
        self._has_ended = True

    async def close(self) -> None:
        try:
            await self.end()
        finally:
            self._receive()
            self._is_silent = True
            for end in (self._channel, self.stdout, self.stderr):
                end.close()
            with anyio.move_on_after(_DRAIN_SECONDS, shield=True):
                await self.process.aclose()

    def kill(self) -> None:
        """Have the keeper end the run, with no time to finish."""
        if self.process.returncode is None:
            keeper.send_signal([self.process.pid], keeper.HURRY_SIGNAL)

    def _end_at_once(self) -> None:
        self.kill()
        self._channel.settimeout(keeper.KILL_SECONDS)
        if self._reported("gone") is None:
            tree.end_tree_blocking(self._mark, 0, *self._sessions())
        self._has_ended = True

    def _sessions(self) -> list[int]:
        return [int(pid)] if (pid := self._reported("started")) else []

    def _reported(self, word: str) -> str | None:
        """What the keeper has said after this word, or None."""
        self._receive()
        *lines, _ = self._received.decode(errors="replace").split("\n")
        return {first: rest for first, _, rest in (line.partition(" ") for line in lines)}.get(word)

    def _receive(self) -> None:
        while not self._is_silent:
            try:
                data = self._channel.recv(4096)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            self._received += data
            self._is_silent = not data
