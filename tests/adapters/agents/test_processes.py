"""Whatever a process does, it harms its own job at most, and leaves nothing behind."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap
import time
import tracemalloc

import anyio
import attrs
import pytest

from agentvera_core.adapters.agents import connection, tree
from agentvera_core.adapters.agents.command import Command
from agentvera_core.adapters.agents.plan import Plan
from agentvera_core.adapters.agents.search import MARK_VARIABLE
from agentvera_core.errors import AgentError
from agentvera_core.events import Exited, Said, TurnEnded
from agentvera_core.testing import SCRIPTED, script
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
from tests.support.keepers import kill_with_keepers

pytestmark = pytest.mark.anyio

# Orphans in a session of their own, with no environment, and deaf to SIGTERM.
LITTER = f"{NEW_SESSION} {NOTE} & env -i {NOTE} & (trap '' TERM; exec {NOTE}) &"


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(tree, "GRACE_SECONDS", 0.2)


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "300"]) as process:
        yield process
        process.kill()


async def test_leaving_ends_the_whole_tree_and_nothing_else(agents, folder, bystander):
    async with launched(agents, start_of(folder, run_id="run-1")) as neighbour:
        async with launched(agents, start_of(folder, run_id="run-1")) as talk:
            await talk.turn(script({"shell": LITTER}))
            pids = await pids_in(folder / "pids", 3)
            assert all(map(alive, pids))
        assert not any(map(alive, pids))
        assert await neighbour.turn(script({"say": "Here."})) == TurnEnded(text="Here.")
    assert bystander.poll() is None


async def test_cancelling_ends_the_whole_tree(agents, folder):
    with anyio.CancelScope() as scope:
        async with launched(agents, start_of(folder)) as talk:
            await talk.turn(script({"shell": LITTER}))
            pids = await pids_in(folder / "pids", 3)
            scope.cancel()
            await anyio.sleep_forever()
    assert not any(map(alive, pids))


def test_asyncio_cancelling_through_the_shield_still_ends_it(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(tree, "GRACE_SECONDS", 60)
    pids = []

    async def host():
        async with local_agents(tmp_path) as agents, launched(agents, start_of(folder)) as talk:
            await talk.turn(script({"shell": LITTER}))
            pids.extend(await pids_in(folder / "pids", 3))

    async def main():
        task = asyncio.create_task(host())
        while sum(map(alive, pids)) != 1:  # noqa: ASYNC110 - only the deaf one is left
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        assert not any(map(alive, pids))

    asyncio.run(main())


async def test_an_exception_leaves_as_itself(agents, folder):
    with pytest.raises(KeyError):
        async with launched(agents, start_of(folder)):
            raise KeyError


async def test_a_death_is_noticed_while_a_grandchild_holds_the_output(tmp_path, folder):
    litter = f"touch pids; {LITTER} until [ $(wc -l < pids) -eq 3 ]; do sleep 0.01; done"
    cli = python_cli(f"import os, sys; os.system({litter!r}); sys.exit('Oh')")
    async with (
        local_agents(tmp_path, cli) as agents,
        launched(agents, start_of(folder, "mine")) as talk,
    ):
        assert talk.first == Exited(1, "mine exited with code 1 before it was ready: Oh")
        assert not any(map(alive, await pids_in(folder / "pids", 3)))


@pytest.mark.parametrize("code", [0, 3])
async def test_an_exit_in_mid_turn_is_an_error_whatever_its_code(agents, folder, code):
    async with launched(agents, start_of(folder)) as talk:
        exited = await talk.turn(script({"crash": code}))
        assert exited.code == code
        assert "mid-turn: The scripted agent crashed" in exited.error
        with pytest.raises(AgentError, match="not running"):
            await talk.process.send("Hello?")


async def test_50_mb_of_noise_is_skipped_in_bounded_memory(agents, folder):
    async with launched(agents, start_of(folder)) as talk:
        tracemalloc.start()
        ended = await talk.turn(script({"garbage": 9}, {"garbage": 50_000_000}, {"say": "Fine."}))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert ended == TurnEnded(text="Fine.")
    assert peak < 45_000_000


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("print('{' + 'x' * 50_000_000, flush=True); input(); input()", "more than 32 MiB"),
        ("import os; os.close(1); input(); input()", "closed its output"),
    ],
)
async def test_a_broken_agent_is_stopped(tmp_path, folder, monkeypatch, source, error):
    monkeypatch.setattr(connection, "_DRAIN_SECONDS", 0.2)
    async with (
        local_agents(tmp_path, python_cli(source)) as agents,
        launched(agents, start_of(folder, "mine")) as talk,
    ):
        assert error in talk.first.error


async def test_an_agent_that_never_answers_is_stopped(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(connection, "HANDSHAKE_SECONDS", 0.1)
    async with (
        local_agents(tmp_path, python_cli("input(); input()")) as agents,
        launched(agents, start_of(folder, "mine")) as talk,
    ):
        assert "was not ready after 0.1 s" in talk.first.error


async def test_an_agent_that_closed_its_input_puts_nothing_in_the_log(tmp_path, folder, caplog):
    cli = python_cli(
        """
        import json, os, time
        input(); os.close(0)
        for n in range(1000): print(json.dumps({"id": n, "method": "answer/me"}))
        print(json.dumps({"id": 1, "error": {"message": "Enough."}}), flush=True)
        time.sleep(300)
        """
    )
    async with (
        local_agents(tmp_path, cli) as agents,
        launched(agents, start_of(folder, "mine")) as talk,
    ):
        assert "Enough." in talk.first.error
    assert not caplog.records


async def test_a_flood_waits_for_its_reader(tmp_path, folder):
    cli = python_cli(
        """
        import pathlib
        for _ in range(2000): print("x" * 50_000)
        pathlib.Path("done").touch()
        """,
        protocol="command",
    )
    async with (
        local_agents(tmp_path, cli) as agents,
        launched(agents, start_of(folder, "mine")) as talk,
    ):
        await talk.process.send("Go")
        await talk.until(Said)
        await anyio.sleep(0.5)
        assert not (folder / "done").exists()


@pytest.mark.parametrize("pipe", ["stdout", "stderr"])
async def test_other_tasks_run_between_the_lines_of_a_flood(folder, pipe):
    lines = 0

    class Counting(Command):
        def feed(self, data):
            nonlocal lines
            lines += data.count(b"\n")

        def receive_stderr(self, line):
            self.feed(b"\n")

    dialect = Counting(Plan(cli=python_cli(""), folder=str(folder)))
    flood = ["sh", "-c", "yes" if pipe == "stdout" else "yes >&2"]
    async with connection.connect(dialect, flood, None, os.environ, tree.new_mark("run")):
        while (before := lines) < 200_000:
            await anyio.lowlevel.checkpoint()
            assert lines - before < 2000


@pytest.mark.parametrize("delay", range(3))
async def test_floods_that_take_turns_can_be_stopped_one_by_one(folder, delay):
    """On asyncio it matters at which point of their round the stop comes."""
    turns, all_flood = anyio.Lock(), anyio.Event()

    class Flood(Command):
        def __init__(self):
            super().__init__(Plan(cli=python_cli(""), folder=str(folder)))
            self.scope, self.stopped = anyio.CancelScope(), anyio.Event()
            self.shares = self.shares_after_stop = 0

        def feed(self, data):
            super().feed(data)
            self.shares += 1
            self.shares_after_stop += self.scope.cancel_called
            assert self.shares_after_stop < 100
            if all(each.shares > 100 for each in floods):
                all_flood.set()

    async def read(flood):
        mark = tree.new_mark("run")
        async with connection.connect(flood, ["yes"], None, os.environ, mark, None, turns) as run:
            with flood.scope:
                async for _ in run.events():
                    pass
        flood.stopped.set()

    floods = [Flood() for _ in range(3)]
    async with anyio.create_task_group() as tasks:
        for flood in floods:
            tasks.start_soon(read, flood)
        await all_flood.wait()
        for flood in floods:
            for _ in range(delay):
                await anyio.lowlevel.checkpoint()
            flood.scope.cancel()
            await flood.stopped.wait()


async def test_the_last_words_are_read_however_far_behind_the_host_is(folder, monkeypatch):
    class Slow(Command):
        def feed(self, data):
            time.sleep(0.005)
            super().feed(data)

    monkeypatch.setattr(connection, "_DRAIN_SECONDS", 0.5)
    dialect = Slow(Plan(cli=python_cli(""), folder=str(folder)))
    command = [sys.executable, "-c", "import os; os.write(1, b'y\\n' * 12_000 + b'End')"]
    async with connection.connect(dialect, command, None, os.environ, tree.new_mark("run")) as run:
        said = [event.text async for event in run.events() if isinstance(event, Said)]
    assert said[-1] == "End"


HOST = """
    import anyio, signal, sys
    from pathlib import Path
    from agentvera_core.testing import script
    from tests.adapters.agents.support import launched, local_agents, start_of

    async def main(folder, run_id, command):
        async with local_agents(folder.parent) as agents:
            await agents.reap(run_id)
            async with launched(agents, start_of(folder, run_id=run_id)) as talk:
                await talk.turn(script({"shell": command}))
                await anyio.sleep_forever()

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` has it ignored
    anyio.run(main, Path(sys.argv[1]), *sys.argv[2:])
"""


def host_command(folder, run_id, command):
    return [sys.executable, "-c", textwrap.dedent(HOST), str(folder), run_id, command]


def host_environment(request, **more):
    return {**os.environ, "PYTHONPATH": str(request.config.rootpath), **more}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_reap_ends_what_a_killed_host_and_keeper_left(agents, folder, bystander, request):
    run_id, command = f"{folder}-10", f"{NEW_SESSION} {NOTE} & {NOTE}"
    env = host_environment(request)
    async with await anyio.open_process(host_command(folder, run_id, command), env=env) as host:
        pids = await pids_in(folder / "pids", 2)
        kill_with_keepers(host.pid)
    await agents.reap(f"{folder}-1")
    assert all(map(alive, pids))
    await agents.reap(run_id)
    assert not any(map(alive, pids))
    assert bystander.poll() is None


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_host_inside_an_agent_spares_it_and_ends_with_it(agents, folder, request):
    run_id = str(folder)
    env = host_environment(request, **{MARK_VARIABLE: tree.new_mark(run_id)})
    async with (
        await anyio.open_process(["sleep", "300"], env=env) as outer,
        await anyio.open_process(host_command(folder, run_id, NOTE), env=env) as host,
    ):
        (inner,) = await pids_in(folder / "pids")
        survived = alive(outer.pid)
        kill_with_keepers(host.pid)
        await tree.end_tree(env[MARK_VARIABLE])
    assert survived
    assert not alive(inner)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_ctrl_c_leaves_no_process(anyio_backend, folder, request):
    command = host_command(folder, str(folder), f"{NEW_SESSION} {NOTE} & {NOTE}")
    async with await anyio.open_process(command, env=host_environment(request)) as host:
        pids = await pids_in(folder / "pids", 2)
        host.send_signal(signal.SIGINT)
        await host.wait()
    assert not any(map(alive, pids))


async def test_a_remote_agent_takes_text_as_text_and_is_stopped_on_the_far_side(tmp_path):
    folder = tmp_path / "it's $(touch oops) here"
    folder.mkdir()
    secret = "a'b\n$HOME `id`"
    far = attrs.evolve(SCRIPTED, prefix="sh -c", environment={"KEY": secret})
    async with local_agents(tmp_path, far) as agents, launched(agents, start_of(folder)) as talk:
        await talk.turn(script({"shell": f'printf %s "$KEY" > key; {NEW_SESSION} {NOTE} &'}))
        (pid,) = await pids_in(folder / "pids")
        assert not talk.first.abilities.local
    assert (folder / "key").read_text() == secret
    assert not alive(pid)
