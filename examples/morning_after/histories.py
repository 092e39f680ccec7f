"""Splitting a recording into the stretches that hang together."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentvera_core import Engine
from agentvera_core.errors import RecordingError
from agentvera_core.recording import read_recording
from agentvera_core.updates import Opened, Update

from .rerun import Rerun, SetClock


def read_histories(path: Path) -> list[list[Update]]:
    """A history goes on across a restart if the new host found the records that the old one left.

    With no store, after a run that was not recorded, or after a crash that lost a save, it did not.
    """
    updates = list(read_recording(path))
    if not updates or not isinstance(updates[0].what, Opened):
        raise RecordingError(f"{path} does not begin with the opening of an engine.")
    histories: list[list[Update]] = []
    rerun = Rerun(updates)
    for update in updates:
        if isinstance(update.what, Opened) and not _goes_on(rerun.records, update.what, update.at):
            histories.append([])
        histories[-1].append(update)
        rerun.repeat(update)
    return histories


def _goes_on(left: Mapping[str, Any], opened: Opened, at: float) -> bool:
    found = opened.records
    if not (left and found):
        return False
    if found.get("fleet", {}).get("format") != 1:
        return _alike(dict(left), {key: found.get(key) for key in left})

    # The first release saved other fields, so compare what an engine makes of each.
    def gist(records: Mapping[str, Any]) -> object:
        fleet = Engine(opened.settings, clock=SetClock(at), records=records).status()
        return fleet.started_today, [(agent.id, agent.state, agent.text) for agent in fleet.walk()]

    return gist(left) == gist(found)


def _alike(one: object, other: object) -> bool:
    """Equal, but for the moments that a real clock moves on by during a call."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_alike, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return abs(one - other) < 1
    return one == other
