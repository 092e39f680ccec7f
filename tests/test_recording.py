import codecs
import json
import os
import signal
import stat
import subprocess
import sys
from typing import get_args

import pytest

from agentvera_core import (
    Action,
    Engine,
    Finding,
    Rating,
    Reason,
    Rule,
    Settings,
    Spend,
    State,
    Step,
    Tier,
    Wait,
    effects,
    events,
    updates,
)
from agentvera_core.errors import RecordingError
from agentvera_core.recording import Recorder, read_recording
from agentvera_core.recording import file as recording_file
from agentvera_core.testing import ManualClock
from agentvera_core.updates import Update
from tests.support.scenario import job

ODD = 'naïve "text"\n\u2028\ud800 😀'
JOB = job(ODD, data={"k": ["\0abc", None, 1.5]}, supervisor={"repeat_count": 8}, access="edit")
SETTINGS = Settings.from_mapping(
    {"scheduler": {"usage_threshold_percent": "unlimited"}, "models": {"x": {"hard": "big"}}}
)
TREE = events.Worktree("/w", "/w/src", "oto/x", "abc", "/r/.git", changed_files=("a.py",))
ALERT = effects.Alert("title", ODD, "a1", 3)
ONE_OF_EACH = [
    updates.Opened(SETTINGS, {"fleet": {"day": {}, "list": [1, ODD * 30]}}, "x-", True),
    updates.Ticked(0.25),
    updates.Submitted(JOB, events.Abilities(message=False)),
    updates.Messaged("\0", interrupt=True),
    updates.StopAsked(),
    updates.ForgetAsked(),
    updates.CeilingMet(JOB),
    updates.Entered(True),
    updates.Answered("r", False),
    updates.Collected(),
    updates.Paused(True),
    updates.Configured(SETTINGS),
    updates.UsageReported("claude", events.UsageRead(85.01, 1e9)),
    updates.LimitReported("claude", None),
    updates.SpendReported(Spend(1000, 0.5), 86400.0),
    updates.UsageCleared("claude"),
    updates.AlertsSent(3),
    updates.Closed(False),
    updates.StateChanged(State.QUEUED, (Wait(Reason.USAGE, "why", 5.0),)),
    updates.Rated(ODD, Rating(Tier.HARD, ("a cue",))),
    updates.HandedIn(ODD * 100),
    updates.AttentionChanged(""),
    Step(Action.REDIRECT, Finding(Rule.IDLE, "stood still"), 4.0, "no way"),
    updates.Forgotten(),
    updates.DeliveryFailed("desktop", ALERT, "no bus", True),
    updates.PortFailed("saving", "full"),
    updates.Missed(2),
    events.Started("talk", events.Abilities(resume=False)),
    events.TurnStarted("opus"),
    events.ToolStarted("read", "Read", "a.py"),
    events.ToolCall("shell", "Bash", "ls", "x" * 200_000, False, None),
    events.WaitedForNothing(),
    events.Said(""),
    events.FilesChanged("abc"),
    events.PermissionAsked("r", "shell"),
    events.PermissionWithdrawn("r"),
    events.UsageRead(1, None, events.ONE_WEEK),
    events.Retrying("529"),
    events.TurnEnded("limit", resets_at=9.5),
    events.TurnEnded(still_running=["make test"]),
    events.BackgroundEnded("12 passed"),
    events.Checked("r/1", None, ODD, could_start=False),
    events.Denied("Bash", "curl x"),
    events.Spent(1200, None, is_estimate=True),
    events.Overage(9.5),
    updates.BudgetChanged({"usd": 2.5, "tokens": "unlimited"}),
    updates.Moved("codex", "work"),
    events.SwitchFailed("no"),
    events.Delayed("full"),
    events.SettingUp(1800),
    events.WorktreeReady(TREE),
    events.WorktreeReleased(TREE),
    events.Exited(1, "boom", launched=False),
    effects.Start(agent_id="a1", run_id="r", job=JOB, prompt=ODD, folder=".", wants_worktree=None),
    effects.Send("a1", ODD),
    effects.Interrupt("a1"),
    effects.SwitchModel("a1", Tier.HARD, None),
    effects.Answer("a1", "r", True),
    effects.Probe("a1"),
    effects.Check(
        agent_id="a1", run_id="r", check_id="r/1", job=JOB, folder=".", worktree=TREE, seconds=60
    ),
    effects.Stop("a1", "r"),
    effects.Release("a1", TREE),
    effects.Prune("a1", TREE),
    effects.ReadUsage("claude", "work"),
    effects.Notify(None, ALERT),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "logs" / "night.jsonl"


def record(path, *happenings):
    made = [Update(1.5 + n, n, what, "a2", "a1") for n, what in enumerate(happenings)]
    with Recorder(path) as recorder:
        for update in made:
            recorder(update)
    return made


def test_every_kind_of_update_comes_back_equal(path):
    assert {type(what) for what in ONE_OF_EACH} == set(get_args(updates.Happening))
    assert record(path, *ONE_OF_EACH) == list(read_recording(path))


def test_file_is_json_lines_after_a_header(path):
    record(path, updates.Paused(True))
    assert [json.loads(line) for line in path.read_text().splitlines()] == [
        {"agentvera_recording": 1},
        {
            "at": 1.5,
            "awake": 0,
            "agent": "a2",
            "parent": "a1",
            "kind": "Paused",
            "what": {"paused": True},
        },
    ]


@pytest.mark.parametrize("existed", [False, True])
def test_only_the_owner_can_read_it(path, existed):
    if existed:
        path.parent.mkdir()
        path.touch(0o644)
    record(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_big_prompt_is_written_once(path):
    prompt, seen = "Fix this: " + "x" * 500_000, []
    with Recorder(path) as recorder:
        engine = Engine(
            Settings(), clock=ManualClock(), listener=lambda u: (seen.append(u), recorder(u))
        )
        engine.submit(job(prompt))
        engine.submit(job(prompt))
    assert len(prompt) < path.stat().st_size < len(prompt) + 10_000
    assert list(read_recording(path)) == seen


def test_cut_at_any_byte_loses_only_the_torn_line_and_the_next_host_appends(path):
    said = events.Said("y" * 200)
    first, whole = record(path, said, said), path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        kept = first[: max(0, whole[: size + 1].count(b"\n") - 1)]  # whole, with no end yet
        assert list(read_recording(path)) == kept
        assert kept + record(path, said) == list(read_recording(path))


def test_killed_host_leaves_all_that_it_was_shown(path):
    host = """if True:
        import os, signal, sys
        from agentvera_core import Engine, Job, Settings, SystemClock
        from agentvera_core.recording import Recorder
        engine = Engine(Settings(), clock=SystemClock(), listener=Recorder(sys.argv[1]))
        engine.submit(Job("Work", source="automation", agent="claude"))
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert subprocess.run([sys.executable, "-c", host, path]).returncode == -signal.SIGKILL
    assert isinstance(list(read_recording(path))[-1].what, effects.Start)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"My notes, with no line end", "is not a recording"),
        (b'{"at": 1}\n', "is not a recording"),
        (b"SQLite format 3\0\xff" * 50, "is not a recording"),
        (b'{"agentvera_recording": 2}\n', "has format 2; this release knows 1"),
    ],
)
def test_foreign_file_is_refused_and_left_alone(tmp_path, content, complaint):
    (path := tmp_path / "other").write_bytes(content)
    mode = path.stat().st_mode
    with pytest.raises(RecordingError, match=complaint):
        Recorder(path)
    with pytest.raises(RecordingError, match=complaint):
        list(read_recording(path))
    assert (path.read_bytes(), path.stat().st_mode) == (content, mode)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"kind"', "kind", "not JSON from column"),
        ("TurnEnded", "Exploded", "'Exploded' is missing or unknown"),
        ('"at"', '"when"', "'at' is missing"),
        ('"limit"', '"lemon"', "outcome"),
        ('"boom"', '"\\u0000lost"', "'lost' is missing"),
    ],
)
def test_damaged_line_is_named_after_those_before_it(path, old, new, complaint):
    good, _, _ = record(path, events.Said("hi"), events.TurnEnded("limit", "boom"), events.Exited())
    lines = path.read_text().splitlines(keepends=True)
    lines[2] = lines[2].replace(old, new)
    path.write_text("".join(lines))
    reading = read_recording(path)
    assert next(reading) == good
    with pytest.raises(RecordingError, match=f"Line 3 of .*night.jsonl is damaged: .*{complaint}"):
        next(reading)


def test_missing_file_and_folder_are_named(tmp_path):
    with pytest.raises(RecordingError, match=r"Cannot read .*nothing: No such file"):
        list(read_recording(tmp_path / "nothing"))
    with pytest.raises(RecordingError, match=r"Cannot record to .*directory"):
        Recorder(tmp_path)
    assert not os.listdir(tmp_path)  # noqa: PTH208


def test_full_disk_ends_the_recording_and_not_the_run(path):
    host = """if True:
        import resource, sys
        from agentvera_core import Engine, Job, Settings, SystemClock
        from agentvera_core.recording import Recorder
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        with Recorder(sys.argv[1]) as recorder:
            engine = Engine(Settings(), clock=SystemClock(), listener=recorder)
            for _ in range(50):
                engine.submit(Job("Work", source="automation", agent="claude"))
            print(len(engine.status().agents), type(recorder.error).__name__)
    """
    done = subprocess.run([sys.executable, "-Bc", host, path], capture_output=True, text=True)
    assert done.stdout == "50 RecordingError\n"
    assert "ends early: [Errno 27] File too large" in done.stderr.splitlines()[-1]
    assert 0 < len(list(read_recording(path))) < 50


RESAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \t\n\n") + "  ").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big end": lambda text: codecs.BOM_UTF16_BE + text.rstrip().encode("utf-16-be"),
    "reformatted": lambda text: text.replace('": ', '":').replace("\\u00e9", "é").encode(),
    "NULs from a power cut": lambda text: text.encode() + bytes(100),
}


@pytest.mark.parametrize("torn", ["", '{"at": 3, "what": {"text": "}"}\n'])
@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("how", RESAVED)
def test_resaved_recording_is_read_and_appended_to(path, how, count, torn):
    said = events.Said("é" * 200)
    first = record(path, *[said] * count)
    path.write_bytes(RESAVED[how](path.read_text() + torn))
    assert list(read_recording(path)) == first
    assert first + record(path, said) == list(read_recording(path))
    assert (os.listdir(path.parent), path.stat().st_mode & 0o777) == ([path.name], 0o600)  # noqa: PTH208


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        (b"My notes", "not JSON from column 1"),
        (b'{"at": 1, "wh\n{"at": 2}\n', "not JSON"),
        (b'{"what": "caf\xe9"}\n', "not UTF-8 from column 14"),
        (b"[" * 200_000 + b"]" * 200_000 + b"\n", "nested too deeply"),
        (b"[1]\n", ""),
    ],
    ids=["notes", "torn in the middle", "another encoding", "deep", "no object"],
)
def test_damage_that_is_no_torn_end_is_named_and_kept(path, rest, complaint):
    [good] = record(path, events.Said("hi"))
    path.write_bytes(before := path.read_bytes() + b"\n" + rest)
    record(path, events.Said("later"))
    assert path.read_bytes().startswith(before)
    reading = read_recording(path)
    assert next(reading) == good
    with pytest.raises(RecordingError, match=f"Line 4 of .* is damaged: .*{complaint}"):
        next(reading)


def test_line_past_the_limit_is_neither_read_nor_written(path, monkeypatch):
    record(path, events.Said("x" * 1000))
    longest = len(path.read_text().splitlines(keepends=True)[1])
    monkeypatch.setattr(recording_file, "MAX_LINE_CHARS", longest)
    record(path, events.Said("y" * 1000))
    with pytest.raises(RecordingError, match="ends early: a line would be longer than"):
        record(path, events.Said("z" * 1001))
    assert len(list(read_recording(path))) == 2
    monkeypatch.setattr(recording_file, "MAX_LINE_CHARS", longest - 1)
    with pytest.raises(RecordingError, match=r"Line 2 of .* is longer than 1,\d+ characters"):
        list(read_recording(path))


def nested(depth):
    return json.loads("[" * depth + '"core"' + "]" * depth)


@pytest.mark.parametrize("data", [nested(490), "x" * 2_000_000], ids=["deep", "large"])
def test_data_that_an_earlier_release_accepted_is_read_and_recorded_again(path, data):
    record(path, updates.Submitted(job("Work", data="here"), events.Abilities()))
    path.write_text(path.read_text().replace('"here"', json.dumps(data)))
    [first] = read_recording(path)
    record(path, first.what, updates.Opened(SETTINGS, {"agent/a1": {"data": data}}, "x-", True))
    _, again, opened = (update.what for update in read_recording(path))
    assert first.what.job.data == again.job.data == opened.records["agent/a1"]["data"] == data


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("more", [0, 2])
def test_deleted_recording_is_written_again_whole(path, replaced, more):
    made = [Update(n, n, events.Said("y" * 200), "a1", None) for n in range(1 + more)]
    with Recorder(path) as recorder:
        recorder(made[0])
        path.unlink()
        path.write_text("Mine") if replaced else path.parent.rmdir()
        for update in made[1:]:
            recorder(update)
    assert (list(read_recording(path)), path.stat().st_mode & 0o777) == (made, 0o600)
    assert [file.read_text() for file in path.parent.glob("*-replaced-1")] == ["Mine"] * replaced


def test_emptied_recording_goes_on_and_can_be_read(path):
    made = [Update(n, n, events.Said("y" * 200), "a1", None) for n in range(3)]
    with Recorder(path) as recorder:
        recorder(made[0])
        path.write_text("")
        recorder(made[1])
        recorder(made[2])
    assert list(read_recording(path)) == made[1:]


def test_writing_it_again_follows_no_link(path, tmp_path):
    (tmp_path / "other").write_text("Mine")
    with Recorder(path):
        path.with_name(f"{path.name}-new").symlink_to(tmp_path / "other")
        path.unlink()
    assert ((tmp_path / "other").read_text(), list(read_recording(path))) == ("Mine", [])


def test_path_may_begin_with_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with Recorder("~/logs/night.jsonl") as recorder:
        assert recorder.own_files == (str(tmp_path / "logs" / "night.jsonl"),)
    assert list(read_recording("~/logs/night.jsonl")) == []
