"""Slots for background agents, and places for helpers."""

from agentvera_core import Reason, SlotPolicy, SpawnLimits


def test_three_slots_and_asking_takes_none():
    slots = SlotPolicy()
    for holder in "abc":
        assert slots.check() is slots.check() is None
        slots.commit(holder)
    assert slots.check().reason is Reason.SLOTS
    slots.configure(1)
    assert slots.holders == ("a", "b", "c")


def test_slot_is_freed_exactly_once():
    slots = SlotPolicy()
    slots.commit("job")
    assert [slots.release("job"), slots.release("job")] == [True, False]


def test_three_helpers_each_and_six_in_all():
    limits = SpawnLimits()
    for parent in "ab":
        for number in range(3):
            assert limits.check(parent) is None
            limits.commit(parent, f"{parent}{number}")
        assert "per agent" in limits.check(parent).detail
    assert "in all" in limits.check("c").detail
    limits.release("a0"), limits.release("a0")
    limits.commit("c", "c0")
    assert "in all" in limits.check("a").detail


def test_helper_that_leaves_makes_room_for_exactly_one():
    limits = SpawnLimits()
    for helper in "abc":
        limits.commit("parent", helper)
    limits.release("a")
    assert limits.check("parent") is None
    limits.commit("parent", "d")
    refusal = limits.check("parent")
    assert (refusal.reason, "3 helpers alive" in refusal.detail) == (Reason.HELPERS, True)
