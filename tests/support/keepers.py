"""Reaching a run's keeper, which is a process of its own."""

import sys
import textwrap
from contextlib import suppress

import psutil

from agentvera_core.adapters.agents import keeper, kept

# A daemon that overwrites its environment to set its title.
REDIS = "redis-server --daemonize yes --port 0 --unixsocket socket --pidfile pids --save ''"


def patched_keeper(source):
    """The command for a keeper that runs this source first."""
    source = f"{textwrap.dedent(source)}\nimport runpy\n"
    source += f"runpy.run_path({keeper.__file__!r}, run_name='__main__')"
    return sys.executable, "-I", "-S", "-c", source


def patch_keepers(monkeypatch, source):
    monkeypatch.setattr(kept, "KEEPER_COMMAND", patched_keeper(source))


def start_the_clock_once_made(monkeypatch, file):
    """A command that names this file counts as started, for its time limit, once it has made it."""
    source = f"""
        import os, time
        def spawn(program, command, *rest, real=os.posix_spawnp, **options):
            pid = real(program, command, *rest, **options)
            while {str(file)!r} in " ".join(command) and not os.path.exists({str(file)!r}):
                time.sleep(0.01)
            return pid
        os.posix_spawnp = spawn
    """
    patch_keepers(monkeypatch, source)


def command_line(process):
    """Empty if it has ended, as a host's git may at any moment."""
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


def keepers_of(host_pid):
    children = psutil.Process(host_pid).children()
    return [child for child in children if keeper.__file__ in command_line(child)]


def kill_together(*processes):
    """As if in one instant: none of them sees another die."""
    for signal_one in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                signal_one(process)


def kill_with_keepers(host_pid, *more):
    """So that the host's agents live on."""
    kill_together(*keepers_of(host_pid), psutil.Process(host_pid), *more)
