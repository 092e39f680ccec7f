"""Jobs, statuses and updates as JSON."""

import json
import math
from pathlib import Path

import attrs
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from agentvera_core import AgentStatus, FleetStatus, Job, JobError, Spend, State, events, updates
from agentvera_core.updates import Update
from tests.test_recording import ONE_OF_EACH

JOB = Job("Fix it", source="automation", agent="claude")
ODD_JOB = attrs.evolve(JOB, prompt="caf\udce9 é😀", data={"\ud800": ["\udfff"]})
HELPER = AgentStatus(id="a2", job=JOB, state=State.DONE, submitted_at=1, since=2, parent_id="a1")
AGENT = attrs.evolve(
    HELPER, id="a1", job=ODD_JOB, parent_id=None, spent=Spend(5, math.inf), helpers=(HELPER,)
)
FLEET = FleetStatus(
    at=3,
    paused=False,
    running=0,
    max_running=3,
    started_today=1,
    daily_limit=40,
    usage={"claude": (events.UsageRead(50, math.nan),)},
    agents=(AGENT,),
)


def through_json(value):
    return json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())


@pytest.mark.parametrize("what", ONE_OF_EACH, ids=lambda what: type(what).__name__)
def test_every_update_is_strict_json_with_its_kind_and_all_its_fields(what):
    mapping = Update(1.0, 2.0, what, "a1").to_mapping()

    assert repr(through_json(mapping)) == repr(mapping)  # so no enum or tuple is left
    assert set(mapping.pop("what")) == set(attrs.fields_dict(type(what))) - {"records"}
    assert mapping == {
        "kind": type(what).__name__,
        "at": 1.0,
        "awake": 2.0,
        "agent_id": "a1",
        "parent_id": None,
    }


def test_the_kind_of_a_tool_does_not_hide_the_kind_of_its_update():
    mapping = Update(1, 2, events.ToolStarted("read", input=Path("a.py"))).to_mapping()

    assert mapping["kind"] == "ToolStarted"
    assert mapping["what"] == {"kind": "read", "name": "", "input": "a.py"}


def test_a_status_is_a_tagged_tree_without_what_json_cannot_hold():
    fleet = through_json(FLEET.to_mapping())
    [agent] = fleet["agents"]
    [helper] = agent["helpers"]

    kinds = [each["kind"] for each in (fleet, agent, helper, agent["job"])]
    assert kinds == ["FleetStatus", "AgentStatus", "AgentStatus", "Job"]
    assert (helper["state"], helper["verdict"], helper["badge"]) == ("done", HELPER.verdict, "oto")
    assert agent["spent"] == {"tokens": 5, "usd": None, "minutes": 0, "is_estimate": False}
    assert fleet["usage"]["claude"][0]["resets_at"] is None
    assert agent["job"]["prompt"] == "caf\ufffd é😀"
    assert agent["job"]["data"] == {"\ufffd": ["\ufffd"]}


def test_a_job_is_read_back_from_its_mapping():
    full = attrs.evolve(
        JOB, account="work", after=["a"], budget={"usd": 5}, fallback=[{"agent": "codex"}], data=[1]
    )
    for job in (JOB, full):
        assert Job.from_mapping(through_json(job.to_mapping())) == job
    assert JOB.to_mapping()["account"] == "claude"
    with pytest.raises(JobError, match="no field 'kind'"):
        Job.from_mapping(JOB.to_mapping() | {"kind": "automation"})


def test_changing_a_mapping_changes_nothing_else():
    job = attrs.evolve(JOB, data={"list": [1]})
    job.to_mapping()["data"]["list"].append(2)

    assert job.data == {"list": [1]}


def test_fastapi_returns_them_bare_or_as_mappings():
    values = [FLEET, AGENT, ODD_JOB, Update(1, 2, updates.Submitted(ODD_JOB))]
    app = FastAPI()
    app.get("/bare")(lambda: values)
    app.get("/mappings")(lambda: [value.to_mapping() for value in values])

    with TestClient(app) as client:
        for path in ("/bare", "/mappings"):
            assert client.get(path).json() == [value.to_mapping() for value in values]
