"""A chart as HTML, with no script and nothing to fetch. All text goes through `tag`."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby, pairwise
from pathlib import Path

from agentvera_core import Action, Spend, State
from agentvera_core.text import excerpt
from agentvera_core.updates import Update

from .lanes import Chart, Lane, Series
from .wording import STEPS, Calendar, cost, dollars, duration

_WORK = {"simple": "simple", "normal": "normal", "hard": "hard", "unrated": "no tier"}
WAITS = {
    "slots": "a slot",
    "usage": "usage",
    "exhausted": "a hard limit",
    "daily_quota": "the next day",
    "back_off": "a back-off",
    "paused": "the pause",
    "attention": "a person",
    "helpers": "its helpers",
    "folder": "its folder",
    "earlier_jobs": "earlier jobs",
    "budget": "a higher budget",
    "daily_budget": "tomorrow's budget",
    "hours": "working hours",
    "idle": "helpers or a prompt",
    "background": "its own commands",
}
_BUSY = {*_WORK, "checking"}
_REFUSED, _MOVED = "\N{MULTIPLICATION SIGN}", "→"
_AXIS_SECONDS = (1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 21600, 86400)
_MAX_AXIS_LABELS = 12
_TRACK_CHARS = 120  # how many characters of a label fit along the whole axis
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Html(str):
    """Markup made here. Any other string is text."""


def tag(name: str, kind: str, *children: str, **attributes: str) -> Html:
    named = {"class": kind, **attributes}
    inside = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    pairs = "".join(f' {key}="{escape(value)}"' for key, value in named.items() if value)
    return Html(f"<{name}{pairs}>{inside}</{name}>")


def page(runs: Sequence[Sequence[Update]], title: str, note: str) -> str:
    style = Path(__file__).with_name("page.css").read_text("utf-8")
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width">',
            tag("title", "", title),
            tag("style", "", Html(style)),
            *(_Section(history).html(title, note) for history in runs),
            "</html>\n",
        ]
    )


class _Section:
    def __init__(self, history: Sequence[Update]) -> None:
        self.chart, self.calendar = Chart(history), Calendar(history)
        self.lanes = self.chart.in_order()
        self.length = self.chart.end - self.chart.start or 1

    def html(self, title: str, note: str) -> Html:
        chart = self.chart
        first, last = self.calendar.date(chart.start), self.calendar.date(chart.end)
        when = f"{first:%a %d %b %Y, %H:%M} to {last:%a %H:%M %Z}" + (f" · {note}" if note else "")
        heading = tag("div", "", tag("h1", "", title), tag("p", "", when))
        most = max(value for _, value in (*chart.slots, *chart.running))
        gauges = [self._gauge("Slots in use", chart.running, chart.slots, most, "")]
        gauges += [
            self._gauge(f"5-hour usage of {name}", readings, chart.threshold, 100, " %")
            for name, readings in chart.usage.items()
        ]
        rows = (tag("div", "grid", *self._grid()), *map(self._lane, self.lanes), *gauges)
        header = tag("header", "", heading, tag("dl", "", *self._figures()))
        return tag("section", "", header, tag("div", "chart", *rows), self._legend())

    def _figures(self) -> Iterator[Html]:
        jobs = [lane for lane in self.lanes if not lane.parent_id]
        spans = (span for job in jobs for span in job.spans)
        waited = sum(
            s.end - s.start for s in spans if s.look.kind not in (*_BUSY, "idle", "background")
        )
        done = [job for job in jobs if job.state is State.DONE]
        is_partial = any(lane.spent.usd is None and _has_worked(lane) for lane in self.lanes)
        figures = {
            "jobs done": f"{len(done)} of {len(jobs)}",
            "of them checked": sum(bool(job.verdict.checked) for job in done),
            "helpers": len(self.lanes) - len(jobs),
            "spent": dollars(sum((job.spent for job in jobs), Spend()), is_partial=is_partial),
            "of waiting": duration(waited),
            "ladder steps": sum(not step.obstacle for lane in self.lanes for step in lane.steps),
            "left for you": sum(bool(lane.verdict.attention) for lane in self.lanes),
        }
        for name, figure in figures.items():
            yield tag("div", "", tag("dt", "", name), tag("dd", "", str(figure)))

    def _grid(self) -> Iterator[Html]:
        least = self.length / _MAX_AXIS_LABELS
        step = next((s for s in _AXIS_SECONDS if s >= least), math.ceil(least / 86400) * 86400)
        date = self.calendar.date(self.chart.start)
        midnight = date.replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
        at = self.chart.start + (midnight - self.chart.start) % step
        while at <= self.chart.end:
            label = tag("span", "", self.calendar.time(at, seconds=step < 60))
            yield tag("i", "", label, style=self._place(at))
            at += step
        for start, end in self.chart.downtimes:
            yield tag("i", "down", tag("span", "", "restart"), style=self._place(start, end))

    def _lane(self, lane: Lane) -> Html:
        job = lane.job
        badge = tag("b", "", "oto") if lane.parent_id else ""
        about = self._tip(0, excerpt(job.prompt, 400), f"{job.source} job on {job.agent}")
        name = tag(
            "div", "name", tag("small", "", lane.id), badge, tag("span", "", job.name), about
        )
        marks = []
        for step in lane.steps:
            verdict = f"not taken: {step.obstacle}" if step.obstacle else ""
            head = f"{self._time(step.at)} {STEPS[step.action]}"
            tip = self._tip(step.at, head, f"It {step.finding.all_evidence}.", verdict)
            kind = f"step {step.action}" + (" skipped" if step.obstacle else "")
            marks.append(tag("div", kind, _rung(step.action), tip, style=self._place(step.at)))
        for at, output in lane.failed_checks:
            tip = self._tip(at, f"{self._time(at)} check failed", excerpt(output, 400))
            marks.append(tag("div", "step refused", _REFUSED, tip, style=self._place(at)))
        for at, move in lane.moves:
            where = excerpt(f"{move.agent}, account {move.account}")
            tip = self._tip(at, f"{self._time(at)} fallback", where)
            marks.append(tag("div", "step", _MOVED, tip, style=self._place(at)))
        track = tag("div", "track", *self._bars(lane), *marks)
        verdict, attention = str(lane.verdict), lane.verdict.attention
        words = self._tip(math.inf, verdict, attention or excerpt(lane.last_words, 400))
        end = tag("div", "end " + verdict.replace(",", ""), verdict, words)
        is_shown = _has_worked(lane) or lane.spent != Spend()
        figure = dollars(lane.spent), self._tip(math.inf, "Spent", cost(lane.spent))
        spent = tag("div", "spent", *(figure if is_shown else ()))
        return tag("div", "row helper" if lane.parent_id else "row", name, track, end, spent)

    def _bars(self, lane: Lane) -> Iterator[Html]:
        for kind, group in groupby(lane.spans, lambda span: span.look.kind):
            spans, works = list(group), kind in _BUSY
            if kind == "checking":
                head, label = "Being checked", "check"
            elif works:
                head, label = f"Working, {_WORK[kind]}", "".join(spans[0].look.details)
            else:
                head, label = f"Waiting for: {WAITS[kind]}", WAITS[kind]
            for span in spans:
                when = f"{self._time(span.start)} to {self._time(span.end)}"
                lines = (*map(excerpt, span.look.details), when, duration(span.end - span.start))
                tip, place = self._tip(span.start, head, *lines), self._place(span.start, span.end)
                yield tag("div", f"{'work' if works else 'wait'} {kind}", tip, style=place)
            yield self._label(label, kind, spans[0].start, spans[-1].end, lane)

    def _label(self, text: str, kind: str, start: float, end: float, lane: Lane) -> Html:
        """In the first stretch of a bar that no step's mark crowds, if there is one."""
        char = self.length / _TRACK_CHARS
        times = [
            *(step.at for step in lane.steps),
            *(at for at, _ in (*lane.failed_checks, *lane.moves)),
        ]
        marks = sorted(at for at in times if start - char < at < end)
        edges = [start - char, *marks, end + char]
        for left, right in pairwise(edges):
            if right - left > (len(text) + 4) * char:
                return tag("span", f"label {kind}", text, style=self._place(left + char))
        return Html()

    def _gauge(self, name: str, values: Series, limits: Series, most: float, unit: str) -> Html:
        def line(series: Series) -> str:
            points = pairwise([*series, (self.chart.end, 0)])
            return " ".join(
                f"{self._x(start):.2f},{most - value:g} {self._x(end):.2f},{most - value:g}"
                for (start, value), (end, _) in points
                if end > start
            )

        left = self._x(values[0][0]) if values else 0
        area = tag("polygon", "", points=f"{left:.2f},{most} {line(values)} 100,{most}")
        drawing = (area, tag("polyline", "", points=line(limits)))
        svg = tag("svg", "", *drawing, viewBox=f"0 0 100 {most}", preserveAspectRatio="none")
        at, peak = max(values, key=lambda point: point[1], default=(self.chart.start, 0))
        tip = self._tip(0, excerpt(name), f"Highest: {peak:g}{unit} at {self._time(at)}")
        return tag(
            "div",
            "row gauge percent" if unit else "row gauge",
            tag("div", "name", tag("span", "", excerpt(name))),
            tag("div", "track", svg, tip),
            tag("div", "end", f"limit {limits[-1][1]:g}{unit}"),
        )

    def _legend(self) -> Html:
        used = {span.look.kind for lane in self.lanes for span in lane.spans}
        groups = {
            "Working on tier": [(f"work {k}", "", name) for k, name in _WORK.items() if k in used],
            "Check": [("work checking", "", "running"), ("step refused", _REFUSED, "failed")]
            * ("checking" in used),
            "Fallback": [("step", _MOVED, "moved")] * any(lane.moves for lane in self.lanes),
            "Waiting for": [(f"wait {k}", "", name) for k, name in WAITS.items() if k in used],
            "Ladder": [(f"step {action}", _rung(action), name) for action, name in STEPS.items()],
        }
        rows = []
        for heading, items in groups.items():
            keys = [tag("span", "", tag("i", kind, mark), name) for kind, mark, name in items]
            rows += [tag("p", "", tag("b", "", heading), *keys)] if keys else []
        return tag("footer", "", *rows)

    def _tip(self, at: float, head: str, *lines: str) -> Html:
        kind = "tip leftward" if self._x(at) > 65 else "tip"
        return tag("div", kind, tag("b", "", head), *(tag("p", "", n) for n in lines if n))

    def _time(self, at: float) -> str:
        return self.calendar.time(at, seconds=self.length < 3600)

    def _x(self, at: float) -> float:
        return min(100, max(0, 100 * (at - self.chart.start) / self.length))

    def _place(self, start: float, end: float | None = None) -> str:
        width = "" if end is None else f";width:{self._x(end) - self._x(start):.3f}%"
        return f"left:{self._x(start):.3f}%{width}"


def _has_worked(lane: Lane) -> bool:
    return any(span.look.kind in _WORK for span in lane.spans)


def _rung(action: Action) -> str:
    return str(list(Action).index(action) + 1)
