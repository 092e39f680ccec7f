"""A replay's findings, as text and as data."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._data import json_safe
from ..recording.runs import read_runs
from ..recording.wording import TimeFormat
from ..settings import Settings
from ..text import clip
from ..updates import Update
from .comparison import Summary, compare, without_last_closing
from .differences import count_matching, decisions, differences
from .player import play

_MAX_DIFFERENCES = 10
_ASSUMPTIONS = """
This assumes that:
- Each agent does what it did, at the same pace and cost, on any model or CLI, redirected or not.
  A loop that was cut short is only as long as was seen, so an alarm that goes might come later.
- Jobs arrive, usage is read and the host restarts at the recorded times. More agents at once do
  not raise the readings, and a job that was submitted because another ended does not move with it.
- A hard limit is hit at the same point of the same job, unless it has reset by then or the job is
  on another account. A fallback reaches no limit that was not recorded.
- Spend that was not reported, or not recorded, counts toward no budget.
- A check takes as long and ends as it did, or fails at a lower time limit. One that was not
  recorded goes as that job's last or else first did, and passes if it had none.
- A message to a working agent comes at the same point of its work; to a resting one, no earlier.
- An agent obeys at once where the recording has no answer.
- A helper that is refused, then or now, does no work."""


def replay(
    recording: str | os.PathLike[str], changes: Mapping[str, Any] | None = None
) -> list["Replay"]:
    """Replay each run in the file, under its own settings and with these keys changed.

    A run in which nothing was decided is left out, unless there is no other.
    Raises `ConfigError` for bad changes, and `RecordingError`.
    """
    Settings().updated(changes or {})
    runs = read_runs(recording)
    eventful = [run for run in runs if decisions(run)]
    return [Replay(run, changes or {}) for run in eventful or runs[-1:]]


class Replay:
    """One run, replayed. `str()` gives the findings in sentences."""

    def __init__(self, run: Sequence[Update], changes: Mapping[str, Any]) -> None:
        night = without_last_closing(run)
        before = play(night) if changes else []
        # If the closing found nothing to stop, it makes no difference to leave it out.
        unchanged = before if before and not decisions(run[len(night) :]) else play(run)
        self._started_at, self._changes, self._times = run[0].at, changes, TimeFormat(night)
        self._decisions, self._matching = len(decisions(run)), count_matching(run, unchanged)
        self._differences = differences(run, unchanged)
        verdicts = Summary.of(night).verdicts
        self._unfinished = [agent for agent in verdicts if not verdicts[agent].state.ended]
        self._summaries: tuple[Summary, Summary] | None = None  # before and after the changes
        if changes:
            changed = play(night, lambda settings: settings.updated(changes))
            self._summaries = Summary.of(before), Summary.of(changed)

    def __str__(self) -> str:
        heading = f"The run from {self._times.date(self._started_at):%d %b %Y %H:%M %Z}"
        return "\n".join([heading, *self._under_own_settings(), *self._under_changes()])

    def to_mapping(self) -> dict[str, Any]:
        """JSON-safe. With no changes, `before` and `after` are None."""
        before, after = map(_figures, self._summaries) if self._summaries else (None, None)
        fields = {
            "kind": "Replay",
            "started_at": self._started_at,
            "decisions": self._decisions,
            "matching": self._matching,
            "differences": self._differences,
            "changes": self._changes,
            "before": before,
            "after": after,
            "text": str(self),
        }
        return dict(json_safe(fields))

    def _under_own_settings(self) -> Iterator[str]:
        same, count = self._matching, self._decisions
        if same == count:
            yield f"Under its own settings, the replay makes all {same:,} recorded decisions again."
        else:
            yield f"Take care: under its own settings, only the first {same:,} of {count:,} match."
        if found := self._differences:
            yield f"This version of the library decides otherwise, {len(found):,} in all:"
        for each in found[:_MAX_DIFFERENCES]:
            yield f"  {self._times.time(each.at)} {each.agent_id or 'the fleet'}: {each.words}"

    def _under_changes(self) -> Iterator[str]:
        if not self._summaries:
            return
        yield f"\nWith {', '.join(_assignments(self._changes))}:"
        yield from (f"  {sentence}" for sentence in compare(*self._summaries, self._times.time))
        yield _ASSUMPTIONS
        if unfinished := clip(", ".join(self._unfinished), 200):
            yield "- An agent whose end was not recorded finishes well once it has worked for"
            yield f"  15 min or, if any finished, as long as the median finished one: {unfinished}."


def _figures(summary: Summary) -> dict[str, Any]:
    return {
        "queue_drained_at": summary.queue_drained_at,
        "last_job_ended_at": summary.last_job_ended_at,
        "seconds_waited": summary.seconds_waited,
        "spent": summary.total_spent,
        "is_cost_partial": summary.is_cost_partial,
        "alarms": len(summary.alarms),
        "verdicts": {agent: str(verdict) for agent, verdict in summary.verdicts.items()},
    }


def _assignments(changes: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in changes.items():
        if isinstance(value, Mapping):
            yield from _assignments(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key} = {json.dumps(json_safe(value))}"
