import re
from importlib.resources import files

import pytest

from agentvera_core import Reason, State
from agentvera_core import events as e
from agentvera_core.recording.rerun import Rerun
from agentvera_core.report import Report, lanes
from agentvera_core.report.lanes import Chart
from agentvera_core.report.timeline import WAITS
from tests.support.nights import Night, Page, at, random_night


def chart(night):
    [history] = night.recorded()
    return Chart(history)


def bars(lane):
    """In minutes from noon."""
    return [((s.start - at(0)) / 60, (s.end - at(0)) / 60, s.activity.kind) for s in lane.spans()]


def test_reasons_to_wait_change_with_no_change_of_state(path):
    night = Night(path, scheduler={"max_running": 1})
    first, second = night.start(), night.submit()
    night.work([first], 5)
    night.do("report_usage", "claude", 90, resets_at=at(8.5))
    night.work([first], 5)
    night.do("pause")
    night.finish(first)
    night.advance(minutes=5)
    night.do("resume")
    night.ready(second)
    night.work([second], 5)
    drawn = chart(night)
    assert bars(drawn.lanes[second]) == [
        (0, 5, "slots"),
        (5, 8.5, "usage"),
        (8.5, 10, "slots"),
        (10, 15, "paused"),
        (15, 20, "normal"),
    ]
    assert drawn.usage == {"claude": [(at(5), 90), (at(8.5), 0)]}
    assert drawn.threshold == [(at(0), 85)]


def test_ladder_shows_as_steps_a_new_tier_and_a_wait_for_a_person(path):
    night = Night(path)
    agent = night.start()
    for _ in range(3):
        night.advance(minutes=2)
        night.loop(agent)
        night.turn_stops(agent)
    night.advance(minutes=4)
    night.do("tick")
    lane = chart(night).lanes[agent]
    assert bars(lane) == [(0, 4, "normal"), (4, 6, "hard"), (6, 10, "attention")]
    assert [step.action for step in lane.steps] == ["redirect", "switch_model", "notify"]


def test_checks_and_the_waits_for_other_jobs(path):
    night, here = Night(path), e.Checkout("/repo")
    first = night.start(check="make test", checkout=here)
    second = night.submit(checkout=here)
    third = night.submit(after=second)
    for passed in (False, True):
        night.work([first], 2)
        night.check(first, minutes=3, passed=passed)
    night.ready(second)
    night.see(second, e.TurnEnded(still_running=["npm test"]))
    night.advance(minutes=4)
    night.see(second, e.BackgroundEnded())
    night.finish(second)
    lanes = chart(night).lanes
    checked = [(0, 2, "normal"), (2, 5, "checking"), (5, 7, "normal"), (7, 10, "checking")]
    assert bars(lanes[first]) == checked
    assert lanes[first].failed_checks == [(at(5), "1 failed")]
    assert bars(lanes[second]) == [(0, 10, "folder"), (10, 14, "background")]
    assert bars(lanes[third])[0] == (0, 14, "earlier_jobs")
    assert [str(lanes[a].verdict) for a in (first, second)] == ["done, checked", "done, unchecked"]


def test_fallback_is_marked_and_later_readings_are_the_new_accounts(path):
    night = Night(path)
    agent = night.start(fallback=[{"agent": "codex"}])
    night.work([agent], 5)
    night.see(agent, e.TurnEnded("limit", resets_at=at(300)), e.Exited())
    night.ready(agent)
    night.see(agent, e.UsageRead(20))
    night.work([agent], 5)
    assert list(chart(night).usage) == ["codex"]
    assert "12:05:00 fallback\ncodex, account codex" in Page(Report(recording=path).html()).titles


def test_every_reason_to_wait_has_a_name_and_a_colour():
    style = files("agentvera_core.report").joinpath("page.css").read_text()
    assert all(reason in WAITS and f".{reason}" in style for reason in Reason)


def test_helpers_come_under_their_parent(path):
    night = Night(path)
    first, second = night.start(), night.start()
    helper = night.spawn(first)
    night.work([first], 1)
    assert [lane.id for lane in chart(night).in_order()] == [first, helper, second]


def test_nothing_is_drawn_while_the_host_is_down(path):
    night = Night(path)
    agent = night.start()
    night.work([agent], 5)
    night.reopen(night.records, off_hours=1)
    night.see(agent, e.Exited())
    night.ready(agent)
    night.work([agent], 5)
    drawn = chart(night)
    assert bars(drawn.lanes[agent]) == [(0, 5, "normal"), (65, 70, "normal")]
    assert drawn.downtimes == [(at(5), at(65))]


@pytest.mark.parametrize("seed", range(3))
def test_bars_of_a_random_night_never_overlap(path, seed):
    for history in random_night(path, seed):
        for lane in Chart(history).in_order():
            edges = [edge for span in lane.spans() for edge in (span.start, span.end)]
            assert edges == sorted(edges)


@pytest.mark.parametrize("seed", range(6))
def test_verdicts_of_a_random_night_are_the_engines(path, seed):
    for history in random_night(path, seed):
        rerun, lanes = Rerun(history), Chart(history).lanes
        for update in history:
            rerun.repeat(update)
        for agent in rerun.engine.status().walk():
            assert agent.state is not State.DONE or str(lanes[agent.id].verdict) == agent.verdict


def test_each_night_has_its_own_timeline_and_the_latest_comes_first(path):
    night = Night(path)
    for _ in range(2):
        night.work([agent := night.start()], 30)
        night.finish(agent)
        night.do("close")
        night.reopen(night.records, off_hours=23.5)
    night.work([night.start()], 10)
    texts = Page(Report(recording=path).html()).texts
    assert [text for text in texts if re.fullmatch(r"\w+ \d+ Jan, .* to .*", text)] == [
        "Sun 17 Jan, 12:00 to Sun 17 Jan, 12:10",
        "Sat 16 Jan, 12:00 to Sat 16 Jan, 12:30",
        "Fri 15 Jan, 12:00 to Fri 15 Jan, 12:30",
    ]
    assert "2 of 3" in texts


@pytest.mark.parametrize(("off_hours", "unfolded"), [(1, 2), (20, 1)])
def test_run_before_lost_records_is_folded_only_if_it_was_another_night(path, off_hours, unfolded):
    night = Night(path)
    night.work([night.start()], 5)
    night.reopen({}, off_hours=off_hours)
    night.work([night.start()], 5)
    attributes = Page(Report(recording=path).html()).attributes
    assert attributes.count(("class", "chart")) == 2
    assert attributes.count(("class", "night")) == unfolded


def test_job_that_is_releasing_its_worktree_holds_no_slot(path):
    night = Night(path, scheduler={"max_running": 1})
    first, second = night.submit(worktree=True), night.submit()
    night.see(first, e.WorktreeReady(e.Worktree("/w", "/w", "oto/w", "abc", "/r")))
    night.ready(first)
    night.finish(first)
    night.ready(second)
    night.work([second], 1)
    assert night[first].state is State.STOPPING
    assert max(count for _, count in chart(night).running) == 1


def test_long_queue_is_asked_less_often_and_a_new_reason_is_still_drawn(path, monkeypatch):
    monkeypatch.setattr(lanes, "_MAX_QUESTIONS", 100)  # so ten jobs are asked every tenth
    night = Night(path, scheduler={"max_running": 1})
    first, queued = night.start(), night.submit(10)
    night.work([first], 15)
    night.do("pause")
    night.work([first], 85)
    assert bars(chart(night).lanes[queued[-1]]) == [(0, 20, "slots"), (20, 100, "paused")]
