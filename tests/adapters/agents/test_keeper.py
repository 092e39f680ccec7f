"""A keeper ends all of its run, whatever ends the run or the host, and is otherwise unseen."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio
import psutil
import pytest

from agentvera_core.adapters.agents import keeper, tree
from agentvera_core.adapters.agents.command import Command
from agentvera_core.adapters.agents.connection import connect
from agentvera_core.adapters.agents.kept import kept, run_kept
from agentvera_core.adapters.agents.plan import Plan
from agentvera_core.adapters.agents.search import Search
from agentvera_core.errors import AgentError
from agentvera_core.events import Exited
from agentvera_core.text import MAX_OUTPUT_CHARS
from tests.adapters.agents.support import (
    NEW_SESSION,
    NOTE,
    alive,
    launched,
    local_agents,
    pids_in,
    python_cli,
    start_of,
)
from tests.recovery.namespaces import skip_without
from tests.support.keepers import REDIS, keepers_of, kill_with_keepers, patch_keepers

pytestmark = pytest.mark.anyio
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
asyncio_only = pytest.mark.parametrize("anyio_backend", ["asyncio"])

ENVIRONMENT = {"PATH": os.environ["PATH"]}
PROMISED_SECONDS = 5
PATIENCE_SECONDS = 60
# With no environment, parent or session of the run's, and deaf to SIGTERM.
DAEMON = f"(trap '' TERM; env -i {NEW_SESSION} {NOTE} &)"
AWAIT_NOTE = "until [ -s pids ]; do sleep 0.01; done"
# The trap comes second: a child that was forked with it would swallow a SIGTERM until its exec.
SAVES_WHEN_ASKED = (
    "sleep 300 & trap 'sleep 0.3; echo saved >> work; exit' TERM; echo $$ >> pids; wait"
)
BUBBLEWRAP = ("bwrap", "--die-with-parent", "--unshare-pid", "--dev-bind", "/", "/")


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(tree, "GRACE_SECONDS", 0.2)


async def run(line, folder):
    with anyio.fail_after(60):
        return await run_kept(["sh", "-c", line], str(folder), ENVIRONMENT, tree.new_mark("run"))


def running(line, folder, *prefix, run_id="run", **options):
    command = [*prefix, "sh", "-c", line]
    return kept("It", command, str(folder), ENVIRONMENT, tree.new_mark(run_id), **options)


# A one-off command


@pytest.mark.parametrize(
    ("end", "code"), [("exit 0", 0), ("exit 137", 137), ("kill $$", -15), ("kill -9 0", -9)]
)
async def test_a_command_gives_its_true_code_and_its_output_in_order(folder, end, code):
    result = await run(f"cat; echo one; echo two >&2; printf 'thr\\377e'; {end}", folder)
    assert result == (code, "one\ntwo\nthr\ufffde")


async def test_only_the_end_of_much_output_is_kept(folder):
    _, output = await run("yes | head -n 2000000; echo last", folder)
    assert (len(output), output[-7:]) == (MAX_OUTPUT_CHARS, "y\nlast\n")


@on_linux
async def test_a_command_is_over_though_its_daemon_holds_the_pipe(folder, short_grace):
    assert await run(f"{DAEMON}; {AWAIT_NOTE}; echo done", folder) == (0, "done\n")
    assert not any(map(alive, await pids_in(folder / "pids")))


@on_linux
async def test_a_cancelled_command_leaves_nothing(folder, short_grace):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run, f"{DAEMON}; {NOTE}", folder)
        pids = await pids_in(folder / "pids", 2)
        tasks.cancel_scope.cancel()
    assert not any(map(alive, pids))
    assert not keepers_of(os.getpid())


@pytest.mark.parametrize(
    ("program", "inside", "cause"),
    [
        ("no-such-program", ".", "No such file or directory: 'no-such-program'"),
        ("/dev/null", ".", "Permission denied: '/dev/null'"),
        ("s\0h", ".", "embedded null"),
        ("sh", "no-such-folder", "no-such-folder"),
    ],
)
async def test_a_launch_error_names_its_cause(folder, program, inside, cause):
    with pytest.raises(AgentError, match=f"could not be started: .*{cause}"):
        await run_kept([program], str(folder / inside), ENVIRONMENT, tree.new_mark("run"))


async def test_a_keeper_that_cannot_start_is_a_launch_error(folder, monkeypatch):
    patch_keepers(monkeypatch, "raise SystemExit(1)")
    with pytest.raises(AgentError, match="could not be started: its keeper"):
        await run("true", folder)


# Out of the way


async def test_the_environment_arrives_as_given_and_does_not_reach_the_keeper(folder):
    (folder / "ctypes.py").write_text("raise SystemExit('The keeper ran code of the job.')")
    given = {"PYTHONPATH": str(folder), "PYTHONHOME": "/nowhere", "BIG": "é" * 60_000}
    given |= {f"BIG{n}": "x" * 9000 for n in range(4)}
    mark = tree.new_mark("run")
    _, output = await run_kept(["env"], str(folder), given, mark)
    assert dict(line.split("=") for line in output.splitlines()) == given | tree.marked(mark)


@on_linux
async def test_a_command_has_the_hosts_rights_and_nothing_of_the_keepers(folder):
    line = "readlink /proc/self/ns/*; grep -E 'NoNewPrivs|CapEff' /proc/self/status; ls /proc/$$/fd"
    line += "; yes | true"  # which would complain if SIGPIPE were ignored
    directly = await anyio.run_process(["sh", "-c", line], stderr=subprocess.STDOUT)
    assert await run(line, folder) == (0, directly.stdout.decode())


@on_linux
async def test_an_ordinary_stop_looks_at_no_other_process(folder, monkeypatch, short_grace):
    patch_keepers(
        monkeypatch,
        """
        import os, sys
        def refuse(event, arguments):
            if event in ("os.listdir", "os.scandir") and arguments[0] == "/proc":
                os._exit(1)
        sys.addaudithook(refuse)
        """,
    )
    monkeypatch.delattr(psutil, "pids")
    async with running(f"{DAEMON}; {NOTE}", folder):
        pids = await pids_in(folder / "pids", 2)
    assert not any(map(alive, pids))


@asyncio_only
async def test_an_agent_that_exits_is_not_blamed_for_a_slow_child(tmp_path, folder):
    line = f"(trap '' TERM; exec {NOTE}) >/dev/null & {AWAIT_NOTE}"
    cli = python_cli(f"import os; os.system({line!r}); os._exit(7)")
    async with (
        local_agents(tmp_path, cli) as agents,
        launched(agents, start_of(folder, "mine")) as talk,
    ):
        assert talk.first == Exited(7, "mine exited with code 7 before it was ready.")


@pytest.mark.parametrize("prefix", [(), BUBBLEWRAP])
async def test_a_stopped_agent_has_time_to_save_its_work(folder, prefix, monkeypatch):
    skip_without(*prefix)
    monkeypatch.setattr(tree, "GRACE_SECONDS", PATIENCE_SECONDS)
    async with running(SAVES_WHEN_ASKED, folder, *prefix):
        await pids_in(folder / "pids")
    assert (folder / "work").read_text() == "saved\n"


async def test_a_kill_inside_bubblewrap_is_reported_as_one(folder):
    skip_without(*BUBBLEWRAP)
    dialect = Command(Plan(cli=python_cli(""), folder=str(folder)))
    command = [*BUBBLEWRAP, "sh", "-c", "kill -9 $$"]
    async with connect(dialect, command, None, ENVIRONMENT, tree.new_mark("run")) as agent:
        *_, exited = [event async for event in agent.events()]
    assert exited.code == -signal.SIGKILL


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_bubblewrap_outlives_the_thread_that_launched_it(folder, monkeypatch):
    skip_without(*BUBBLEWRAP)
    monkeypatch.setattr("trio._core._thread_cache.IDLE_TIMEOUT", 0.01)
    async with running("sleep 0.5; exit 3", folder, *BUBBLEWRAP) as kept_run:
        await kept_run.process.wait()
    assert kept_run.code == 3


@on_linux
async def test_the_daemon_of_a_shared_connection_outlives_a_remote_run(tmp_path, folder):
    master = f"cd {folder}; ({NEW_SESSION} {NOTE} >/dev/null 2>&1 </dev/null &)"
    ssh = ["sh", "-c", f'{master}; {AWAIT_NOTE}; exec sh -c "$0"']
    cli = python_cli("", protocol="command", prefix=ssh)
    async with (
        local_agents(tmp_path, cli) as agents,
        launched(agents, start_of(folder, "mine")) as talk,
    ):
        await talk.turn("Go")
    (pid,) = await pids_in(folder / "pids")
    assert alive(pid)
    os.kill(pid, signal.SIGKILL)


@on_linux
async def test_a_far_side_on_this_machine_is_gone_when_its_run_ends(tmp_path, folder, short_grace):
    line = f"(trap '' TERM; {NEW_SESSION} {NOTE} &); {AWAIT_NOTE}"
    cli = python_cli(f"import os; os.system({line!r})", protocol="command", prefix="sh -c")
    async with (
        local_agents(tmp_path, cli) as agents,
        launched(agents, start_of(folder, "mine")) as talk,
    ):
        await talk.turn("Go")
    assert not any(map(alive, await pids_in(folder / "pids")))


# Deaths

HOST = """
import anyio, os, signal, sys, time
from pathlib import Path
from tests.adapters.agents.support import launched, local_agents, start_of
from agentvera_core.adapters import AgentCli
from agentvera_core.adapters.agents import kept
from tests.support.keepers import patched_keeper

async def main(folder, line, prefix, forks, keeper_source):
    if keeper_source:
        kept.KEEPER_COMMAND = patched_keeper(keeper_source)
    shell = AgentCli("shell", "sh -c {prompt}", protocol="command", prefix=prefix or ())
    start = start_of(folder, "shell", run_id=str(folder))
    async with local_agents(folder, shell) as agents, launched(agents, start) as talk:
        if forks and not os.fork():
            time.sleep(300)
        await talk.turn(line)

signal.signal(signal.SIGINT, signal.default_int_handler)
anyio.run(main, Path(sys.argv[1]), *sys.argv[2:])
"""


@contextmanager
def host_running(line, folder, *, prefix="", forks=False, keeper_source=""):
    with subprocess.Popen(
        [sys.executable, "-c", HOST, folder, line, prefix, "forks" * forks, keeper_source],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"TMPDIR": str(folder.parent)},
        start_new_session=True,
    ) as host:
        try:
            yield host
        finally:
            with suppress(ProcessLookupError):
                os.killpg(host.pid, signal.SIGKILL)


def host_whose_agent_saves_when_asked(folder, **options):
    """Beside a deaf daemon. The grace ends once the work is saved, however long that takes."""
    source = f"""
        import os, time
        work, real = {str(folder / "work")!r}, time.monotonic
        time.monotonic = lambda: real() if os.path.exists(work) and os.path.getsize(work) else 0
    """
    return host_running(f"{DAEMON}; {SAVES_WHEN_ASKED}", folder, keeper_source=source, **options)


async def survivors(pids):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while any(map(alive, pids)) and time.monotonic() < deadline:  # noqa: ASYNC110
        await anyio.sleep(0.02)
    return list(filter(alive, pids))


def test_a_keepers_own_waits_leave_a_second_of_the_promised_time():
    assert keeper._LOOK_SECONDS + tree.GRACE_SECONDS <= PROMISED_SECONDS - 1


@on_linux
@asyncio_only
@pytest.mark.parametrize(
    ("send", "number", "forks"),
    [
        (os.kill, signal.SIGKILL, False),
        (os.kill, signal.SIGTERM, False),
        (os.killpg, signal.SIGKILL, False),
        (os.killpg, signal.SIGTERM, False),
        (os.killpg, signal.SIGINT, False),
        (os.kill, signal.SIGKILL, True),
    ],
)
async def test_nothing_outlives_its_host(folder, send, number, forks):
    with host_whose_agent_saves_when_asked(folder, forks=forks) as host:
        pids = await pids_in(folder / "pids", 2)
        (its_keeper,) = keepers_of(host.pid)
        pids += [process.pid for process in (its_keeper, *its_keeper.children(recursive=True))]
        send(host.pid, number)
        assert await survivors(pids) == []
    assert (folder / "work").read_text() == "saved\n"


@on_linux
@asyncio_only
@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_daemonised_redis_does_not_outlive_its_host(folder, number):
    with host_running(f"{REDIS}; sleep 300", folder) as host:
        (pid,) = await pids_in(folder / "pids")
        assert (psutil.Process(pid).name(), os.getsid(pid)) == ("redis-server", pid)
        host.send_signal(number)
        assert await survivors([pid]) == []


@on_linux
@asyncio_only
@pytest.mark.parametrize("forks", [False, True])
async def test_a_remote_run_does_not_outlive_its_host(folder, forks):
    line = f"(trap '' TERM; {NEW_SESSION} {NOTE} &); {NOTE}"
    with host_running(line, folder, prefix="sh -c", forks=forks) as host:
        pids = await pids_in(folder / "pids", 2)
        host.kill()
        assert await survivors(pids) == []


@on_linux
@asyncio_only
async def test_reap_waits_for_a_keeper_that_is_at_work(agents, folder, monkeypatch):
    monkeypatch.setattr(tree, "KILL_SECONDS", PATIENCE_SECONDS)
    with host_whose_agent_saves_when_asked(folder) as host:
        pids = await pids_in(folder / "pids", 2)
        host.kill()
        await agents.reap(str(folder))
    assert not any(map(alive, pids))
    assert (folder / "work").read_text() == "saved\n"


@on_linux
@asyncio_only
async def test_reap_finishes_for_a_keeper_that_hangs(agents, folder, short_grace, monkeypatch):
    monkeypatch.setattr(tree, "KILL_SECONDS", 0)
    with host_running(f"{DAEMON}; {NOTE}", folder) as host:
        pids = await pids_in(folder / "pids", 2)
        (its_keeper,) = keepers_of(host.pid)
        its_keeper.suspend()
        host.kill()
        await agents.reap(str(folder))
    assert not any(map(alive, [its_keeper.pid, *pids]))


async def test_reap_ends_a_run_that_had_no_keeper(agents, folder):
    run_id = f"{os.urandom(8).hex()}-a1-7"
    as_released = ENVIRONMENT | {"AGENTVERA_RUNS": f"{run_id}@5d41402abc4b2a76"}
    command = ["sh", "-c", f"(env -i {NOTE} &); {NOTE}"]
    options = {"cwd": folder, "env": as_released, "start_new_session": True}
    async with await anyio.open_process(command, **options):
        pids = await pids_in(folder / "pids", 2)
        await agents.reap(run_id)
        assert not any(map(alive, pids))


async def test_the_host_ends_a_run_whose_keeper_was_killed(folder):
    async with running(f"(env -i {NOTE} &); exec env -i {NOTE}", folder) as kept_run:
        pids = await pids_in(folder / "pids", 2)
        os.kill(kept_run.process.pid, signal.SIGKILL)
        await kept_run.process.wait()
    assert (kept_run.code, list(filter(alive, pids))) == (-signal.SIGKILL, [])


# As on macOS

NO_SUBREAPER = """
import os
exists = os.path.exists
os.path.exists = lambda path: not str(path).endswith("/children") and exists(path)
"""
# The environment of the system's programs is hidden, and psutil fails oddly on some processes.
HIDDEN_ENVIRONMENTS = f"""
import sys
sys.path.append({str(Path(psutil.__file__).parents[1])!r})
import psutil
real = psutil.Process.environ
def environ(self):
    if self.pid == 1:
        raise SystemError("proc_environ returned a result with an exception set")
    return {{}} if self.name() in ("sh", "sleep") else real(self)
psutil.Process.environ = environ
"""


async def test_with_no_subreaper_the_mark_finds_a_daemon(folder, monkeypatch):
    patch_keepers(monkeypatch, NO_SUBREAPER)
    monkeypatch.delattr(psutil, "pids")  # the keeper must do it alone, as after the host's death
    assert await run(f"({NEW_SESSION} {NOTE} &); {AWAIT_NOTE}; exit 4", folder) == (4, "")
    assert not any(map(alive, await pids_in(folder / "pids")))


async def test_with_no_subreaper_a_noted_session_finds_a_hidden_orphan(folder, monkeypatch):
    each_look_leaves_a_file = f"""
import select
wait = select.select
select.select = lambda *given: (open({str(folder / "looks")!r}, "a").write("1 "), wait(*given))[1]
"""
    patch_keepers(monkeypatch, NO_SUBREAPER + HIDDEN_ENVIRONMENTS + each_look_leaves_a_file)
    monkeypatch.delattr(psutil, "pids")
    (folder / "command").write_text(
        f": > looks; until [ $(wc -w < looks) -ge 2 ]; do sleep 0.01; done; {NOTE} &"
    )
    assert await run(f"{NEW_SESSION} sh command; {AWAIT_NOTE}", folder) == (0, "")
    assert not any(map(alive, await pids_in(folder / "pids")))


def test_a_session_is_not_lost_when_its_leader_leaves_a_child_during_a_look(monkeypatch):
    def pids(real=psutil.pids):
        listed = real()
        if leader.returncode is None:
            children.append(int(leader.communicate(b"\n")[0]))
        return listed

    command, children = ["sh", "-c", "read _; sleep 300 >/dev/null & echo $!"], []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as leader:
        (search := Search(tree.new_mark("run"))).follow(leader.pid)
        monkeypatch.setattr(psutil, "pids", pids)
        found = search.follow()
    os.kill(children[0], signal.SIGKILL)
    assert found == children


@asyncio_only
async def test_reap_gets_past_a_process_that_psutil_fails_on(agents, folder, monkeypatch):
    real = psutil.Process.environ

    def environ(self):
        if self.pid == 1:
            raise SystemError("proc_environ returned a result with an exception set")
        return real(self)

    with host_running(NOTE, folder) as host:
        pids = await pids_in(folder / "pids")
        kill_with_keepers(host.pid)
    monkeypatch.setattr(psutil.Process, "environ", environ)
    await agents.reap(str(folder))
    assert not any(map(alive, pids))


SLOW_TO_CLOSE = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, lambda *_: None)
shell = subprocess.Popen(sys.argv[1:], start_new_session=True)
while not os.path.exists("work"):
    time.sleep(0.01)
time.sleep(0.2)
print("sees nothing" if shell.poll() is None else "takes its next step", file=open("seen", "w"))
"""


@on_linux
@asyncio_only
@pytest.mark.parametrize(
    "shell",
    [("sh", "-c", '"$@"; true', "sh"), ("bwrap", "--dev-bind", "/", "/")],
    ids=["sh", "bwrap"],
)
async def test_an_agent_that_is_slow_to_close_does_not_see_its_command_end(
    folder, shell, monkeypatch
):
    if shell[0] == "bwrap":
        skip_without(*shell)
    monkeypatch.setattr(keeper, "_HOLD_SECONDS", PATIENCE_SECONDS)
    command = [sys.executable, "-c", SLOW_TO_CLOSE, *shell, "sh", "-c", SAVES_WHEN_ASKED]
    async with await anyio.open_process(command, cwd=folder, start_new_session=True) as agent:
        await pids_in(folder / "pids")
        family = [psutil.Process(agent.pid), *psutil.Process(agent.pid).children(recursive=True)]
        deadline = time.monotonic() + PATIENCE_SECONDS
        assert await anyio.to_thread.run_sync(
            keeper.end_processes,
            lambda: [each.pid for each in family if alive(each.pid)],
            lambda: time.monotonic() < deadline,
        )
    assert time.monotonic() < deadline  # so its shell was let go, and not killed
    assert (folder / "seen").read_text() == "sees nothing\n"
