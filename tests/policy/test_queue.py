"""The order in which waiting jobs start."""

import pytest

from agentvera_core import JobError, PriorityQueue, Source


def test_queue_is_by_class_then_resumed_then_arrival_across_lanes():
    queue = PriorityQueue()
    queue.push("team", Source.PARALLEL_TEAM)
    for item, lane in (("one", "a"), ("two", "b"), ("three", "a"), ("one", "b")):
        queue.push(item, Source.AUTOMATION, lane)
    queue.push("parked", Source.AUTOMATION, "b", resumed=True)
    queue.push("merge", Source.MERGE_QUEUE)
    order = ["merge", "parked", "one", "two", "three", "team"]
    assert (list(queue), len(queue)) == (order, 6)
    assert list(iter(queue.pop, None)) == order


def test_closed_lane_keeps_its_place():
    queue = PriorityQueue()
    for item, lane in (("one", "a"), ("two", "b"), ("three", "b")):
        queue.push(item, Source.AUTOMATION, lane)
    assert queue.pop(lambda lane, resumed: lane == "b") == "two"
    assert queue.pop(lambda lane, resumed: False) is None
    assert queue.pop() == "one"


def test_removing_is_harmless_twice_and_the_users_agent_never_queues():
    queue = PriorityQueue()
    queue.push("one", Source.AUTOMATION, "a")
    assert ("one" in queue, queue.remove("one"), queue.remove("one")) == (True, True, False)
    assert (queue.lanes(), queue.pop()) == ([], None)
    with pytest.raises(JobError):
        queue.push("mine", Source.USER)
