"""A chart as HTML: a row for each agent, then gauges and a legend."""

import math
from collections.abc import Iterator
from itertools import pairwise

from ..decisions import Action
from ..recording.wording import STEPS, TimeFormat, duration
from ..spend import cost
from ..text import excerpt
from .jobs import verdict_pill
from .lanes import Chart, Lane, Series, Span
from .markup import Html, tag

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
_TIERS = {"simple": "simple", "normal": "normal", "hard": "hard", "unrated": "no tier"}
_RUNGS = {action: str(number) for number, action in enumerate(Action, 1)}
_FAILED, _MOVED = "\N{MULTIPLICATION SIGN}", "→"
_AXIS_SECONDS = (1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 21600, 86400)
_MAX_AXIS_LABELS = 9
_LABEL_PERCENT = 12  # of the axis: a bar has no label if a mark comes this soon after its start


class Timeline:
    def __init__(self, chart: Chart, times: TimeFormat) -> None:
        self._chart, self._times = chart, times
        self._length = chart.end - chart.start or 1
        self._kinds_drawn: set[str] = set()

    def html(self) -> Html:
        chart, ticks = self._chart, list(self._ticks())
        most = max(value for _, value in (*chart.slots, *chart.running))
        rows = [*map(self._row, chart.in_order())]
        rows.append(self._gauge("Slots in use", chart.running, chart.slots, most, ""))
        for account, readings in chart.usage.items():
            name = f"5-hour usage of {excerpt(account)}"
            rows.append(self._gauge(name, readings, chart.threshold, 100, " %"))
        labels = (tag("span", "", self._axis_label(at), style=self._place(at)) for at in ticks)
        lines = [tag("i", "", style=self._place(at)) for at in ticks]
        lines += [tag("i", "down", style=self._place(*each)) for each in chart.downtimes]
        axis = tag("div", "axis", tag("div", "track", *labels))
        return tag(
            "div",
            "chart",
            self._legend(),
            axis,
            tag("div", "rows", tag("div", "grid", *lines), *rows),
        )

    def _ticks(self) -> Iterator[float]:
        start, least = self._chart.start, self._length / _MAX_AXIS_LABELS
        step = next((s for s in _AXIS_SECONDS if s >= least), math.ceil(least / 86400) * 86400)
        midnight = self._times.date(start).replace(hour=0, minute=0, second=0, microsecond=0)
        at = start + (midnight.timestamp() - start) % step
        while at <= self._chart.end:
            yield at
            at += step

    def _axis_label(self, at: float) -> str:
        if self._length <= _MAX_AXIS_LABELS * 15:
            return f"{self._times.date(at):%H:%M:%S}"
        label = f"{self._times.date(at):%H:%M}"
        return (
            f"{self._times.date(at):%d %b}" if self._length > 86400 and label == "00:00" else label
        )

    def _row(self, lane: Lane) -> Html:
        badge = tag("small", "badge", "oto") if lane.parent_id else ""
        about = f"{excerpt(lane.job.prompt)}\nSpent: {cost(lane.spent)}"
        name = tag("div", "name", tag("small", "", lane.id), " ", badge, lane.job.name, title=about)
        marks = list(self._marks(lane))
        bars = self._bars(lane, [self._percent(at) for at, _ in marks])
        track = tag("div", "track", *bars, *(mark for _, mark in marks))
        end = tag("div", "end", verdict_pill(str(lane.verdict)))
        return tag("div", "row helper" if lane.parent_id else "row", name, track, end)

    def _marks(self, lane: Lane) -> Iterator[tuple[float, Html]]:
        def mark(at: float, classes: str, sign: str, what: str, detail: str) -> tuple[float, Html]:
            self._kinds_drawn.update(classes.split())
            title = f"{self._times.time(at)} {what}\n{excerpt(detail, 400)}"
            return at, tag("b", f"mark {classes}", sign, title=title, style=self._place(at))

        for step in lane.steps:
            what = STEPS[step.action] + (f" (not taken: {step.obstacle})" if step.obstacle else "")
            classes = f"{step.action} skipped" if step.obstacle else step.action
            yield mark(step.at, classes, _RUNGS[step.action], what, step.finding.all_evidence)
        for at, output in lane.failed_checks:
            yield mark(at, "failed", _FAILED, "check failed", output)
        for at, move in lane.moves:
            yield mark(at, "moved", _MOVED, "fallback", f"{move.agent}, account {move.account}")

    def _bars(self, lane: Lane, marks_at: list[float]) -> Iterator[Html]:
        def has_room_for_label(span: Span) -> bool:
            left = self._percent(span.start)
            return not any(left < at < left + _LABEL_PERCENT for at in marks_at)

        spans = lane.spans()
        by_length = sorted(filter(has_room_for_label, spans), key=lambda s: s.end - s.start)
        labelled = {span.activity.kind: span for span in by_length}  # the longest of each kind
        for span in spans:
            kind, details = span.activity.kind, [excerpt(each) for each in span.activity.details]
            self._kinds_drawn.add(kind)
            if kind in _TIERS:
                classes, heading, label = "work", f"Working, {_TIERS[kind]}", "".join(details)
            elif kind == "checking":
                classes, heading, label = "work", "Being checked", "check"
            else:
                classes, heading, label = "wait", f"Waiting for: {WAITS[kind]}", WAITS[kind]
            when = f"{self._times.time(span.start)} to {self._times.time(span.end)}"
            title = "\n".join([heading, *details, f"{when}, {duration(span.end - span.start)}"])
            inside = tag("span", "", label) if labelled.get(kind) is span else ""
            place = self._place(span.start, span.end)
            yield tag("div", f"{classes} {kind}", inside, title=title, style=place)

    def _gauge(self, name: str, values: Series, limits: Series, most: float, unit: str) -> Html:
        def points(series: Series) -> str:
            edges = [(f"{self._percent(at):.1f}", value) for at, value in series] + [("100.0", 0)]
            return " ".join(
                f"{left},{most - value:g} {right},{most - value:g}"
                for (left, value), (right, _) in pairwise(edges)
                if left != right
            )

        left = self._percent(values[0][0]) if values else 0
        area = tag("polygon", "", points=f"{left:.1f},{most} {points(values)} 100,{most}")
        limit = tag("polyline", "", points=points(limits))
        svg = tag("svg", "", area, limit, viewBox=f"0 0 100 {most}", preserveAspectRatio="none")
        at, peak = max(values, key=lambda point: point[1], default=(self._chart.start, 0))
        return tag(
            "div",
            "row gauge usage" if unit else "row gauge slots",
            tag("div", "name", name),
            tag("div", "track", svg, title=f"Highest: {peak:g}{unit} at {self._times.time(at)}"),
            tag("div", "end faint", f"limit {limits[-1][1]:g}{unit}"),
        )

    def _legend(self) -> Html:
        """Of what the rows have drawn."""
        marks = [(str(action), _RUNGS[action], name) for action, name in STEPS.items()]
        marks += [("failed", _FAILED, "check failed"), ("moved", _MOVED, "fallback")]
        work = _TIERS | {"checking": "its check"}
        groups = {
            "Working": [("work", kind, "", name) for kind, name in work.items()],
            "Waiting for": [("wait", kind, "", name) for kind, name in WAITS.items()],
            "Steps": [("mark", *each) for each in marks],
            "Host": [("", "down", "", "not running")],
        }
        drawn = self._kinds_drawn | ({"down"} if self._chart.downtimes else set())
        lines = []
        for heading, entries in groups.items():
            keys = [
                tag("span", "", tag("i", f"{shape} {kind}", sign), name)
                for shape, kind, sign, name in entries
                if kind in drawn
            ]
            lines += [tag("p", "", tag("b", "", heading), *keys)] if keys else []
        return tag("div", "legend", *lines)

    def _percent(self, at: float) -> float:
        return min(100, max(0, 100 * (at - self._chart.start) / self._length))

    def _place(self, start: float, end: float | None = None) -> str:
        width = "" if end is None else f";width:{self._percent(end) - self._percent(start):.2f}%"
        return f"left:{self._percent(start):.2f}%{width}"
