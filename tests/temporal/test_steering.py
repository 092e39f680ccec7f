"""One job, from a client's side."""

import anyio
import pytest

from agentvera_core import Action, JobError, State
from agentvera_core.errors import UnknownAgent
from tests.support.cluster import until
from tests.support.git import git

pytestmark = [pytest.mark.temporal, pytest.mark.anyio, pytest.mark.timeout(400)]

FIX = {"write": "fix.txt", "text": "fixed"}


async def test_a_stuck_agent_climbs_the_ladder_and_a_message_revives_it(cluster):
    await cluster.start_workers("one", "two", "three")
    loop = {"loop": [{"shell": "echo 1 failed; exit 1"}]}
    stuck = await cluster.fleet.wait(job_id := await cluster.submit(loop, model="normal"))
    assert not stuck.state.ended
    assert "echo 1 failed" in stuck.attention
    assert [step.action for step in stuck.steps] == list(Action)

    await cluster.fleet.message(job_id, 'Try this.\nSCRIPT:[{"say": "That worked."}]')
    result = await cluster.fleet.wait(job_id)
    assert (result.state, result.text, result.machine) == (
        State.DONE,
        "That worked.",
        stuck.machine,
    )


async def test_the_result_names_the_machine_and_branch_which_is_pushed_only_if_asked(cluster):
    await cluster.start_workers("one", slots=3)
    kept = await cluster.submit(FIX, cwd="web", check="grep fixed fix.txt")
    pushed, empty = await cluster.submit(FIX, push=True), await cluster.submit(push=True)
    kept, pushed, empty = [await cluster.fleet.wait(each) for each in (kept, pushed, empty)]

    assert (kept.verdict, kept.machine, kept.pushed) == ("done, checked", "one", False)
    assert git(cluster.workers["one"].clone, "show", f"{kept.branch}:web/fix.txt") == "fixed"
    assert (empty.state, empty.branch, empty.pushed) == (State.DONE, "", False)
    assert git(cluster.origin, "branch", "--list", "oto/*") == pushed.branch
    assert (pushed.pushed, git(cluster.origin, "show", f"{pushed.branch}:fix.txt")) == (
        True,
        "fixed",
    )

    await cluster.fleet.message(pushed.id, 'SCRIPT:[{"write": "more.txt", "text": "more"}]')
    assert (await cluster.fleet.wait(pushed.id)).pushed
    assert git(cluster.origin, "show", f"{pushed.branch}:more.txt") == "more"
    assert (await cluster.fleet.status()).started_today == 3


async def test_a_message_that_is_refused_leaves_a_pushed_job_done(cluster):
    plain = "[agents.plain]\ncommand = 'touch fix.txt'\nprotocol = 'command'"
    await cluster.start_workers("one", tables=plain)
    job_id = await cluster.submit(agent="plain", push=True)
    assert (await cluster.fleet.wait(job_id)).pushed
    git(cluster.workers["one"].clone, "remote", "remove", "origin")
    with pytest.raises(JobError):
        await cluster.fleet.message(job_id, "Hello.")
    result = await cluster.fleet.wait(job_id)
    assert (result.state, result.pushed) == (State.DONE, True)


async def test_a_job_whose_push_fails_is_not_called_done(cluster):
    await cluster.start_workers("one")
    git(cluster.workers["one"].clone, "remote", "set-url", "origin", cluster.root / "nowhere")
    result = await cluster.fleet.wait(await cluster.submit(FIX, push=True))
    assert (result.state, result.pushed) == (State.FAILED, False)
    assert f"{result.branch} on one, but was not pushed" in result.error
    assert "nowhere" in result.error


async def test_a_job_can_be_submitted_read_and_stopped_before_any_worker_runs(cluster):
    first, second = await cluster.submit(cluster.marks.step("first")), await cluster.submit()
    assert (await cluster.fleet.job(first)).state is State.QUEUED
    await cluster.start_workers("other", repository="other")
    assert (await cluster.fleet.stop(first)).state is State.STOPPED
    await cluster.fleet.message(second, 'SCRIPT:[{"say": "Heard."}]')
    await cluster.start_workers("one")
    assert (await cluster.fleet.wait(second, until_ended=True)).text == "Heard."
    assert (cluster.marks.read(), (await cluster.fleet.status()).started_today) == ([], 1)
    with pytest.raises(JobError, match="Submit it again"):
        await cluster.fleet.message(first, "Go on.")
    with pytest.raises(UnknownAgent):
        await cluster.fleet.wait("no such job")


async def test_stopping_a_job_ends_its_process_and_keeps_its_work(cluster):
    await cluster.start_workers("one")
    job_id = await cluster.submit(FIX, cluster.marks.step("long", until_released=True))
    await until(cluster.marks.read)
    result = await cluster.fleet.stop(job_id)
    assert (result.state, cluster.marks.is_at_work("long")) == (State.STOPPED, False)
    assert await anyio.Path(result.worktree, "fix.txt").read_text() == "fixed"
    assert await cluster.fleet.stop(job_id) == result


async def test_a_message_that_the_machine_refuses_raises(cluster):
    plain = "[agents.plain]\ncommand = 'sleep 600'\nprotocol = 'command'"
    await cluster.start_workers("one", tables=plain)
    job_id = await cluster.submit(agent="plain")
    await cluster.until_job(job_id, lambda job: job.state is State.WORKING)
    with pytest.raises(JobError, match="takes no messages"):
        await cluster.fleet.message(job_id, "Hello.")
    assert (await cluster.fleet.job(job_id)).state is State.WORKING


@pytest.mark.parametrize("how", ["terminate", "cancel"])
async def test_a_workflow_that_is_ended_by_hand_takes_its_agent_and_slot_with_it(cluster, how):
    await cluster.start_workers("one")
    await cluster.submit(cluster.marks.step("long", until_released=True), key="long")
    await until(cluster.marks.read)
    await getattr(cluster.client.get_workflow_handle("agentvera/default/job/long"), how)()
    assert (await cluster.fleet.wait("long")).state is State.STOPPED
    assert (await cluster.fleet.wait(await cluster.submit())).state is State.DONE
    assert not cluster.marks.is_at_work("long")
