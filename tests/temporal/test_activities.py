"""What a machine answers to a job's workflow, with no server."""

import json

import attrs
import pytest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.events import Abilities
from agentvera_core.temporal import JobStatus, Machine
from agentvera_core.temporal.activities import Activities
from agentvera_core.temporal.connection import Connection
from agentvera_core.temporal.exchange import Exchange
from agentvera_core.temporal.job_workflow import MAX_ORDER_BYTES
from agentvera_core.temporal.messages import Message, Order, Placed
from agentvera_core.temporal.wire import encoded
from agentvera_core.testing import FakeProcesses
from tests.support.git import make_repo
from tests.support.quick_workers import NoFiles

pytestmark = pytest.mark.anyio

PLACED = Placed("job#1#1", JobStatus(id="job"))


def order(prompt="Fix it", **fields):
    job = Job(prompt, **{"source": "automation", "agent": "any", **fields})
    return Order("default", "job#1", job, "app", False, PLACED)


class Alone(Exchange):
    async def until_in_step(self):
        pass


@pytest.fixture
def agents(request):
    return FakeProcesses(abilities=getattr(request, "param", Abilities()))


@pytest.fixture
async def host(agents):
    async with Orchestrator(Settings(), process=agents, workspace=NoFiles()) as host:
        yield host


@pytest.fixture
async def ask(host, tmp_path):
    machine = Machine("one", {"app": make_repo(tmp_path)}, accepts=["workspace", "full"])
    connection = Connection(await Client.connect("127.0.0.1:1", lazy=True), "default")
    activities = Activities(host, Alone(connection, host, machine.status(0)), machine)
    return lambda name, *args: ActivityEnvironment().run(getattr(activities, name), *args)


async def refusal(asking):
    with pytest.raises(ApplicationError) as caught:
        await asking
    assert caught.value.non_retryable
    return caught.value.message


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"source": "user"}, "background jobs only"),  # which no slot, quota or budget holds
        ({"after": ["a1"]}, "another machine"),
        ({"setup": "npm install"}, "with workspace, setup"),  # which has the network
        ({"cwd": "\ud800"}, "surrogates"),
    ],
)
async def test_a_machine_refuses_for_itself_whatever_the_client_let_through(ask, fields, cause):
    assert cause in await refusal(ask("offer", order(**fields)))


@pytest.mark.parametrize(
    ("fields", "rights"),
    [
        ({"access": "read-only"}, ("read-only",)),
        ({"access": "read-only", "check": "make"}, ("read-only", "workspace")),
        ({"access": "edit", "setup": "make"}, ("edit", "workspace", "setup")),
        ({"check": "make"}, ("workspace",)),
        ({"access": "full", "setup": "make", "network": True}, ("full",)),
    ],
)
def test_a_check_or_a_set_up_needs_the_rights_with_which_it_runs(fields, rights):
    assert order(**fields).ticket.need.rights == rights


async def test_a_failure_is_tried_again_and_told_without_its_secret(ask, host, monkeypatch):
    async def fail(job):
        raise OSError("Could not use made-up-word-1234.")

    monkeypatch.setenv("DEPLOY_TOKEN", "made-up-word-1234")
    monkeypatch.setattr(host, "submit", fail)
    with pytest.raises(ApplicationError, match=r"Could not use \*\*\*") as caught:
        await ask("start", PLACED, order(access="full"))
    assert (caught.value.non_retryable, caught.value.__suppress_context__) == (False, True)


@pytest.mark.parametrize("agents", [Abilities(message=False)], indirect=True)
async def test_a_message_that_was_refused_is_refused_again_on_a_retry(ask):
    await ask("start", PLACED, order(access="full"))
    for _ in range(2):
        assert "takes no messages" in await refusal(ask("message", PLACED, Message("m", "Hello")))


async def test_a_message_is_delivered_once_however_often_it_is_tried(ask, host, agents):
    agent_id = (await ask("start", PLACED, order(access="full"))).status.agent_id
    heard = []
    with host.updates() as updates:
        for each in "aaba":
            await ask("message", PLACED, Message(each, each))
        await host.message(agent_id, "end")
        while "end" not in heard:
            if type(what := (await anext(updates)).what).__name__ == "Messaged":
                heard.append(what.text)
    assert heard == ["a", "b", "end"]


@pytest.mark.parametrize("character", ["\N{ROCKET}", "\x01", "\ud800"], ids=ascii)
async def test_the_largest_job_with_the_longest_result_fits_a_payload(ask, host, character):
    long = character * 100_000
    await host.pause()
    await host.submit(attrs.evolve(order(access="full").job, key=f"agentvera/default/{PLACED.key}"))
    real = host.find(f"agentvera/default/{PLACED.key}")
    host.find = lambda key: attrs.evolve(real, text=long, error=long)
    largest = order("x" * MAX_ORDER_BYTES)
    largest.placed = await ask("stop", PLACED)
    assert len(encoded(largest)) < 1_300_000
    assert json.loads(encoded(largest).decode())["placed"]["status"]["text"] == long
