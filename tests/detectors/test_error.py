import pytest

from agentvera_core.decisions import Rule
from agentvera_core.events import ToolCall
from tests.detectors.support import Agent, only_last

THIRD = only_last(3, Rule.ERROR)


def test_the_third_turn_with_one_error_fires_and_the_next_finding_takes_three_more():
    agent = Agent()
    errors = [f"10:0{i} crash at 0x7f{i}a in /tmp/run{i}x password=abc" for i in range(6)]
    assert [agent.ends_turn("error", error) for error in errors] == THIRD * 2
    assert agent.evidence == (
        "got the same error on 3 turns in a row: 10:05 crash at 0x7f5a in /tmp/run5x password=***"
    )


def test_turns_that_fail_without_a_reason_have_one_error():
    agent = Agent()
    assert [agent.ends_turn("error") for _ in range(3)] == THIRD


@pytest.mark.parametrize("between", [("ok", ""), ("error", "another")])
def test_a_different_turn_breaks_the_row(between):
    agent = Agent()
    turns = [("error", "boom")] * 2 + [between] + [("error", "boom")] * 3
    assert [agent.ends_turn(*turn) for turn in turns] == only_last(6, Rule.ERROR)


def test_a_turn_that_ends_well_has_the_error_of_its_last_call():
    agent = Agent()
    assert [agent.fails(f"try {i}") or agent.ends_turn() for i in range(3)] == THIRD


def test_an_error_that_the_turn_got_past_is_not_its_error():
    agent = Agent()
    assert not any(agent.fails(f"try {i}") or agent.edits() or agent.ends_turn() for i in range(6))


def test_a_call_s_error_does_not_carry_into_later_turns():
    agent = Agent()
    agent.fails()
    assert not any(agent.ends_turn() for _ in range(6))


@pytest.mark.parametrize("outcome", ["interrupted", "provider_fault", "limit"])
def test_turns_that_are_not_the_agent_s_doing_neither_count_nor_break_the_row(outcome):
    agent = Agent()
    results = []
    for _ in range(3):
        assert not any(agent.ends_turn(outcome, "overloaded") for _ in range(5))
        results.append(agent.ends_turn("error", "boom"))
    assert results == THIRD


def test_the_same_edit_failing_five_times_fires_inside_one_turn():
    agent = Agent()
    edit = ToolCall("edit", "Edit", "a.py x y", "String to replace not found", True, False)
    assert [agent.sees(edit) for _ in range(5)] == only_last(5, Rule.ERROR)


def test_a_success_breaks_a_row_of_calls():
    agent = Agent()
    assert not any(agent.fails(f"try {i}") for i in range(4))
    agent.reads()
    assert [agent.fails(f"again {i}") for i in range(5)] == only_last(5, Rule.ERROR)


def test_searches_that_fail_in_silence_have_no_error():
    agent = Agent()
    assert not any(agent.fails(f"grep word{i} src", "") for i in range(10))


def test_errors_that_differ_in_a_count_are_different():
    agent = Agent()
    assert not any(agent.ends_turn("error", f"{count} failed") for count in range(9))


def test_thresholds_are_settings():
    agent = Agent(error_turns=2, error_calls=3)
    assert [agent.ends_turn("error", "boom") for _ in range(2)] == only_last(2, Rule.ERROR)
    assert [agent.fails(f"try {i}") for i in range(3)] == THIRD


def test_the_rule_can_be_switched_off():
    agent = Agent(error_rule=False)
    assert not any(agent.fails(f"try {i}") for i in range(6))
    assert not any(agent.ends_turn("error", "boom") for _ in range(6))
