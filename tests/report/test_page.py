"""The report's jobs, its safety, and the recordings that it must cope with."""

import json
import stat
import subprocess
import sys

import pytest

from agentvera_core import AgentveraError
from agentvera_core import events as e
from agentvera_core.effects import Check
from agentvera_core.errors import RecordingError
from agentvera_core.report import Report
from examples import sample_night
from tests.support.git import make_repo
from tests.support.nights import Night, Page, random_night
from tests.support.scenario import only

MARKUP = '"><img src=x onerror=alert(1)></style><script>'
KEY = "ghp_" + "a1B2" * 9
OWN_TAGS = {
    *("html", "meta", "title", "style", "main", "header", "section", "article", "h1", "h2", "h3"),
    *("details", "summary", "p", "div", "span", "dl", "dt", "dd", "a", "i", "b", "small"),
    *("code", "pre", "svg", "polygon", "polyline"),
}
OWN_ATTRIBUTES = {
    *("lang", "charset", "http-equiv", "content", "name", "class", "id", "href", "style", "title"),
    *("points", "viewbox", "preserveaspectratio"),
}


def texts(night):
    return Page(Report(night.engine.status()).html()).texts


def assert_inert(html):
    page = Page(html)
    assert page.tags <= OWN_TAGS
    assert {name for name, _ in page.attributes} <= OWN_ATTRIBUTES
    assert not [value for name, value in page.attributes if "alert" in value and name != "title"]
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(set(ids)) == len(ids)
    assert {value for name, value in page.attributes if name == "href"} <= {f"#{i}" for i in ids}
    assert "url(" not in html


def finish_in_worktree(night, text, branch, files):
    agent = night.submit(worktree=True)
    tree = e.Worktree("/w", "/w", branch, "abc", "/r", changed_files=files, elsewhere=("stash",))
    night.see(agent, e.WorktreeReady(tree))
    night.ready(agent)
    night.loop(agent)
    night.turn_stops(agent)
    night.edit(agent)
    night.see(agent, e.Spent(2000, 1.5))
    night.finish(agent, text)
    night.see(agent, e.WorktreeReleased(tree))


def test_status_alone_gives_each_jobs_verdict_branch_files_cost_steps_and_answer(path):
    night = Night(path)
    finish_in_worktree(night, "Added it.\n\nSee the flag.", "oto/flag/work", ("a.py", "b.py"))
    night.check(night.start(check="make test"), minutes=1, passed=True)
    shown = texts(night)
    assert {"done, unchecked", "oto/flag/work", "2 files changed", "a.py\nb.py"} <= set(shown)
    assert {"$1.50", "redirected", "Added it.\n\nSee the flag.", "done, checked"} <= set(shown)
    assert "some work is not on its branch" in shown
    assert "Timeline" not in shown


def test_files_that_nobody_has_counted_are_not_called_none(path):
    night = Night(path)
    agent = night.submit(worktree=True)
    night.see(agent, e.WorktreeReady(e.Worktree("/w", "/w", "oto/w", "abc", "/r")))
    night.ready(agent)
    night.finish(night.start())
    assert {"oto/w", "no branch: any edits are in its folder"} <= set(texts(night))
    assert not [text for text in texts(night) if "files changed" in text]


def test_helpers_come_under_their_parent(path):
    night = Night(path)
    first, second = night.start(), night.start()
    helper = night.spawn(first)
    assert [text for text in texts(night) if text in (first, second, helper, "oto")] == [
        *(first, helper, "oto", second)
    ]


def test_spend_is_a_familys_and_unknown_is_not_zero(path):
    night = Night(path)
    priced, estimated, silent = night.start(), night.start(), night.start()
    night.see(night.spawn(priced), e.Spent(1000, 0.25))
    night.see(priced, e.Spent(2000, 1))
    night.see(estimated, e.Spent(500, 0.5, is_estimate=True))
    night.work([silent], 1)
    shown = set(texts(night))
    assert {"$1.25", "$0.25", "about $0.50", "cost unknown", "about $1.75 + unknown"} <= shown
    assert any(text.startswith("$1.25, 3,000 tokens") for text in shown)
    night.spawn(estimated)
    assert "about $0.50 + unknown" in texts(night)


def test_text_from_users_and_agents_stays_text_and_secrets_are_masked(path):
    night = Night(path)
    agent = night.start(prompt=f"{MARKUP} token=hunter2", agent=MARKUP, model=MARKUP, check=MARKUP)
    night.see(agent, e.UsageRead(50))
    night.advance(minutes=1)
    night.shell(agent, MARKUP, times=5)
    night.turn_stops(agent)
    night.edit(agent)
    night.finish(agent, f"{MARKUP} password: hunter2")
    night.advance(minutes=1)
    check = only(Check, night.history)[-1]
    night.see(agent, e.Checked(check.check_id, False, f"{MARKUP} password: hunter2"))
    night.see(agent, e.PermissionAsked(MARKUP, "shell", MARKUP, f"{MARKUP} {KEY}"))
    finish_in_worktree(night, f"{MARKUP} \0 \ud800", MARKUP, (MARKUP,))
    Report(night.engine.status(), path, title=MARKUP).write(out := path.with_suffix(".html"))
    assert_inert(html := out.read_text("utf-8"))
    assert sum(MARKUP in text for text in Page(html).texts) >= 11
    assert not [each for each in ("hunter2", KEY, "\0") if each in html]


def test_block_of_code_in_an_answer_stays_as_written_but_for_a_key(path):
    night = Night(path)
    night.finish(night.start(), f"Use:\n```\ntoken = read('{KEY}')\n```\npassword: hunter2")
    assert "Use:\n```\ntoken = read('***')\n```\npassword: ***" in texts(night)


def test_long_answers_and_lists_are_cut_and_say_so(path):
    night = Night(path, scheduler={"daily_limit": 100})
    finish_in_worktree(night, "Done.", "oto/b", tuple(f"{n}.py" for n in range(1000)))
    for _ in range(50):
        night.finish(night.start(), "word " * 20_000)
    html = Report(night.engine.status()).html()
    assert len(html) < 2_200_000
    assert html.count("Cut here, of 100,000 characters") == 50
    assert "and 950 more" in html


def test_sample_night_becomes_one_private_page_that_fetches_nothing(path):
    sample_night.record(path)
    (out := path.with_suffix(".html")).write_text("last night's")
    (report := Report(recording=path)).write(out)
    assert_inert(html := out.read_text("utf-8"))
    shown = set(Page(html).texts)
    assert {"12 of 14", "needs you", "oto", "5-hour usage of codex"} <= shown
    assert {"done, checked", "done, unchecked", "its folder", "earlier jobs"} <= shown
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    data = json.loads(json.dumps(report.to_mapping()))
    assert [need["kind"] for need in data["needs"]] == ["stuck", "over budget"]
    assert len(data["status"]["agents"]) == 14


@pytest.mark.parametrize("seed", range(3))
def test_random_night_gives_an_inert_page(path, seed):
    random_night(path, seed)
    assert_inert(Report(recording=path).html())


def test_recording_of_a_host_that_was_killed_in_mid_line_says_so(path):
    night = Night(path)
    night.finish(night.start())
    night.work([night.start()], 5)
    path.write_bytes(path.read_bytes()[:-20])
    report = Report(recording=path)
    assert not report.problem
    assert {"1 of 2", "working"} <= set(Page(report.html()).texts)
    assert "still runs, or was killed" in report.html()


def test_jobs_of_an_earlier_host_with_no_store_are_listed_but_not_to_be_answered(path):
    night = Night(path)
    night.finish(night.start(prompt="First night"), "BLOCKED: no key")
    night.reopen({}, off_hours=24)
    night.finish(night.start(prompt="Second night"))
    report = Report(recording=path)
    assert report.needs == ()  # its id is now another job's
    assert "1 earlier job, known from the recording alone" in Page(report.html()).texts
    assert "no key" in report.html()


@pytest.mark.parametrize(
    ("spoil", "problem", "has_timeline"),
    [
        (lambda lines: [*lines[:-3], "oops\n", *lines[-3:]], "is damaged", True),
        (lambda lines: [lines[0], *lines[2:]], "does not begin with the opening", False),
        (lambda lines: ["notes"], "is not a recording", False),
    ],
)
def test_spoilt_recording_is_named_and_costs_only_what_cannot_be_read(
    path, spoil, problem, has_timeline
):
    night = Night(path)
    night.finish(night.start(), "Fixed it.")
    path.write_text("".join(spoil(path.read_text().splitlines(keepends=True))))
    report = Report(night.engine.status(), path)
    shown = Page(report.html()).texts
    assert problem in report.problem
    assert {report.problem, "Fixed it."} <= set(shown)
    assert ("Timeline" in shown) == has_timeline


def test_git_ignores_a_report_in_a_checkout(path):
    repo = make_repo(path.parent / "repo")
    Report(Night(path).engine.status()).write(repo / "night.html")
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=repo) == b""


def test_bad_arguments_name_their_cause_and_overwrite_nothing(path):
    report = Report(Night(path.with_name("other")).engine.status())
    path.write_text("notes")
    with pytest.raises(RecordingError, match="is not a recording"):
        Report(recording=path)
    with pytest.raises(ValueError, match="needs a status or a recording"):
        Report()
    with pytest.raises(AgentveraError, match=r"must end in \.html"):
        report.write(path)
    with pytest.raises(AgentveraError, match=r"Cannot write .*No such file"):
        report.write(path.parent / "nowhere" / "night.html")
    sample = subprocess.run([sys.executable, sample_night.__file__, path], capture_output=True)
    assert sample.returncode == 1
    assert b"does not exist yet" in sample.stderr
    assert path.read_text() == "notes"


def test_a_link_that_an_agent_left_under_the_reports_name_is_not_followed(path, tmp_path):
    (profile := tmp_path / ".profile").write_text("mine")
    (page := tmp_path / "night.html").symlink_to(profile)
    Report(Night(path).engine.status()).write(page)
    assert (profile.read_text(), page.read_text()[:15]) == ("mine", "<!doctype html>")
