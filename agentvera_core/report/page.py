"""The report as a whole: one HTML file with no script and nothing to fetch."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from .._data import json_safe
from .._own_files import hide_from_git, real_path
from ..errors import AgentveraError, ConfigError, RecordingError
from ..needs import find_needs
from ..recording import read_recording
from ..recording.file import write_whole
from ..recording.runs import split_runs
from ..recording.wording import TimeFormat
from ..spend import Spend, dollars
from ..status import AgentStatus, FleetStatus, State
from ..updates import Closed, Opened, Update
from .jobs import count, has_unknown_cost, job_cards
from .lanes import Chart
from .markup import Html, folded, join, tag
from .needs import needs_section
from .timeline import Timeline

_HEAD = Html(
    '<!doctype html><html lang="en"><meta charset="utf-8">'
    '<meta http-equiv="Content-Security-Policy"'
    """ content="default-src 'none'; style-src 'unsafe-inline'">"""
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
)
_SECONDS_BETWEEN_NIGHTS = 4 * 3600  # a host that was down for longer begins a new timeline


class Report:
    """The morning's report, from the fleet's status, a recording, or both.

    `needs` is what needs the person. `problem` says why the recording could not be read whole, if
    so; with no status and nothing readable, that is raised as a `RecordingError`. `store` is put
    into the commands that the page shows.
    """

    def __init__(
        self,
        status: FleetStatus | None = None,
        recording: str | os.PathLike[str] | None = None,
        *,
        store: str | os.PathLike[str] | None = None,
        title: str = "The morning after",
    ) -> None:
        if status is None and recording is None:
            raise ValueError("A report needs a status or a recording.")
        nights, self.problem = ([], "") if recording is None else _read_nights(recording)
        self._nights = [(Chart(night), TimeFormat(night)) for night in reversed(nights)]
        self._times = TimeFormat(nights[-1] if nights else ())
        self._title, self._warnings = title, [self.problem] if self.problem else []
        if status is None:
            if not nights:
                raise RecordingError(self.problem)
            status = self._nights[0][0].status()
            if not _is_closed(nights[-1]):
                self._warnings.append(
                    "The recording has no closing: the host still runs, or was killed. "
                    "Jobs are shown as they last were."
                )
        self._status = status
        self.needs = find_needs(status, None if store is None else str(real_path(store)))

    def html(self) -> str:
        style = Html(files(__package__).joinpath("page.css").read_text("utf-8"))
        cards = job_cards(self._status.agents, self._times, anchored=True)
        jobs = tag("section", "", tag("h2", "", "Jobs"), *cards, self._earlier_jobs(), id="jobs")
        needs = needs_section(self.needs) if self.needs else ""
        timeline = ""
        if self._nights:
            timeline = tag(
                "section", "", tag("h2", "", "Timeline"), *self._timelines(), id="timeline"
            )
        body = tag("main", "", self._header(), needs, jobs, timeline)
        return join(_HEAD, tag("title", "", self._title), tag("style", "", style), body, "\n")

    def write(self, path: str | os.PathLike[str]) -> None:
        """It quotes prompts and answers, so only its owner may read it, and git ignores it."""
        # The suffix guards against a slip that would overwrite the store or the recording.
        if not os.fspath(path).lower().endswith((".html", ".htm")):
            raise ConfigError(f"The report's name must end in .html; got {path}.")
        try:
            # A link under that name is replaced: an agent may have pointed it at any file.
            file = real_path(Path(path).parent) / Path(path).name
            write_whole(file, [self.html().encode()])
            hide_from_git([file])
        except OSError as error:
            raise AgentveraError(f"Cannot write {path}: {error.strerror or error}.") from error

    def to_mapping(self) -> dict[str, Any]:
        fields = {"needs": self.needs, "problem": self.problem, "status": self._status}
        return {"kind": "Report", **json_safe(fields)}

    def _header(self) -> Html:
        status, needy = self._status, len({need.agent_id for need in self.needs})
        verb = "needs" if needy <= 1 else "need"
        headline = f"{count(needy, 'job') if needy else 'Nothing'} {verb} you"
        kinds = Counter(need.kind for need in self.needs)
        when = f"{self._times.date(status.at):%a %d %b %Y, %H:%M %Z}"
        links = [tag("a", "", "Jobs", href="#jobs")]
        links += [tag("a", "", "Timeline", href="#timeline")] * bool(self._nights)
        return tag(
            "header",
            "",
            tag("p", "faint", f"{self._title} · {when}", tag("span", "links", *links)),
            tag("h1", "bad" if needy else "good", headline),
            tag("p", "", ", ".join(f"{number:,} {kind}" for kind, number in kinds.items())),
            tag("dl", "figures", *_figures(status.agents)),
            *(tag("p", "warning", warning) for warning in (*self._warnings, *_standstill(status))),
        )

    def _earlier_jobs(self) -> Html:
        """Those of earlier nights that the status lacks, as when the host had no store."""
        submitted_at = {job.id: job.submitted_at for job in self._status.agents}
        earlier: list[AgentStatus] = []
        for chart, _ in self._nights:
            jobs = chart.status().agents
            # Another run uses the same ids, but not within the same second.
            earlier[:0] = [j for j in jobs if abs(submitted_at.get(j.id, 0) - j.submitted_at) > 1]
            submitted_at |= {job.id: job.submitted_at for job in jobs}
        summary = f"{count(len(earlier), 'earlier job')}, known from the recording alone"
        return (
            folded(summary, *job_cards(earlier, self._times, anchored=False)) if earlier else Html()
        )

    def _timelines(self) -> Iterator[Html]:
        """The latest first. Those of earlier nights are folded."""
        night_began = self._nights[0][0].start
        for chart, times in self._nights:
            first, last = times.date(chart.start), times.date(chart.end)
            when = f"{first:%a %d %b, %H:%M} to {last:%a %d %b, %H:%M}"
            drawing = Timeline(chart, times).html()
            if night_began - chart.end > _SECONDS_BETWEEN_NIGHTS:
                yield folded(when, drawing)
            else:  # a crash that lost a save parts one night into two runs
                night_began = chart.start
                yield tag("div", "night", tag("p", "faint", when), drawing)


def _standstill(status: FleetStatus) -> Iterator[str]:
    """No single job needs the person for this, but the night's work is not done."""
    queued = [job for job in status.agents if job.state is State.QUEUED and not job.attention]
    if status.paused:
        yield "The queue is paused, so no job starts."
    elif queued and not status.running:
        yield (
            f"Nothing is running, with {count(len(queued), 'job')} queued. "
            "If the host has ended, start it again."
        )


def _figures(jobs: Sequence[AgentStatus]) -> Iterator[Html]:
    done = [job for job in jobs if job.state is State.DONE]
    spent, is_partial = sum((job.spent for job in jobs), Spend()), any(map(has_unknown_cost, jobs))
    figures = {
        "jobs done": f"{len(done):,} of {len(jobs):,}",
        "of them checked": f"{sum(bool(job.checked) for job in done):,}",
        "not ended": f"{sum(not job.state.ended for job in jobs):,}",
        "spent": dollars(spent, is_partial=is_partial),
    }
    for name, figure in figures.items():
        yield tag("div", "", tag("dt", "", name), tag("dd", "", figure))


def _read_nights(path: str | os.PathLike[str]) -> tuple[list[list[Update]], str]:
    """All that can be read, and why the rest cannot."""
    updates: list[Update] = []
    problem = ""
    try:
        for update in read_recording(path):
            updates.append(update)
    except RecordingError as error:
        problem = str(error)
    if not (problem or (updates and isinstance(updates[0].what, Opened))):
        problem = f"{path} does not begin with the opening of an engine."
    nights: list[list[Update]] = []
    for run in split_runs(updates):
        nights.append([run[0]])
        for update in run[1:]:
            is_opening = isinstance(update.what, Opened)
            if is_opening and update.at - nights[-1][-1].at > _SECONDS_BETWEEN_NIGHTS:
                nights.append([])
            nights[-1].append(update)
    return nights, problem


def _is_closed(night: Sequence[Update]) -> bool:
    ends = [update.what for update in night if isinstance(update.what, Opened | Closed)]
    return isinstance(ends[-1], Closed)
