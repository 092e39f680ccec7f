"""Reaching a run's keeper, which is a process of its own."""

import sys
import textwrap
from contextlib import suppress

import psutil

from agentvera_core.adapters.agents import keeper, kept

# A daemon that overwrites its environment to set its title.
REDIS = "redis-server --daemonize yes --port 0 --unixsocket socket --pidfile pids --save ''"


def patch_keepers(monkeypatch, source):
    """Have each new keeper run this source first."""
    source = f"{textwrap.dedent(source)}\nimport runpy\n"
    source += f"runpy.run_path({keeper.__file__!r}, run_name='__main__')"
    monkeypatch.setattr(kept, "KEEPER_COMMAND", (sys.executable, "-I", "-S", "-c", source))


def keepers_of(host_pid):
    children = psutil.Process(host_pid).children()
    return [child for child in children if keeper.__file__ in " ".join(child.cmdline())]


def kill_together(*processes):
    """As if in one instant: none of them sees another die."""
    for signal_one in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                signal_one(process)


def kill_with_keepers(host_pid, *more):
    """So that the host's agents live on."""
    kill_together(*keepers_of(host_pid), psutil.Process(host_pid), *more)
