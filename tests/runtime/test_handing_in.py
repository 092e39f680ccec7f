"""Checks and hand-ins, on real processes and real git."""

from contextlib import asynccontextmanager

import anyio
import pytest

from agentvera_core import Job, JobError, Orchestrator, Settings, State
from agentvera_core.adapters import AgentCli, GitWorkspace, LocalAgents, SqliteStore
from agentvera_core.effects import Check, Send
from agentvera_core.events import Exited, TurnEnded
from agentvera_core.ports import ProcessPort
from agentvera_core.testing import SCRIPTED, FakeAgent, FakeNotifier, FakeProcesses, script
from tests.support.git import git, make_repo
from tests.support.keepers import start_the_clock_once_made

pytestmark = pytest.mark.anyio

SHELL = AgentCli("shell", ["sh", "-c", "{prompt}"], protocol="command")
CLAIM = [{"say": "All tests pass."}, {"end_turn": True}]
MEND = [{"write": "fixed.txt", "text": "yes"}, {"say": "Mended."}]


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo")


@pytest.fixture
def open_fleet(tmp_path):
    def open_fleet(hand_in=None, **ports):
        process = LocalAgents(SCRIPTED, SHELL, workspace=GitWorkspace(tmp_path / "worktrees"))
        settings = Settings.from_mapping({"hand_in": hand_in or {}})
        return Orchestrator(settings, **{"process": process, **ports})

    return open_fleet


def scripted(repo, *steps, **fields):
    defaults = {"source": "automation", "agent": "scripted", "cwd": repo, "access": "full"}
    return Job(script(*steps), **defaults | fields)


async def run(fleet, job):
    return await fleet.wait(await fleet.submit(job))


def prompts(fleet, agent_id):
    return [each.what.text for each in fleet.conversation(agent_id) if isinstance(each.what, Send)]


async def test_a_false_claim_is_sent_back_and_the_branch_holds_what_was_checked(open_fleet, repo):
    check = "echo report > report.txt; git cat-file -p HEAD:fixed.txt"
    async with open_fleet() as fleet:
        job = scripted(repo, *CLAIM, *CLAIM, *MEND, worktree=True, check=check)
        result = await run(fleet, job)
    assert (result.verdict, result.text) == ("done, checked", "Mended.")
    assert result.model == SCRIPTED.models["hard"]
    assert ["fixed.txt" in text for text in prompts(fleet, result.id)] == [True, True]
    assert git(repo, "diff", "--name-only", "main", result.worktree.branch) == "fixed.txt"


async def test_a_misspelt_check_needs_a_person_and_a_wait_can_outlast_that(open_fleet, repo):
    async with open_fleet(notifier=(notifier := FakeNotifier())) as fleet:
        result = await run(fleet, scripted(repo, *CLAIM, *MEND, check="./check.sh"))
        assert "its check could not start" in result.attention
        assert (result.checked, prompts(fleet, result.id)) == (False, [])

        async def mend():
            await anyio.wait_all_tasks_blocked()
            (repo / "check.sh").write_text("#!/bin/sh\ntest -f fixed.txt\n")
            (repo / "check.sh").chmod(0o755)
            await fleet.message(result.id, "The check is there now.")

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(mend)
            assert (await fleet.wait(result.id, until_ended=True)).verdict == "done, checked"
    assert len(notifier.alerts) == 1


async def test_a_check_that_takes_too_long_has_failed_with_its_output(
    open_fleet, repo, tmp_path, monkeypatch
):
    start_the_clock_once_made(monkeypatch, began := tmp_path / "began")
    check = f"echo halfway; touch {began}; sleep 600"
    async with open_fleet({"check_minutes": 0.02, "check_attempts": 1}) as fleet:
        result = await run(fleet, scripted(repo, *MEND, check=check))
    assert "halfway The check took over 0.02 minutes" in result.attention


async def test_a_check_cut_short_by_a_close_runs_again_with_no_new_turn(open_fleet, repo, tmp_path):
    check = f"test -f {tmp_path}/go || sleep 600"
    async with open_fleet(store=SqliteStore(tmp_path / "night.db")) as fleet:
        with fleet.updates() as updates:
            agent_id = await fleet.submit(scripted(repo, *MEND, worktree=True, check=check))
            async for update in updates:
                if isinstance(update.what, Check):
                    break
    assert (fleet.agent(agent_id).state, fleet.agent(agent_id).checked) == (State.QUEUED, None)
    (tmp_path / "go").touch()
    async with open_fleet(store=SqliteStore(tmp_path / "night.db")) as fleet:
        result = await fleet.wait(agent_id)
    assert (result.verdict, result.text) == ("done, checked", "Mended.")
    turns = [each for each in fleet.conversation(agent_id) if isinstance(each.what, TurnEnded)]
    assert len(turns) == 1  # that of the first opening


@pytest.mark.parametrize(("line", "state"), [("touch a", State.DONE), ("touch b", State.FAILED)])
async def test_a_plain_command_is_checked_once_it_has_exited(open_fleet, repo, line, state):
    job = Job(line, source="automation", agent="shell", cwd=repo, access="full", check="test -f a")
    async with open_fleet() as fleet:
        assert (await run(fleet, job)).state is state


async def test_the_hosts_check_follows_the_jobs_own_and_sees_the_branch(open_fleet, repo):
    seen = []

    async def review(agent):
        seen.append(git(repo, "show", f"{agent.worktree.branch}:fixed.txt"))
        return seen[-1] == "properly" or "Mend it properly."

    steps = [*CLAIM, *MEND, {"end_turn": True}, {"write": "fixed.txt", "text": "properly"}, *CLAIM]
    async with open_fleet(check=review) as fleet:
        result = await run(fleet, scripted(repo, *steps, worktree=True, check="test -f fixed.txt"))
    assert (result.verdict, seen) == ("done, checked", ["yes", "properly"])
    assert prompts(fleet, result.id)[-1].endswith("Mend it properly.")


@pytest.mark.parametrize(
    ("opinion", "verdict", "attention"),
    [
        (None, "done, unchecked", ""),
        (True, "done, checked", ""),
        (False, "queued, check failing", "failed 4 times"),
        ("", "queued, check failing", "failed 4 times"),
        (0, "queued, check failing", "must give True, False, text or None"),
        (OSError("CI is down"), "queued, check failing", "could not start: OSError: CI is down"),
    ],
    ids=repr,
)
async def test_only_true_from_the_host_is_a_pass(open_fleet, opinion, verdict, attention):
    def check(agent):
        if isinstance(opinion, Exception):
            raise opinion
        return opinion

    process = FakeProcesses(lambda agent, prompt: agent.finish())
    async with open_fleet(process=process, check=check) as fleet:
        result = await run(fleet, Job("Fix it", source="automation", agent="fake"))
    assert (result.verdict, attention in result.attention) == (verdict, True)


async def test_a_port_that_runs_no_commands_refuses_a_check_at_submit(open_fleet):
    class Bare(FakeProcesses):
        run_command = ProcessPort.run_command

    async with open_fleet(process=Bare()) as fleet:
        with pytest.raises(JobError, match="has a check, and Bare cannot run commands"):
            await fleet.submit(Job("Fix it", source="automation", agent="fake", check="true"))


async def test_an_agent_that_exits_cleanly_before_its_prompt_is_not_done(open_fleet):
    class Hasty(FakeProcesses):
        @asynccontextmanager
        async def launch(self, start, tools):
            (agent := FakeAgent(start, tools, None)).emit(Exited())
            yield agent

    async with open_fleet(process=Hasty()) as fleet:
        agent_id = await fleet.submit(Job("Fix it", source="automation", agent="fake"))
        await anyio.wait_all_tasks_blocked()
        assert fleet.agent(agent_id).state is State.QUEUED
        assert "before it was ready" in fleet.agent(agent_id).error


async def test_a_job_that_only_offers_a_plan_is_told_to_go_on(open_fleet, repo):
    plan = [{"shell": "cat README.md"}, {"say": "Shall I go ahead?"}, {"end_turn": True}]
    async with open_fleet() as fleet:
        result = await run(fleet, scripted(repo, *plan, *MEND))
    assert (result.state, (repo / "fixed.txt").exists()) == (State.DONE, True)


async def test_a_shell_edit_just_before_a_question_counts_as_a_change(open_fleet, repo):
    async with open_fleet() as fleet:
        result = await run(fleet, scripted(repo, {"shell": "touch a"}, {"say": "Anything else?"}))
    assert (result.state, prompts(fleet, result.id)) == (State.DONE, [])


@pytest.mark.parametrize("worktree", [False, True])
async def test_a_new_conversation_is_told_the_changed_files(open_fleet, repo, tmp_path, worktree):
    def play(agent, prompt):
        if agent.start.takes_over:
            return agent.finish(prompt)
        with open(f"{agent.start.folder}/lexer.py", "w") as file:  # noqa: PTH123
            file.write("ported")
        return agent.emit(TurnEnded("context_full"))

    process, workspace = FakeProcesses(play), GitWorkspace(tmp_path / "worktrees")
    fields = {"cwd": repo, "worktree": worktree, "setup": "prepare"}
    async with open_fleet(process=process, workspace=workspace) as fleet:
        result = await run(fleet, Job("Port it", source="automation", agent="fake", **fields))
    assert result.text.startswith("Port it")
    assert result.text.endswith("Files changed so far:\nlexer.py")
    assert len(process.commands) == 1
