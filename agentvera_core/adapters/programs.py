"""Running a short program to its end."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any

import anyio
import anyio.lowlevel
from anyio.abc import Process

from .._groups import ungrouped

_KILL_SECONDS = 5

# The host holds the other end of standard input, so `read` returns only when the host is gone.
_WITH_HOST = 'exec 3<&0; (read _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'


async def run_program(
    command: Sequence[str],
    env: Mapping[str, str] | None = None,
    *,
    input: bytes = b"",
    ends_with_host: bool = False,
) -> tuple[int, bytes, bytes]:
    """Its exit code, standard output and standard error. `OSError` if it cannot be started.

    Unlike `anyio.run_process`, it ends the children that the program leaves, and does not race
    asyncio to reap it, which would put a warning in the host's log. A program that
    `ends_with_host` gets no input, and is killed if the host is.
    """
    await anyio.lowlevel.checkpoint()
    # Files, since a child that the program leaves behind would hold pipes open.
    with ExitStack() as files:
        output, complaint = (files.enter_context(TemporaryFile(buffering=0)) for _ in range(2))
        given: int | IO[bytes] = subprocess.PIPE if ends_with_host else subprocess.DEVNULL
        if input and not ends_with_host:
            given = files.enter_context(TemporaryFile())
            given.write(input)
            given.seek(0)
        process = await start_process(
            ["/bin/sh", "-c", _WITH_HOST, "sh", *command] if ends_with_host else command,
            env=env,
            stdin=given,
            stdout=output,
            stderr=complaint,
            start_new_session=True,  # so Ctrl-C in the host's terminal cannot cut a step short
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        try:
            code = await process.wait()
        finally:
            with suppress(OSError):
                _kill(process)
            with anyio.move_on_after(_KILL_SECONDS, shield=True):
                await process.aclose()
        output.seek(0)
        complaint.seek(0)
        return code, output.read(), complaint.read()


async def start_process(command: Sequence[str], **options: Any) -> Process:
    """`anyio.open_process`, shielded from cancellation so that the caller can end the process."""
    # A second Ctrl-C makes asyncio cancel every task once, shielded or not, and a start that is
    # cancelled then waits for pipes that were never connected. A task group keeps cancelling it.
    with anyio.CancelScope(shield=True), ungrouped():
        async with anyio.create_task_group() as tasks:
            starting = tasks.start_soon(partial(anyio.open_process, command, **options))
    return starting.return_value


def _kill(process: Process) -> None:
    if sys.platform == "win32":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGKILL)
