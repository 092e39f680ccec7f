import os
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import attrs
import pytest

from agentvera_core import Job
from agentvera_core.adapters import AgentCli, LocalAgents
from agentvera_core.errors import AgentError
from agentvera_core.events import Abilities, Exited, Said, Spent, Started, ToolCall, TurnEnded
from agentvera_core.testing import SCRIPTED, FakeProcesses, check_process, script
from agentvera_core.testing.contracts.process import CONTRACT
from tests.adapters.notify.support import until
from tests.contracts.support import STILL_WAITING, assert_caught

pytestmark = pytest.mark.anyio


def job_on(agent, prompt, folder):
    return Job(prompt, source="automation", agent=agent, cwd=folder, access="full")


def shell(line):
    return script({"shell": line})


@pytest.fixture
def environment(tmp_path):
    return {"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path)}


async def test_local_agents_pass_with_the_scripted_agent(tmp_path, environment):
    job = job_on("scripted", script({"spend": 10, "usd": 1}, {"say": "Hello."}), tmp_path)
    passed = await check_process(
        lambda: LocalAgents(SCRIPTED, environment=environment), job, shell=shell
    )
    assert passed == list(CONTRACT.checks)


async def test_local_agents_pass_with_a_plain_command_what_it_claims(tmp_path):
    cli = AgentCli("sh", "sh -c {prompt}", protocol="command")
    passed = await check_process(lambda: LocalAgents(cli), job_on("sh", "ls", tmp_path), shell=str)
    assert CONTRACT.checks.keys() - passed == {
        "a_second_prompt_is_taken",
        "interrupt_ends_the_turn",
        "interrupt_ends_the_command",
        "the_conversation_goes_on_after_a_switch",
        "a_new_host_resumes_the_conversation",
        "a_resume_spends_nothing_again",
    }


async def test_fake_processes_pass_all_that_needs_no_shell(tmp_path):
    def play(agent, prompt):
        if prompt != "Loop":
            agent.finish()

    job = job_on("fake", "Finish", tmp_path)
    passed = await check_process(lambda: FakeProcesses(play), job, endless="Loop")
    assert CONTRACT.checks.keys() - passed == {
        "nothing_runs_before_the_prompt_is_sent",
        "interrupt_ends_the_command",
        "leaving_ends_all_that_the_agent_started",
        "cancelling_ends_all_that_the_agent_started",
        "a_new_host_reaps_the_run",
        "a_killed_agent_is_no_success",
        "reap_spares_other_runs",
        "a_command_gives_its_code_and_output",
        "a_command_takes_its_children_with_it",
        "a_command_ends_when_its_time_runs_out",
        "cancelling_ends_a_command",
        "a_new_host_reaps_a_command",
    }


class FaultyAgent:
    def __init__(self, real, start, fault):
        self.real, self.start, self.fault, self.prompts = real, start, fault, 0
        self.answer = real.answer

    async def events(self):
        if self.fault == "prints a banner first":
            yield Said("Welcome!")
        async for event in self.real.events():
            if isinstance(event, Started) and self.fault == "claims a sandbox":
                event = Started(abilities=Abilities(sandbox=False))
            if isinstance(event, Exited) and self.fault == "drops the exit code":
                event = Exited()
            if isinstance(event, TurnEnded) and self.fault == "calls every turn a success":
                event = TurnEnded()
            if isinstance(event, Started) and self.fault == "runs Start.prompt":
                await self.real.send(self.start.prompt)
                await until(self.witness_runs)
            if isinstance(event, ToolCall) and self.fault == "never ends a call":
                continue
            yield event
            if isinstance(event, Started) and self.start.resume and self.fault == "repeats totals":
                yield Spent(10)
            if isinstance(event, TurnEnded) and self.fault == "ends a turn twice":
                yield event
            if isinstance(event, TurnEnded) and self.fault == "listens for one turn":
                return

    def witness_runs(self):
        (pipe,) = Path(self.start.folder).glob("*/pipe")
        with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
            return reader.read(1) is None  # with no writer, it would be at its end

    async def send(self, text):
        self.prompts += 1
        if self.prompts > 1 and self.fault == "takes one prompt":
            raise AgentError("Its input is closed.")
        await self.real.send(text)
        if self.fault == "waits for the turn":
            await anyio.sleep_forever()

    async def interrupt(self):
        if not self.prompts and self.fault == "needs a turn to interrupt":
            raise AgentError("No turn is open.")
        if self.fault != "ignores interrupts":
            await self.real.interrupt()

    async def switch_model(self, tier, model):
        raise NotImplementedError


class Faulty(LocalAgents):
    """The real port and the real scripted agent, with one fault."""

    def __init__(self, fault, environment):
        super().__init__(SCRIPTED, environment=environment)
        self.fault = fault

    async def check(self, job):
        return attrs.evolve(await super().check(job), sandbox=self.fault == "claims a sandbox")

    @asynccontextmanager
    async def launch(self, start, tools):
        if self.fault == "forgets the conversation":
            start = attrs.evolve(start, resume=None)
        if self.fault == "matches a prefix":
            start = attrs.evolve(start, run_id=start.run_id[:-1])
        async with super().launch(start, tools) as real:
            yield FaultyAgent(real, start, self.fault)

    async def run_command(self, start, command, **options):
        if self.fault == "drops a command's errors":
            command = f"exec 2>/dev/null; {command}"
        if self.fault == "calls a time-out a failure":
            return (await super().run_command(start, command, **options))._replace(code=1)
        return await super().run_command(start, command, **options)

    async def reap(self, run_id):
        if self.fault != "has no reap":
            await super().reap(run_id)


BROKEN = {
    "started_comes_first": ("prints a banner first", "First came Said"),
    "check_promises_no_more_than_a_run_gives": ("claims a sandbox", "claims sandbox"),
    "nothing_runs_before_the_prompt_is_sent": ("runs Start.prompt", "before send()"),
    "a_turn_ends_once": ("ends a turn twice", "2 TurnEnded"),
    "a_finished_turn_leaves_nothing_open": ("never ends a call", "never ended"),
    "a_resume_spends_nothing_again": ("repeats totals", "before any prompt"),
    "events_end_only_with_exited": ("listens for one turn", "They ended with TurnEnded"),
    "a_second_prompt_is_taken": ("takes one prompt", "input is closed"),
    "send_does_not_wait_for_the_turn": ("waits for the turn", STILL_WAITING),
    "interrupt_ends_the_turn": ("calls every turn a success", "The turn ended with"),
    "interrupt_ends_the_command": ("ignores interrupts", STILL_WAITING),
    "late_controls_are_ignored": ("needs a turn to interrupt", "No turn is open"),
    "the_conversation_goes_on_after_a_switch": ("cannot switch", "NotImplementedError"),
    "a_new_host_resumes_the_conversation": ("forgets the conversation", "It opened"),
    "a_new_host_reaps_the_run": ("has no reap", "still ran when reap() returned"),
    "a_killed_agent_is_no_success": ("drops the exit code", "It reported Exited"),
    "reap_spares_other_runs": ("matches a prefix", "similar id"),
    "a_command_gives_its_code_and_output": ("drops a command's errors", "It gave"),
    "a_command_ends_when_its_time_runs_out": ("calls a time-out a failure", "code=1"),
    "a_new_host_reaps_a_command": ("has no reap", "still ran when reap() returned"),
}
LEAKS = (
    "leaving_ends_all_that_the_agent_started",
    "cancelling_ends_all_that_the_agent_started",
    "a_command_takes_its_children_with_it",
    "cancelling_ends_a_command",
)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("name", [name for name in CONTRACT.checks if name not in LEAKS])
async def test_each_check_catches_a_broken_port(name, tmp_path, environment, anyio_backend):
    fault, saying = BROKEN[name]
    job = job_on("scripted", script({"say": "Hello."}), tmp_path)
    await assert_caught(
        check_process,
        lambda: Faulty(fault, environment),
        job,
        shell=shell,
        only=name,
        saying=saying,
    )


class EndsOnlyTheAgent(FakeProcesses):
    """A real shell for each run, of which the children are forgotten."""

    @asynccontextmanager
    async def launch(self, start, tools):
        process = await anyio.open_process(["sh"], stdout=None, stderr=None)
        try:
            async with super().launch(start, tools) as agent:
                agent.send = lambda text: process.stdin.send(f"{text}\n".encode())
                yield agent
        finally:
            process.kill()
            with anyio.CancelScope(shield=True):
                await process.aclose()

    async def run_command(self, start, command, **_):
        await anyio.run_process(command, stdout=None, stderr=None)


@pytest.mark.parametrize("name", LEAKS)
async def test_a_port_that_leaves_children_behind_is_caught(name, tmp_path):
    job = job_on("sh", "ls", tmp_path)
    await assert_caught(
        check_process, EndsOnlyTheAgent, job, shell=str, only=name, saying="still runs"
    )
