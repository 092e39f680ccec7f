"""The queue's decisions, with no server."""

import json
from random import Random

import attrs
import pytest

from agentvera_core import Reason, Source, Spend
from agentvera_core._converter import converter
from agentvera_core.events import UsageRead
from agentvera_core.temporal import readings, shared_queue
from agentvera_core.temporal.limits import Limits
from agentvera_core.temporal.messages import Need, Report, Setback, Ticket
from agentvera_core.temporal.shared_queue import QueueState, SharedQueue
from agentvera_core.temporal.status import MachineStatus
from agentvera_core.temporal.wire import encoded
from agentvera_core.testing import ManualClock

CLASSES = [Source.MERGE_QUEUE, Source.AUTOMATION, Source.PARALLEL_TEAM]


def ticket(name, repository="app", source=Source.AUTOMATION, account="claude"):
    return Ticket(f"{name}#1", Need(repository, ("edit",)), source, "claude", account)


def machine(name, slots=1, repositories=("app",), **fields):
    fields = {"accepts": ("edit",), "lost_minutes": 30, "started_at": 0, **fields}
    return MachineStatus(name=name, slots=slots, repositories=repositories, **fields)


def new_queue(*machines, **limits):
    clock = ManualClock(start=0)
    state = QueueState("default", Limits.from_mapping(limits), machines=machines)
    return SharedQueue(state, clock), clock


def placed(queue):
    return [(each.token[:-2], each.machine) for each in queue.place_jobs()]


def begun_anew(queue, clock):
    return SharedQueue(converter().structure(json.loads(encoded(queue.state)), QueueState), clock)


def test_a_job_that_comes_back_goes_first_and_is_charged_once():
    queue, _ = new_queue(machine("one", 2), machine("two"))
    queue.add(first := ticket("first"))
    assert placed(queue) == [("first", "one")]
    queue.add(ticket("second"))
    queue.take_back(first, "one", Setback.SILENT)
    assert placed(queue) == [("first", "two")]
    assert queue.status().started_today == 1


def test_a_busy_machine_is_spared_such_jobs_for_a_while():
    queue, clock = new_queue(machine("one"))
    queue.add(job := ticket("job"))
    placed(queue)
    queue.take_back(job, "one", Setback.BUSY)
    assert (placed(queue), queue.opens_at) == ([], 30)
    clock.advance(30)
    assert (placed(queue), queue.opens_at) == ([("job", "one")], None)


def test_a_parked_job_frees_its_slot():
    queue, _ = new_queue(machine("one"))
    queue.add(ticket("first"))
    queue.add(ticket("second"))
    assert placed(queue) == [("first", "one")]
    assert [wait.reason for wait in queue.waits("second#1")] == [Reason.SLOTS]
    queue.take_report(Report(machine("one", parked=("first#1",)), {}, ()))
    assert placed(queue) == [("second", "one")]


def test_spend_is_counted_once_however_reports_repeat_or_cross():
    queue, _ = new_queue(one := machine("one"))
    queue.add(ticket("job"))
    placed(queue)
    for usd in (1, 1, 3, 2):
        queue.take_report(Report(one, {"job#1": Spend(usd=usd)}, ()))
    queue.remove("job#1", Spend(usd=4), has_begun=True)
    queue.take_report(Report(one, {"job#1": Spend(usd=4)}, ()))
    queue.add(attrs.evolve(ticket("job"), machine="one", spent=Spend(usd=4)))  # it is revived
    queue.remove("job#1", Spend(usd=5), has_begun=True)
    assert queue.status().spent_today.usd == 5


def test_a_silent_machine_counts_until_it_is_lost_and_is_forgotten_after_a_week():
    queue, clock = new_queue(machine("one"))
    clock.advance(1)
    queue.take_back(job := ticket("job"), "one", Setback.SILENT)
    assert queue.is_wanted(job.need)
    clock.advance(30 * 60)
    assert not queue.is_wanted(job.need)
    clock.advance(7 * 86400)
    assert begun_anew(queue, clock).status().machines == ()


def test_a_bad_reading_changes_nothing():
    queue, _ = new_queue(one := machine("one"))
    queue.take_report(Report(one, {}, (("claude", UsageRead(50, 1e12)),)))
    assert queue.status().usage == {}


def test_a_full_queue_refuses_and_its_state_still_fits_a_payload():
    queue, _ = new_queue()
    tickets = (ticket(f"{number:012}") for number in range(100_000))
    count = next(number for number, each in enumerate(tickets) if not queue.add(each))
    assert count > 9000
    assert shared_queue.MAX_BYTES < len(encoded(queue.state)) < 1_500_000
    queue.remove(ticket(f"{0:012}").token, Spend(), has_begun=False)
    assert queue.add(ticket("next"))


@pytest.mark.parametrize(
    ("theirs", "ours", "known", "is_taken"),
    [
        (50, None, None, True),
        (50, 90, 90, True),  # theirs is the later
        (50, 90, 50, False),  # ours is
        (50, 90, 70, False),  # nobody can tell
        (90, 50, 70, True),
    ],
)
def test_the_later_reading_wins_or_else_the_higher(theirs, ours, known, is_taken):
    sides = ({("a", 300): UsageRead(x, 1)} if x else {} for x in (theirs, ours, known))
    assert bool(readings.news(*sides)) == is_taken


@pytest.mark.parametrize("seed", range(6))
def test_at_random_it_keeps_order_and_limits_and_a_new_history_changes_no_decision(seed):
    random = Random(seed)
    machines = machine("one", 2), machine("two", 1, ("app", "docs")), machine("three", 3, ("docs",))
    limits = {"scheduler": {"daily_limit": 25}, "budget": {"daily_usd": 20}}
    queue, clock = new_queue(*machines, **limits)
    twin, waiting, running = begun_anew(queue, clock), [], []
    held_until, starts, spent, day = {}, 0, 0, 0

    def tell(method, *args, **options):
        for each in (queue, twin):
            getattr(each, method)(*args, **options)

    def has_room(job, machine):
        taken = sum(each.machine == machine.name for each in running)
        return job.need.repository in machine.repositories and taken < machine.slots

    def next_due():
        """As the manual words it."""
        open_jobs = [job for job in waiting if held_until.get(job.account, 0) <= clock.now()]
        fitting = [job for job in open_jobs if any(has_room(job, each) for each in machines)]
        is_open = fitting and starts < 25 and spent < 20
        return min(fitting, key=lambda job: CLASSES.index(job.source)) if is_open else None

    for step in range(300):
        match random.choices(["add", "end", "read", "wait"], [10, 8, 1, 2])[0]:
            case "add":
                where, account = random.choice(["app", "docs"]), random.choice("ab")
                waiting.append(ticket(step, where, random.choice(CLASSES), account))
                tell("add", waiting[-1])
            case "end" if running:
                spent += (usd := random.randrange(3))
                job = running.pop(random.randrange(len(running)))
                tell("remove", job.token, Spend(usd=usd), has_begun=True)
            case "read":
                account, percent = random.choice("ab"), random.choice([10, 90])
                held_until[account] = clock.now() + 1e7 if percent > 85 else 0
                reading = account, UsageRead(percent, clock.now() + 1e7)
                tell("take_report", Report(machines[0], {}, (reading,)))
            case "wait":
                clock.advance(random.choice([60, 40_000]))
                if day < (day := clock.now() // 86400):
                    starts = spent = 0
        twin, now_placed = begun_anew(twin, clock), list(queue.place_jobs())
        assert list(twin.place_jobs()) == now_placed
        for job in now_placed:
            due = next_due()
            assert job.token == due.token
            assert has_room(job, next(each for each in machines if each.name == job.machine))
            waiting.remove(due)
            running.append(job)
            starts += 1
        assert next_due() is None
