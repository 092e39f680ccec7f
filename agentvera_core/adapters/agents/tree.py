"""Ending all that a run started, and nothing else.

A run's processes inherit a mark in their environment, so they are found whatever became of their
parents and process groups, and a recycled process id never matches. One that cleared its
environment is still found as the child of a marked one, or as a member of its session.
"""

import os
import secrets
import time
from collections import defaultdict
from contextlib import suppress
from urllib.parse import quote

import anyio
import psutil

MARK_VARIABLE = "AGENTVERA_RUNS"
GRACE_SECONDS = 3.0
_KILL_SECONDS = 5.0


def run_mark(run_id: str) -> str:
    """What every mark of this run starts with."""
    return quote(run_id, safe="") + "@"


def new_mark(run_id: str) -> str:
    return run_mark(run_id) + secrets.token_hex(8)


def marked(mark: str) -> dict[str, str]:
    """The environment entry. It keeps the marks of any agent that this host runs inside."""
    return {MARK_VARIABLE: " ".join([*_host_marks(), mark])}


def _host_marks() -> list[str]:
    return os.environ.get(MARK_VARIABLE, "").split()


async def end_tree(mark: str, session: int | None = None) -> bool:
    """Ask, then kill, even when cancelled. False if a process outlived SIGKILL."""
    try:
        with anyio.CancelScope(shield=True):
            # Its own limiter, so that a host whose threads are all busy cannot delay this.
            gone = await anyio.to_thread.run_sync(
                _end, mark, session, GRACE_SECONDS, limiter=anyio.CapacityLimiter(1)
            )
    except BaseException:
        _end(mark, session, 0)  # asyncio's own cancellation can go through a shield
        raise
    return gone


def _end(mark: str, session: int | None, grace: float) -> bool:
    found = _find(mark, session, [])
    if not found:
        return True
    for process in found:
        with suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + grace
    while any(map(_alive, found)) and time.monotonic() < deadline:
        time.sleep(0.01)
    deadline = time.monotonic() + _KILL_SECONDS
    # Look again each time: a dying process may have started another.
    while (found := _find(mark, session, found)) and time.monotonic() < deadline:
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)
    return not found


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _find(mark: str, session: int | None, known: list[psutil.Process]) -> list[psutil.Process]:
    """Oldest first, so that no agent sees its command die and takes its next step."""
    inherited = _host_marks()
    born: dict[int, float] = {}
    followers: defaultdict[int, list[psutil.Process]] = defaultdict(list)
    pending = list(filter(_alive, known))
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            born[pid] = process.create_time()
            for leader in (process.ppid(), os.getsid(pid)):
                followers[leader].append(process)
            marks = process.environ().get(MARK_VARIABLE, "").split()
            if any(each.startswith(mark) and each not in inherited for each in marks):
                pending.append(process)
    if session is not None:
        pending += followers[session]
    found: dict[int, psutil.Process] = {}
    while pending:
        process = pending.pop()
        if process.pid not in found and process.pid != os.getpid():
            found[process.pid] = process
            pending += followers[process.pid]
    return sorted(filter(_alive, found.values()), key=lambda p: (born.get(p.pid, 0), p.pid))
