import signal

import pytest

from agentvera_core import Reason, State
from tests.support.cluster import until

pytestmark = [pytest.mark.temporal, pytest.mark.anyio, pytest.mark.timeout(400)]


async def begun_on(cluster, name, **options):
    """A job in mid-command on this machine, with a second machine standing by."""
    await cluster.start_workers(name, **options)
    steps = cluster.marks.step("first", until_released=True), cluster.marks.step("second")
    await cluster.submit(*steps, key="job")
    await until(cluster.marks.read)
    await cluster.start_workers("spare")
    return cluster.workers[name]


async def test_a_job_that_had_not_begun_goes_to_another_machine(cluster):
    await cluster.start_workers("far", slots=3, through_relay=True)
    await cluster.start_workers("near")
    cluster.relays["far"].cut()  # its polls stay open, so the server still hands it tasks
    result = await cluster.fleet.wait(await cluster.submit(cluster.marks.step("job")))
    status = await cluster.status()
    assert (result.state, result.machine, status.started_today) == (State.DONE, "near", 1)
    assert [each.name for each in status.machines if each.silent_since] == ["far"]

    cluster.relays["far"].mend()
    await cluster.start_workers("far")

    async def runs_on_far():  # its polls for jobs may come back later than its reports
        return (await cluster.fleet.wait(await cluster.submit())).machine == "far"

    await until(runs_on_far)
    assert cluster.marks.read() == [("job", "near")]


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM])
async def test_a_job_that_had_begun_resumes_when_its_machine_returns(cluster, end):
    worker = await begun_on(cluster, "one")
    worker.process.send_signal(end)
    await until(lambda: not worker.is_running)
    if end is signal.SIGKILL:
        assert (await cluster.until_held("job", Reason.BACK_OFF)).machine == "one"
    worker.start()
    result = await cluster.fleet.wait("job")
    assert (result.state, result.waits) == (State.DONE, ())
    assert cluster.marks.read() == [("first", "one"), ("second", "one")]


async def test_a_machine_that_returns_too_late_resumes_a_job_only_when_told(cluster):
    worker = await begun_on(cluster, "one", lost_minutes=0.5)
    worker.kill()
    result = await cluster.fleet.wait("job")
    assert (result.state, result.machine) == (State.INTERRUPTED, "one")
    assert "one has not answered for 0.5 minutes" in result.error
    assert (await cluster.status()).started_today == 1

    worker.start()
    await until(lambda: "since the fleet has ended it" in worker.log.read_text())
    assert cluster.marks.read() == [("first", "one")]
    await cluster.fleet.message("job", "Go on.")
    assert (await cluster.fleet.wait("job")).state is State.DONE
    assert cluster.marks.read() == [("first", "one"), ("second", "one")]


async def test_a_machine_that_is_cut_off_stops_a_job_before_its_key_is_free(cluster):
    await begun_on(cluster, "far", lost_minutes=0.5, through_relay=True)
    cluster.relays["far"].cut()
    assert (await cluster.fleet.wait("job")).state is State.INTERRUPTED
    assert cluster.workers["far"].is_running

    await cluster.submit(cluster.marks.step("first"), key="job")
    assert (await cluster.fleet.wait("job")).state is State.DONE
    assert cluster.marks.read() == [("first", "far"), ("first", "spare")]


async def test_a_machine_that_cannot_know_what_is_left_of_the_budget_parks_its_jobs(cluster):
    await cluster.configure(budget={"daily_usd": 10})
    await begun_on(cluster, "far", through_relay=True)
    cluster.relays["far"].cut()
    await until(lambda: not cluster.marks.is_at_work("first"))
    assert cluster.marks.read() == [("first", "far")]
    cluster.relays["far"].mend()
    assert (await cluster.fleet.wait("job")).state is State.DONE
    assert cluster.marks.read() == [("first", "far"), ("second", "far")]
