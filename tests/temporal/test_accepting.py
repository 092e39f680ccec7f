"""Each machine decides what runs on it."""

import pytest

from agentvera_core import State
from tests.support.cluster import until
from tests.support.git import commit

pytestmark = [pytest.mark.temporal, pytest.mark.anyio, pytest.mark.timeout(400)]


async def test_a_job_goes_only_to_a_machine_that_accepts_its_repository_and_access(cluster):
    await cluster.add_worker("careful", accepts=["edit"], slots=9)
    await cluster.add_worker("docs", repository="docs", slots=9)
    await cluster.start_workers("careful", "docs")
    step = cluster.marks.step("unwanted")
    unwanted = [
        await cluster.submit(step),
        await cluster.submit(step, access="edit", writable=["/"]),
        await cluster.submit(step, access="edit", network=True),
        await cluster.submit(step, access="edit", push=True),
        await cluster.submit(step, repository="unknown"),
    ]
    edit, docs = await cluster.submit(access="edit"), await cluster.submit(repository="docs")
    assert [(await cluster.fleet.wait(each)).machine for each in (edit, docs)] == [
        "careful",
        "docs",
    ]
    told = [await cluster.fleet.wait(each) for each in unwanted]
    assert {(each.state, each.machine) for each in told} == {(State.QUEUED, "")}
    assert (
        told[1].attention == "no machine that answers accepts repository 'app' with edit, writable"
    )
    assert cluster.marks.read() == []

    await cluster.start_workers("bold")
    result = await cluster.fleet.wait(unwanted[0], until_ended=True)
    assert (result.state, result.machine, result.attention) == (State.DONE, "bold", "")


async def test_a_job_that_one_machine_cannot_run_goes_on_and_fails_only_if_all_refuse(cluster):
    (cluster.origin / "out").symlink_to(cluster.root)
    commit(cluster.origin, {})
    await cluster.add_worker("bare", slots=9)
    await cluster.add_worker("equipped", tables="[agents.own]\ncommand='true'\nprotocol='command'")
    await cluster.start_workers("bare", "equipped")
    result = await cluster.fleet.wait(await cluster.submit(agent="own"))
    assert (result.state, result.machine) == (State.DONE, "equipped")

    for fields, cause in ({"base": "no-such"}, "no-such"), ({"cwd": "out"}, "leads out"):
        result = await cluster.fleet.wait(await cluster.submit(**fields))
        assert (result.state, result.error.count("refused it")) == (State.FAILED, 2)
        assert cause in result.error
    assert (await cluster.fleet.status()).started_today == 1


async def test_a_machine_whose_cli_does_not_launch_gives_its_jobs_back(cluster):
    broken = "[agents.scripted]\ncommand = 'false'"
    await cluster.start_workers("broken", slots=3, tables=broken)
    ids = [await cluster.submit(cluster.marks.step(f"j{number}")) for number in range(3)]
    for each in ids:
        await cluster.until_job(each, lambda job: job.error or job.waits)
    await cluster.start_workers("sound")
    results = [await cluster.fleet.wait(each) for each in ids]
    assert {(each.state, each.machine) for each in results} == {(State.DONE, "sound")}
    assert (await cluster.fleet.status()).started_today == 3


async def test_of_two_workers_with_one_name_the_later_stops_and_says_why(cluster):
    await cluster.start_workers("one")
    first, twin = cluster.workers["one"], await cluster.add_worker("twin")
    (twin.folder / "worker.toml").write_text((first.folder / "worker.toml").read_text())
    twin.start()
    await until(lambda: not twin.is_running)
    assert "Another worker is named one already" in twin.log.read_text()
    assert (await cluster.fleet.wait(await cluster.submit())).state is State.DONE


async def test_a_worker_refuses_a_limit_that_is_the_whole_fleets(cluster):
    worker = await cluster.add_worker("one", tables="[budget]\ndaily_usd = 5")
    worker.start()
    await until(lambda: not worker.is_running)
    assert worker.process.returncode == 2
    assert "The whole fleet shares budget.daily_usd" in worker.log.read_text()


async def test_no_agent_inherits_the_way_to_the_server(cluster):
    await cluster.start_workers("one")
    await cluster.fleet.wait(await cluster.submit({"shell": f"env > {cluster.root}/seen"}))
    seen = (cluster.root / "seen").read_text()
    assert ("HOME=" in seen, "TEMPORAL_" in seen) == (True, False)
