"""A jobs file, read whole: its jobs here, and what they run on in `host_tables`."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from .. import Engine, Job, Settings, Source, SystemClock
from ..adapters import AgentCli
from ..adapters.agents import CATALOGUE
from ..errors import ConfigError, JobError
from ..text import excerpt
from .host_tables import HOST_TABLES, HostSetup, in_full, read_host
from .tables import Problems, Table, checked, nearest, read_toml

_MERGED = ("budget", "supervisor")  # a job that sets one of their keys keeps the defaults' others
_REMOVABLE = ("base", "setup", "check", "model")
_NO_DEFAULT = ("key", "title")


@attrs.frozen
class Entry:
    """A job of the file, with its paths in full and with a key, if need be a made-up one."""

    label: str
    job: Job
    key: str


@attrs.frozen
class JobsFile:
    path: Path
    settings: Settings
    host: HostSetup
    entries: tuple[Entry, ...]


def read_jobs_file(path: Path) -> JobsFile:
    """Raises one `ConfigError` for all that is wrong with it."""
    document, problems = read_toml(path), Problems(path)
    folder = Path(os.path.realpath(path.parent))
    known = ["job", "defaults", *HOST_TABLES, *Settings().to_mapping()]
    for name in [name for name in document if name not in known]:
        if (place := _place_of(name)) or isinstance(document[name], dict | list):
            problems.add(f"{name} is no table of a jobs file.{place or nearest(name, known)}")
            del document[name]
    tables, defaults = document.pop("job", None), document.pop("defaults", {})
    if not (tables and isinstance(tables, list)):
        problems.add("It has no jobs. Begin each with a [[job]] line.")
    host = read_host(document, folder, problems)
    settings = Settings()
    with problems.of():
        settings = Settings.from_mapping(document)
    with problems.of("defaults"):
        _check_defaults(defaults)
        clis = {**CATALOGUE, **{cli.name: cli for cli in host.clis}}
        tables = tables if isinstance(tables, list) else []
        entries = tuple(_entries(tables, defaults, folder, clis, problems))
    problems.raise_if_any()
    # The engine has rules of its own for a job. This one runs nothing.
    engine = Engine(settings, clock=SystemClock(), paused=True)
    for entry in entries:
        with problems.of(entry.label):
            engine.submit(entry.job)
    problems.raise_if_any()
    return JobsFile(path, settings, host, entries)


def task_of(job: Job) -> tuple[str, str]:
    """What a job with no key is known by: its prompt, however it is laid out, and its folder."""
    folder = os.path.realpath(job.cwd) if job.cwd.startswith("/") else job.cwd
    return " ".join(job.prompt.split()), folder


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _place_of(name: str) -> str:
    is_of_a_job = any(field.alias == name for field in attrs.fields(Job))
    return " It belongs under [defaults], or under a [[job]]." if is_of_a_job else ""


def _check_defaults(defaults: Table) -> None:
    for name in checked("It", defaults).keys() & _NO_DEFAULT:
        raise ConfigError(f"{name} belongs to one job, and can have no default.")
    Job.from_mapping(_with_defaults(defaults, {"prompt": "Any", "agent": "any"}))


def _entries(
    tables: list[Any],
    defaults: Table,
    folder: Path,
    clis: Mapping[str, AgentCli],
    problems: Problems,
) -> Iterator[Entry]:
    numbers: dict[str, int] = {}  # by key
    twins: Counter[tuple[str, str]] = Counter()
    for number, table in enumerate(tables, start=1):
        name = isinstance(table, dict) and (table.get("key") or table.get("title"))
        name = excerpt(name, 60) if isinstance(name, str) else ""
        label = f"Job {number} ({name})" if name else f"Job {number}"
        with problems.of(label):
            fields = _with_defaults(checked("It", table), defaults)
            if (
                isinstance(key := fields.get("key"), str)
                and numbers.setdefault(key, number) < number
            ):
                raise JobError(f"key {key!r} is also that of job {numbers[key]}.")
            job = Job.from_mapping(fields)
            for earlier in job.after:
                if numbers.get(earlier, number) == number:
                    raise JobError(f"after names {earlier!r}, which is no key of a job above it.")
            if job.agent not in clis:
                hint = f"{nearest(job.agent, clis)} Add your own under [agents.NAME]."
                raise JobError(f"agent names {job.agent!r}, which is no known CLI.{hint}")
            if not clis[job.agent].prefix:  # else they are far away
                job = _with_full_paths(job, folder)
            if job.key is None:
                twins[task := task_of(job)] += 1
                key = digest((*task, twins[task]))
            yield Entry(label, attrs.evolve(job, key=key), str(key))


def _with_defaults(table: Table, defaults: Table) -> Table:
    fields = {"source": Source.AUTOMATION, **defaults, **table}
    for name in _MERGED:
        if isinstance(defaults.get(name), dict) and isinstance(table.get(name), dict):
            fields[name] = defaults[name] | table[name]
    # TOML has no null, so false is how a job goes without a default.
    return {k: value for k, value in fields.items() if not (k in _REMOVABLE and value is False)}


def _with_full_paths(job: Job, folder: Path) -> Job:
    return attrs.evolve(
        job,
        cwd=in_full(job.cwd, folder),
        readable=[in_full(path, folder) for path in job.readable],
        writable=[in_full(path, folder) for path in job.writable],
    )
