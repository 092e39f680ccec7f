"""What a machine does about a job for which no workflow is asking, with no server."""

from types import SimpleNamespace

import pytest

from agentvera_core import Job, Orchestrator, Settings, State
from agentvera_core.temporal import JobStatus, Machine
from agentvera_core.temporal.connection import Found
from agentvera_core.temporal.exchange import Exchange
from agentvera_core.temporal.messages import Placed
from agentvera_core.testing import FakeProcesses
from tests.support.git import make_repo

pytestmark = pytest.mark.anyio

KEY = "job#1#1"


def found(state, machine="one", key=KEY, is_open=False, is_abandoned=False):
    placed = Placed(key, JobStatus(id="job", state=state, machine=machine))
    return Found(placed, "run", is_open, is_abandoned)


@pytest.mark.parametrize(
    ("answer", "ends_meanwhile", "is_followed", "goes_on"),
    [
        (found(State.WORKING, is_open=True), False, False, True),
        (found(State.DONE), False, True, True),
        (found(State.DONE), True, False, False),
        (found(State.INTERRUPTED), False, False, False),
        (found(State.WORKING, is_abandoned=True), False, False, False),
        (found(State.QUEUED, machine="", is_open=True), False, False, False),
        (found(State.WORKING, key="job#2#1", is_open=True), False, False, False),
        (None, False, False, False),
    ],
)
async def test_it_goes_on_only_as_the_fleets(
    tmp_path, answer, ends_meanwhile, is_followed, goes_on
):
    followed = []

    async def look_up(job_id):
        if ends_meanwhile:
            await host.stop(agent_id)
        return answer

    async def follow_again(job):
        followed.append(job)

    server = SimpleNamespace(fleet="default", look_up=look_up, follow_again=follow_again)
    async with Orchestrator(Settings(), process=FakeProcesses()) as host:
        exchange = Exchange(server, host, Machine("one", {"app": make_repo(tmp_path)}).status(0))
        job = Job("Fix it", source="automation", agent="any", key=exchange.key_prefix + KEY)
        agent_id = await host.submit(job)
        await exchange._settle_unattended(SimpleNamespace(jobs={}))
        assert (bool(followed), not host.agent(agent_id).state.ended) == (is_followed, goes_on)
