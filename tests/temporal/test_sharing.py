"""What holds on one host holds across three machines."""

import asyncio

import pytest

from agentvera_core import Reason, State
from agentvera_core.temporal import FleetClient
from tests.support.cluster import job, until

pytestmark = [pytest.mark.temporal, pytest.mark.anyio, pytest.mark.timeout(400)]

THREE = ("one", "two", "three")


async def test_jobs_start_by_class_and_then_as_they_came(cluster):
    marks = cluster.marks
    await cluster.start_workers(*THREE)
    for name in ("a", "b", "c"):
        await cluster.submit(marks.step(name, until_released=True))
    await until(lambda: len(marks.read()) == 3)
    sources = {"team": "parallel_team", "auto": "automation", "merge": "merge_queue"}
    for name in ("team1", "auto1", "merge1", "team2", "auto2", "merge2"):
        step = marks.step(name, until_released=True)
        await cluster.submit(step, source=sources[name[:-1]], key=name)
    expected = ["merge1", "merge2", "auto1", "auto2", "team1", "team2"]
    assert list((await cluster.fleet.status()).queued) == expected

    for index in range(6):  # one slot at a time, on each machine in turn
        marks.release(marks.read()[index][0])
        await until(lambda count=index + 4: len(marks.read()) == count)
    assert [name for name, _ in marks.read()[3:]] == expected
    assert sorted(machine for _, machine in marks.read()[3:]) == sorted(THREE * 2)


async def test_a_key_is_one_job_until_that_has_ended(cluster):
    await cluster.start_workers(*THREE)
    nightly = job(cluster.marks.step("nightly", until_released=True), key="nightly")
    clients = [FleetClient(await cluster.connect()) for _ in range(6)]
    ids = await asyncio.gather(*(each.submit(nightly, repository="app") for each in clients))
    assert set(ids) == {"nightly"}
    await until(cluster.marks.read)
    await cluster.fleet.submit(nightly, repository="app")
    cluster.marks.release("nightly")
    assert (await cluster.fleet.wait("nightly")).state is State.DONE
    assert (len(cluster.marks.read()), (await cluster.fleet.status()).started_today) == (1, 1)

    await cluster.fleet.wait(await cluster.fleet.submit(nightly, repository="app"))
    assert len(cluster.marks.read()) == 2


async def test_the_daily_quota_counts_every_machines_starts(cluster):
    await cluster.configure({"daily_limit": 4})
    await cluster.start_workers(*THREE)
    ids = [await cluster.submit(cluster.marks.step(f"j{n}", until_released=True)) for n in range(6)]
    await until(lambda: len(cluster.marks.read()) == 3)
    for number in range(6):
        cluster.marks.release(f"j{number}")
    results = [await cluster.fleet.wait(each) for each in ids[:4]]
    assert {each.machine for each in results} == set(THREE)
    await cluster.until_held(ids[4], Reason.DAILY_QUOTA)
    status = await cluster.fleet.status()
    assert (status.started_today, list(status.queued), len(cluster.marks.read())) == (4, ids[4:], 4)

    await cluster.configure({"daily_limit": 5})
    assert (await cluster.fleet.wait(ids[4])).state is State.DONE
    await cluster.until_held(ids[5], Reason.DAILY_QUOTA)


async def test_the_days_budget_parks_jobs_on_machines_that_are_each_under_it(cluster):
    marks = cluster.marks
    await cluster.configure(budget={"daily_usd": 1})
    await cluster.start_workers(*THREE)
    ids = [
        await cluster.submit(
            marks.step(name, until_released=True), {"spend": 100, "usd": 0.4}, {"sleep": 600}
        )
        for name in ("a", "b", "c")
    ]
    await until(lambda: len(marks.read()) == 3)
    for name in ("a", "b", "c"):
        marks.release(name)
    parked = [await cluster.until_held(each, Reason.DAILY_BUDGET) for each in ids]
    assert {(each.state, each.machine) for each in parked} == {(State.QUEUED, m) for m in THREE}
    late = await cluster.submit({"say": "Late."})
    assert not (await cluster.until_held(late, Reason.DAILY_BUDGET)).machine
    spent = (await cluster.fleet.status()).spent_today
    assert (spent.tokens, spent.usd) == (300, 1.2)

    await cluster.configure(budget={"daily_usd": 2})
    assert {(await cluster.fleet.wait(each)).state for each in (*ids, late)} == {State.DONE}
    assert (await cluster.fleet.status()).spent_today.usd == 1.2


async def test_a_high_reading_on_one_machine_holds_that_account_on_all(cluster):
    await cluster.start_workers(*THREE, tables="[accounts.second.environment]")
    await cluster.fleet.wait(await cluster.submit({"usage": 90, "resets_in": 3600}))
    held = await cluster.submit(cluster.marks.step("held"))
    other = await cluster.submit(account="second")
    moved = await cluster.submit({"usage": 7}, fallback=[{"account": "second"}])
    assert {(await cluster.fleet.wait(each)).state for each in (other, moved)} == {State.DONE}
    assert not (await cluster.until_held(held, Reason.USAGE)).machine
    assert cluster.marks.read() == []

    for name in THREE:  # for their parked jobs, and their hosts' own

        async def knows_both(name=name):
            usage = (await cluster.local_status(name))["usage"]
            percents = {account: each["percent"] for account in usage for each in usage[account]}
            return percents == {"scripted": 90, "second": 7}

        await until(knows_both)


async def test_a_hard_limit_on_one_machine_holds_that_account_on_all(cluster):
    await cluster.start_workers("one", "two")
    first = await cluster.submit({"limit": True, "resets_in": 3600})
    await cluster.until_held(first, Reason.EXHAUSTED)

    async def is_known():
        return "scripted" in (await cluster.fleet.status()).limited_until

    await until(is_known)
    assert not (await cluster.until_held(await cluster.submit(), Reason.EXHAUSTED)).machine
