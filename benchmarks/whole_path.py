"""What a supervised agent costs its host, beside the Claude Agent SDK, which only listens."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median_low
from tempfile import mkdtemp

import anyio

from agentvera_core import Job, Orchestrator, Settings, State, adapters

from .git import repository
from .harness import Bench, Figures, Row, Watch, benchmark, cpu_with_children, peer, require
from .tools import CHILDREN

RunJob = Callable[[str], Awaitable[str]]  # from a prompt to the answer

# Each workload: the files in the repository, the calls, and the seconds between them. Those at a
# pace last a multiple of five seconds, which is how often ours saves.
WORKLOADS = {
    "A call, at an agent's pace": (100, 100, 0.15),
    "The same, in 20,000 files": (20_000, 25, 0.4),
    "A call, in a burst": (100, 10_000, 0),
}
PACED, LARGE, BURST = WORKLOADS
# What the second workload's cost is made of.
QUICKER = "20,000 files, at the first row's pace"
NO_STORE = "The second row with no store"
READING = "The second row, only reading and parsing"
_MARGIN_SECONDS = 3  # for a job to start before the reading, and to go on after it


@asynccontextmanager
async def ours(
    bench: Bench, agents: "adapters.LocalAgents", *, saves: bool = True, **job: object
) -> AsyncIterator[RunJob]:
    async def run(prompt: str) -> str:
        agent_id = await fleet.submit(Job(prompt, source="automation", agent="claude", **job))
        result = await fleet.wait(agent_id)
        require(result.state is State.DONE and not result.steps, f"the job done, not {result}")
        return result.text

    store = adapters.SqliteStore(Path(mkdtemp(dir=bench.folder), "night.db")) if saves else None
    async with Orchestrator(Settings(), process=agents, store=store) as fleet:
        yield run


@asynccontextmanager
async def theirs(**options: object) -> AsyncIterator[RunJob]:
    sdk = peer("claude_agent_sdk")

    async def run(prompt: str) -> str:
        async with sdk.ClaudeSDKClient(sdk.ClaudeAgentOptions(**options)) as client:
            await client.query(prompt)
            async for message in client.receive_response():
                last = message
        return last.result

    yield run


@asynccontextmanager
async def only_reading(program: Path, folder: Path) -> AsyncIterator[RunJob]:
    """A host that does nothing else. Each line must come in one read."""

    async def run(prompt: str) -> str:
        def read() -> None:
            for line in os.read(output, 65_536).splitlines():
                if (message := json.loads(line))["type"] == "result":
                    answer.set_result(message["result"])

        loop = asyncio.get_running_loop()
        answer, pipes = loop.create_future(), dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with subprocess.Popen([program], cwd=folder, bufsize=0, **pipes) as child:  # noqa: ASYNC220
            message = {"type": "user", "message": {"content": prompt}}
            child.stdin.write(json.dumps(message).encode() + b"\n")
            loop.add_reader(output := child.stdout.fileno(), read)
            await answer
            loop.remove_reader(output)
        return answer.result()

    yield run


def sides(bench: Bench, files: int) -> tuple[Callable, Callable, Callable]:
    """What opens ours, the SDK and a mere reader, on the stand-in and in one repository."""
    program, folder = Path(mkdtemp(dir=bench.folder), "claude"), repository(bench, files)
    command = shlex.join([sys.executable, "-IS", str(CHILDREN / "claude_stand_in.py")])
    program.write_text(f"#!/bin/sh\nexec {command}\n")
    program.chmod(0o755)
    cli = adapters.AgentCli("claude", [program], protocol="claude")
    return (
        lambda **more: ours(bench, adapters.LocalAgents(cli), cwd=folder, access="full", **more),
        lambda: theirs(cli_path=program, cwd=folder),
        lambda: only_reading(program, folder),
    )


@benchmark(
    "µs",
    Row(PACED, f"The SDK: {PACED}", within=0.5),
    Row(LARGE, f"The SDK: {LARGE}", within=0.5),
    Row(BURST, f"The SDK: {BURST}", within=1),
    Row(QUICKER, f"The SDK: {PACED}"),
    Row(NO_STORE, f"The SDK: {LARGE}"),
    Row(READING, f"The SDK: {LARGE}"),
)
def calls(bench: Bench) -> Figures:
    """CPU of the host and its children for one tool call of a stand-in for Claude Code, less the
    stand-in's own. At a pace it is read in the middle of a job, over whole rounds of saving; a
    burst is a whole job, with a job of one call taken off. Ours has a store and default
    supervision. The garbage collector is on, and each figure is the median of three."""

    async def at_a_pace(open_side: Callable, count: int, gap: float) -> float:
        # Not by subtraction: in 20,000 files, two like jobs differ by what 20 calls cost.
        margin = 0 if bench.tiny else _MARGIN_SECONDS
        async with open_side() as run, anyio.create_task_group() as tasks:
            await run(json.dumps([1, 0, 1]))
            tasks.start_soon(run, json.dumps([count + round(2 * margin / gap), gap, 1]))
            await anyio.sleep(margin)
            with Watch(count, collects_garbage=True) as watch:
                await anyio.sleep(count * gap)
        return watch.cpu_with_children  # a child counts once it has ended, so the stand-in does not

    async def in_a_burst(open_side: Callable, count: int) -> float:
        async def cost(count: int) -> float:
            before = cpu_with_children()
            own = float(await run(json.dumps([count, 0, 1])))
            return cpu_with_children() - before - own

        async with open_side() as run:
            await cost(1)
            with Watch(collects_garbage=True):
                whole = await cost(count + 1)
            empty = min([await cost(1) for _ in range(bench.size(3, 1))])
        return max(whole - empty, 1e-9) / count

    def case(open_side: Callable, workload: str) -> Callable:
        _, count, gap = WORKLOADS[workload]
        per_call = partial(at_a_pace, gap=0.01 if bench.tiny else gap) if gap else in_a_burst
        return partial(per_call, open_side, bench.size(count))

    cases = {}
    for name, (files, _, _) in WORKLOADS.items():
        our_side, sdk, reader = sides(bench, files)
        cases |= {name: case(our_side, name), f"The SDK: {name}": case(sdk, name)}
        if name == LARGE:
            cases[QUICKER] = case(our_side, PACED)
            cases[NO_STORE] = case(partial(our_side, saves=False), name)
            cases[READING] = case(reader, name)
    return bench.compare(cases, rounds=3, pick=median_low)


@benchmark("ms", Row("The host's CPU for one job", "The SDK", within=2))
def job(bench: Bench) -> Figures:
    """The host's own CPU from submit to result, for a job of one call on the same stand-in, at full
    access, as the mean of ten after the first."""

    async def per_job(open_side: Callable) -> float:
        async with open_side() as run:
            await run(prompt := json.dumps([1, 0, 1]))
            with Watch(count := bench.size(10, 1)) as watch:
                for _ in range(count):
                    await run(prompt)
        return watch.cpu

    cases = (partial(per_job, side) for side in sides(bench, 100)[:2])
    return bench.compare(dict(zip(job.rows[0].names, cases, strict=True)), rounds=3)


@benchmark("ms", Row("A job on the real Claude Code", "The SDK", within=1.1), needs_cli=True)
def real_job(bench: Bench) -> Figures:
    """Wall time of a job of ten commands on the scripted model, after the first job. Both sides
    have Claude Code's own sandbox on, and ours adds its own and a store. It needs the CLI that
    `make test-agents` installs."""
    from tests.agents.bench import PROGRAMS, new_bench
    from tests.support.scripted_model import script

    if not (PROGRAMS / "claude").exists():
        return dict.fromkeys(real_job.rows[0].names, "Claude Code is not installed")
    steps = [{"shell": f"echo {n} >> notes.txt; wc -l notes.txt"} for n in range(bench.size(10, 1))]

    async def per_job(is_ours: bool) -> float:
        with redirect_stdout(None), new_bench() as real, real.as_the_hosts_environment():
            options = {"sandbox": {"enabled": True, "autoAllowBashIfSandboxed": True}}
            async with (
                ours(bench, real.agents(), cwd=real.repo, model="normal")
                if is_ours
                else theirs(cli_path=PROGRAMS / "claude", cwd=real.repo, **options)
            ) as run:
                await run(script({"say": "Ready."}))
                with Watch() as watch:
                    await run(script(*steps, {"say": "Done."}))
            written = (real.repo / "notes.txt").read_text().split()
        require(len(written) == len(steps), "every command run")
        return watch.wall

    cases = partial(per_job, True), partial(per_job, False)
    return bench.compare(dict(zip(real_job.rows[0].names, cases, strict=True)), rounds=3)
