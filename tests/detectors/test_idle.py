import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentvera_core.decisions import Rule
from agentvera_core.events import Said, ToolCall
from tests.detectors.support import Agent, only_last


def assert_fires_in(agent, minutes):
    assert agent.detector.deadline() == agent.clock.awake() + minutes * 60
    assert agent.waits(minutes, -1) is None
    assert agent.waits(seconds=1) is Rule.IDLE


def test_twenty_minutes_without_a_change_fire_and_the_next_finding_takes_twenty_more():
    agent = Agent()
    assert_fires_in(agent, 20)
    assert agent.evidence == "changed no file in 20 minutes"
    assert_fires_in(agent, 20)


def test_words_are_no_progress_and_any_event_reports_an_overdue_rule():
    agent = Agent()
    results = []
    for second in range(1200):
        agent.clock.advance(1)
        results.append(agent.sees(Said(f"line {second}")))
    assert results == only_last(1200, Rule.IDLE)


def test_an_event_that_is_progress_does_not_report_an_overdue_rule():
    agent = Agent()
    agent.clock.advance(3600)
    assert agent.edits() is None
    assert_fires_in(agent, 20)


def test_sleep_does_not_count():
    agent = Agent()
    agent.waits(5)
    agent.clock.jump(8 * 3600)
    assert_fires_in(agent, 15)


def test_a_pause_stops_the_time_and_repeating_it_is_harmless():
    agent = Agent()
    agent.waits(5)
    for _ in range(2):
        agent.detector.pause()
        assert agent.detector.deadline() is None
        assert agent.waits(45) is None
    for _ in range(2):
        agent.detector.resume()
        agent.waits(1)
    assert_fires_in(agent, 13)


def test_progress_during_a_pause_gives_the_full_time_after_it():
    agent = Agent()
    agent.waits(5)
    agent.detector.pause()
    agent.waits(30)
    agent.edits()
    agent.waits(30)
    agent.detector.resume()
    assert_fires_in(agent, 20)


@pytest.mark.parametrize("end", [Agent.runs, Agent.ends_turn])
def test_one_long_command_stops_the_time(end):
    agent = Agent()
    agent.waits(5)
    agent.starts()
    assert agent.waits(35) is None
    assert end(agent) is None
    assert_fires_in(agent, 15)


def test_the_time_goes_on_after_sixty_minutes_of_one_command():
    agent = Agent()
    agent.waits(5)
    agent.starts()
    assert_fires_in(agent, 60 + 15)
    assert_fires_in(agent, 20)


def test_a_command_that_ends_late_is_excused_sixty_minutes_only():
    agent = Agent()
    agent.starts()
    agent.waits(70)
    agent.runs()
    assert_fires_in(agent, 10)


def test_a_change_during_a_long_command_does_not_lengthen_its_pause():
    agent = Agent()
    agent.look("before")
    agent.starts()
    agent.waits(50)
    agent.look("after")
    assert_fires_in(agent, 10 + 20)


def test_a_pause_during_a_command_is_not_excused_twice():
    agent = Agent()
    agent.starts()
    agent.detector.pause()
    agent.waits(30)
    agent.detector.resume()
    agent.waits(1)
    agent.runs()
    assert_fires_in(agent, 19)


@pytest.mark.parametrize(("seconds", "expected"), [(119, Rule.IDLE), (120, None)])
def test_the_time_of_short_commands_counts(seconds, expected):
    agent = Agent()
    results = [
        agent.starts() or agent.waits(seconds=seconds) or agent.runs(f"check {i}", f"saw {i}")
        for i in range(11)
    ]
    assert results == only_last(11, expected)


def test_a_long_command_run_again_in_vain_earns_no_pause():
    agent = Agent()
    results = [agent.starts() or agent.waits(10) or agent.runs("sleep 600", "") for _ in range(3)]
    assert results == only_last(3, Rule.IDLE)


def test_a_short_command_beside_a_long_one_does_not_end_its_pause():
    agent = Agent()
    assert not (agent.starts("make") or agent.starts("ls") or agent.runs("ls"))
    assert not (agent.waits(35) or agent.runs("make"))
    assert_fires_in(agent, 20)


def test_a_command_started_too_late_does_not_hide_the_finding():
    agent = Agent()
    agent.clock.advance(1200)
    assert agent.starts() is Rule.IDLE


def test_the_rule_is_a_live_setting_and_can_be_switched_off():
    agent = Agent(idle_rule=False)
    assert agent.detector.deadline() is None
    assert agent.waits(25) is None
    changes = {"idle_rule": True, "idle_minutes": 30}
    agent.detector.settings = agent.detector.settings.overridden(changes)
    assert_fires_in(agent, 5)


@given(st.floats(0.01, 1440), st.floats(0, 1e7), st.floats(0, 1e4))
def test_the_check_fires_at_the_very_deadline(minutes, paused, running):
    agent = Agent(idle_minutes=minutes)
    agent.detector.pause()
    agent.waits(seconds=paused)
    agent.detector.resume()
    agent.starts()
    agent.waits(seconds=running)
    agent.runs()
    deadline = agent.detector.deadline()
    agent.clock._awake = deadline  # advance() would round
    assert agent.waits() is Rule.IDLE


def test_new_content_through_the_shell_is_progress():
    agent = Agent()
    agent.look("start")
    for i in range(12):
        assert not (agent.waits(5) or agent.runs(f"sed -i s/{i}/x/ b.py", "") or agent.look(str(i)))
    assert agent.detector.progress == 12


def test_an_untouched_folder_fires_however_often_it_is_probed():
    agent = Agent()
    results = [agent.look("same") or agent.waits(seconds=30) for _ in range(40)]
    assert results == only_last(40, Rule.IDLE)


@pytest.mark.parametrize("contents", ["A", "AB"])
@pytest.mark.parametrize("probed", [False, True])
def test_content_seen_before_is_no_progress_even_after_a_restart(contents, probed):
    agent = Agent()

    def write(content):
        return agent.edits(content) or (agent.look(content) if probed else None)

    assert not any(write(content) for content in contents)
    progress = agent.detector.progress
    agent.detector.restart()
    results = [write(contents[i % len(contents)]) or agent.waits(4) for i in range(5)]
    assert results == only_last(5, Rule.IDLE)
    assert agent.detector.progress == progress


def test_once_the_folder_is_watched_only_looks_show_progress():
    agent = Agent()
    agent.runs()
    assert not (agent.look("baseline") or agent.edits() or agent.look("baseline"))
    assert agent.detector.progress == 0


@pytest.mark.parametrize(
    ("kind", "failed", "changed", "progress"),
    [
        ("edit", False, None, 1),
        ("edit", True, None, 0),
        ("edit", False, False, 0),
        ("shell", False, None, 0),
        ("shell", False, True, 1),
    ],
)
def test_without_looks_the_call_is_the_evidence(kind, failed, changed, progress):
    agent = Agent()
    agent.sees(ToolCall(kind, "tool", "input", "", failed, changed))
    assert agent.detector.progress == progress


@pytest.mark.parametrize(("sees_tools", "progress"), [(True, 0), (False, 1)])
def test_what_appears_while_the_agent_has_run_nothing_is_not_its_work(sees_tools, progress):
    agent = Agent()
    agent.detector.sees_tools = sees_tools
    agent.look("baseline")
    agent.look("a person's edit")
    agent.runs()
    agent.look("a person's edit")
    assert agent.detector.progress == progress


@pytest.mark.parametrize(("seconds", "progress"), [(19, 1), (20, 0)])
def test_a_look_overtaken_by_an_edit_leaves_it_to_the_next_look(seconds, progress):
    agent = Agent()
    agent.look("baseline")
    agent.runs()
    agent.edits()
    agent.look("baseline")
    agent.waits(seconds=seconds)
    agent.look("edited")
    assert agent.detector.progress == progress


def test_a_change_that_the_host_vouches_for_always_counts():
    agent = Agent()
    assert not any(agent.waits(19) or agent.look(None) for _ in range(3))
    assert agent.detector.progress == 3


def test_a_read_only_job_progresses_by_new_calls():
    agent = Agent(read_only=True)
    assert not any(agent.waits(19) or agent.reads(f"file{i}") for i in range(5))
    assert agent.detector.progress == 5
    assert not (agent.waits(19) or agent.reads("file0"))
    assert_fires_in(agent, 1)
    assert agent.evidence == "made no new tool call in 20 minutes"


def test_any_other_job_does_not():
    agent = Agent()
    assert not (agent.waits(19) or agent.reads())
    assert_fires_in(agent, 1)


def test_pause_during_a_long_command_is_not_charged_to_it():
    agent = Agent()
    agent.waits(minutes=10)
    agent.starts()
    agent.detector.pause()
    agent.waits(minutes=30)
    agent.detector.resume()
    agent.waits(minutes=5)
    agent.runs()
    assert (agent.waits(minutes=9, seconds=59), agent.waits(seconds=1)) == (None, Rule.IDLE)


def test_change_made_by_one_running_command_is_progress():
    agent = Agent()
    agent.look("before")
    agent.starts()
    agent.look("after")
    assert agent.detector.progress == 1
