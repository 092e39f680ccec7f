"""Promises that mutation testing showed no other detector test to hold."""

import pytest

from agentvera_core.decisions import Rule
from agentvera_core.detectors.evidence import duration
from agentvera_core.detectors.recent import Recent
from tests.detectors.support import Agent


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(1, "1 second"), (89, "89 seconds"), (90, "2 minutes"), (3600, "60 minutes")],
)
def test_durations_read_naturally(seconds, words):
    assert duration(seconds) == words


def test_repeat_evidence_spans_the_first_run_to_the_last():
    agent = Agent()
    for _ in range(5):
        agent.waits(minutes=1)
        agent.runs()
    assert "5 times in 4 minutes" in agent.evidence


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


def test_full_memory_forgets_its_oldest_entry():
    recent = Recent(2)
    for key in (1, 2, 3):
        recent.swap(key, True)
    assert list(recent) == [2, 3]
