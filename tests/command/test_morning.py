"""`report` and `replay`, which hand a store and a recording to the library."""

import pytest

from tests.command.support import BLOCKED, logs
from tests.support.nights import Night


@pytest.fixture
def recording(desk):
    night = Night(desk.folder / "night.jsonl")
    night.finish(night.start())
    night.do("close")
    return night.path


def test_run_records_by_default_and_both_work_while_its_host_runs(desk):
    desk.write({"prompt": logs("one")}, {"prompt": BLOCKED})
    desk.start()
    desk.agent_once("a1", lambda agent: agent.state == "done")
    desk.agent_once("a2", lambda agent: agent.attention and agent.state == "queued")
    report = desk.json("report")
    assert ([need["agent_id"] for need in report["needs"]], report["problem"]) == (["a2"], "")
    assert report["path"] == str(desk.folder / "night.html")
    assert "Log one" in (desk.folder / "night.html").read_text()
    assert "recorded decisions again" in desk("replay")


def test_a_report_of_a_recording_alone(desk, recording):
    assert "Wrote page.html" in desk("report", "--recording", recording, "-o", "page.html")
    assert ".html" in desk("report", "--recording", recording, "-o", recording, code=2)
    assert not (desk.folder / "night.db").exists()


def test_settings_from_a_file_and_from_the_line_are_merged(desk, recording):
    (desk.folder / "other.toml").write_text("[supervisor]\nrepeat_count = 8")
    changes = ["--settings", "other.toml", "--set", "supervisor.watch=all"]
    fallback = 'accounts.claude.fallback=[{agent = "codex"}]'
    output = desk("replay", recording, *changes, "--set", fallback)
    assert 'With supervisor.repeat_count = 8, supervisor.watch = "all", accounts.claude.f' in output
    assert len(desk.json("replay", recording, *changes)) == 1


@pytest.mark.parametrize(
    ("argument", "complaint"),
    [
        ("--set=scheduler.max_runing=6", "Did you mean 'max_running'?"),
        ("--set=scheduler.max_running=60", "from 1 to 12; got 60"),
        ("--set=slots", "expected section.key=value"),
        ("--settings=nowhere.toml", "No such file"),
        ("--settings=night.jsonl", "is not TOML"),
    ],
)
def test_bad_settings_name_their_cause(desk, recording, argument, complaint):
    assert complaint in desk("replay", recording, argument, code=2)
