import string

import pytest

from agentvera_core.decisions import Rule
from tests.detectors.support import Agent, only_last


def test_one_tool_called_again_and_again_fires_at_the_thirteenth_repeat_each_time():
    agent = Agent()
    assert [agent.reads("a.py") for _ in range(14)] == only_last(14, Rule.NOWHERE)
    assert agent.evidence == (
        "got nowhere with 13 of its last 13 calls, such as `Read a.py`, which gave: text of a.py"
    )
    assert [agent.reads("a.py") for _ in range(13)] == only_last(13, Rule.NOWHERE)


@pytest.mark.parametrize("length", [2, 7, 15, 100])
def test_a_cycle_of_any_length_fires(length):
    agent = Agent()
    results = [agent.reads(f"file{i % length}") for i in range(length + 13)]
    assert results == only_last(length + 13, Rule.NOWHERE)


def test_edits_that_undo_each_other_fire():
    agent = Agent()
    assert [agent.edits("AB"[i % 2]) for i in range(15)] == only_last(15, Rule.NOWHERE)


def test_reworded_calls_with_one_result_fire():
    agent = Agent()
    results = [agent.runs(f"python -c 'check({i})'", "False") for i in range(14)]
    assert results == only_last(14, Rule.NOWHERE)


def test_reaching_for_five_things_that_are_not_there_fires():
    agent = Agent()
    tools = ["mvn", "gradle", "javac", "java", "ant"]
    results = [agent.fails(tool, f"{tool}: command not found") for tool in tools]
    assert results == only_last(5, Rule.NOWHERE)


def test_an_error_whose_line_number_drifts_fires():
    agent = Agent()
    results = [agent.fails("make", f"line {i}: syntax error") for i in range(13)]
    assert results == only_last(13, Rule.NOWHERE)


@pytest.mark.parametrize(("after_dead_end", "searches"), [(False, 13), (True, 4)])
def test_empty_searches_weigh_more_just_after_a_dead_end(after_dead_end, searches):
    agent = Agent()
    if after_dead_end:
        agent.fails("mvn", "mvn: command not found")
    results = [
        agent.waits(seconds=1) or agent.reads(f"word{i}", f"No matches for word{i}")
        for i in range(searches)
    ]
    assert results == only_last(searches, Rule.NOWHERE)


def misses(agent, path):
    return agent.reads(path, f"{path}: no such file", failed=True)


def test_look_ups_that_miss_in_one_reply_are_one_wrong_guess():
    agent = Agent()
    for folder in ("lib", "source"):
        agent.waits(seconds=3)
        for name in "abcdef":
            assert not (agent.waits(seconds=0.1) or misses(agent, f"{folder}/{name}.py"))
        assert not any(agent.reads(f"{folder}/*.{end}", "No files found") for end in "chs")


def test_look_ups_that_miss_reply_after_reply_fire():
    agent = Agent()
    results = [agent.waits(seconds=1) or misses(agent, f"{name}.py") for name in "abcde"]
    assert results == only_last(5, Rule.NOWHERE)


def test_no_speed_hides_a_hunt():
    agent = Agent(error_rule=False)
    assert [misses(agent, "a.py") for _ in range(5)] == only_last(5, Rule.NOWHERE)
    assert [misses(agent, f"{i}.py") for i in range(40)] == only_last(40, Rule.NOWHERE)


@pytest.mark.parametrize(
    "error",
    [
        "src/{0}.ts(8,3): error TS2304: Cannot find name '{0}'.",
        'Checking 1 file\n{0}.py:8: error: Name "{0}" is not defined',
    ],
)
def test_fixing_type_errors_file_by_file_is_work(error):
    agent = Agent()
    for name in string.ascii_letters:
        assert not (agent.edits() or agent.fails(f"typecheck {name}", error.format(name)))


def test_a_type_error_that_is_never_mended_fires():
    agent = Agent(error_rule=False)
    results = [agent.fails(f"tsc --try {i}", "a.ts(8,3): Cannot find 'x'") for i in range(13)]
    assert results == only_last(13, Rule.NOWHERE)


def test_a_host_and_port_are_no_place_in_the_source():
    agent = Agent()
    results = [agent.fails(f"ping {name}", f"cannot reach {name}.test:80") for name in "abcde"]
    assert results == only_last(5, Rule.NOWHERE)


@pytest.mark.parametrize("output", ["", "done", "make: command not found"])
@pytest.mark.parametrize("failed", [False, True])
def test_it_is_never_ahead_of_the_first_rule_on_one_repeated_command(output, failed):
    agent = Agent(repeat_count=100, error_rule=False)
    results = [agent.runs("make", output, failed=failed) for _ in range(100)]
    assert results == only_last(100, Rule.REPEAT)


def test_ordinary_slips_do_not_add_up_over_a_long_run():
    agent = Agent()
    for i in range(500):
        assert not (
            agent.reads()
            or agent.reads(f"search {i}", "No matches found")
            or agent.reads()
            or agent.reads("README.md")
            or agent.edits()
            or agent.fails("pytest", f"assert {i} == 0")
            or agent.edits()
            or agent.runs("pytest", "all passed")
            or agent.runs("ruff check", "clean")
            or agent.runs("git add -A", "")
        )


def test_new_content_makes_up_for_edit_calls_that_look_alike():
    agent = Agent()
    assert not any(agent.edits("no patch given") or agent.look(str(i)) for i in range(100))


def test_new_calls_of_a_read_only_job_never_count():
    agent = Agent(read_only=True)
    assert not any(agent.reads(f"word{i}", "No matches found") for i in range(100))
    assert Rule.NOWHERE in [agent.reads("word0", "No matches found") for _ in range(13)]


def test_evidence_holds_no_secret():
    agent = Agent()
    assert Rule.NOWHERE in [agent.reads("url?token=abc123", "password: xyz789") for _ in range(14)]
    assert "abc123" not in agent.evidence and "xyz789" not in agent.evidence


def test_the_threshold_is_a_setting():
    agent = Agent(nowhere_score=3)
    assert [agent.reads("a.py") for _ in range(5)] == only_last(5, Rule.NOWHERE)


def test_a_restart_forgets_the_evidence_of_every_rule():
    agent = Agent()
    for _ in range(3):
        assert not any(agent.ends_turn("error", "boom") for _ in range(2))
        assert not any(agent.reads("a.py") for _ in range(9))
        assert not any(agent.fails() for _ in range(4))
        assert not agent.waits(19)
        agent.detector.restart()
