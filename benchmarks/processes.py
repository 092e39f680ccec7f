"""The orchestrator with real child processes. No model is involved."""

import os
import subprocess
import sys
from contextlib import aclosing
from functools import partial

import anyio

from agentvera_core import Job, Orchestrator, Settings, State, SystemClock, adapters, testing
from agentvera_core.effects import Start
from agentvera_core.events import Started, ToolCall, TurnEnded, TurnStarted
from agentvera_core.updates import Update

from .harness import Bench, Figures, MissingPeer, Row, Watch, benchmark, require, tenfold
from .orchestrator import PATIENCE
from .tools import CHILDREN
from .workloads import working_agent

TWELVE_SLOTS = Settings.from_mapping({"scheduler": {"max_running": 12}})


def open_fleet(bench: Bench, cli: "adapters.AgentCli", **options) -> Orchestrator:
    environment = {"PATH": os.defpath, "HOME": str(bench.folder), "TMPDIR": str(bench.folder)}
    process = adapters.LocalAgents(cli, environment=environment)
    return Orchestrator(options.pop("settings", Settings()), process=process, **options)


def job_for(bench: Bench, cli: "adapters.AgentCli", prompt: str) -> Job:
    (folder := bench.folder / "project").mkdir(exist_ok=True)
    return Job(
        prompt, source="automation", agent=cli.name, access="full", cwd=folder, shared_folder=True
    )


@benchmark("ms", tenfold("30 jobs as real processes", "3 jobs"))
def launches(bench: Bench) -> Figures:
    """Wall time to submit, launch, end and wait for scripted agents, 3 at a time."""
    job = job_for(bench, testing.SCRIPTED, testing.script({"say": "Done."}))

    async def run(count: int) -> float:
        async with open_fleet(bench, testing.SCRIPTED) as fleet:
            with Watch() as watch, anyio.fail_after(PATIENCE):
                ids = [await fleet.submit(job) for _ in range(bench.size(count, 1))]
                results = [await fleet.wait(each) for each in ids]
        require(all(each.text == "Done." for each in results), "jobs done")
        return watch.wall

    cases = {"30 jobs as real processes": partial(run, 30), "3 jobs": partial(run, 3)}
    return bench.compare(cases, rounds=3)


ADDED = "What the sandbox adds to a launch"


@benchmark("ms", Row(ADDED, under=100), Row("A launch in the sandbox", "With full access"))
def sandbox(bench: Bench) -> Figures:
    """Wall time until a scripted agent is ready, in a repository that has a new commit each time,
    with the host's own PATH and home. The first row is the difference of the other two figures."""
    (folder := bench.folder / "repository").mkdir()
    git = ["git", "-C", folder, "-c", "user.name=n", "-c", "user.email=n@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    agents = adapters.LocalAgents(testing.SCRIPTED)

    async def launch(access: str) -> float:
        subprocess.run([*git, "commit", "-qm", "New", "--allow-empty", "--no-gpg-sign"], check=True)  # noqa: ASYNC221
        job = Job("Go", source="user", agent="scripted", cwd=folder, access=access, network=True)
        if not (await agents.check(job)).sandbox:
            raise MissingPeer("bubblewrap does not work here")
        start = Start(agent_id="a1", run_id="r1", job=job, prompt="Go", folder=str(folder))
        watch = Watch().start()
        async with agents.launch(start, None) as process, aclosing(process.events()) as events:
            first = await anext(events)
            watch.stop()
        require(isinstance(first, Started), "the agent ready")
        return watch.wall

    cases = {
        "A launch in the sandbox": partial(launch, "workspace"),
        "With full access": partial(launch, "full"),
    }
    figures = bench.compare(cases, rounds=15)
    inside, outside = (figures[name] for name in cases)
    return figures | {ADDED: inside if isinstance(inside, str) else inside - outside}


@benchmark(
    "ms",
    tenfold("A 10 MB tool output from a process", "1 MB from a process"),
    tenfold("A 10 MB tool output into the Engine", "1 MB into the Engine"),
)
def output(bench: Bench) -> Figures:
    """The host's CPU for a failed command with a log full of numbers: for the turn of an ACP agent
    that sends it as one line, and for `Engine.observe` with the making of the event."""

    async def from_process(size: int) -> float:
        command = [sys.executable, str(CHILDREN / "loud_agent.py"), str(size)]
        cli, watch, outputs = adapters.AgentCli("loud", command), Watch(), []

        def listen(update: Update) -> None:
            match update.what:
                case TurnStarted():
                    watch.start()
                case ToolCall(output=text):
                    outputs.append(text)
                case TurnEnded():
                    watch.stop()

        with anyio.fail_after(PATIENCE):
            async with open_fleet(bench, cli, listener=listen) as fleet:
                result = await fleet.wait(await fleet.submit(job_for(bench, cli, "Build it.")))
        require(result.state is State.DONE, "the job done")
        require(f"{size // 40 - 1:09} error" in outputs[0], "the output's last line")
        return watch.cpu

    def into_engine(size: int) -> float:
        log = "".join(f"{n:09} error: 0x{n * 7919:08x} at /tmp/b.c\n" for n in range(size // 40))
        engine, agent_id = working_agent(SystemClock())
        with Watch() as watch:
            engine.observe(agent_id, ToolCall("shell", "Bash", "make", log, failed=True))
        require("error" in engine.agent(agent_id).last_output, "the output seen")
        return watch.cpu

    megabyte = bench.size(10**6, 1000)
    cases = {
        "A 10 MB tool output from a process": partial(from_process, 10 * megabyte),
        "1 MB from a process": partial(from_process, megabyte),
        "A 10 MB tool output into the Engine": partial(into_engine, 10 * megabyte),
        "1 MB into the Engine": partial(into_engine, megabyte),
    }
    return bench.compare(cases, rounds=5)


@benchmark("%", Row("Idle with 1 agent", under=0.1), Row("Idle with 12 agents", under=0.1))
def idle(bench: Bench) -> Figures:
    """The host's share of one core over 5 seconds in which its agents think and say nothing. "Near
    zero" is taken as a thousandth."""
    job = job_for(bench, testing.SCRIPTED, testing.script({"sleep": 600}))

    async def rest(count: int) -> float:
        async with open_fleet(bench, testing.SCRIPTED, settings=TWELVE_SLOTS) as fleet:
            with fleet.updates() as updates, anyio.fail_after(PATIENCE):
                starting = {await fleet.submit(job) for _ in range(bench.size(count, 2))}
                while starting:
                    if isinstance((update := await anext(updates)).what, TurnStarted):
                        starting.discard(update.agent_id)
            await anyio.sleep(0.1 if bench.tiny else 1)
            with Watch() as watch:
                await anyio.sleep(0.1 if bench.tiny else 5)
            require(all(each.state is State.WORKING for each in fleet.status().agents), "work")
        return watch.cpu / watch.wall

    cases = {"Idle with 1 agent": partial(rest, 1), "Idle with 12 agents": partial(rest, 12)}
    return bench.compare(cases, rounds=1)
