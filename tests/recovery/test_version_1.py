"""Stores written in format 1, which every later release must open. Mend the code, not the files."""

import copy
import json
import shutil
from pathlib import Path

import anyio
import pytest

from agentvera_core import Action, Engine, Job, Orchestrator, Reason, Settings, State
from agentvera_core.adapters import SqliteStore
from agentvera_core.engine.fleet import Fleet
from agentvera_core.engine.format import upgrade_from_1
from agentvera_core.engine.saving import Saving
from agentvera_core.events import UsageRead
from agentvera_core.testing import FakeNotifier, FakeProcesses, ManualClock
from tests.adapters.notify.support import until
from tests.recovery.saved_fields import REQUIRED, saved_fields

pytestmark = pytest.mark.anyio

FILES = Path(__file__).with_name("version_1")
BEGAN = 1_800_000_000.0
CUT_OFF = BEGAN + 1801
FORMAT_2 = Path(__file__).with_name("format_2_fields.json")
MOVED = {
    "agent.job": "job.job",
    "agent.submitted_at": "job.submitted_at",
    "agent.parent_id": "job.parent_id",
    "agent.attached": "job.attached",
    "agent.hold.": "agent.holds.",
    "agent.climb.": "agent.",
    "fleet.accounts.windows.hours": "account.usage.windows.minutes",
    "fleet.accounts.": "account.usage.",
    "fleet.outages.": "account.outages.",
}
RESTRUCTURED = {"agent.id", "agent.hold", "agent.parked", "agent.climb", "agent.since"}
RESTRUCTURED |= {"fleet.accounts", "fleet.outages"}


def moved(path):
    old = next((old for old in MOVED if path.startswith(old)), "")
    return MOVED.get(old, "") + path.removeprefix(old)


@pytest.fixture(params=["one file", "killed, with its log"])
def store(request, tmp_path):
    if request.param == "one file":
        shutil.copy(FILES / "fleet.db", tmp_path)
    else:
        shutil.unpack_archive(FILES / "killed.zip", tmp_path)
    return SqliteStore(tmp_path / "fleet.db")


def open_fleet(store, process, clock=None, notifier=None):
    clock = clock or ManualClock(CUT_OFF)
    return Orchestrator(Settings(), process=process, store=store, clock=clock, notifier=notifier)


def test_no_saved_field_has_changed_its_name_or_its_default():
    then, now = json.loads(FORMAT_2.read_text()), saved_fields()
    assert {path: now.get(path, "(gone)") for path in then} == then

    old_classes = {path.rpartition(".")[0] for path in then}
    added = [path for path in now.keys() - then if path.rpartition(".")[0] in old_classes]
    assert [path for path in added if now[path] == REQUIRED] == []


def test_each_field_of_format_1_has_a_place_with_the_same_default():
    then, now = json.loads((FILES / "fields.json").read_text()), saved_fields()
    kept = {path: default for path, default in then.items() if path not in RESTRUCTURED}
    assert {path: now.get(moved(path), "(gone)") for path in kept} == kept


async def test_every_record_is_read_whole(store):
    async with store:
        saved = await store.load()
    assert saved.pop("channel/FakeNotifier") == {"sent_through": 0, "not_before": BEGAN + 3600}
    assert len(saved) == 11
    (saving := Saving(Fleet(Settings(), ManualClock(CUT_OFF), None))).load(saved)
    rewritten = saved | json.loads(json.dumps(saving.take_changes()))

    upgraded = {k: r for old in saved.items() for k, r in upgrade_from_1(*old).items()}
    assert rewritten == upgraded
    ids = {key.removeprefix("agent/") for key in saved}  # which now stand in the keys alone
    assert values(saved) - values(upgraded) <= ids


def values(data):
    if isinstance(data, dict | list):
        return set().union(*map(values, data.values() if isinstance(data, dict) else data))
    return {data}


async def test_records_stay_in_format_1_until_the_first_save_rewrites_them_all(store):
    async with store:
        saved = await store.load()
    untouched = copy.deepcopy(saved)
    first = Engine(Settings(), clock=ManualClock(CUT_OFF), records=saved)
    assert saved == untouched

    rewritten = saved | first.take_changes()
    assert rewritten["fleet"]["format"] == 2
    second = Engine(Settings(), clock=ManualClock(CUT_OFF), records=rewritten)
    second.validate()
    assert second.status() == first.status()


async def test_job_forgotten_before_the_first_save_leaves_no_record_of_format_1(store):
    async with store:
        saved = await store.load()
    clock = ManualClock(CUT_OFF + 30 * 86400)
    first = Engine(Settings(), clock=clock, records=saved)
    first.stop("a7")  # whenever a job ends, those past their retention go
    first.validate()
    changes = first.take_changes()
    assert {key for key in changes if changes[key] is None} == {"agent/a1", "agent/a2"}

    left = {key: record for key, record in (saved | changes).items() if record is not None}
    assert Engine(Settings(), clock=clock, records=left).status() == first.status()


async def test_the_fleet_is_as_it_was_left(store):
    async with open_fleet(store, processes := FakeProcesses()) as fleet:
        await until(lambda: fleet.find("escalated").state is State.QUEUED)
        status = fleet.status()
        newcomer = await fleet.submit(Job("Next", source="automation", agent="claude"))
    assert (status.paused, status.started_today, newcomer) == (True, 4, "a10")
    assert status.usage["busy"] == (UsageRead(90, BEGAN + 7200),)
    assert [run_id.partition("-")[2] for run_id in processes.reaped] == ["a6-1"]

    finished, *waiting = status.agents
    assert (finished.state, finished.text) == (State.DONE, "The cart is in.")
    assert (finished.job.title, finished.job.data) == ("Café cart", {"pull": 41})
    [helper] = finished.helpers
    assert (helper.text, helper.worktree.changed_files) == ("Three tests.", ("test_cart.py",))

    holds = {a.job.key: {w.reason: w.until for w in a.waits} for a in waiting}
    assert holds["limited"][Reason.EXHAUSTED] == BEGAN + 9000
    assert holds["queued"][Reason.USAGE] == BEGAN + 7200
    assert Reason.ATTENTION in holds["stuck"]
    assert CUT_OFF + 60 in [wait.until for wait in fleet.find("outage1").waits]
    assert [step.action for step in fleet.find("stuck").steps] == list(Action)


async def test_its_work_and_its_alerts_go_on(store):
    processes = FakeProcesses(lambda agent, prompt: agent.finish())
    clock, notifier = ManualClock(CUT_OFF), FakeNotifier()
    async with open_fleet(store, processes, clock, notifier) as fleet:
        await anyio.wait_all_tasks_blocked()
        assert notifier.alerts == []  # the channel is still held
        clock.advance(3 * 3600)
        await until(lambda: notifier.alerts)
        await fleet.resume()
        for key in ("limited", "queued", "outage1", "outage2", "outage3"):
            assert (await fleet.wait(fleet.find(key).id)).state is State.DONE
        await until(lambda: "a6" in processes.agents)
        assert fleet.status().started_today == 4 + 4  # resumes are free

    assert notifier.alerts[0].title == "2 alerts"
    starts = {agent.start.job.key: agent.start for agent in processes.agents.values()}
    assert "stuck" not in starts
    assert (starts["escalated"].resume, starts["escalated"].model) == ("talk-a6", "opus")
    assert starts["escalated"].prompt.startswith("The supervisor stopped you")
    assert starts["limited"].resume == "talk-a3"
    assert starts["queued"].prompt == "Fix a typo\n\nAnd the one in the footer."


async def test_its_stuck_job_goes_on_at_a_message_after_a_second_restart(store):
    async with open_fleet(store, FakeProcesses()):
        pass
    processes = FakeProcesses(lambda agent, prompt: agent.finish(prompt))
    async with open_fleet(store, processes, ManualClock(CUT_OFF + 3 * 3600)) as fleet:
        await fleet.resume()
        stuck = await fleet.wait(fleet.find("stuck").id)
        assert stuck.attention
        await fleet.message(stuck.id, "Skip that test")
        result = await fleet.wait(stuck.id)
    assert (result.state, result.text) == (State.DONE, "Skip that test")
    assert processes.agents[stuck.id].start.resume == "talk-a5"
