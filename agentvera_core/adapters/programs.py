"""Running a short program to its end."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

import anyio
import anyio.lowlevel
from anyio.abc import ByteReceiveStream, Process

_KILL_SECONDS = 5


async def run_program(
    command: Sequence[str], env: Mapping[str, str] | None = None
) -> tuple[int, bytes, bytes]:
    """Its exit code, standard output and standard error. `OSError` if it cannot be started.

    Unlike `anyio.run_process`, when cancelled it ends the program's children too, and does not
    race asyncio to reap it, which would put a warning in the host's log.
    """
    output, complaint = bytearray(), bytearray()
    await anyio.lowlevel.checkpoint()
    with anyio.CancelScope(shield=True):
        process = await anyio.open_process(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # so Ctrl-C in the host's terminal cannot cut a step short
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_read, process.stdout, output)
            tasks.start_soon(_read, process.stderr, complaint)
        return await process.wait(), bytes(output), bytes(complaint)
    except BaseException:
        with suppress(OSError):
            _kill(process)
        raise
    finally:
        with anyio.move_on_after(_KILL_SECONDS, shield=True):
            await process.aclose()


async def _read(pipe: ByteReceiveStream | None, into: bytearray) -> None:
    assert pipe
    async for chunk in pipe:
        into += chunk


def _kill(process: Process) -> None:
    if sys.platform == "win32":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGKILL)
