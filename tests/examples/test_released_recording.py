"""`released_night.jsonl` stands for users' recordings: never make it again.

Commit c788ece wrote it, with a real orchestrator, store, git and scripted agents: a job in a
worktree, one that fails, one that reads its usage, and one that goes on across a restart.
"""

from pathlib import Path

from agentvera_core.recording import read_recording
from examples.morning_after.histories import read_histories
from examples.morning_after.lanes import Chart
from tests.examples.nights import run

RECORDING = Path(__file__).with_name("released_night.jsonl")


def test_it_opens_whole_as_one_history():
    updates = list(read_recording(RECORDING))
    assert len(updates) == len(RECORDING.read_text().splitlines()) - 1 == 96
    assert read_histories(RECORDING) == [updates]


def test_it_gives_its_timeline(tmp_path):
    chart = Chart(list(read_recording(RECORDING)))
    verdicts = [str(lane.verdict) for lane in chart.in_order()]
    assert verdicts == ["done, unchecked", "failed", "done, unchecked", "done, unchecked"]
    assert len(chart.downtimes) == 1
    run("timeline.py", RECORDING, page := tmp_path / "night.html")
    assert "3 of 4" in page.read_text()


def test_replay_says_what_is_decided_otherwise_today_and_still_compares():
    report = run("replay.py", RECORDING, "--set", "scheduler.max_running=1")
    assert "This version of the library decides otherwise" in report
    assert 'a2: now also alerts: scripted agent a2 "Use a model that is gone" failed' in report
    assert "a1: Release, with a change in: commit" in report
    assert "no longer" not in report
    assert "Jobs wait to start for a total of 13 s, not 3 s." in report
