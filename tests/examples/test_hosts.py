"""Each example host, run as its reader would run it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agentvera_core.testing import script
from tests.support.git import git, make_repo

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
    assert_in_order(first, "examples +\\w+ +done, checked", "typo +\\w+ +done, unchecked")
    assert "starts" not in run("run_jobs.py", "jobs.toml", "--store", "night.db")


def write_jobs(folder, *jobs, settings=""):
    tables = [{"source": "automation", "agent": "scripted", "access": "full"} | job for job in jobs]
    lines = [
        line
        for table in tables
        for line in ("[[job]]", *(f"{key} = {json.dumps(value)}" for key, value in table.items()))
    ]
    (folder / "jobs.toml").write_text("\n".join([settings, *lines]))


@pytest.mark.parametrize("store", [(), ("--store", "night.db")])
def test_job_file_ends_when_the_rest_wait_behind_a_job_that_needs_a_person(run, tmp_path, store):
    done = script({"say": "Done."})
    write_jobs(
        tmp_path,
        {"prompt": script({"say": "BLOCKED: no password"}), "key": "first"},
        {"prompt": done},
        {"prompt": done, "after": "first", "shared_folder": True},
        {"prompt": done, "shared_folder": True},
        settings="scheduler.max_running = 1",
    )
    for _ in range(2 if store else 1):
        left = re.findall("Not done: (.*)", run("run_jobs.py", "jobs.toml", *store, code=1))
        reasons = ["a1 .*no password", "a2 .*has its turn in that checkout", "a3 .*comes after a1"]
        assert len(left) == 3
        assert all(map(re.match, reasons, left))


def test_job_file_ends_when_stuck_jobs_keep_every_slot(run, tmp_path):
    write_jobs(
        tmp_path,
        {"prompt": script({"loop": [{"shell": "false"}]})},
        {"prompt": script({"say": "Done."}), "shared_folder": True},
        settings='scheduler.max_running = 1\nsupervisor.attention_minutes = "never"',
    )
    output = run("run_jobs.py", "jobs.toml", code=1)
    assert_in_order(output, "Not done: a1 .*ran `false`", "Not done: a2 .*slot")


def test_job_file_runs_under_an_ascii_locale(run, tmp_path):
    prompt = script({"write": "a.txt", "text": "ç"}, {"say": "Bitti ✓"}, task="Çeviriyi güncelle")
    write_jobs(tmp_path, {"prompt": prompt, "check": "test -f a.txt"})
    output = run("run_jobs.py", "jobs.toml", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert output.isascii()
    assert_in_order(
        output, r"\?eviriyi g\?ncelle", "> checking", r"done, checked +unknown +Bitti \?"
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_running", "max_runing", "Did you mean 'max_running'"),
        ('access = "read-only"', 'acess = "read-only"', "Job 2: .*Did you mean 'access'"),
        ('access = "read-only"', 'cwd = "nowhere"', "Job 2: .*does not exist"),
        ('access = "read-only"', "", "cannot sandbox"),
        ('access = "read-only"', 'after = "lint"', "Job 2: after names 'lint'"),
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
    assert_in_order(run("merge_queue.py", "repo"), "Merged oto/", "done, checked", "Mended")
    assert (tmp_path / "repo/answer.txt").read_text() == "42\n"


def test_merge_queue_merges_nothing_while_the_check_fails(run, tmp_path):
    repo = make_repo(tmp_path / "repo")
    copy = tmp_path / "never_right.py"
    copy.write_text((EXAMPLES / "merge_queue.py").read_text().replace('"42\\n"', '"43\\n"'))
    assert "Not merged: " in run(copy, "repo", code=1)
    assert not (repo / "answer.txt").exists()


def test_reviewers_objection_goes_back_to_the_author(run, tmp_path):
    repo = make_repo(tmp_path / "repo")
    assert run("review.py", "repo").splitlines() == [
        "Review: It prints the password.",
        "Review: APPROVED",
        "done, checked: It logs the user only.",
    ]
    branch = git(repo, "branch", "--list", "oto/*", "--format=%(refname)").strip()
    assert git(repo, "show", f"{branch}:login.py").strip() == "print(user)"


def test_synchronous_host(run):
    lines = ["a1 done: 42", "a2 failed: no luck", "a3 done: third"]
    alert, *results = run("sync_engine.py").splitlines()
    assert re.fullmatch("python agent a2 .* failed", alert)
    assert results == lines


def test_blocking_host(run):
    lines = [*(f"Job {number} is done." for number in range(5)), "5 jobs started today."]
    assert run("blocking_host.py").splitlines() == lines
