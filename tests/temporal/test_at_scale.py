import asyncio
from collections import Counter
from random import Random

import anyio
import pytest

from agentvera_core import State
from tests.support.cluster import new_cluster, until
from tests.support.git import git
from tests.temporal.histories import replayer

pytestmark = [pytest.mark.temporal, pytest.mark.anyio, pytest.mark.timeout(1500)]


class Havoc:
    """It goes by the jobs' progress and not by the time, so a slow machine gets as much."""

    def __init__(self, cluster):
        self.cluster, self.random, self.done = cluster, Random(7), Counter()

    async def wreak(self):
        cluster, plan = self.cluster, ["server"] * 2 + ["one", "two", "far"] * 2
        self.random.shuffle(plan)
        await self._after_steps(20)
        await self._cut_off()
        for name in plan:
            await self._after_steps(self.random.randint(10, 25))
            await anyio.sleep(self.random.random())
            program = cluster.server if name == "server" else cluster.workers[name]
            program.kill()
            self.done["server" if name == "server" else "worker"] += 1
            await anyio.sleep(self.random.random())
            program.start()

    async def _cut_off(self):
        """With jobs at work, which go on meanwhile, and for longer than any heartbeat may take."""
        cluster, marks = self.cluster, self.cluster.marks
        await until(lambda: marks.machines_of("long") == ["far"])
        cluster.relays["far"].cut()
        await cluster.until_job("long", lambda job: job.waits)
        marks.release("long")
        await until(lambda: marks.machines_of("long-end") == ["far"])
        cluster.relays["far"].mend()
        self.done["partition"] += 1

    async def _after_steps(self, count):
        goal = min(len(self.cluster.marks.read()) + count, 380)
        await until(lambda: len(self.cluster.marks.read()) >= goal)

    async def restart_the_fallen(self):
        """As a service manager would: a worker exits if it starts while the server is down."""
        while True:
            await anyio.sleep(1)
            for program in (self.cluster.server, *self.cluster.workers.values()):
                if program.process.poll() not in (None, -9):
                    program.start()


async def test_no_job_is_lost_or_runs_twice_at_once_whatever_is_killed_or_cut_off(tmp_path):
    async with new_cluster(tmp_path, on_disk=True) as cluster:
        marks, havoc = cluster.marks, Havoc(cluster)
        await cluster.configure({"daily_limit": 500})
        await cluster.start_workers("far", slots=3, through_relay=True)
        names = ["long", *(f"j{number}" for number in range(199))]
        for name in names:
            first = marks.step(name, seconds=0.2, until_released=name == "long")
            work = {"write": f"{name}.txt", "text": name}
            await cluster.submit(work, first, marks.step(f"{name}-end"), key=name)
        await cluster.start_workers("one", "two", slots=3)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(havoc.restart_the_fallen)
            await havoc.wreak()
            results = [await cluster.fleet.wait(name, until_ended=True) for name in names]
            status = await cluster.status()
            tasks.cancel_scope.cancel()

    assert havoc.done == {"server": 2, "worker": 6, "partition": 1}
    assert [each for each in results if each.state is not State.DONE] == []
    assert [name for name, machine in marks.read() if machine == "TWICE"] == []
    assert (status.queued, status.placed, status.started_today) == ((), {}, 200)
    assert {each.machine for each in results} == {"one", "two", "far"}
    for each in results:
        clone = cluster.workers[each.machine].clone
        assert git(clone, "for-each-ref", "--count=1", f"refs/heads/{each.branch}")
        steps = [*marks.machines_of(each.id), *marks.machines_of(f"{each.id}-end")]
        assert set(steps) <= {each.machine}, each.id
    # A kill can fall between the script's noting a step and its command, and that step is skipped.
    assert len(set(marks.read())) == len(marks.read()) >= 400 - 6 * 3


async def test_the_history_stays_bounded_over_5000_jobs_and_replays(cluster):
    await cluster.configure({"daily_limit": 5000})
    await cluster.start_quick_workers("one", "two", "three", machines_each=4)  # each starts 500
    queue = cluster.client.get_workflow_handle("agentvera/default")
    first_run = (await queue.describe()).run_id

    async def run_jobs(count):
        return [(await cluster.fleet.wait(await cluster.submit())).state for _ in range(count)]

    states = await asyncio.gather(*(run_jobs(50) for _ in range(100)))
    assert Counter(state for each in states for state in each) == {State.DONE: 5000}
    status = await cluster.status()
    assert (status.queued, status.placed, status.started_today) == ((), {}, 5000)

    histories = [each async for each in runs_from(cluster.client, queue.id, first_run)]
    assert len(histories) > 5
    assert max(len(each.events) for each in histories) < 3000
    assert max(sum(event.ByteSize() for event in each.events) for each in histories) < 2_000_000
    for each in (histories[0], histories[len(histories) // 2], histories[-1]):
        await replayer().replay_workflow(each)


async def runs_from(client, workflow_id, run_id):
    while run_id:
        history = await client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()
        yield history
        last = history.events[-1].workflow_execution_continued_as_new_event_attributes
        run_id = last.new_execution_run_id
