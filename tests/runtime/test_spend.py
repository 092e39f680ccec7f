"""What the runtime adds to the engine's budgets: refusals, saving, and the machine."""

import os
import sys

import anyio
import attrs
import psutil
import pytest

from agentvera_core import Job, JobError, Orchestrator, Settings, State
from agentvera_core.adapters import AgentCli, LocalAgents
from agentvera_core.errors import Refused
from agentvera_core.events import Abilities, Spent
from agentvera_core.testing import FakeProcesses, ManualClock, MemoryStore
from tests.support.scenario import job

pytestmark = pytest.mark.anyio

SHELL = AgentCli("shell", ["sh", "-c", "{prompt}"], protocol="command")


class CodexHasNoPrices(FakeProcesses):
    async def check(self, job):
        return Abilities(counts_usd=job.agent != "codex")


def shell(line, folder):
    return Job(line, source="automation", agent="shell", cwd=folder, access="full")


async def until(condition):
    with anyio.fail_after(30):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.02)


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ({}, {"agent": "codex", "budget": {"usd": 5}}),
        ({"job_usd": 5}, {"agent": "codex"}),
        ({"daily_usd": 5}, {"agent": "codex"}),
        ({}, {"budget": {"usd": 5}, "fallback": [{"agent": "codex"}]}),
    ],
    ids=str,
)
async def test_a_limit_that_cannot_be_measured_is_refused_with_a_way_out(settings, fields):
    settings = Settings.from_mapping({"budget": settings})
    async with Orchestrator(settings, process=CodexHasNoPrices()) as fleet:
        with pytest.raises(JobError, match="codex does not report usd"):
            await fleet.submit(job(**fields))
        exempt = await fleet.submit(job(**fields | {"budget": {"usd": "unlimited", "tokens": 9}}))
        with pytest.raises(JobError, match="codex does not report usd"):
            await fleet.set_budget(exempt, {"usd": 1})


async def test_a_job_with_a_budget_opens_no_helper_that_would_spend_unseen():
    process = CodexHasNoPrices()
    async with Orchestrator(Settings(), process=process) as fleet:
        parent = await fleet.submit(job(budget={"usd": 5}))
        await anyio.wait_all_tasks_blocked()
        with pytest.raises(Refused, match="has a budget"):
            await process.agents[parent].tools.spawn("Help", agent="codex")


async def test_a_job_parked_at_its_budget_goes_on_once_that_is_raised():
    def play(agent, prompt):
        agent.finish() if agent.start.resume else agent.emit(Spent(usd=6))

    async with Orchestrator(Settings(), process=FakeProcesses(play)) as fleet:
        parked = await fleet.wait(await fleet.submit(job(budget={"usd": 5})))
        assert parked.attention == "it has reached its budget of $5"
        await fleet.set_budget(parked.id, {"usd": 10})
        assert (await fleet.wait(parked.id)).state is State.DONE


async def test_the_minutes_of_a_silent_agent_are_saved_as_they_pass():
    clock, store = ManualClock(), MemoryStore()
    async with Orchestrator(Settings(), process=FakeProcesses(), clock=clock, store=store) as fleet:
        await fleet.submit(job())
        await anyio.wait_all_tasks_blocked()
        clock.advance(120)
        with anyio.fail_after(30):
            while "spent" not in (record := (await store.load())["agent/a1"]):  # noqa: ASYNC110
                await anyio.sleep(0.1)
    assert record["spent"] == {"minutes": 2}


async def test_the_systems_program_keeps_the_computer_awake_until_the_host_closes(
    tmp_path, monkeypatch
):
    program, log = tmp_path / "systemd-inhibit", tmp_path / "log"
    program.write_text(
        f'#!/bin/sh\n[ "$1" = --what=idle ] || exit 1\necho $$ > {log}.new; mv {log}.new {log}\n'
        'shift 3; exec "$@"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    async with Orchestrator(Settings(), process=LocalAgents(SHELL)) as fleet:
        await anyio.wait_all_tasks_blocked()
        assert not log.exists()
        await fleet.submit(shell("sleep 600", tmp_path))
        await until(log.exists)
        holder = psutil.Process(int(log.read_text()))
    assert not holder.is_running()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the score")
async def test_an_agent_is_the_kernels_first_choice_and_its_keeper_is_not(tmp_path):
    launch_is_over = "until [ /proc/$PPID/cwd -ef / ]; do sleep 0.01; done"  # it leaves the folder
    line = f"{launch_is_over}; cat /proc/self/oom_score_adj /proc/$PPID/oom_score_adj"
    async with Orchestrator(Settings(), process=LocalAgents(SHELL)) as fleet:
        result = await fleet.wait(await fleet.submit(shell(line, tmp_path)))
    own = await anyio.Path("/proc/self/oom_score_adj").read_text()
    assert result.text.split() == ["1000", own.strip()]


async def test_a_fallback_on_an_account_that_is_the_same_login_is_refused(tmp_path):
    moving = attrs.evolve(shell("true", tmp_path), fallback=[{"account": "second"}])
    async with Orchestrator(Settings(), process=LocalAgents(SHELL)) as fleet:
        with pytest.raises(JobError, match=r"could not fall back on second.* the same login"):
            await fleet.submit(moving)
    process = LocalAgents(SHELL, accounts={"second": {"LOGIN": "two"}})
    async with Orchestrator(Settings(), process=process) as fleet:
        assert (await fleet.wait(await fleet.submit(moving))).state is State.DONE
