"""Finding a run's processes among all on the machine, where no subreaper holds them.

They inherit a mark in their environment, so they are found whatever became of their parents and
process groups, and a recycled process id never matches. One whose environment is cleared or hidden
is still found as the child of another, or as a member of a session that another has led.

A keeper imports this file by itself, so it must import nothing of this package.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import psutil

MARK_VARIABLE = "AGENTVERA_RUNS"


def own_marks() -> list[str]:
    """The marks of the runs that this process is itself part of."""
    return os.environ.get(MARK_VARIABLE, "").split()


def marks_of(pid: int) -> list[str]:
    try:
        return psutil.Process(pid).environ().get(MARK_VARIABLE, "").split()
    except (psutil.Error, OSError, SystemError):  # the last is psutil's on macOS, when refused
        return []


def _process_ids() -> Iterator[int]:
    """All, and then those that began meanwhile: one may have left a child, and gone unseen."""
    yield from (first := psutil.pids())
    yield from set(psutil.pids()).difference(first)


class Search:
    """Remembers what it has found, so that a process stays in sight when its parent ends."""

    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._known: set[psutil.Process] = set()
        self._sessions: set[int] = set()

    def find(self, *leaders: int) -> list[int]:
        """All whose mark starts with this one, and what `follow` gives. Oldest first."""
        inherited = own_marks()
        marked = [
            pid
            for pid in psutil.pids()
            for mark in marks_of(pid)
            if mark.startswith(self._mark) and mark not in inherited
        ]
        return self.follow(*leaders, *marked)

    def follow(self, *leaders: int) -> list[int]:
        """These and those found before, with their children and sessions. Oldest first."""
        living: dict[int, psutil.Process] = {}
        children: defaultdict[int, list[int]] = defaultdict(list)
        sessions: defaultdict[int, list[int]] = defaultdict(list)
        for pid in _process_ids():
            with suppress(psutil.Error, OSError, SystemError):
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE and process.create_time():
                    children[process.ppid()].append(pid)
                    sessions[os.getsid(pid)].append(pid)
                    living[pid] = process
        pending = [*leaders, *(each.pid for each in self._known if living.get(each.pid) == each)]
        pending += (pid for session in self._sessions for pid in sessions[session])
        found: set[int] = set()
        while pending:
            if (pid := pending.pop()) not in found:
                found.add(pid)
                pending += children[pid] + sessions[pid]
        # The id of a session is not recycled while the session has a member.
        self._sessions = {leader for leader in self._sessions | found if sessions[leader]}
        found = (found & living.keys()) - {os.getpid()}
        self._known = {living[pid] for pid in found}
        return sorted(found, key=lambda pid: (living[pid].create_time(), pid))
