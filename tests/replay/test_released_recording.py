"""`released_night.jsonl` stands for users' recordings: never make it again.

Commit c788ece wrote it, with a real orchestrator, store, git and scripted agents: a job in a
worktree, one that fails, one that reads its usage, and one that goes on across a restart.
"""

from pathlib import Path

from agentvera_core.recording import read_recording
from agentvera_core.recording.runs import read_runs
from agentvera_core.report import Report
from agentvera_core.report.lanes import Chart
from tests.support.nights import findings

RECORDING = Path(__file__).with_name("released_night.jsonl")


def test_it_opens_whole_as_one_history():
    updates = list(read_recording(RECORDING))
    assert len(updates) == len(RECORDING.read_text().splitlines()) - 1 == 96
    assert read_runs(RECORDING) == [updates]


def test_it_gives_its_report():
    chart = Chart(list(read_recording(RECORDING)))
    verdicts = [str(lane.verdict) for lane in chart.in_order()]
    assert verdicts == ["done, unchecked", "failed", "done, unchecked", "done, unchecked"]
    assert len(chart.downtimes) == 1
    assert [agent.verdict for agent in chart.status().walk()] == verdicts
    report = Report(recording=RECORDING)
    assert "3 of 4" in report.html()
    assert [(need.agent_id, need.kind) for need in report.needs] == [("a2", "failed")]


def test_replay_says_what_is_decided_otherwise_today_and_still_compares():
    report = findings(RECORDING, scheduler={"max_running": 1})
    assert "This version of the library decides otherwise" in report
    assert 'a2: now also alerts: scripted agent a2 "Use a model that is gone" failed' in report
    assert "a1: Release, with a change in: commit" in report
    assert "no longer" not in report
    assert "Jobs wait to start for a total of 13 s, not 3 s." in report
