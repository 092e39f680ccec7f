"""From memory to records and back. A change is noticed by comparing, and never announced."""

from collections.abc import Callable, Iterator, Mapping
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
from .long_texts import LongTexts
from .roster import number_of
from .troubles import Trouble


@attrs.define
class FleetRecord:
    format: int
    last_number: int  # no id up to this one is given again, nor one that has a record
    paused: bool
    day: Day


@attrs.define
class AccountRecord:
    usage: Account | None = None
    outages: dict[str, Outage] = attrs.Factory(dict)  # by CLI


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
        self.accounts: dict[str, Record] = {}
        self._texts = LongTexts()
        self._day = fleet.scheduler.budget.day
        self.fleet, self._alerts = fleet_record(fleet), AlertsRecord(0, ())
        self._fleet_version: object = None
        self._is_format_saved = False  # it is in the fleet's record

    def take_changes(self) -> Changes:
        fleet, outbox, changes = self._fleet, self._fleet.outbox, dict[str, Record | None]()
        fleet.touched.update((agent.id, agent) for agent in fleet.spending.catch_up())
        for agent_id, agent in fleet.touched.items():
            if agent is None:
                if self.jobs.pop(agent_id, None) is not None:
                    changes |= self._texts.save(f"job/{agent_id}", None)
                if self.agents.pop(agent_id, None) is not None:
                    changes |= self._texts.save(f"agent/{agent_id}", None)
                continue
            if agent.job is not self.jobs.get(agent_id):
                changes |= self._texts.save(f"job/{agent_id}", _JOB.write(_JOB.values(agent)))
                self.jobs[agent_id] = agent.job
            if (values := agent_values(agent)) != self.agents.get(agent_id):
                changes |= self._texts.save(f"agent/{agent_id}", _AGENT.write(values))
                self.agents[agent_id] = values
        fleet.touched.clear()
        if fleet.scheduler.changed_accounts:
            changes |= self._take_accounts()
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

    def _take_accounts(self) -> Iterator[tuple[str, Record | None]]:
        for name in (changed := self._fleet.scheduler.changed_accounts):
            if (record := account_record(self._fleet, name)) != self.accounts.pop(name, None):
                yield f"account/{name}", record
            if record:
                self.accounts[name] = record
        changed.clear()

    def may_fleet_differ(self) -> bool:
        return self._fleet_version != self._fleet.version

    def load(self, records: Mapping[str, Record]) -> None:
        """Put everything back as it was saved. Records of format 1 are then all written anew."""
        fleet, agents, day = self._fleet, {}, Day()
        accounts: dict[str, AccountRecord] = {}
        with _reading(lambda: "fleet"):
            version = records["fleet"]["format"] if "fleet" in records else 1
        if version not in (1, FORMAT):
            raise StoreError(f"The records have format {version}; this release reads {FORMAT}.")
        self._is_format_saved = version == FORMAT
        read = self._texts.load if any(key.startswith("text/") for key in records) else _record
        key = ""
        with _reading(lambda: key):
            if version == 1:
                upgraded: dict[str, Record] = {}
                for key, record in records.items():
                    upgraded |= upgrade_from_1(key, record)
                records = upgraded
            for key, record in records.items():
                if key.startswith("agent/"):
                    job, state = read(records, f"job/{key[6:]}"), read(records, key)
                    agents[number_of(key[6:])] = _read(key[6:], job, state)
                elif key.startswith("account/"):
                    accounts[key[8:]] = _fleet_converter().structure(record, AccountRecord)
                    if version == FORMAT:
                        self.accounts[key[8:]] = record
                elif key == "fleet":
                    saved = _fleet_converter().structure(record, FleetRecord)
                    fleet.roster.retire(saved.last_number)
                    fleet.pause(saved.paused)
                    day = saved.day
                elif key == "spend":
                    self._day = _fleet_converter().structure(record, SpendingDay)
                    fleet.scheduler.budget.restore(self._day)
                elif key == "alerts":
                    self._alerts = converter().structure(record, AlertsRecord)
                    fleet.outbox.restore_alerts(self._alerts.last_id, self._alerts.unsent)
                    for trouble in self._alerts.gathered:
                        fleet.troubles.restore(trouble)
        _restore_policies(fleet, day, accounts)
        self.fleet = fleet_record(fleet)
        for agent in map(agents.__getitem__, sorted(agents)):
            if version == FORMAT:
                self.agents[agent.id], self.jobs[agent.id] = agent_values(agent), agent.job
            else:  # it has a record, to replace or to delete
                self.agents[agent.id], fleet.touched[agent.id] = (), agent
            fleet.restore(agent)
            if not agent.state.ended:
                fleet.roster.file(agent)
        ended = [agent for agent in fleet.roster.agents.values() if agent.state.ended]
        for agent in sorted(ended, key=lambda agent: agent.since):
            fleet.roster.file(agent)


def is_engines(key: str) -> bool:
    """A host may keep records of its own in the same store."""
    return key.partition("/")[0] in ("fleet", "spend", "alerts", "agent", "job", "account", "text")


def _record(records: Mapping[str, Record], key: str) -> Record:
    return records[key]


@contextmanager
def _reading(key: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except (cattrs.BaseValidationError, AttributeError, KeyError, TypeError, ValueError) as error:
        why = "; ".join(cattrs.transform_error(error))
        message = f"The record {key()!r} is damaged, or is not in format {FORMAT}: {why}."
        raise StoreError(message) from error


@cache
def field_at(path: str) -> "attrs.Attribute[Any]":
    """The declaration, with the type and the default, of what an `Agent` has at this path."""
    part, _, name = path.rpartition(".")
    return attrs.fields_dict(field_at(part).type if part else Agent)[name]  # type: ignore[arg-type]


class _Layout:
    """One kind of record, with all that is the same for every agent worked out once."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._paths, self.values = paths, attrgetter(*paths.values())
        self._defaults = [field_at(path).default for path in paths.values()]
        self.reader = cache(self._reader)

    def write(self, values: tuple[Any, ...]) -> Record:
        fields, unstructure = (
            zip(self._paths, values, self._defaults, strict=True),
            converter().unstructure,
        )
        return {name: unstructure(value) for name, value, default in fields if value != default}

    def _reader(self, name: str) -> Callable[[Agent, Any], None]:
        (*parts, field), kind = self._paths[name].split("."), field_at(self._paths[name]).type
        structure = converter().get_structure_hook(kind)
        return lambda agent, saved: setattr(
            reduce(getattr, parts, agent), field, structure(saved, kind)
        )


_JOB, _AGENT = _Layout(JOB), _Layout(AGENT)
agent_values = _AGENT.values


def _read(agent_id: str, job: Record, state: Record) -> Agent:
    agent = Agent(agent_id, job["job"], job["submitted_at"])  # read below, like the rest
    for record, layout in (job, _JOB), (state, _AGENT):
        for name, saved in record.items():
            layout.reader(name)(agent, saved)
    return agent


@cache
def _fleet_converter() -> cattrs.Converter:
    return renaming_converter(POLICIES)


def fleet_record(fleet: Fleet) -> Any:
    last_number, day = fleet.roster.last_number_forgotten, fleet.scheduler.quota.day
    return _fleet_converter().unstructure(FleetRecord(FORMAT, last_number, fleet.stays_paused, day))


def account_record(fleet: Fleet, name: str) -> Record | None:
    usage, outages = fleet.scheduler.usage, fleet.scheduler.outages
    by_cli = {lane[0]: outages.lanes[lane] for lane in outages.lanes_of(name)}
    record: Record = _fleet_converter().unstructure(AccountRecord(usage.accounts.get(name), by_cli))
    return record or None


def _restore_policies(fleet: Fleet, day: Day, accounts: dict[str, AccountRecord]) -> None:
    usage = {name: saved.usage for name, saved in accounts.items() if saved.usage}
    outages = {(cli, n): it for n, saved in accounts.items() for cli, it in saved.outages.items()}
    fleet.scheduler.restore(day, usage, outages)
    fleet.configure(fleet.settings)  # judges the readings by today's thresholds
