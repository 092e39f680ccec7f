"""The heap behind the queue and the timers."""

import random
import weakref

import pytest

from agentvera_core.policy.heap import Heap


def test_the_first_is_the_lowest_of_those_left():
    heap, expected, pick = Heap(), {}, random.Random(0).randrange
    for _ in range(5000):
        if pick(2):
            expected[key := pick(30)] = order = pick(50)
            heap.set(key, order)
        else:
            expected.pop(key := pick(30), None)
            heap.discard(key)
        if not pick(5):
            first = heap.first()
            assert (first and first[1]) == min(expected.values(), default=None)


@pytest.mark.parametrize("direction", [list, reversed])
def test_one_that_is_emptied_in_order_lets_go_step_by_step(direction):
    class Key:
        pass

    heap, keys = Heap(), weakref.WeakValueDictionary()
    for order in range(1000):
        heap.set(keys.setdefault(order, Key()), order)
    for order in list(direction(range(1000)))[:900]:
        heap.discard(keys[order])
    assert len(keys) == 100
