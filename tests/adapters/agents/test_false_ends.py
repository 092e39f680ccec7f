"""Whole jobs, on stand-in processes that send what the real CLIs were seen to send."""

import textwrap

import anyio
import pytest

from agentvera_core import Job, Orchestrator, Reason, Settings, State
from agentvera_core.events import TurnEnded, TurnStarted
from agentvera_core.testing import FakeNotifier, FakeProcesses, MemoryStore, script
from tests.adapters.agents.support import local_agents, python_cli

pytestmark = pytest.mark.anyio

CLAUDE = """
import json, os, subprocess, sys, time
def out(type, **fields): print(json.dumps({"type": type, **fields}), flush=True)
for message in map(json.loads, sys.stdin):
    if message["type"] == "control_request":
        out("control_response", response={"subtype": "success", **message})
        continue
    out("system", subtype="init")
"""
HOLLOW = """
import json, sys
for message in map(json.loads, sys.stdin):
    result = {"sessionId": "s", "stopReason": "end_turn"}
    print(json.dumps({"id": message["id"], "result": result}), flush=True)
"""


def claude(turn):
    return python_cli(CLAUDE + textwrap.indent(textwrap.dedent(turn), "    "), protocol="claude")


def job(folder, prompt="Go", agent="mine"):
    return Job(
        prompt, source="automation", agent=agent, cwd=folder, access="full", shared_folder=True
    )


async def until(condition):
    with anyio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.01)


async def test_a_suite_in_the_background_is_not_killed_as_a_success(tmp_path, folder):
    cli = claude("""
        out("system", subtype="background_tasks_changed", tasks=[{"description": "suite"}])
        out("result", result="I will report.")
        subprocess.run("until [ -e go ]; do sleep 0.02; done", shell=True)
        out("system", subtype="background_tasks_changed", tasks=[])
        out("system", subtype="init")
        out("result", result="Green.", origin={"kind": "task-notification"})
    """)
    async with Orchestrator(Settings(), process=local_agents(tmp_path, cli)) as fleet:
        agent = await fleet.submit(job(folder))
        await until(lambda: fleet.agent(agent).text)
        assert fleet.agent(agent).state is State.IDLE
        (folder / "go").touch()
        result = await fleet.wait(agent)
    assert (result.state, result.text) == (State.DONE, "Green.")


async def test_a_cli_that_only_ends_its_turns_finishes_no_job_and_spends_no_start(tmp_path, folder):
    notifier, agents = FakeNotifier(), local_agents(tmp_path, python_cli(HOLLOW))
    async with Orchestrator(Settings(), process=agents, notifier=notifier) as fleet:
        for _ in range(5):
            await fleet.submit(job(folder))
        await until(lambda: notifier.alerts and not fleet.status().running)
        assert {agent.state for agent in fleet.status().agents} == {State.QUEUED}
        assert fleet.status().started_today == 0


async def test_jobs_that_fail_on_a_retired_model_are_told_of(tmp_path, folder):
    notifier = FakeNotifier()
    retired = script({"error": "The model old-1 does not exist.", "status": 404})
    async with Orchestrator(Settings(), process=local_agents(tmp_path), notifier=notifier) as fleet:
        result = await fleet.wait(await fleet.submit(job(folder, retired, "scripted")))
        await until(lambda: notifier.alerts)
    assert result.state is State.FAILED
    assert "old-1" in notifier.alerts[0].body


async def test_a_job_that_goes_on_at_a_price_is_parked(tmp_path, folder):
    cli = claude("""
        info = {"status": "rejected", "isUsingOverage": True, "resetsAt": time.time() + 3600}
        out("rate_limit_event", rate_limit_info=info)
        time.sleep(300)
        out("result", result="Paid for.")
    """)
    async with Orchestrator(Settings(), process=local_agents(tmp_path, cli)) as fleet:
        agent = await fleet.submit(job(folder))
        await until(lambda: fleet.agent(agent).waits or fleet.agent(agent).state.ended)
        assert [wait.reason for wait in fleet.agent(agent).waits] == [Reason.EXHAUSTED]


async def test_a_turn_of_its_own_does_not_answer_a_prompt_that_waits_to_be_saved():
    class SlowStore(MemoryStore):
        is_slow = False

        async def commit(self, changes):
            await until(lambda: not self.is_slow)
            await super().commit(changes)

    def answer(agent, prompt):
        agent.emit(TurnEnded(text=f"To {prompt}.", still_running=["a suite"] * (prompt == "Go")))

    store, processes = SlowStore(), FakeProcesses(answer)
    async with Orchestrator(Settings(), process=processes, store=store) as fleet:
        agent = await fleet.submit(job("."))
        await until(lambda: fleet.agent(agent).text)
        store.is_slow = True
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(fleet.message, agent, "Also this")
            await until(lambda: fleet.agent(agent).state is State.WORKING)
            processes.agents[agent].emit(TurnStarted(), TurnEnded(text="Green."))
            await anyio.wait_all_tasks_blocked()
            store.is_slow = False
        assert (await fleet.wait(agent)).text == "To Also this."
