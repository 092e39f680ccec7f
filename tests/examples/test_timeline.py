import stat
from html.parser import HTMLParser

import pytest

from agentvera_core import Reason, State
from agentvera_core import events as e
from agentvera_core.effects import Check
from examples.morning_after.lanes import Chart
from examples.morning_after.page import WAITS, page
from examples.morning_after.rerun import Rerun
from tests.examples.nights import EXAMPLES, Night, at, random_night, run
from tests.support.scenario import only

MARKUP = '"><img src=x onerror=alert(1)></style><script>'
OWN_TAGS = {
    *("html", "meta", "title", "style", "section", "header", "footer", "h1", "p", "div", "span"),
    *("dl", "dt", "dd", "i", "b", "small", "svg", "polygon", "polyline"),
}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data)


def chart(night):
    [history] = night.recorded()
    return Chart(history)


def bars(lane):
    """In minutes from noon."""
    return [((s.start - at(0)) / 60, (s.end - at(0)) / 60, s.look.kind) for s in lane.spans]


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


def test_spend_is_a_familys_and_unknown_is_not_zero(path):
    night = Night(path)
    priced, estimated, silent = night.start(), night.start(), night.start()
    night.see(night.spawn(priced), e.Spent(1000, 0.25))
    night.see(priced, e.Spent(2000, 1))
    night.see(estimated, e.Spent(500, 0.5, is_estimate=True))
    night.work([silent], 1)
    texts = set(Page(page(night.recorded(), "Night", "")).texts)
    assert {"$1.25", "$0.25", "$1.25, 3,000 tokens", "about $0.50", "unknown"} <= texts
    assert "about $1.75 + unknown" in texts


def test_fallback_is_marked_and_later_readings_are_the_new_accounts(path):
    night = Night(path)
    agent = night.start(fallback=[{"agent": "codex"}])
    night.work([agent], 5)
    night.see(agent, e.TurnEnded("limit", resets_at=at(300)), e.Exited())
    night.ready(agent)
    night.see(agent, e.UsageRead(20))
    night.work([agent], 5)
    assert list(chart(night).usage) == ["codex"]
    texts = set(Page(page(night.recorded(), "Night", "")).texts)
    assert {"12:05:00 fallback", "codex, account codex"} <= texts


def test_every_reason_to_wait_has_a_name_and_a_colour():
    style = (EXAMPLES / "morning_after/page.css").read_text()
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
    html = page(night.recorded(), MARKUP, MARKUP)
    parsed = Page(html)
    assert parsed.tags <= OWN_TAGS
    assert not [value for _, value in parsed.attributes if "alert" in value]
    assert sum(MARKUP in text for text in parsed.texts) >= 11
    assert "hunter2" not in html


@pytest.mark.parametrize("seed", range(3))
def test_bars_of_a_random_night_never_overlap(path, seed):
    histories = random_night(path, seed)
    assert Page(page(histories, "Night", "")).tags <= OWN_TAGS
    for history in histories:
        for lane in Chart(history).in_order():
            edges = [edge for span in lane.spans for edge in (span.start, span.end)]
            assert edges == sorted(edges)


@pytest.mark.parametrize("seed", range(6))
def test_verdicts_of_a_random_night_are_the_engines(path, seed):
    for history in random_night(path, seed):
        rerun, lanes = Rerun(history), Chart(history).lanes
        for update in history:
            rerun.repeat(update)
        for agent in rerun.engine.status().walk():
            assert agent.state is not State.DONE or str(lanes[agent.id].verdict) == agent.verdict


def test_sample_night_becomes_one_private_page_that_fetches_nothing(path):
    run("sample_night.py", path)
    run("timeline.py", path, out := path.with_suffix(".html"))
    parsed = Page(html := out.read_text())
    assert parsed.tags == OWN_TAGS
    assert not {name for name, _ in parsed.attributes} & {"src", "href"}
    assert "url(" not in html
    assert {"12 of 14", "needs you", "oto", "5-hour usage of codex"} <= set(parsed.texts)
    assert {"done, checked", "done, unchecked", "its folder", "earlier jobs"} <= set(parsed.texts)
    assert stat.S_IMODE(out.stat().st_mode) == 0o600


def test_bad_arguments_name_their_cause_and_overwrite_nothing(path):
    path.write_text("notes")
    assert "is not a recording" in run("timeline.py", path, path.with_suffix(".html"), code=1)
    assert "must end in .html" in run("timeline.py", "night.html", path, code=2)
    assert "does not exist yet" in run("sample_night.py", path, code=1)
    assert path.read_text() == "notes"
