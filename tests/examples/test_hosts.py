"""Each example host, run as its reader would run it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.git import make_repo

EXAMPLES = Path(__file__).parents[2] / "examples"
JOBS = (EXAMPLES / "jobs.toml").read_text()


@pytest.fixture
def run(tmp_path):
    identity = {"NAME": "test", "EMAIL": "test@example.org"}
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "COLUMNS": "200"} | {
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in identity.items()
    }

    def run(name, *arguments, code=0, **variables):
        command = [sys.executable, EXAMPLES / name, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment | variables, capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return run


def assert_in_order(text, *patterns):
    assert re.search(".*".join(patterns), text, re.DOTALL), text


def test_demo_tells_the_whole_story_with_no_bubblewrap(run, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    for name in ("git", "sh", "cat", "grep", "ls", "touch"):
        (programs / name).symlink_to(shutil.which(name))
    output = run("demo.py", PATH=str(programs))
    starts = re.findall(r"starts \((.*?), ", output)
    assert starts[:4] == ["merge queue", "merge queue", "automation", "user"]
    assert all(f"{tier} tier" in output for tier in ("simple", "normal", "hard"))
    running = most = 0
    for line in output.splitlines():
        agent = re.match(r"\S+ +a[1-7] ", line)
        running += bool(agent and " starts (" in line) - bool(agent and " hands in: " in line)
        most = max(most, running)
    assert (most, running) == (3, 0)
    assert_in_order(output, "second has used 92 %", r"Bump the lint version +starts")
    assert_in_order(output, "→ redirect", "is interrupted", "moves to the hard model", "ALERT")
    assert_in_order(output, "helper of a5", "helper of a5", "test_parser.py on oto/", r"└ a\d+ oto")
    export = "\n".join(line for line in output.splitlines() if "Add the CSV export" in line)
    assert_in_order(
        export,
        'claims "All tests pass." → checking',
        "its check fails: AssertionError: the last row is missing",
        "hands in: Mended the last row.",
        r"done, checked \[export.py on oto/",
    )
    assert_in_order(output, "it comes after a1", "export +done, checked", "architecture +starts")
    assert re.search("Bump the lint version +done, unchecked", output)


def test_job_file_runs_by_class_and_only_once_with_a_store(run, tmp_path):
    (tmp_path / "jobs.toml").write_bytes(b"\xef\xbb\xbf" + JOBS.replace("\n", "\r\n").encode())
    first = run("run_jobs.py", "jobs.toml", "--store", "night.db")
    assert_in_order(first, "starts .merge queue", "starts .automation", "slots 0/2", "Listed them")
    assert "starts" not in run("run_jobs.py", "jobs.toml", "--store", "night.db")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_running", "max_runing", "Did you mean 'max_running'"),
        ('access = "read-only"', 'acess = "read-only"', "Job 2: .*Did you mean 'access'"),
        ('access = "read-only"', 'cwd = "nowhere"', "Job 2: .*does not exist"),
        ('access = "read-only"', "", "cannot sandbox"),
        ("[[job]]", "[[jobs]]", "no jobs"),
        ("= 85", "= 85%", "line 6"),
    ],
)
def test_bad_job_file_names_its_cause_and_starts_nothing(run, tmp_path, old, new, message):
    (tmp_path / "jobs.toml").write_text(JOBS.replace(old, new))
    output = run("run_jobs.py", "jobs.toml", code=1)
    assert re.search(message, output)
    assert "starts (" not in output


def test_policies_alone(run):
    order = ["merge-41 runs", "flaky-test runs", "interrupted", "hard model", "ALERT", "docs waits"]
    assert_in_order(run("policies_alone.py"), *order)


def test_merge_queue_sends_the_failure_back_and_merges_the_mended_work(run, tmp_path):
    make_repo(tmp_path / "repo")
    assert_in_order(run("merge_queue.py", "repo"), "AssertionError: 41", "Merged oto/")
    assert (tmp_path / "repo/answer.py").read_text() == "VALUE = 42\n"


def test_synchronous_host(run):
    lines = ["a1 done: 42", "a2 failed: no luck", "a3 done: third"]
    assert run("sync_engine.py").splitlines() == lines


def test_blocking_host(run):
    lines = [*(f"Job {number} is done." for number in range(5)), "5 jobs started today."]
    assert run("blocking_host.py").splitlines() == lines
