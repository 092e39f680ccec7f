"""Splitting a recording into runs: the stretches in which an agent's id means one agent."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ..engine import Engine
from ..engine.saving import is_engines
from ..errors import RecordingError
from ..updates import Opened, Update
from .recorder import read_recording
from .rerun import Rerun, SetClock


def read_runs(path: str | os.PathLike[str]) -> list[list[Update]]:
    updates = list(read_recording(path))
    if not updates or not isinstance(updates[0].what, Opened):
        raise RecordingError(f"{path} does not begin with the opening of an engine.")
    return split_runs(updates)


def split_runs(updates: Sequence[Update]) -> list[list[Update]]:
    """A run goes on across a restart if the new host found the records that the old one left.

    With no store, after a host that was not recorded, or after a crash that lost a save, it did
    not. What comes before the first opening is left out.
    """
    openings = [at for at, update in enumerate(updates) if isinstance(update.what, Opened)]
    runs: list[list[Update]] = []
    rerun = Rerun(updates)
    for start, end in zip(openings, [*openings[1:], None], strict=False):
        if not _goes_on(rerun.records, updates[start]):
            runs.append([])
        runs[-1] += updates[start:end]
        if end:  # only a later opening needs to know what this host left
            for update in updates[start:end]:
                rerun.repeat(update)
                rerun.save()
    return runs


def _goes_on(left: Mapping[str, Any], opening: Update) -> bool:
    assert isinstance(opening.what, Opened)
    settings, found = opening.what.settings, opening.what.records
    if not (left and found):
        return False
    if found.get("fleet", {}).get("format") != 1:
        return all(_alike(left[key], found.get(key)) for key in left if is_engines(key))

    # The first release saved other fields, so compare what an engine makes of each.
    def summary(records: Mapping[str, Any]) -> object:
        fleet = Engine(settings, clock=SetClock(opening.at), records=records).status()
        return fleet.started_today, [(agent.id, agent.state, agent.text) for agent in fleet.walk()]

    return summary(left) == summary(found)


def _alike(one: object, other: object) -> bool:
    """Equal, but for the moments that a real clock moves on by during a call."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_alike, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return abs(one - other) < 1
    return one == other
