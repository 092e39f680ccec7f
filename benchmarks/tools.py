"""What a process pays for the helper tools, for the command and for importing the package."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen, check_output
from tempfile import mkdtemp

from agentvera_core.server import TOOL_NAMES

from .harness import Bench, Figures, Row, Watch, benchmark, peer, require

CHILDREN = Path(__file__).with_name("children")
FOUR = "attrs, cattrs, anyio, typing_extensions"


def child(command: list, env: dict[str, str] | None = None) -> Popen:
    return Popen(command, stdin=PIPE, stdout=PIPE, text=True, bufsize=1, env=env)


@contextmanager
def tool_host(agents: int) -> Iterator[tuple[Popen, Callable[[], list[dict[str, str]]]]]:
    """A host, and the call that starts its tools and returns each agent's environment."""
    peer("mcp")
    with child([sys.executable, CHILDREN / "tool_host.py", str(agents)]) as host:

        def give_tools() -> list[dict[str, str]]:
            print(file=host.stdin)
            return json.loads(host.stdout.readline())

        require(host.stdout.readline() == "ready\n", "a host")
        yield host, give_tools


def use_tools(server: Popen) -> None:
    def send(**message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin)

    def ask(id: int, method: str, **params: object) -> dict:
        send(id=id, method=method, params=params)
        return json.loads(server.stdout.readline())["result"]

    client = {"name": "benchmark", "version": "1"}
    ask(1, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
    send(method="notifications/initialized")
    require({tool["name"] for tool in ask(2, "tools/list")["tools"]} == {*TOOL_NAMES}, "5 tools")
    answer = ask(3, "tools/call", name="agent_status", arguments={})
    require("no helpers" in answer["content"][0]["text"], "an answer")


@benchmark(
    "MiB",
    Row("The tools for 12 agents", "12 SDK stdio servers", ahead=10),
    Row("The same, private pages", "12 SDK stdio servers, private pages"),
    Row("The same with 12 stdio bridges", "12 SDK stdio servers"),
)
def memory(bench: Bench) -> Figures:
    """Resident memory once each agent has listed the tools and called one. Ours is what the host
    grows by, the import of the SDK included. Resident memory counts a shared page in every process;
    private pages leave it out. Only a client without HTTP needs a bridge."""
    agents, taken = bench.size(12, 2), {}

    def used(*processes: Popen) -> tuple[int, int]:
        infos = [peer("psutil").Process(each.pid).memory_full_info() for each in processes]
        return sum(info.rss for info in infos), sum(info.uss for info in infos)

    def serving(command: list, environments: list) -> tuple[int, int]:
        with ExitStack() as stack:
            servers = [stack.enter_context(child(command, env)) for env in environments]
            for server in servers:
                use_tools(server)
            return used(*servers)

    def measure_once() -> dict[str, int]:
        with tool_host(agents) as (host, give_tools):
            before = used(host)
            bridges, _ = serving(["agentvera-agents", "mcp"], give_tools())
            resident, private = (now - then for now, then in zip(used(host), before, strict=True))
        theirs = serving([sys.executable, CHILDREN / "sdk_server.py"], [None] * agents)
        return {
            "The tools for 12 agents": resident,
            "The same, private pages": private,
            "The same with 12 stdio bridges": resident + bridges,
            "12 SDK stdio servers": theirs[0],
            "12 SDK stdio servers, private pages": theirs[1],
        }

    def figure(name: str) -> int:
        taken.update(taken or measure_once())
        return taken[name]

    names = [name for row in memory.rows for name in (row.ours, row.theirs)]
    return bench.compare({name: partial(figure, name) for name in names}, rounds=1)


@benchmark("ms", Row("agentvera-agents status", 'python -c "import mcp"', ahead=4))
def command(bench: Bench) -> Figures:
    """Wall time of the whole process, as an agent finds it on its PATH, answered by a real host."""
    environments = []

    def run(words: list[str], expected: str) -> float:
        if not environments:
            _, give_tools = stack.enter_context(tool_host(1))
            environments.extend(give_tools())
        with Watch() as watch:
            output = check_output(words, env=environments[0], text=True)
        require(output.strip() == expected, f"the output {expected!r}")
        return watch.wall

    cases = {
        "agentvera-agents status": partial(
            run, ["agentvera-agents", "status"], "You have no helpers."
        ),
        'python -c "import mcp"': partial(run, [sys.executable, "-c", "import mcp"], ""),
    }
    with ExitStack() as stack:
        return bench.compare(cases, rounds=9)


@benchmark("ms", Row("The loop's longest wait in a host's first job", under=50))
def first_job(bench: Bench) -> Figures:
    """The most wall time by which a task that sleeps 5 ms is late, in a fresh interpreter with the
    garbage collector on. The job makes the host import the MCP SDK, and calls one of the tools."""

    def longest_wait() -> float:
        peer("mcp")
        command = [sys.executable, CHILDREN / "first_job.py", mkdtemp(dir=bench.folder)]
        seconds, _, answer = check_output(command, text=True).partition(" ")
        require("no helpers" in answer, f"the tool's answer, not {answer!r}")
        return float(seconds)

    return bench.compare({first_job.rows[0].ours: longest_wait}, rounds=3)


@benchmark(
    "ms",
    Row("import agentvera_core", f"import {FOUR}"),
    Row("from agentvera_core import Engine", f"import {FOUR}"),
    Row("from agentvera_core import Orchestrator", f"import {FOUR}"),
)
def imports(bench: Bench) -> Figures:
    """CPU for the statement in a fresh interpreter, with bytecode compiled. The package's root is
    lazy, so the first row loads next to nothing: the others are what a host really pays."""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def run(statement: str) -> float:
        program = f"from time import process_time as t; at = t(); {statement}; print(t() - at)"
        return float(check_output([sys.executable, "-c", program], env=env))

    statements = [name for row in imports.rows for name in (row.ours, row.theirs)]
    return bench.compare({each: partial(run, each) for each in statements}, rounds=15)
