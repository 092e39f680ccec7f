"""Things that go wrong at a chosen moment. For that, these workers run in the test's process."""

from collections import Counter
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import anyio
import attrs
import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.service import RPCError, RPCStatusCode

from agentvera_core import (
    AgentveraError,
    ConfigError,
    JobError,
    Orchestrator,
    Reason,
    Settings,
    State,
)
from agentvera_core.temporal import (
    FleetClient,
    Machine,
    job_workflow,
    queue_workflow,
    run_worker,
    worker,
)
from agentvera_core.temporal.connection import Connection
from agentvera_core.temporal.messages import Need, Report, Ticket
from agentvera_core.temporal.queue_workflow import QueueWorkflow
from agentvera_core.testing import FakeProcesses, MemoryStore
from tests.support.cluster import job, until
from tests.support.quick_workers import NoFiles
from tests.temporal.test_at_scale import runs_from

pytestmark = [pytest.mark.temporal, pytest.mark.anyio, pytest.mark.timeout(400)]


def finish_unless_held(agent, prompt):
    if "Hold" not in prompt:
        agent.finish(prompt)


@asynccontextmanager
async def serving(cluster, name="one", client=None, **methods):
    """A host with one slot, and these methods in place of its own, as a worker."""
    settings = Settings.from_mapping({"scheduler": {"max_running": 1}})
    ports = {"process": FakeProcesses(finish_unless_held), "workspace": NoFiles()}
    machine = Machine(name, {"app": cluster.origin}, accepts=["full", "push"])
    host = Orchestrator(settings, **ports, store=MemoryStore(), paused=True)
    vars(host).update(methods)
    async with host, anyio.create_task_group() as tasks:
        tasks.start_soon(run_worker, client or await cluster.connect(), host, machine)
        yield host
        tasks.cancel_scope.cancel()


async def test_a_worker_that_closes_while_it_is_offered_a_job_has_not_refused_it(cluster):
    is_offered = anyio.Event()

    async def think_for_ever(job):
        is_offered.set()
        await anyio.sleep_forever()

    async with serving(cluster, check_job=think_for_ever):
        job_id = await cluster.submit()
        await is_offered.wait()
    async with serving(cluster):
        assert (await cluster.fleet.wait(job_id, until_ended=True)).state is State.DONE


async def test_an_offer_that_is_never_answered_goes_to_another_machine(cluster, monkeypatch):
    monkeypatch.setattr(job_workflow, "_OFFER_TIME", job_workflow._OFFER_TIME / 30)
    is_offered = anyio.Event()

    async def think_for_ever(job):
        is_offered.set()
        await anyio.sleep_forever()

    async with serving(cluster, "stuck", check_job=think_for_ever):
        job_id = await cluster.submit()
        await is_offered.wait()
        async with serving(cluster, "sound"):
            result = await cluster.fleet.wait(job_id, until_ended=True)
    assert (result.state, result.machine) == (State.DONE, "sound")


async def test_a_job_that_one_machine_refused_waits_for_another_that_is_full(cluster):
    fleet, has_refused = cluster.fleet, anyio.Event()

    async def refuse(job):
        has_refused.set()
        raise JobError("No such CLI.")

    async with serving(cluster, "full") as full:
        await cluster.submit(task="Hold", key="held")
        await cluster.until_job("held", lambda job: job.begun)
        await cluster.submit(key="next")
        async with serving(cluster, "bare", check_job=refuse):
            await has_refused.wait()
            await cluster.until_held("next", Reason.SLOTS)
            # As the queue does if the job had needed attention before these machines came.
            found = await fleet._connection.look_up("next")
            token, handle = found.placed.key[:-2], fleet._connection.job("next")
            await handle.signal("note_wanted", args=[token, True])
            await full.stop(full.status().agents[0].id)
            result = await fleet.wait("next", until_ended=True)
    assert (result.state, result.machine) == (State.DONE, "full")


async def test_a_machine_that_cannot_take_a_job_says_why_and_takes_it_later(cluster):
    async def fail(job):
        raise OSError("The disk is full.")

    async with serving(cluster, submit=fail) as host:
        job_id = await cluster.submit()
        await cluster.until_job(job_id, lambda job: "The disk is full." in str(job.waits))
        del host.submit
        result = await cluster.fleet.wait(job_id)
    assert (result.state, result.waits) == (State.DONE, ())


async def test_messages_to_a_job_that_has_ended(cluster):
    fleet = cluster.fleet
    async with serving(cluster) as host:
        await fleet.wait(await cluster.submit(key="job"))

        # While one is on its way, the job holds its key, and so is not shown as ended.
        is_heard, may_go_on, deliver = anyio.Event(), anyio.Event(), host.message

        async def deliver_slowly(*args, **options):
            is_heard.set()
            await may_go_on.wait()
            await deliver(*args, **options)

        host.message = deliver_slowly
        ended = await fleet._connection.look_up("job")
        with anyio.CancelScope() as impatient:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(fleet.message, "job", "Hold on.")
                await is_heard.wait()
                impatient.cancel()
        assert not (await fleet.job("job")).state.ended
        may_go_on.set()
        await cluster.until_job("job", lambda job: job.state is State.WORKING)

        # A client that saw it ended a moment ago does not wait for it to end again.
        await fleet._send("job", ended, ["Finish.", True])
        assert "Finish." in (await fleet.wait("job")).text


async def test_a_submit_that_the_queue_does_not_hear_of_is_accepted_and_runs(cluster, monkeypatch):
    async def fail(*args):
        raise RPCError("unavailable", RPCStatusCode.UNAVAILABLE, b"")

    monkeypatch.setattr(job_workflow, "_FIRST_REMINDER_SECONDS", 0.5)
    monkeypatch.setattr(cluster.fleet._connection, "tell_queue", fail)
    job_id = await cluster.submit()
    async with serving(cluster):
        assert (await cluster.fleet.wait(job_id, until_ended=True)).state is State.DONE


async def test_a_worker_rejoins_after_its_clock_was_set_back(cluster, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(worker, "time", SimpleNamespace(time=lambda: 9e9))
        async with serving(cluster):
            await cluster.fleet.wait(await cluster.submit(), until_ended=True)
    async with serving(cluster):
        result = await cluster.fleet.wait(await cluster.submit(), until_ended=True)
    assert result.state is State.DONE


async def test_a_worker_names_a_namespace_that_does_not_exist(cluster):
    client = await Client.connect(cluster.address, namespace="no-such")
    with pytest.raises(AgentveraError, match="no-such was not found"):
        async with serving(cluster, client=client):
            await anyio.sleep_forever()


async def test_an_idle_queue_shows_no_limit_that_has_ended(cluster, monkeypatch):
    async def limited_until():
        return (await cluster.fleet.status()).limited_until

    async with serving(cluster) as host:
        await host.report_limit("claude", resets_at=host.status().at + 3600)
        later = (await until(limited_until))["claude"] + 1
        monkeypatch.setattr(queue_workflow, "time", SimpleNamespace(time=lambda: later))
        assert await limited_until() == {}


async def test_a_queue_that_always_has_jobs_to_place_still_begins_anew(cluster, monkeypatch):
    """These jobs have no workflow, so each frees its slot for the next at once."""
    monkeypatch.setattr(queue_workflow, "MAX_EVENTS", 100)
    monkeypatch.setattr(queue_workflow, "_AT_ONCE", 3)
    connection, need = Connection(cluster.client, "default"), Need("other", ("full",))
    first_run = (await connection.queue.describe()).run_id
    for number in range(60):
        await connection.tell_queue("add", Ticket(f"{number}#1", need, "automation", "any", "any"))
    machine = Machine("big", {"other": cluster.origin}, accepts=["full"]).status(0)
    await connection.tell_queue("report", Report(attrs.evolve(machine, slots=60), {}, ()))

    async def is_empty():
        status = await connection.ask_queue(QueueWorkflow.status)
        return not (status.queued or status.placed)

    async with serving(cluster):
        await until(is_empty)
    runs = [each async for each in runs_from(cluster.client, connection.queue.id, first_run)]
    assert max(len(each.events) for each in runs) < 180
    sent = "signal_external_workflow_execution_initiated_event_attributes"
    tasks = Counter(
        (each.run_id, getattr(event, sent).workflow_task_completed_event_id)
        for each in runs
        for event in each.events
        if event.HasField(sent)
    )
    assert (max(tasks.values()), tasks.total()) == (3, 60)


async def test_a_job_that_is_resumed_on_its_machine_is_the_fleets_again(cluster):
    async with serving(cluster) as host:
        result = await cluster.fleet.wait(await cluster.submit())
        await host.message(result.agent_id, "Once more.")  # it is over at once
        await cluster.until_job(result.id, lambda job: job.text == "Once more." and job.state.ended)
        await host.message(result.agent_id, "Hold on.")
        await cluster.until_job(result.id, lambda job: job.state is State.WORKING)
        assert (await cluster.fleet.stop(result.id)).state is State.STOPPED


async def test_a_worker_gives_a_queue_that_has_lost_its_limits_the_last_ones(cluster):
    await cluster.configure({"daily_limit": 7})
    async with serving(cluster) as host:
        await until(lambda: host.settings.scheduler.daily_limit == 7)
        await cluster.client.get_workflow_handle("agentvera/default").terminate()

        async def has_them_again():
            with suppress(AgentveraError):
                return (await cluster.fleet.status()).daily_limit == 7

        await until(has_them_again)


async def test_a_client_that_lacks_the_fleets_codec_is_told_so(cluster):
    class Wrapping(PayloadCodec):
        async def encode(self, payloads):
            metadata = {"encoding": b"binary/wrapped"}
            return [Payload(metadata=metadata, data=x.SerializeToString()) for x in payloads]

        async def decode(self, payloads):
            return [Payload.FromString(each.data) for each in payloads]

    converter = DataConverter(payload_codec=Wrapping())
    client = await Client.connect(cluster.address, data_converter=converter)
    job_id = await FleetClient(client).submit(job(), repository="app")
    with pytest.raises(ConfigError, match="payload codec"):
        await cluster.fleet.job(job_id)
