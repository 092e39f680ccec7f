"""How long the host's other tasks wait while agents flood their pipes."""

import time
from functools import partial
from tempfile import mkdtemp

import anyio

from agentvera_core import Job, Settings, State, adapters

from .harness import Bench, Figures, Row, benchmark, require
from .orchestrator import PATIENCE
from .processes import open_fleet

FLOODS = {"32 agents flood their output": "yes", "32 agents flood their errors": "yes >&2"}


@benchmark("ms", *(Row(name, under=50) for name in FLOODS))
def floods(bench: Bench) -> Figures:
    """The most CPU that the loop's thread spends between two turns of a task that sleeps 5 ms at
    a time, over 3 seconds. Twelve are jobs; twenty are the user's own, in place of helpers."""
    shell = adapters.AgentCli("shell", ["sh", "-c", "{prompt}"], protocol="command")
    settings = Settings.from_mapping({"scheduler": {"max_running": 12}})

    async def longest_wait(command: str) -> float:
        sources = ["automation"] * bench.size(12, 1) + ["user"] * bench.size(20, 1)
        async with open_fleet(bench, shell, settings=settings) as fleet:
            with anyio.fail_after(PATIENCE):
                for source in sources:
                    job = partial(Job, source=source, agent="shell", access="full")
                    await fleet.submit(job(f"sleep 2; {command}", cwd=mkdtemp(dir=bench.folder)))
            await anyio.sleep(0 if bench.tiny else 3)
            longest, until = 0.0, anyio.current_time() + (0.1 if bench.tiny else 3)
            while anyio.current_time() < until:
                before = time.thread_time()
                await anyio.sleep(0.005)
                longest = max(longest, time.thread_time() - before)
            is_flooding = all(each.state is State.WORKING for each in fleet.status().agents)
            require(is_flooding or bench.tiny, "all at work")
        return longest

    cases = {name: partial(longest_wait, command) for name, command in FLOODS.items()}
    return bench.compare(cases, rounds=1)
