"""`agentvera run`: how a night ends, and what it shows."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from agentvera_core.command import night, overview
from agentvera_core.testing import script
from tests.command.support import BLOCKED, assert_in_order, logs, until
from tests.support.git import make_repo
from tests.support.manual import ROOT

JOBS = (ROOT / "examples/jobs.toml").read_text()


def test_file_runs_by_class_and_only_once(desk):
    (desk.folder / "jobs.toml").write_bytes(b"\xef\xbb\xbf" + JOBS.replace("\n", "\r\n").encode())
    first = desk.run("--store", "night.db")
    assert_in_order(first, "starts .merge queue", "starts .automation", "slots 0/2", "Listed them")
    assert_in_order(first, "examples +\\w+ +done, checked", "typo +\\w+ +done, unchecked")
    assert "\x1b" not in first
    (desk.folder / "jobs.toml").write_text(JOBS)
    assert "starts" not in desk.run("--store", "night.db")


def test_file_of_the_first_release_runs_and_json_has_a_line_for_each_update(desk):
    desk("run", Path(__file__).with_name("released_jobs.toml"), "--json")
    *updates, status = map(json.loads, desk.out.splitlines())
    assert [agent["state"] for agent in status["agents"]] == ["done", "done"]
    assert sum(update["kind"] == "HandedIn" for update in updates) == 2


def test_no_wait_ends_when_the_rest_wait_behind_a_job_that_needs_a_person(desk):
    done = script({"say": "Done."})
    desk.write(
        {"prompt": BLOCKED, "key": "first", "shared_folder": False},
        {"prompt": done, "shared_folder": False},
        {"prompt": done, "after": "first"},
        {"prompt": done},
        top="scheduler.max_running = 1",
    )
    for _ in range(2):
        left = re.findall("Not done: (.*)", desk.run("--no-wait", code=3))
        reasons = ["a1 .*no password", "a2 .*has its turn in that checkout", "a3 .*comes after a1"]
        assert len(left) == 3
        assert all(map(re.match, reasons, left))


def test_no_wait_ends_when_stuck_jobs_keep_every_slot(desk):
    desk.write(
        {"prompt": script({"loop": [{"shell": "false"}]})},
        {"prompt": script({"say": "Done."})},
        top='scheduler.max_running = 1\nsupervisor.attention_minutes = "never"',
    )
    output = desk.run("--no-wait", code=3)
    assert_in_order(output, "Not done: a1 .*ran `false`", "Not done: a2 .*slot")


def test_no_wait_stays_for_a_job_that_is_beyond_the_overview(desk, monkeypatch):
    monkeypatch.setattr(overview, "MAX_JOBS", 1)
    desk.write(
        {"prompt": script({"loop": [{"shell": "false"}]})},
        {"prompt": script({"shell": "until [ -e go ]; do sleep 0.05; done"}, {"say": "Done."})},
        top='supervisor.attention_minutes = "never"',
    )

    def goes_on_by_itself(agent, real=night._goes_on_by_itself):
        if agent.id == "a1" and agent.attention:
            (desk.folder / "go").touch()
        return real(agent)

    monkeypatch.setattr(night, "_goes_on_by_itself", goes_on_by_itself)
    assert re.findall(r"Not done: (\w+)", desk.run("--no-wait", code=3)) == ["a1"]


def test_it_runs_under_an_ascii_locale(desk):
    prompt = script({"write": "a.txt", "text": "ç"}, {"say": "Bitti ✓"}, task="Çeviriyi güncelle")
    (desk.folder / "çay").mkdir()
    desk.write({"prompt": prompt, "cwd": "çay", "check": "grep ç a.txt"})
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert desk.start(env=ascii_only).wait() == 0, desk.printed
    assert desk.printed.isascii()
    assert_in_order(
        desk.printed, r"\?eviriyi g\?ncelle", "> checking", r"done, checked +unknown +Bitti \?"
    )


def test_on_a_terminal_the_dashboard_is_live_and_no_agent_can_send_a_control_code(desk):
    codes = "\x1b]0;TITLE\x07 \x1b[9Z \x9b9Z \u202e [blink]"
    speaks = script({"write": "b\x1b[9Z", "text": ""}, {"say": f"BLOCKED: {codes}"}, task=codes)
    desk.write({"prompt": speaks})
    ours, theirs = pty.openpty()
    heed = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    terminal = {"TERM": "xterm", "COLUMNS": "80"}
    host = desk.start(stdout=theirs, env=os.environ | terminal, preexec_fn=heed)
    os.close(theirs)
    screen = b""
    while not re.search(rb"agentvera stop a1.*slots 0/3", screen, re.DOTALL):
        screen += os.read(ours, 65536)
    shown = screen.decode(errors="replace") + desk("status") + desk("status", "a1")
    assert "[blink]" in shown
    assert not re.search("\x1b]|\x07|\x1b.9Z|\x9b|\u202e", shown)

    os.close(ours)  # the window is closed
    host.send_signal(signal.SIGHUP)
    assert host.wait() == 128 + signal.SIGHUP
    assert desk.printed == ""


def test_a_close_and_a_kill_each_leave_a_night_that_goes_on_with_nothing_run_twice(desk):
    gate = {"shell": "touch waits; until [ -e go ]; do sleep 0.1; done"}
    desk.write(
        {"prompt": logs("first"), "key": "first"},
        {"prompt": logs("second", gate, {"shell": "echo third >> log"}, gate), "after": "first"},
    )
    for number, code in (signal.SIGTERM, 128 + signal.SIGTERM), (signal.SIGKILL, -signal.SIGKILL):
        host = desk.start()
        until((desk.folder / "waits").exists)
        assert f"Process {host.pid} is running night.db already" in desk.run(code=1)
        host.send_signal(number)
        assert host.wait() == code
        assert ("Closed, with the queue kept" in desk.printed) == (number == signal.SIGTERM)
        assert desk.states() == ["done", "queued"]
        (desk.folder / "waits").unlink()
    (desk.folder / "go").touch()
    assert "resumes" in desk.run()
    assert desk.log == ["first", "second", "third"]


def test_under_nohup_and_with_its_pipe_closed_the_night_goes_on(desk):
    desk.write({"prompt": BLOCKED})
    ignore = partial(signal.signal, signal.SIGHUP, signal.SIG_IGN)
    host = desk.start(stdout=subprocess.PIPE, preexec_fn=ignore)
    host.stdout.close()
    desk.agent_once("a1", lambda agent: agent.attention)
    host.send_signal(signal.SIGHUP)
    assert "No host" not in desk("say", "a1", logs("told"))
    assert (host.wait(), desk.log, desk.printed) == (0, ["told"], "")


def test_without_the_extra_it_says_how_to_install_that(desk, monkeypatch):
    monkeypatch.setitem(sys.modules, "rich", None)
    assert_in_order(desk("status", code=1), "needs rich", re.escape('pip install ".[cli]"'))


def test_the_users_own_job_is_done_once_it_has_answered(desk):
    desk.write({"prompt": logs("mine", {"say": "Here."}), "source": "user"})
    desk.run()
    desk.run("--retry")
    assert desk.log == ["mine"]


def test_work_that_is_not_on_its_branch_is_not_said_to_be(desk):
    make_repo(desk.folder / "repo")
    commands = {
        "whole": "echo 1 > whole.py",
        "halfway": "echo 1 > halfway.py; git bisect start",
        "stashed": "echo 1 > README.md; git stash",
        "ignored": "echo out > .gitignore; echo 1 > out",
    }
    jobs = [
        {"key": key, "prompt": script({"shell": command}), "cwd": "repo", "worktree": True}
        for key, command in commands.items()
    ]
    desk.write(*jobs, top='host.worktrees = "trees"')
    printed = desk.run()
    assert "[whole.py on oto/" in printed
    assert_in_order(printed, r"\[halfway.py in its worktree, kept because it is in the middle")
    assert "[work left in the stash " in printed
    assert "Every job has ended, but a2, a3 left work off the branch." in printed
    assert_in_order(desk("status", "halfway"), "kept +it is in the middle of a bisection")
    assert_in_order(desk("status", "stashed"), "elsewhere the stash ")
    assert_in_order(desk("status", "ignored"), "left out +out")
    desk("report", "-o", "night.html")
    page = (desk.folder / "night.html").read_text()
    assert page.count("its work may not all be on its branch") == 1
    assert "it is in the middle of a bisection" in page
