"""The engine's state as JSON-safe records, and back.

Keys are ``fleet``, ``alerts`` and ``agent/<id>``. Fields at their default are left out, so a new
field with a default needs no migration, and no saved field may change its default.
"""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import attrs
import cattrs

from .._converter import converter as _converter
from ..effects import Alert
from ..errors import StoreError
from ..policy.outages import Outage
from ..policy.quota import Day
from ..policy.usage import Account
from ..ports import Changes, Record
from .agent import Agent
from .roster import number_of
from .world import World

FORMAT = 1
_AGENT = "agent/"


@attrs.define
class _Fleet:
    format: int
    last_number: int
    paused: bool
    day: Day
    accounts: dict[str, Account]
    outages: list[tuple[str, str, Outage]]


@attrs.define
class _Alerts:
    last_id: int
    unsent: list[Alert]


def take_changes(world: World) -> Changes:
    unstructure, scheduler = _converter().unstructure, world.scheduler
    changes: dict[str, Record | None] = {
        _AGENT + agent_id: unstructure(agent) if agent else None
        for agent_id, agent in world.changed_agents.items()
    }
    if world.fleet_changed or (changes and not world.last_number_taken):
        fleet = _Fleet(
            FORMAT,
            world.roster.last_number,
            scheduler.paused,
            scheduler.quota.day,
            scheduler.usage.accounts,
            [(*lane, outage) for lane, outage in scheduler.outages.lanes.items()],
        )
        changes["fleet"] = unstructure(fleet)
    if world.alerts_changed:
        changes["alerts"] = unstructure(_Alerts(world.last_alert_id, world.unsent_alerts))
    world.changed_agents = {}
    world.fleet_changed = world.alerts_changed = False
    world.last_number_taken = world.roster.last_number
    return changes


def _with_windows_in_minutes(fleet: Record) -> Record:
    """Older records give a window's length in `hours`, with 0 for half an hour or less."""
    upgraded: Any = copy.deepcopy(fleet)
    with contextlib.suppress(AttributeError, KeyError, TypeError):  # reported as damage later
        for account in upgraded["accounts"].values():
            for window in account.get("windows", ()):
                if "hours" in window:
                    window["minutes"] = window.pop("hours") * 60 or 30
    return dict(upgraded)


def load(world: World, records: Mapping[str, Record]) -> list[Agent]:
    """Put the fleet's own state back, and return its agents in the order of their ids."""
    if (version := records.get("fleet", {}).get("format", FORMAT)) != FORMAT:
        raise StoreError(f"The records have format {version}; this release reads {FORMAT}.")
    structure, scheduler, agents = _converter().structure, world.scheduler, []
    for key, record in records.items():
        try:
            if key.startswith(_AGENT):
                agents.append(structure(record, Agent))
            elif key == "alerts":
                alerts = structure(record, _Alerts)
                world.last_alert_id, world.unsent_alerts = alerts.last_id, alerts.unsent
            elif key == "fleet":
                fleet = structure(_with_windows_in_minutes(record), _Fleet)
                world.roster.last_number, scheduler.paused = fleet.last_number, fleet.paused
                scheduler.quota.day, scheduler.usage.accounts = fleet.day, fleet.accounts
                scheduler.outages.lanes = {(cli, name): o for cli, name, o in fleet.outages}
        except cattrs.BaseValidationError as error:
            problems = "; ".join(cattrs.transform_error(error))
            raise StoreError(f"The record {key!r} is damaged: {problems}.") from error
    scheduler.configure(world.settings.scheduler)
    agents.sort(key=lambda agent: number_of(agent.id))
    if agents:
        world.roster.last_number = max(world.roster.last_number, number_of(agents[-1].id))
    world.last_number_taken = world.roster.last_number
    return agents
