"""What `run` keeps in the store beside the fleet's own records, which the engine passes by."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from ..settings import Settings

_SETTINGS = "command/settings"
_HOST = "command/host"
_JOB = "command/job/"
is_made_up = re.compile("[0-9a-f]{64}").fullmatch  # of a key, for a job that was given none

Records = Mapping[str, Mapping[str, Any]]


@attrs.frozen(kw_only=True)
class Noted:
    """A job of a file, by its key. It outlasts `keep_days`, or an old job would run again."""

    agent_id: str
    file: str
    fields: dict[str, str]  # a digest of each, to tell an edit by
    after: list[str]  # the ids of the jobs that it was submitted after
    is_done: bool = False
    is_withdrawn: bool = False  # stopped because of an edit, and not by a person
    messages: list[str] = attrs.Factory(list)  # that waited for it then, for its replacement


@attrs.frozen(kw_only=True)
class LastHost:
    """What a change with no host must know of the last one. It holds no secret."""

    file: str = ""
    records: bool = False
    worktrees: str | None = None
    accounts: list[str] = attrs.Factory(list)


def recording_of(store: Path) -> Path:
    store = Path(os.path.realpath(store))
    return store.with_name(f"{store.name}-recording.jsonl")


def settings_in(records: Records) -> Settings | None:
    """Those of the last run. None if the store is another host's."""
    return Settings.from_mapping(records[_SETTINGS]) if _SETTINGS in records else None


def host_in(records: Records) -> LastHost:
    return LastHost(**records.get(_HOST, {}))


def noted_in(records: Records) -> dict[str, Noted]:
    ours = (key for key in records if key.startswith(_JOB))
    return {key.removeprefix(_JOB): Noted(**records[key]) for key in ours}


def host_records(settings: Settings, host: LastHost) -> Records:
    return {_SETTINGS: settings.to_mapping(), _HOST: attrs.asdict(host)}


def job_records(noted: Mapping[str, Noted | None]) -> dict[str, dict[str, Any] | None]:
    return {_JOB + key: attrs.asdict(each) if each else None for key, each in noted.items()}
