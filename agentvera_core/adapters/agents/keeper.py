"""The keeper: the parent of a run's processes, which ends them all when the run or its host ends.

It is a program of its own, one for each run, so it imports little and nothing of this package.
On Linux it is a subreaper: the kernel makes it the parent of every orphan below it, so no daemon
can leave, and with no child left the run is over. That needs no namespace, so `sudo` still works.

It talks to its host over one socket. The host sends `Keeper`'s arguments, and later shuts its side
to ask for a stop. The keeper sends lines: "started PID" or "failed WHY", "exited CODE", "gone".
"""

# Importing pathlib would add a quarter to the time that this takes to start.
# ruff: noqa: PTH110, PTH120, PTH123, PTH208
import ctypes
import marshal
import os
import select
import signal
import sys
import time
from collections.abc import Callable

KILL_SECONDS = 5.0
HURRY_SIGNAL = signal.SIGUSR1  # stop, and give no time to finish
FAR_SUFFIX = "/far"  # of the mark on the far side of a prefix, which may be this machine
_LOOK_SECONDS, _HOLD_SECONDS = 0.5, 1.5
_SHELLS = (b"sh", b"bash", b"dash", b"zsh", b"bwrap")  # the last stands in for one in our sandbox
_OOM_SCORE = "/proc/self/oom_score_adj"
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36


def end_processes(
    find: Callable[[], list[int]],
    may_wait: Callable[[], bool],
    pause: Callable[[float], object] = time.sleep,
) -> bool:
    """Ask them to end, wait while `may_wait()`, and kill the rest. False if one outlived that.

    An agent that saw its command die would take its next step, even while it is closing. So `find`
    lists parents first, and the shells that it waits for are held still until it is gone.
    """
    found = find()
    # Bubblewrap would die of SIGTERM at once, and take with it a CLI that is still saving its work.
    if asked := [pid for pid in found if _read(f"/proc/{pid}/comm") != b"bwrap\n"]:
        agent, shells = _agent_and_its_shells(found[found.index(asked[0]) :])
        send_signal(shells, signal.SIGSTOP)
        # A shell with both signals pending would take SIGTERM first, so it gets that later.
        send_signal([pid for pid in asked if pid not in shells], signal.SIGTERM)
        held_until = time.monotonic() + _HOLD_SECONDS  # it may be waiting for them to end
        while may_wait() and (left := set(found).intersection(find())):
            if shells and (left.isdisjoint(agent) or time.monotonic() > held_until):
                held = [pid for pid in shells if pid in left]
                send_signal([pid for pid in held if pid in asked], signal.SIGTERM)
                send_signal(held, signal.SIGCONT)
                shells = []
            pause(0.02)
    deadline = time.monotonic() + KILL_SECONDS
    # Look again each time: a dying process may have started another.
    while (found := find()) and time.monotonic() < deadline:
        send_signal(found, signal.SIGKILL)
        pause(0.01)
    return not found


def _agent_and_its_shells(pids: list[int]) -> tuple[set[int], list[int]]:
    """The first one's process group, and the shells that this has started in groups of their own.
    Only Linux tells."""
    agent, shells, agents_group = set(), [], None
    for pid in pids:
        name, _, rest = _read(f"/proc/{pid}/stat").partition(b"(")[2].rpartition(b")")
        if rest:
            _, parent, group = rest.split()[:3]
            agents_group = agents_group or group
            if group == agents_group:
                agent.add(pid)
            elif name in _SHELLS and int(parent) in agent:
                shells.append(pid)
    return agent, shells


def send_signal(pids: list[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            continue  # it is gone, or is another user's


class Keeper:
    """- `host`: the process id of this process's parent.
    - `is_prefix`: the command is one such as ssh, which may leave a daemon to hold a connection
      that other runs share. So an orphan is ended only if it carries the far side's mark.
    - `import_path`: where psutil is, for a system with no subreaper.
    """

    def __init__(
        self,
        channel: int,
        *,
        host: int,
        grace: float,
        mark: str,
        is_prefix: bool,
        import_path: list[str],
    ) -> None:
        self._channel, self._host, self._grace = channel, host, grace
        self._far_mark = mark + FAR_SUFFIX if is_prefix else None
        self._command_pid = 0
        self._is_over = self._is_hurried = False
        self._signals = self._catch_signals()
        self._search = None
        if not _become_subreaper():
            sys.path += [*import_path, os.path.dirname(__file__)]
            self._search = __import__("search").Search(self._far_mark or mark)

    def keep(self, command: list[str], environment: dict[str, str]) -> None:
        try:
            self._command_pid = _spawn(command, environment)
        except (OSError, ValueError) as error:
            self._report("failed", " ".join(str(error).splitlines()))
        else:
            self._report("started", self._command_pid)
        try:
            _let_go_of_pipes_and_folder()
            self._wait_for_the_end()
        finally:
            deadline = time.monotonic() + self._grace
            if end_processes(
                self._find,
                lambda: time.monotonic() < deadline and not self._is_hurried,
                self._pause,
            ):
                self._collect_children()
                self._report("gone")

    def _wait_for_the_end(self) -> None:
        # A copy that the host forked keeps the socket open, so its end alone does not tell.
        host = _exit_notice(self._host)
        seconds = None if host and not self._search else _LOOK_SECONDS
        while self._collect_children() and not self._is_over and os.getppid() == self._host:
            if self._search:
                self._search.follow(os.getpid())
            if set(self._pause(seconds, self._channel, *host)) - {self._signals}:
                return

    def _find(self) -> list[int]:
        has_children = self._collect_children()
        if self._search:
            found: list[int] = self._search.find(os.getpid())
            return found
        # The kernel's lists can miss a process that is changing parents, but `waitpid` cannot.
        while has_children and not (found := _descendants(os.getpid())):
            has_children = self._collect_children()
        if not has_children:
            return []
        if self._far_mark:
            mark = self._far_mark.encode()
            own = [self._command_pid, *_descendants(self._command_pid)]
            return [pid for pid in found if pid in own or mark in _read(f"/proc/{pid}/environ")]
        return found

    def _collect_children(self) -> bool:
        """Take the exit status of those that have ended. False if no child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._command_pid:
                    self._command_pid, self._is_over = 0, True
                    self._report("exited", os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            return False
        return True

    def _catch_signals(self) -> int:
        """A pipe that any signal makes readable, a child's exit included."""

        def note(number: int, frame: object) -> None:
            self._is_over |= number != signal.SIGCHLD
            self._is_hurried |= number == HURRY_SIGNAL

        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, HURRY_SIGNAL):
            signal.signal(number, note)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the host may have blocked some
        return reading

    def _pause(self, seconds: float | None, *also: int) -> list[int]:
        ready = select.select([self._signals, *also], [], [], seconds)[0]
        if self._signals in ready:
            os.read(self._signals, 4096)
        return ready

    def _report(self, word: str, detail: object = "") -> None:
        try:
            os.write(self._channel, f"{word} {detail}\n".encode(errors="replace"))
        except OSError:
            return  # the host is dead


def _become_subreaper() -> bool:
    """False where the kernel cannot hand over orphans, or cannot list a process's children."""
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        return False
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_NAME, b"agentvera-keep")  # so that `killall python` ends the host alone
    return bool(prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)) == 0)


def _exit_notice(pid: int) -> list[int]:
    """A file that is readable once the process has ended. Only Linux 5.3 and later has one."""
    try:
        return [os.pidfd_open(pid)]
    except (AttributeError, OSError):
        return []


def _spawn(command: list[str], environment: dict[str, str]) -> int:
    os.environ["PATH"] = environment.get("PATH", os.defpath)  # where the program is looked for
    ignored_by_python = signal.SIGPIPE, signal.SIGXFSZ
    # When memory runs out, the kernel is to end the command, which inherits this, and not us.
    own_score = _read(_OOM_SCORE)
    _set_oom_score(b"1000")
    try:
        # In a session of its own, so that a script's `kill 0` does not reach the keeper.
        return os.posix_spawnp(
            command[0], command, environment, setsid=True, setsigdef=ignored_by_python
        )
    finally:
        _set_oom_score(own_score)


def _set_oom_score(score: bytes) -> None:
    try:
        with open(_OOM_SCORE, "wb") as file:
            file.write(score)
    except OSError:
        return  # only Linux has one


def _let_go_of_pipes_and_folder() -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(nothing, standard)
    os.chdir("/")


def _descendants(root: int) -> list[int]:
    found = [root]
    for pid in found:  # grows as it goes
        try:
            threads = os.listdir(f"/proc/{pid}/task")
        except OSError:
            continue
        for thread in threads:
            found += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return found[1:]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def main() -> None:
    # `select` takes only low numbers, and the copy is not handed on to the command.
    channel = os.dup(inherited := int(sys.argv[1]))
    os.close(inherited)
    with open(channel, "rb", closefd=False) as orders:
        command, environment, options = marshal.load(orders)
    Keeper(channel, **options).keep(command, environment)


if __name__ == "__main__":
    main()
