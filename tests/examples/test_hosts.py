"""Each example host, run as its reader would run it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.git import git, make_repo
from tests.support.zones import zone_of_noon

EXAMPLES = Path(__file__).parents[2] / "examples"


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
    assert run("blocking_host.py", TZ=zone_of_noon()).splitlines() == lines
