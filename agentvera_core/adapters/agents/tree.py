"""A run's mark, and ending by that mark what no keeper of this host's has ended."""

import os
import secrets
import signal
import time
from contextlib import suppress
from urllib.parse import quote

import anyio
import psutil

from .keeper import KILL_SECONDS, end_processes, send_signal
from .search import MARK_VARIABLE, Search, marks_of, own_marks

GRACE_SECONDS = 3.0
KEEPER_SUFFIX = "/keeper"  # of the mark that a run's keeper carries
_HOST_VARIABLE = "AGENTVERA_HOST"  # of a keeper: the process id of the host that started it


def run_mark(run_id: str) -> str:
    """What every mark of this run starts with."""
    return quote(run_id, safe="") + "@"


def new_mark(run_id: str) -> str:
    return run_mark(run_id) + secrets.token_hex(8)


def marked(mark: str) -> dict[str, str]:
    """The environment entry. It keeps the marks of any agent that this host runs inside."""
    return {MARK_VARIABLE: " ".join([*own_marks(), mark])}


def keeper_variables(mark: str) -> dict[str, str]:
    return marked(mark + KEEPER_SUFFIX) | {_HOST_VARIABLE: str(os.getpid())}


def other_live_host(mark: str) -> int | None:
    """The process, if not this one, that started this run and is still alive. This blocks."""
    for pid in Search(mark).find():
        with suppress(psutil.Error, OSError):
            # A keeper whose host has died has another parent, whoever gets the host's id next.
            keeper = psutil.Process(pid)
            host = keeper.ppid()
            if _is_keeper(pid, mark) and keeper.environ().get(_HOST_VARIABLE) == str(host):
                return None if host == os.getpid() else host
    return None


async def end_tree(mark: str, *sessions: int) -> bool:
    """Ask, then kill, even when cancelled. False if a process outlived SIGKILL."""
    try:
        with anyio.CancelScope(shield=True):
            # Its own limiter, so that a host whose threads are all busy cannot delay this.
            gone = await anyio.to_thread.run_sync(
                end_tree_blocking, mark, GRACE_SECONDS, *sessions, limiter=anyio.CapacityLimiter(1)
            )
    except BaseException:
        end_tree_blocking(mark, 0, *sessions)  # asyncio's own cancellation can go through a shield
        raise
    return gone


def end_tree_blocking(mark: str, grace: float, *sessions: int) -> bool:
    search = Search(mark)
    if not (found := search.find(*sessions)):
        return True
    # A keeper that still lives goes first: it misses nothing, and no agent is asked twice.
    if grace and (keepers := [pid for pid in found if _is_keeper(pid, mark)]):
        send_signal(keepers, signal.SIGTERM)
        deadline = time.monotonic() + grace + KILL_SECONDS
        while any(_is_keeper(pid, mark) for pid in keepers) and time.monotonic() < deadline:
            time.sleep(0.02)
    deadline = time.monotonic() + grace
    return end_processes(search.find, lambda: time.monotonic() < deadline)


def _is_keeper(pid: int, mark: str) -> bool:
    return any(each.startswith(mark) and each.endswith(KEEPER_SUFFIX) for each in marks_of(pid))
