"""Each feature at one size and at ten times that, through the interface that users call.

Agents live in memory unless a method says otherwise, so that only the feature is timed.
"""

import json
import os
import random
import sys
from collections.abc import Awaitable, Callable, Iterable
from functools import cache, partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import anyio
import attrs

from agentvera_core import AgentStatus, Engine, FleetStatus, Job, Orchestrator, State
from agentvera_core.adapters import GitWorkspace, LocalAgents, SqliteStore
from agentvera_core.control import offer_control
from agentvera_core.effects import Check, Send, Start, Stop
from agentvera_core.events import Checked, Exited, PermissionAsked, Spent, Started, TurnEnded
from agentvera_core.recording import Recorder
from agentvera_core.replay import replay as replay_recording
from agentvera_core.report import Report
from agentvera_core.testing import SCRIPTED, FakeAgent, FakeProcesses, ManualClock, script

from .git import git, repository
from .harness import (
    Bench,
    Benchmark,
    Figures,
    MissingPeer,
    Row,
    Watch,
    benchmark,
    peer,
    require,
    tenfold,
)
from .orchestrator import PATIENCE
from .workloads import SETTINGS, Host, healthy_calls, job

Feature = Callable[[Bench, int], Awaitable[Watch]]
OnPrompt = Callable[[FakeAgent, str], None]


def feature(what: str, size: int, rounds: int = 2) -> Callable[[Feature], Benchmark]:
    """A row for the CPU of host and children at `size`, against that at a tenth of it."""
    sizes = {what.format(f"{count:,}"): count for count in (size, size // 10)}

    def decorate(timed: Feature) -> Benchmark:
        async def case(bench: Bench, count: int) -> float:
            with anyio.fail_after(PATIENCE):
                return (await timed(bench, bench.size(count))).cpu_with_children

        @wraps(timed)
        def measure(bench: Bench) -> Figures:
            cases = {name: partial(case, bench, count) for name, count in sizes.items()}
            if bench.tiny:  # the two are then alike
                return dict.fromkeys(sizes, bench.compare({what: cases.popitem()[1]}, 1)[what])
            return bench.compare(cases, rounds)

        return benchmark("ms", tenfold(*sizes))(measure)

    return decorate


def new_file(bench: Bench, name: str) -> Path:
    return Path(mkdtemp(dir=bench.folder), name)


def jobs(count: int, **fields: Any) -> list[Job]:
    return [attrs.evolve(job(index), **fields) for index in range(count)]


def finish(agent: FakeAgent, _: str) -> None:
    agent.finish()


def work(events: Iterable) -> OnPrompt:
    return lambda agent, _: agent.emit(*events, TurnEnded(text="Done."))


def fleet_of(bench: Bench, on_prompt: OnPrompt = finish, **options: Any) -> Orchestrator:
    defaults = {"process": FakeProcesses(on_prompt), "store": SqliteStore(new_file(bench, "a.db"))}
    return Orchestrator(SETTINGS, paused=True, **defaults | options)


def environment_of(bench: Bench) -> dict[str, str]:
    (home := bench.folder / "home").mkdir(exist_ok=True)
    return {"PATH": os.defpath, "HOME": str(home), "TMPDIR": str(bench.folder)}


def workspace_of(bench: Bench) -> GitWorkspace:
    return GitWorkspace(bench.folder / "worktrees")


def small_repository(bench: Bench) -> Path:
    return repository(Bench(bench.folder, tiny=True), 3)


async def run_all(fleet: Orchestrator, batch: list[Job]) -> tuple[Watch, list[AgentStatus]]:
    """Queue them all, then let them run."""
    with Watch() as watch:
        ids = [await fleet.submit(each) for each in batch]
        await fleet.resume()
        results = [await fleet.wait(each) for each in ids]
    require(all(each.state is State.DONE for each in results), "jobs done")
    return watch, results


# Scheduling and handing in


@feature("{} jobs with a check", 100)
async def checks(bench: Bench, count: int) -> Watch:
    """Each passes its own check, is sent back once by the host's, and then passes both."""
    seen = set()

    def second_time(status: AgentStatus) -> bool | str:
        return status.id in seen or seen.add(status.id) or "The changelog lacks a line."

    async with fleet_of(bench, work(list(healthy_calls(2))), check=second_time) as fleet:
        watch, results = await run_all(fleet, jobs(count, check="make test"))
    require(all(each.checked for each in results), "checks passed")
    return watch


@feature("A chain of {} jobs", 200)
async def chain(bench: Bench, count: int) -> Watch:
    """Each comes `after` the one before."""
    batch = [
        attrs.evolve(each, key=f"step {n}", after=[f"step {n - 1}"] if n else [])
        for n, each in enumerate(jobs(count))
    ]
    async with fleet_of(bench) as fleet:
        return (await run_all(fleet, batch))[0]


@feature("A fan of {} jobs", 200)
async def fan(bench: Bench, count: int) -> Watch:
    """All come `after` one job, and a last one comes after them all."""
    parts = [attrs.evolve(job(n), key=f"part {n}", after="plan") for n in range(count)]
    batch = [*jobs(1, key="plan"), *parts, *jobs(1, after=[each.key for each in parts])]
    async with fleet_of(bench) as fleet:
        return (await run_all(fleet, batch))[0]


@feature("{} jobs that take turns", 50)
async def turns(bench: Bench, count: int) -> Watch:
    """All write in one real checkout."""
    running = set()

    def look(agent: FakeAgent, _: str) -> None:
        running.add(sum(each.is_running for each in process.agents.values()))
        agent.finish()

    process = FakeProcesses(look)
    async with fleet_of(bench, process=process, workspace=workspace_of(bench)) as fleet:
        watch, _ = await run_all(fleet, jobs(count, cwd=small_repository(bench)))
    require(running == {1}, "one at a time")
    return watch


@feature("{} reports of spend", 10_000)
async def spend(bench: Bench, count: int) -> Watch:
    """From three jobs, each under its own budget and the day's."""
    reports = [Spent(700 + index % 900, 0.0001) for index in range(count // 3)]
    async with fleet_of(bench, work(reports)) as fleet:
        await fleet.configure(SETTINGS.updated({"budget": {"daily_usd": 50}}))
        watch, results = await run_all(fleet, jobs(3, budget={"usd": 5, "minutes": 90}))
    require(results[0].spent.tokens == sum(each.tokens for each in reports), "every token")
    return watch


@feature("{} jobs that fall back", 100)
async def fallback(bench: Bench, count: int) -> Watch:
    """Their account and their first fallback are at their limits for a day."""
    places = [{"account": "second"}, {"agent": "codex"}]
    async with fleet_of(bench) as fleet:
        for account in ("claude", "second"):
            await fleet.report_limit(account, resets_at=fleet.status().at + 86_400)
        watch, results = await run_all(fleet, jobs(count, fallback=places))
    require(all(each.job.agent == "codex" for each in results), "a move")
    return watch


@feature("Answering {} approvals", 1000)
async def approvals(bench: Bench, count: int) -> Watch:
    """One agent asks, and asks again as soon as the host has called `answer`."""

    def ask(agent: FakeAgent, _: str = "") -> None:
        agent.emit(PermissionAsked(f"r{next(numbers)}", "shell", "Bash", "npm install"))

    process, numbers = FakeProcesses(ask), iter(range(count + 1))
    async with fleet_of(bench, process=process, approve="later") as fleet:
        with fleet.updates() as updates, Watch() as watch:
            agent_id = await fleet.submit(job(0, "user"))
            for _ in range(count):
                while not isinstance(asked := (await anext(updates)).what, PermissionAsked):
                    pass
                require(await fleet.answer(agent_id, asked.request, allow=True), "an open request")
                ask(process.agents[agent_id])
    return watch


# Worktrees and the sandbox


def write_files(folder: Path, count: int) -> None:
    for n in range(count):
        (path := folder / f"group{n // 50}/{n}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{folder} {n}\n" * 20)


@feature("Set-up with {} included files", 2000)
async def setup(bench: Bench, count: int) -> Watch:
    """One job in a real worktree, into which `.worktreeinclude` copies ignored files."""
    folder, found = small_repository(bench), []
    for name in (".git/info/exclude", ".worktreeinclude"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("local/\n")
    write_files(folder / "local", count)

    def look(agent: FakeAgent, _: str) -> None:
        found.append(Path(agent.start.folder, f"local/group{(count - 1) // 50}").is_dir())
        agent.finish()

    async with fleet_of(bench, look, workspace=workspace_of(bench)) as fleet:
        watch, _ = await run_all(fleet, jobs(1, cwd=folder, worktree=True, setup="make deps"))
    require(found == [True], "the files copied")
    return watch


@feature("A closing commit of {} files", 2000)
async def closing(bench: Bench, count: int) -> Watch:
    """From the hand-in of a job that left new files in its real worktree, to its result."""
    folder, watch = small_repository(bench), Watch()

    def write(agent: FakeAgent, _: str) -> None:
        write_files(Path(agent.start.folder, "new"), count)
        watch.start()
        agent.finish()

    async with fleet_of(bench, write, workspace=workspace_of(bench)) as fleet:
        await fleet.resume()
        agent_id = await fleet.submit(*jobs(1, cwd=folder, worktree=True))
        result = await fleet.wait(agent_id)
        watch.stop()
    files = git(folder, "ls-tree", "-r", result.worktree.branch, "new")
    require(len(files.splitlines()) == count, "every file committed")
    return watch


ADDED = "What the sandbox adds with 200 branches"


@benchmark("ms", tenfold("A job among 200 branches", "Among 20"), Row(ADDED, under=100))
def branches(bench: Bench) -> Figures:
    """CPU of host and children for a scripted agent's job, sandboxed in a checkout whose other
    branches are unpacked. What is added is the difference from the same job with full access."""
    agents = LocalAgents(SCRIPTED, environment=environment_of(bench))

    async def run(count: int, access: str) -> float:
        folder = small_repository(bench)
        refs = (f"create refs/heads/topic-{n} main\n" for n in range(bench.size(count)))
        git(folder, "update-ref", "--stdin", stdin="".join(refs))
        fields = {"agent": "scripted", "cwd": folder, "access": access, "network": True}
        (one,) = jobs(1, prompt=script({"say": "Done."}), **fields)
        if not (await agents.check(one)).sandbox:
            raise MissingPeer("bubblewrap does not work here")
        async with Orchestrator(SETTINGS, process=agents) as fleet:
            return (await run_all(fleet, [one]))[0].cpu_with_children

    cases = {
        "A job among 200 branches": partial(run, 200, "workspace"),
        "Among 20": partial(run, 20, "workspace"),
        "With full access": partial(run, 200, "full"),
    }
    figures = bench.compare(cases, rounds=bench.size(5, 1))
    inside, _, outside = (figures[name] for name in cases)
    return figures | {ADDED: inside if isinstance(inside, str) else inside - outside}


# What is kept and shown


@feature("Masking {} secrets", 500)
async def masking(bench: Bench, count: int) -> Watch:
    """For a job of 1,000 tool calls, whose answer holds one of them."""
    bits, calls = random.Random(count).getrandbits, list(healthy_calls(bench.size(1000)))
    secrets = [f"{bits(160):x}"[: 12 + index % 28] for index in range(count)]
    process = FakeProcesses(lambda agent, _: agent.emit(*calls, TurnEnded(text=secrets[-1])))
    process.secrets = secrets
    async with fleet_of(bench, process=process) as fleet:
        watch, (result,) = await run_all(fleet, jobs(1))
    require(result.text == "***", "the secret masked")
    return watch


@feature("Transcripts of {} jobs", 50)
async def transcripts(bench: Bench, count: int) -> Watch:
    """Jobs of 50 tool calls each are run and saved, and read back by the next host."""
    path, calls = new_file(bench, "night.db"), list(healthy_calls(50))
    with Watch() as watch:
        async with fleet_of(bench, work(calls), store=SqliteStore(path)) as fleet:
            _, results = await run_all(fleet, jobs(count))
        async with fleet_of(bench, store=SqliteStore(path)) as fleet:
            lengths = [len(fleet.conversation(each.id)) for each in results]
    require(min(lengths) > len(calls), "every call")
    return watch


@cache
def night(count: int) -> tuple[FleetStatus, bytes]:
    """The status and recording of a night. Each job makes 30 calls, reports what each
    cost, and has a check that fails one time in four."""
    dice, clock, calls, due = random.Random(count), ManualClock(), healthy_calls(10**9), {}
    with TemporaryDirectory() as folder, Recorder(Path(folder, "night.jsonl")) as recorder:
        engine = Engine(SETTINGS, clock=clock, listener=recorder)
        for each in jobs(count, check="make test"):
            engine.submit(each)
        while (effects := engine.take_effects()) or due:
            for effect in effects:
                if isinstance(effect, Start):
                    steps = [x for _ in range(30) for x in (next(calls), Spent(900, 0.004))]
                    due[effect.agent_id] = [Started(), *steps, TurnEnded(text="Fixed.")]
                elif isinstance(effect, Check):
                    due[effect.agent_id] = [Checked(effect.check_id, dice.random() > 0.25, "")]
                elif isinstance(effect, Stop):
                    due[effect.agent_id] = [Exited()]
                elif isinstance(effect, Send):
                    due[effect.agent_id] = [next(calls), next(calls), TurnEnded(text="Mended.")]
            clock.advance(dice.uniform(0, 2))
            if due:
                engine.observe(agent_id := dice.choice(list(due)), due[agent_id].pop(0))
                due = {agent_id: events for agent_id, events in due.items() if events}
        status = engine.status()
        engine.close()
        recording = recorder.path.read_bytes()
    require(all(each.state.ended or each.attention for each in status.agents), "a whole night")
    return status, recording


def recording_of(bench: Bench, count: int) -> Path:
    (path := new_file(bench, "night.jsonl")).write_bytes(night(count)[1])
    return path


async def store_of(bench: Bench, count: int) -> SqliteStore:
    """Half of its jobs are done, and half wait."""
    host = Host(count // 2)
    for index in range(count // 2):
        if index % 400 == 0:
            host.next_day()
        host.cycle(job(index))
    async with SqliteStore(new_file(bench, "night.db")) as store:
        await store.commit(host.engine.take_changes())
    return SqliteStore(store.path)


def saved_fleet(store: SqliteStore) -> Orchestrator:
    process, clock = FakeProcesses(), ManualClock()
    return Orchestrator(SETTINGS, process=process, store=store, clock=clock, paused=True)


@feature("A backup of {} jobs", 2000)
async def backup(bench: Bench, count: int) -> Watch:
    """Of an open store."""
    async with await store_of(bench, count) as store:
        with Watch() as watch:
            await store.backup(path := new_file(bench, "backup.db"))
        require(SqliteStore(path).peek() == await store.load(), "the same records")
    return watch


@feature("to_mapping() of {} jobs", 2000)
async def as_data(bench: Bench, count: int) -> Watch:
    """Of a fleet's status, with `json.dumps`."""
    async with saved_fleet(await store_of(bench, count)) as fleet:
        status = fleet.status()
    with Watch() as watch:
        text = json.dumps(status.to_mapping())
    require(text.count('"submitted_at"') >= count, "every job")
    return watch


@feature("Telemetry for {} jobs", 50)
async def telemetry(bench: Bench, count: int) -> Watch:
    """Jobs of 30 tool calls each, with OpenTelemetry's SDK keeping spans and counters in memory."""
    traces, metrics = peer("opentelemetry.sdk.trace"), peer("opentelemetry.sdk.metrics")
    spans = peer("opentelemetry.sdk.trace.export.in_memory_span_exporter").InMemorySpanExporter()
    tracer = traces.TracerProvider(shutdown_on_exit=False)
    tracer.add_span_processor(traces.export.SimpleSpanProcessor(spans))
    reader = peer("opentelemetry.sdk.metrics.export").InMemoryMetricReader()
    meter = metrics.MeterProvider([reader], shutdown_on_exit=False)
    listener = peer("agentvera_core.telemetry").TelemetryListener(
        tracer_provider=tracer, meter_provider=meter
    )
    async with fleet_of(bench, work(list(healthy_calls(30))), listener=listener) as fleet:
        watch, _ = await run_all(fleet, jobs(count))
    require(len(spans.get_finished_spans()) > 30 * count, "a span for each call")
    return watch


@feature("The report on {} jobs", 500, rounds=1)
async def report(bench: Bench, count: int) -> Watch:
    """From a night's status and recording. Each job made 30 calls and had a check."""
    status, recording = night(count)[0], recording_of(bench, count)
    with Watch() as watch:
        (page := Report(status, recording)).write(new_file(bench, "night.html"))
    require(not page.problem, "a whole report")
    return watch


@feature("A replay of {} jobs", 500, rounds=1)
async def replay(bench: Bench, count: int) -> Watch:
    """Of the same night, under its own settings and with twice the slots."""
    recording = recording_of(bench, count)
    with Watch() as watch:
        (found,) = replay_recording(recording, {"scheduler": {"max_running": 6}})
        text = str(found)
    require("makes all" in text, "the same decisions")
    return watch


# The command, as a whole process


async def command(*words: object, expected: str, env: dict | None = None) -> Watch:
    line = [sys.executable, "-m", "agentvera_core.command", *map(str, words)]
    with Watch() as watch:
        ended = await anyio.run_process(line, check=False, env=env)
    output = (ended.stdout + ended.stderr).decode()
    require(expected in output, f"{expected!r} in {output[-500:]!r}")
    return watch


async def ask_host(bench: Bench, count: int, *words: str, expected: str) -> Watch:
    store = await store_of(bench, count)
    async with saved_fleet(store) as fleet, offer_control(fleet, store.path):
        return await command(*words, "--store", store.path, expected=expected)


@feature("agentvera status, {} jobs", 2000)
async def status_command(bench: Bench, count: int) -> Watch:
    """With the share of the running host that answers."""
    return await ask_host(bench, count, "status", expected="Its host is running")


@feature("agentvera say, {} jobs", 2000)
async def say_command(bench: Bench, count: int) -> Watch:
    """The same, for a message to one job."""
    return await ask_host(bench, count, "say", "a2", "Keep the format.", expected="next turn")


@feature("agentvera run, a file of {} jobs", 200, rounds=1)
async def jobs_file(bench: Bench, count: int) -> Watch:
    """It reads, checks and queues them in a repository. All wait for a scripted one that is
    blocked, so it then exits."""
    blocked = script({"loop": [{"say": "BLOCKED: no such report."}, {"end_turn": True}]})
    tables = [f"key = 'first'\nprompt = '''{blocked}'''"]
    tables += (f"prompt = '{each.prompt}'\nafter = 'first'" for each in jobs(count - 1))
    head = (
        "alerts.desktop = false\nscheduler.keep_awake = false\n"
        "defaults = { agent = 'scripted', access = 'full', check = 'true', budget.minutes = 60 }"
    )
    file, store = small_repository(bench) / "jobs.toml", new_file(bench, "night.db")
    file.write_text("\n[[job]]\n".join([head, *tables]))
    words = "run", file, "--no-wait", "--store", store
    return await command(*words, expected=f"done: a{count} ", env=environment_of(bench))
