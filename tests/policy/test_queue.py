"""The order in which waiting jobs start."""

import random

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


@pytest.mark.parametrize("seed", range(20))
def test_lanes_and_gates_give_the_order_of_a_plain_search(seed):
    choose = random.Random(seed)
    classes = [Source.MERGE_QUEUE, Source.AUTOMATION, Source.PARALLEL_TEAM]
    queue, waiting, closed = PriorityQueue(), {}, set()

    def closed_gate(item):
        return next((gate for gate in waiting[item][2] if gate in closed), None)

    for item in range(600):
        rank, lane = (choose.randrange(3), choose.random() < 0.8, item), choose.choice("abc")
        waiting[item] = rank, lane, choose.sample("wxyz", choose.randrange(3))
        queue.push(item, classes[rank[0]], lane, resumed=not rank[1])
        closed.symmetric_difference_update(name := choose.choice("abcwxyz"))
        if name not in closed and name in "wxyz":
            queue.reopen(name)
        in_order = sorted(waiting, key=lambda each: waiting[each][0])
        assert list(queue) == in_order
        free = (each for each in in_order if not closed & {waiting[each][1], *waiting[each][2]})
        if choose.random() < 0.2:
            gone = choose.choice(in_order)
            assert queue.remove(gone)
            del waiting[gone]
        elif choose.random() < 0.8:
            popped = queue.pop(lambda lane, resumed: lane not in closed, closed_gate)
            assert popped == next(free, None)
            waiting.pop(popped, None)


def test_items_behind_closed_gates_are_asked_about_once():
    queue, asked = PriorityQueue(), []

    def closed_gate(item):
        asked.append(item)
        return f"gate {item}" if item < 1000 else None

    for item in range(1100):
        queue.push(item, Source.AUTOMATION)
    assert [queue.pop(None, closed_gate) for _ in range(100)] == list(range(1000, 1100))
    assert asked == list(range(1100))
