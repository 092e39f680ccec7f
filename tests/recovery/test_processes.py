"""Crashes at chosen instants, with a real host, real agents and the real process table."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from agentvera_core.adapters.agents.search import MARK_VARIABLE
from tests.recovery.namespaces import OWN_PROCESS_IDS, skip_without
from tests.recovery.site import is_alive, until
from tests.support.keepers import kill_with_keepers

# Runs a command, adopts its orphans as a service manager does, and stays.
ADOPTER = """
import ctypes, subprocess, sys, time
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
subprocess.run(sys.argv[1:])
time.sleep(600)
"""

# Gives the lowest process ids to bystanders, runs a command, and lists those that it spared.
AMONG_BYSTANDERS = """
import json, pathlib, subprocess, sys
_, count, spared, *command = sys.argv
bystanders = [subprocess.Popen(["sleep", "600"]) for _ in range(int(count))]
subprocess.run(command, check=True)
pathlib.Path(spared).write_text(json.dumps([b.pid for b in bystanders if b.poll() is None]))
"""


def at_work(site, job, **orders):
    host = site.start([job], **orders)
    until(lambda: site.marks)
    return host


def steps_and_lives(site):
    assert not any(mark["overlap"] for mark in site.marks)
    return [(mark["step"], mark["life"]) for mark in site.marks]


def only_agent(report):
    [agent] = report["agents"]
    return agent


def test_an_agent_that_exits_well_takes_its_descendants_and_nobody_else(site):
    line = f"{site.chore('job', 0, 600)} & until test -s {site.folder}/marks; do sleep 0.01; done"
    with subprocess.Popen(["sleep", "600"], cwd=site.repo) as unrelated:
        try:
            report = site.run([site.job("job", agent="command", prompt=line)])
            assert unrelated.poll() is None
        finally:
            unrelated.kill()
    assert (only_agent(report)["state"], len(site.marks), site.processes()) == ("done", 1, [])


@pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
def test_an_adopted_agent_is_stopped_and_stays_on_record_until_it_is(site):
    job = site.command_job("job", 600)
    adopter = at_work(site, job, under=[sys.executable, "-c", ADOPTER])
    agent = psutil.Process(site.marks[0]["run"])
    kill_with_keepers(psutil.Process(adopter.pid).children()[0].pid)
    until(lambda: agent.ppid() == adopter.pid)

    assert site.wait(site.start([job], die_at="before the reap")) == -signal.SIGKILL
    assert is_alive(agent)

    assert only_agent(site.run([job]))["state"] == "interrupted"
    assert [process.pid for process in site.processes()] == [adopter.pid]


def test_after_a_reboot_the_new_owner_of_an_agents_process_id_is_spared(site):
    skip_without(*OWN_PROCESS_IDS)
    job = site.command_job("job", 600)
    site.end(at_work(site, job, under=OWN_PROCESS_IDS))
    until(lambda: not site.processes())

    old_id, spared = site.marks[0]["run"], site.folder / "spared"
    crowd = [sys.executable, "-c", AMONG_BYSTANDERS, str(old_id + 20), spared]
    report = site.run([job], under=[*OWN_PROCESS_IDS, *crowd])
    ids = json.loads(spared.read_text())
    assert (old_id in ids, len(ids)) == (True, old_id + 20)
    assert (only_agent(report)["state"], steps_and_lives(site)) == ("interrupted", [(0, 1)])


@pytest.mark.parametrize("point", ["before the launch", "after the launch", "after recording it"])
@pytest.mark.parametrize("resumable", [True, False])
def test_a_crash_around_the_launch_costs_one_start_and_runs_once_at_most(site, point, resumable):
    job = site.job("job", 0) if resumable else site.command_job("job", 0)
    assert site.wait(site.start([job], die_at=point)) == -signal.SIGKILL
    report = site.run([job], daily_limit=1)
    # Once a command's run is on record its prompt may have gone out, so it is not tried again.
    runs = resumable or point != "after recording it"
    assert only_agent(report)["state"] == ("done" if runs else "interrupted")
    assert steps_and_lives(site) == ([(0, 2)] if runs else [])
    assert (report["started_today"], site.processes()) == (1, [])


@pytest.mark.parametrize(
    ("how", "backend"),
    [
        *(("kill", "asyncio"), ("kill with its keepers", "asyncio")),
        *(("ctrl-c", "asyncio"), ("ctrl-c", "trio"), ("exit", "trio")),
    ],
)
def test_a_merge_is_resumed_or_interrupted_and_never_rerun(site, how, backend):
    jobs = [
        site.job("resumable", 600, 0, source="merge_queue", shared_folder=True),
        site.command_job("command", 600, 0, source="merge_queue", shared_folder=True),
    ]
    host = site.start(jobs, backend=backend)
    until(lambda: len(site.marks) == 2)
    site.end(host, how)
    if how == "kill":
        until(lambda: not site.processes())
    assert bool(site.processes()) == (how == "kill with its keepers")

    report = site.run(jobs, backend=backend)
    assert [agent["state"] for agent in report["agents"]] == ["done", "interrupted"]
    assert steps_and_lives(site) == [(0, 1), (0, 1), (1, 2)]
    assert (report["started_today"], site.processes()) == (2, [])


def test_a_job_whose_conversation_is_gone_is_never_rerun(site):
    site.end(at_work(site, job := site.job("job", 600, 0)))
    for conversation in site.folder.glob("tmp/agentvera-scripted-*/*"):
        conversation.unlink()
    agent = only_agent(site.run([job], hurry=True))
    assert (agent["state"], steps_and_lives(site)) == ("interrupted", [(0, 1)])
    assert "could not resume" in agent["error"]


def test_a_second_host_is_refused_until_the_first_is_killed(site):
    first = at_work(site, job := site.job("job", 600, 0))
    # Not the host's runs of git, which end by themselves.
    running = [p for p in site.processes() if MARK_VARIABLE in p.info["environ"]]
    assert running
    running.append(psutil.Process(first.pid))
    assert site.wait(site.start([job])) == 1
    assert f"{site.store} could not be opened: another orchestrator has it open" in site.errors
    assert all(map(is_alive, running))

    site.end(first)
    assert only_agent(site.run([job]))["state"] == "done"
    assert steps_and_lives(site) == [(0, 1), (1, 3)]
