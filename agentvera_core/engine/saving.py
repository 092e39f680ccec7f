"""From memory to records and back. A change is noticed by comparing, and never announced."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, reduce
from operator import attrgetter
from typing import Any

import attrs
import cattrs

from .._converter import converter, renaming_converter
from ..effects import Alert
from ..errors import StoreError
from ..jobs import Job
from ..policy.budget import SpendingDay
from ..policy.outages import Outage
from ..policy.quota import Day
from ..policy.usage import Account
from ..ports import Changes, Record
from .agent import Agent
from .fleet import Fleet
from .format import AGENT, FORMAT, JOB, POLICIES, upgrade_from_1
from .roster import number_of
from .troubles import Trouble

agent_values = attrgetter(*AGENT.values())


@attrs.define
class FleetRecord:
    format: int
    last_number: int  # no id up to this one is given again, nor one that has a record
    paused: bool
    day: Day
    accounts: dict[str, Account]
    outages: list[tuple[str, str, Outage]]


@attrs.define
class AlertsRecord:
    last_id: int
    unsent: tuple[Alert, ...]
    gathered: tuple[Trouble, ...] = ()


class Saving:
    """Remembers each record as it was last taken."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.agents: dict[str, tuple[Any, ...]] = {}
        self.jobs: dict[str, Job] = {}
        self._day = fleet.scheduler.budget.day
        self.fleet, self._alerts = fleet_record(fleet), AlertsRecord(0, ())
        self._fleet_version: object = None
        self._is_format_saved = False  # it is in the fleet's record

    def take_changes(self) -> Changes:
        fleet, outbox, changes = self._fleet, self._fleet.outbox, dict[str, Record | None]()
        fleet.touched.update((agent.id, agent) for agent in fleet.spending.catch_up())
        for agent_id, agent in fleet.touched.items():
            if agent is None:
                if self.agents.pop(agent_id, None):
                    del self.jobs[agent_id]
                    changes[f"job/{agent_id}"] = changes[f"agent/{agent_id}"] = None
                continue
            if agent.job is not self.jobs.get(agent_id):
                changes[f"job/{agent_id}"], self.jobs[agent_id] = _write(agent, JOB), agent.job
            if (values := agent_values(agent)) != self.agents.get(agent_id):
                changes[f"agent/{agent_id}"], self.agents[agent_id] = _write(agent, AGENT), values
        fleet.touched.clear()
        if (day := fleet.scheduler.budget.day) is not self._day:
            changes["spend"], self._day = _fleet_converter().unstructure(day), day
        gathered = tuple(fleet.troubles.untold.values())
        alerts = AlertsRecord(outbox.last_alert_id, outbox.unsent_alerts, gathered)
        if alerts != self._alerts:
            changes["alerts"], self._alerts = converter().unstructure(alerts), alerts
        if self.may_fleet_differ():
            self._fleet_version = fleet.version
            if (record := fleet_record(fleet)) != self.fleet:
                changes["fleet"] = self.fleet = record
        if changes and not self._is_format_saved:
            changes["fleet"], self._is_format_saved = self.fleet, True
        return changes

    def may_fleet_differ(self) -> bool:
        return self._fleet_version != self._fleet.version

    def load(self, records: Mapping[str, Record]) -> None:
        """Put everything back as it was saved. Records of format 1 are then all written anew."""
        fleet, agents = self._fleet, []
        with _reading("fleet"):
            version = records["fleet"]["format"] if "fleet" in records else 1
        if version not in (1, FORMAT):
            raise StoreError(f"The records have format {version}; this release reads {FORMAT}.")
        self._is_format_saved = version == FORMAT
        for key, record in records.items():
            with _reading(key):
                current = records if version == FORMAT else upgrade_from_1(key, record)
                if key == "fleet":
                    _restore_fleet(fleet, _fleet_converter().structure(current[key], FleetRecord))
                    self.fleet = fleet_record(fleet)
                elif key == "spend":
                    self._day = _fleet_converter().structure(record, SpendingDay)
                    fleet.scheduler.budget.restore(self._day)
                elif key == "alerts":
                    self._alerts = converter().structure(record, AlertsRecord)
                    fleet.outbox.restore_alerts(self._alerts.last_id, self._alerts.unsent)
                    for trouble in self._alerts.gathered:
                        fleet.troubles.restore(trouble)
                elif key.startswith("agent/"):
                    agent = _read(key[6:], current[f"job/{key[6:]}"], current[key])
                    agents.append((number_of(agent.id), agent))
        for _, agent in sorted(agents):
            if version == FORMAT:
                self.agents[agent.id], self.jobs[agent.id] = agent_values(agent), agent.job
            fleet.restore(agent)
        for agent in sorted(fleet.roster.agents.values(), key=lambda a: a.state.ended and a.since):
            fleet.roster.file(agent)


def is_engines(key: str) -> bool:
    """A host may keep records of its own in the same store."""
    return key.partition("/")[0] in ("fleet", "spend", "alerts", "agent", "job")


@contextmanager
def _reading(key: str) -> Iterator[None]:
    try:
        yield
    except (cattrs.BaseValidationError, AttributeError, KeyError, TypeError, ValueError) as error:
        why = "; ".join(cattrs.transform_error(error))
        message = f"The record {key!r} is damaged, or is not in format {FORMAT}: {why}."
        raise StoreError(message) from error


@cache
def field_at(path: str) -> "attrs.Attribute[Any]":
    """The declaration, with the type and the default, of what an `Agent` has at this path."""
    part, _, name = path.rpartition(".")
    return attrs.fields_dict(field_at(part).type if part else Agent)[name]  # type: ignore[arg-type]


def _write(agent: Agent, paths: Mapping[str, str]) -> Record:
    values = zip(paths.items(), attrgetter(*paths.values())(agent), strict=True)
    unstructure = converter().unstructure
    return {name: unstructure(v) for (name, path), v in values if v != field_at(path).default}


def _read(agent_id: str, job: Record, state: Record) -> Agent:
    def value(record: Record, name: str, paths: Mapping[str, str]) -> Any:
        return converter().structure(record[name], field_at(paths[name]).type)  # type: ignore[arg-type]

    agent = Agent(agent_id, value(job, "job", JOB), value(job, "submitted_at", JOB))
    for record, paths in (job, JOB), (state, AGENT):
        for name in record.keys() - {"job", "submitted_at"}:
            *parts, field = paths[name].split(".")
            setattr(reduce(getattr, parts, agent), field, value(record, name, paths))
    return agent


@cache
def _fleet_converter() -> cattrs.Converter:
    return renaming_converter(POLICIES)


def fleet_record(fleet: Fleet) -> Any:
    scheduler, last_number = fleet.scheduler, fleet.roster.last_number_forgotten
    outages = [(*lane, outage) for lane, outage in scheduler.outages.lanes.items()]
    policies = scheduler.quota.day, scheduler.usage.accounts, outages
    record = FleetRecord(FORMAT, last_number, fleet.stays_paused, *policies)
    return _fleet_converter().unstructure(record)


def _restore_fleet(fleet: Fleet, record: FleetRecord) -> None:
    fleet.roster.retire(record.last_number)
    fleet.pause(record.paused)
    outages = {(cli, account): outage for cli, account, outage in record.outages}
    fleet.scheduler.restore(record.day, record.accounts, outages)
    fleet.configure(fleet.settings)  # judges the readings by today's thresholds
