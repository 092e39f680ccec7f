"""Which settings are the whole fleet's. All others are each machine's own."""

from collections.abc import Mapping
from typing import Any, Self

import attrs

from ..errors import ConfigError
from ..settings import ALLOWED, Settings

_OF_SCHEDULER = (
    *("daily_limit", "timezone", "fallback_minutes"),
    *("usage_threshold_percent", "weekly_threshold_percent"),
)
_FOR_ONE_MACHINE = ALLOWED["scheduler"]["daily_limit"]
_FOR_THE_FLEET = attrs.evolve(_FOR_ONE_MACHINE, high=1_000_000)
_IN_UTC = Settings().updated({"scheduler": {"timezone": "UTC"}})


@attrs.frozen
class Limits:
    settings: Settings = _IN_UTC  # "local" would mean something else on each machine
    is_default: bool = True  # no client has set any
    daily_limit: int = _FOR_THE_FLEET.default  # which may be more than `settings` can hold

    @classmethod
    def from_mapping(cls, tables: Mapping[str, Any]) -> Self:
        limit, scheduler = _FOR_THE_FLEET.default, None
        if isinstance(tables, Mapping) and isinstance(tables.get("scheduler"), Mapping):
            scheduler = tables["scheduler"]
            limit = _FOR_THE_FLEET.checked(
                "scheduler.daily_limit", scheduler.get("daily_limit", limit)
            )
            capped = {**scheduler, "daily_limit": min(limit, _FOR_ONE_MACHINE.high)}
            tables = {**tables, "scheduler": capped}
        settings = Settings.from_mapping(tables)
        if local := [key for key in _keys_set(settings) if not _is_shared(key)]:
            raise ConfigError(
                f"Each machine has its own {', '.join(local)}: set that on its worker."
            )
        if settings.scheduler.timezone == "local":
            if settings.budget.hours != "always":
                raise ConfigError(
                    "budget.hours needs a scheduler.timezone, such as 'Europe/Paris'."
                )
            settings = settings.updated({"scheduler": {"timezone": "UTC"}})
        return cls(settings, False, limit)

    def applied_to(self, own: Settings) -> Settings:
        shared = self.settings
        keys = {key: getattr(shared.scheduler, key) for key in _OF_SCHEDULER}
        scheduler = attrs.evolve(own.scheduler, **keys)
        return attrs.evolve(
            own, scheduler=scheduler, budget=shared.budget, accounts=shared.accounts
        )


def check_only_local(settings: Settings) -> None:
    """A limit that somebody has written down is never replaced without a word."""
    if shared := [key for key in _keys_set(settings) if _is_shared(key)]:
        raise ConfigError(
            f"The whole fleet shares {', '.join(shared)}. Remove that from this worker's "
            "settings, and give it to FleetClient.configure."
        )


def _keys_set(settings: Settings) -> list[str]:
    defaults = Settings().to_mapping()
    return [
        f"{section}.{key}"
        for section, table in settings.to_mapping().items()
        for key, value in table.items()
        if value != defaults[section].get(key, {})
    ]


def _is_shared(name: str) -> bool:
    section, _, key = name.partition(".")
    return section in ("budget", "accounts") or (section == "scheduler" and key in _OF_SCHEDULER)
