"""Ctrl-C at the worst moments: inside a step on trio, and a second one on asyncio."""

import asyncio
import signal
import sys
from contextlib import asynccontextmanager

import anyio
import pytest
import trio

from agentvera_core import Orchestrator, Settings, State
from agentvera_core.adapters import AgentCli, GitWorkspace, LocalAgents
from agentvera_core.events import PermissionAsked, ToolCall
from agentvera_core.testing import FakeNotifier, FakeProcesses, MemoryStore
from agentvera_core.updates import Closed, StateChanged
from tests.support.git import make_repo
from tests.support.scenario import job


@pytest.fixture(autouse=True)
def ctrl_c_is_not_ignored():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def test_no_step_of_the_runtime_or_the_engine_is_open_to_ctrl_c():
    protected = {}

    def note(frame, event, _):
        module = frame.f_globals.get("__name__", "")
        if event == "call" and module.startswith(("agentvera_core.runtime", "agentvera_core.eng")):
            name = frame.f_code.co_qualname
            protected[name] = protected.get(name, True) and trio.lowlevel.currently_ki_protected()

    def busy(agent, prompt):
        agent.emit(PermissionAsked("r1"), ToolCall("shell", input="make"))
        if agent.start.parent_id:
            agent.finish()

    async def host():
        process = FakeProcesses(busy)
        ports = {"process": process, "store": MemoryStore(), "notifier": FakeNotifier()}
        async with Orchestrator(Settings(), **ports) as fleet:
            sys.setprofile(note)
            agent_id = await fleet.submit(job(setup="make"))
            await anyio.wait_all_tasks_blocked()
            await process.agents[agent_id].tools.spawn("Help")
            await process.agents[agent_id].tools.wait()
            with fleet.enter(agent_id):
                await fleet.message(agent_id, "Stop that", interrupt=True)
            async with fleet.attach(job()) as mine:
                mine.report(ToolCall("read"))
            await fleet.report_limit("claude")
        sys.setprofile(None)

    try:
        trio.run(host)
    finally:
        sys.setprofile(None)
    assert len(protected) > 100
    assert [name for name, is_protected in protected.items() if not is_protected] == []


@pytest.mark.parametrize("moment", [State.QUEUED, State.STARTING, State.WORKING])
def test_ctrl_c_inside_an_engine_call_closes_in_order(moment):
    store, process = MemoryStore(), FakeProcesses()

    def press_once(update):
        if isinstance(update.what, StateChanged) and update.what.state is moment and not pressed:
            pressed.append(update)
            signal.raise_signal(signal.SIGINT)

    async def host():
        async with fleet:
            await fleet.wait(await fleet.submit(job()))

    pressed, fleet = [], Orchestrator(Settings(), process=process, store=store, listener=press_once)
    with pytest.raises(KeyboardInterrupt):
        trio.run(host)
    assert [agent.state for agent in fleet.status().agents] == [State.QUEUED]
    assert not any(agent.is_running for agent in process.agents.values())


@pytest.mark.parametrize("owner", ["port", "run"])
def test_ctrl_c_in_a_ports_own_task_still_parks_the_other_jobs(owner):
    async def press():
        await go.wait()
        signal.raise_signal(signal.SIGINT)

    @asynccontextmanager
    async def own_task(is_pressed):
        async with anyio.create_task_group() as tasks:
            if is_pressed:
                tasks.start_soon(press)
            yield
            tasks.cancel_scope.cancel()

    class Busy(FakeProcesses, anyio.AsyncContextManagerMixin):
        def __asynccontextmanager__(self):
            return own_task(owner == "port")

        @asynccontextmanager
        async def launch(self, start, tools):
            is_pressed = owner == "run" and start.prompt == "second"
            async with own_task(is_pressed), super().launch(start, tools) as agent:
                yield agent

    async def host():
        async with fleet:
            await fleet.submit(job("first"))
            await fleet.submit(job("second"))
            await anyio.wait_all_tasks_blocked()
            go.set()
            await anyio.sleep_forever()

    go, seen = trio.Event(), []
    fleet = Orchestrator(Settings(), process=Busy(), store=MemoryStore(), listener=seen.append)
    with pytest.raises(KeyboardInterrupt):
        trio.run(host)
    assert fleet.agent("a1").state is State.QUEUED
    assert sum(isinstance(update.what, Closed) for update in seen) == 1


@pytest.mark.filterwarnings("ignore")  # asyncio complains of the processes that it gave up on
@pytest.mark.parametrize("nth_process", range(1, 40, 4))
def test_second_ctrl_c_while_a_process_starts_does_not_hang_an_asyncio_host(tmp_path, nth_process):
    class Loop(asyncio.SelectorEventLoop):
        started = 0

        async def subprocess_exec(self, *args, **kwargs):
            self.started += 1
            if self.started == nth_process:
                self.call_soon(cancel_all)
            return await super().subprocess_exec(*args, **kwargs)

    def cancel_all():
        """What `asyncio.run` does on the second Ctrl-C, before it waits for the tasks."""
        for task in asyncio.all_tasks():
            task.cancel()

    async def host():
        shell = AgentCli("shell", "sh", protocol="command")
        agents = LocalAgents(shell, workspace=GitWorkspace(tmp_path / "worktrees"))
        quick = job("true", agent="shell", cwd=tmp_path / "repo", access="full", worktree=True)
        async with Orchestrator(Settings(), process=agents) as fleet:
            while True:
                await fleet.wait(await fleet.submit(quick))

    make_repo(tmp_path / "repo")
    with asyncio.Runner(loop_factory=Loop) as runner, pytest.raises(asyncio.CancelledError):
        runner.run(host())


def close_slowly(step, *, by_ctrl_c):
    """Run an asyncio host that takes this step while it closes."""

    class Slow(FakeProcesses):
        @asynccontextmanager
        async def launch(self, start, tools):
            async with super().launch(start, tools) as agent:
                yield agent
                await step()

    async def host():
        usual = signal.getsignal(signal.SIGINT)
        async with Orchestrator(Settings(), process=Slow()) as fleet:
            await fleet.submit(job())
            await anyio.wait_all_tasks_blocked()
            assert signal.getsignal(signal.SIGINT) is usual
            if by_ctrl_c:
                signal.raise_signal(signal.SIGINT)
                await anyio.sleep_forever()
        assert signal.getsignal(signal.SIGINT) is usual

    asyncio.run(host())


@pytest.mark.parametrize("by_ctrl_c", [True, False])
def test_second_ctrl_c_on_asyncio_cuts_the_closing_short_between_two_steps(by_ctrl_c):
    async def press():
        if not by_ctrl_c:
            signal.raise_signal(signal.SIGINT)
            await anyio.sleep(0.01)
        signal.raise_signal(signal.SIGINT)
        reached.append("the end of the step")
        await anyio.sleep(20)
        reached.append("the end of the closing")

    reached = []
    with pytest.raises(KeyboardInterrupt):
        close_slowly(press, by_ctrl_c=by_ctrl_c)
    assert reached == ["the end of the step"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_third_ctrl_c_on_asyncio_gets_out_of_a_blocked_loop():
    async def press():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        raised.append(True)
        await anyio.sleep(20)

    raised = []
    with pytest.raises(KeyboardInterrupt):
        close_slowly(press, by_ctrl_c=True)
    assert raised


def test_closing_puts_asyncios_handler_back_and_leaves_a_hosts_own_alone():
    async def look():
        seen.append(signal.getsignal(signal.SIGINT))

    seen = []
    close_slowly(look, by_ctrl_c=False)
    signal.signal(signal.SIGINT, own := lambda *_: None)
    close_slowly(look, by_ctrl_c=False)
    assert seen[-1] is own
