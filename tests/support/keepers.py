"""Reaching a run's keeper, which is a process of its own."""

import sys
import textwrap

import psutil

from agentvera_core.adapters.agents import keeper, kept


def patch_keepers(monkeypatch, source):
    """Have each new keeper run this source first."""
    source = f"{textwrap.dedent(source)}\nimport runpy\n"
    source += f"runpy.run_path({keeper.__file__!r}, run_name='__main__')"
    monkeypatch.setattr(kept, "KEEPER_COMMAND", (sys.executable, "-I", "-c", source))


def keepers_of(host_pid):
    children = psutil.Process(host_pid).children()
    return [child for child in children if keeper.__file__ in " ".join(child.cmdline())]


def kill_with_keepers(host_pid, *more):
    """Kill the host and its keepers as if in one instant, so that their agents live on."""
    victims = [psutil.Process(host_pid), *keepers_of(host_pid), *more]
    for process in victims:
        process.suspend()
    for process in reversed(victims):
        process.kill()
