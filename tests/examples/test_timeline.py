import stat
from html.parser import HTMLParser

import pytest

from agentvera_core import events as e
from examples.morning_after.lanes import Chart
from examples.morning_after.page import page
from tests.examples.nights import Night, at, random_night, run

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


@pytest.fixture
def path(tmp_path):
    return tmp_path / "night.jsonl"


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
    agent = night.start(prompt=f"{MARKUP} token=hunter2", agent=MARKUP, model=MARKUP)
    night.see(agent, e.UsageRead(50))
    night.advance(minutes=1)
    night.shell(agent, MARKUP, times=5)
    night.turn_stops(agent)
    night.edit(agent)
    night.finish(agent, f"{MARKUP} password: hunter2")
    html = page(night.recorded(), MARKUP, MARKUP)
    parsed = Page(html)
    assert parsed.tags <= OWN_TAGS
    assert not [value for _, value in parsed.attributes if "alert" in value]
    assert sum(MARKUP in text for text in parsed.texts) >= 9
    assert "hunter2" not in html


@pytest.mark.parametrize("seed", range(3))
def test_bars_of_a_random_night_never_overlap(path, seed):
    histories = random_night(path, seed)
    assert Page(page(histories, "Night", "")).tags <= OWN_TAGS
    for history in histories:
        for lane in Chart(history).in_order():
            edges = [edge for span in lane.spans for edge in (span.start, span.end)]
            assert edges == sorted(edges)


def test_sample_night_becomes_one_private_page_that_fetches_nothing(path):
    run("sample_night.py", path)
    run("timeline.py", path, out := path.with_suffix(".html"))
    parsed = Page(html := out.read_text())
    assert parsed.tags == OWN_TAGS
    assert not {name for name, _ in parsed.attributes} & {"src", "href"}
    assert "url(" not in html
    assert {"13 of 14", "needs you", "oto", "5-hour usage of codex"} <= set(parsed.texts)
    assert stat.S_IMODE(out.stat().st_mode) == 0o600


def test_bad_arguments_name_their_cause_and_overwrite_nothing(path):
    path.write_text("notes")
    assert "is not a recording" in run("timeline.py", path, path.with_suffix(".html"), code=1)
    assert "must end in .html" in run("timeline.py", "night.html", path, code=2)
    assert "does not exist yet" in run("sample_night.py", path, code=1)
    assert path.read_text() == "notes"
