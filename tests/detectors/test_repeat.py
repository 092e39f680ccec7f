import pytest

from agentvera_core.decisions import Rule
from agentvera_core.detectors.evidence import duration
from agentvera_core.events import ToolCall, WaitedForNothing
from tests.detectors.support import Agent, only_last

FIFTH = only_last(5, Rule.REPEAT)


def test_the_fifth_run_fires_and_the_next_finding_takes_five_more():
    agent = Agent()
    assert [agent.runs("grep foo src") for _ in range(10)] == FIFTH * 2


@pytest.mark.parametrize(("late", "rule"), [(0, Rule.REPEAT), (1, None)])
def test_the_five_runs_must_fit_in_fifteen_minutes(late, rule):
    agent = Agent()
    agent.runs()
    agent.waits(15, late)
    assert [agent.runs() for _ in range(4)] == only_last(4, rule)


def test_the_window_slides():
    agent = Agent()
    agent.runs()
    agent.waits(16)
    assert [agent.runs() for _ in range(5)] == FIFTH


@pytest.mark.parametrize(("minutes", "expected"), [(5, set()), (3, {Rule.REPEAT})])
def test_runs_spread_beyond_the_window_never_fire(minutes, expected):
    agent = Agent(idle_rule=False)
    assert {agent.runs() or agent.waits(minutes) for _ in range(60)} - {None} == expected


def test_evidence_says_what_how_often_and_how_long_with_no_secret():
    agent = Agent()
    for _ in range(5):
        agent.waits(seconds=30)
        agent.runs("deploy --token hunter2")
    assert agent.evidence == "ran `deploy --token ***` 5 times in 2 minutes with the same result"


def test_wrappers_and_outer_white_space_do_not_make_another_command():
    agent = Agent()
    forms = [" ls -l\n", "bash -lc 'ls -l'", '/bin/zsh -c "ls -l"', "sh -e -c 'ls -l'", "ls -l"]
    assert [agent.runs(form) for form in forms] == FIFTH


def test_digits_make_another_command():
    agent = Agent()
    assert not any(agent.runs(f"sed -n {line}p a.py") for line in range(6))


def test_the_runs_need_not_be_consecutive():
    agent = Agent()
    results = []
    for _ in range(5):
        assert not any(agent.reads() for _ in range(50))
        results.append(agent.runs())
    assert results == FIFTH


@pytest.mark.parametrize("failed", [False, True])
def test_two_commands_in_turn_fire_at_the_fifth_of_the_first_whatever_their_timestamps(failed):
    agent = Agent()
    results = [
        agent.runs(name, f"12:00:{i:02} {name} took {i * 1.7:.1f}s", failed=failed)
        for i, name in enumerate("ABABABABA")
    ]
    assert results == only_last(9, Rule.REPEAT)


@pytest.mark.parametrize("wording", ["{} failing", "{} tests did not pass"])
def test_fewer_failures_after_each_edit_are_progress(wording):
    agent = Agent()
    for failures in [*range(40, 10, -1), 9, 7, 4, 2, 1, 0]:
        assert not agent.edits()
        assert not agent.runs("npm test", wording.format(failures), failed=failures > 0)
        assert not agent.waits(seconds=100)


def test_a_log_with_new_lines_can_be_followed():
    agent = Agent()
    assert not any(agent.runs("tail build.log", f"compiled unit {i}") for i in range(50))


def test_an_edit_restarts_the_count_of_a_passing_command():
    agent = Agent()
    assert not any(agent.edits() or agent.runs() for _ in range(20))


def test_an_edit_seen_only_in_the_folder_restarts_the_count():
    agent = Agent()
    assert not any(agent.look(f"content {i}") or agent.runs() for i in range(20))


def test_an_edit_does_not_excuse_a_command_that_fails_exactly_as_before():
    agent = Agent()
    assert [agent.edits() or agent.fails() for _ in range(5)] == FIFTH


def test_writing_the_same_bytes_is_no_edit():
    agent = Agent()
    assert [agent.edits("same") or agent.runs() for _ in range(5)] == FIFTH


def test_a_late_look_at_an_edit_is_not_a_second_edit():
    agent = Agent()
    agent.look("before")
    agent.edits()
    assert [agent.runs() or agent.look("after") for _ in range(5)] == FIFTH


def test_a_change_that_the_host_vouches_for_always_restarts_the_count():
    agent = Agent()
    agent.edits()
    assert not any(agent.runs() for _ in range(4))
    agent.look(None)
    assert [agent.runs() for _ in range(5)] == FIFTH


def test_the_literal_rule_ignores_results_and_edits():
    agent = Agent(repeat_literal=True)
    assert [agent.edits() or agent.runs(output=f"{i} left") for i in range(5)] == FIFTH
    assert "same result" not in agent.evidence


def test_empty_commands_count_for_nothing():
    agent = Agent()
    assert not any(agent.fails(command) for command in ["", " \n", "bash -lc ''"] * 20)


@pytest.mark.parametrize(
    "call", [("shell", "Bash", "agentvera-agents wait h1"), ("other", "mcp__x__wait_agent", "{}")]
)
def test_waiting_counts_only_when_no_helper_is_working(call):
    agent = Agent()
    assert not any(agent.sees(ToolCall(*call, "Still running.")) for _ in range(50))
    # A helper's last output may hold any words, so words are no signal.
    assert not any(agent.sees(ToolCall(*call, "No helper is working.")) for _ in range(50))
    assert [
        agent.sees(WaitedForNothing()) or agent.sees(ToolCall(*call)) for _ in range(5)
    ] == FIFTH
    assert not any(agent.sees(ToolCall(*call)) for _ in range(50))


def test_other_tools_are_not_commands():
    agent = Agent(nowhere_rule=False)
    assert not any(agent.reads("a.py") for _ in range(50))


def test_the_rule_can_be_switched_off():
    agent = Agent(repeat_rule=False)
    assert not any(agent.runs() for _ in range(50))


def test_settings_apply_live():
    agent = Agent()
    assert not agent.runs() and not agent.runs()
    agent.detector.configure(agent.detector.settings.overridden({"repeat_count": 3}))
    assert agent.runs() is Rule.REPEAT


def test_repeat_evidence_spans_the_first_run_to_the_last():
    agent = Agent()
    for _ in range(5):
        agent.waits(minutes=1)
        agent.runs()
    assert "5 times in 4 minutes" in agent.evidence


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(1, "1 second"), (89, "89 seconds"), (90, "2 minutes"), (3600, "60 minutes")],
)
def test_durations_read_naturally(seconds, words):
    assert duration(seconds) == words


@pytest.mark.parametrize(
    ("fields", "settings"), [({}, {}), ({"output_known": False}, {"repeat_literal": True})]
)
def test_no_output_fires_at_the_fifth_run_if_it_is_known_or_the_rule_is_literal(fields, settings):
    agent, call = Agent(**settings), ToolCall("shell", "Bash", "make", "", **fields)
    assert [agent.sees(call) for _ in range(5)] == FIFTH


def test_output_that_is_not_known_is_not_the_same_result():
    agent, call = Agent(), ToolCall("shell", "Bash", "make", output_known=False)
    rules = [agent.sees(call) for _ in range(30)]
    assert Rule.REPEAT not in rules
    assert not any(rules[:20])
    assert Rule.NOWHERE in rules  # an endless loop is still caught
