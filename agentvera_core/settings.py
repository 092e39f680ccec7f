"""The limits, checked whole when they are made."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

import attrs

from ._validation import Allowed
from .errors import ConfigError
from .spend import LIMITS, read_fallback, read_hours
from .text import did_you_mean
from .tiers import AUTOMATIC, DEFAULT_MODELS, MODEL_WORDS, Tier, is_model_name

__all__ = [
    "BudgetSettings",
    "HandInSettings",
    "HelperSettings",
    "SchedulerSettings",
    "Settings",
    "SupervisorSettings",
]


def _setting(default: object, kind: type | None, **rest: Any) -> Any:
    return _field(Allowed(default=default, kind=kind, **rest))


def _field(allowed: Allowed) -> Any:
    return attrs.field(default=allowed.default, metadata={"allowed": allowed})


def _minutes(default: float, **rest: Any) -> Any:
    return _setting(default, float, low=0.01, high=1440, **rest)


def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True


@attrs.frozen
class _Section:
    _name: ClassVar[str]

    def __attrs_post_init__(self) -> None:
        problems = []
        for key, allowed in self._allowed().items():
            value = getattr(self, key)
            if (clean := allowed.clean(value)) is None:
                problems.append(allowed.complaint(f"{self._name}.{key}", value))
            object.__setattr__(self, key, clean)
        if problems:
            raise ConfigError(*problems)

    @classmethod
    def _allowed(cls) -> dict[str, Allowed]:
        return {field.name: field.metadata["allowed"] for field in attrs.fields(cls)}

    def overridden(self, values: Mapping[str, Any]) -> Self:
        """A copy with these keys changed, or one `ConfigError` for all the bad ones."""
        known = self._allowed()
        table, problems = _read_table(self._name, values, known)
        try:
            section = attrs.evolve(self, **table)
        except ConfigError as error:
            problems += error.problems
        if problems:
            raise ConfigError(*problems)
        return section


@attrs.frozen(kw_only=True)
class SchedulerSettings(_Section):
    _name = "scheduler"

    max_running: int = _setting(3, int, low=1, high=12)
    daily_limit: int = _setting(40, int, low=1, high=500)
    usage_threshold_percent: float | Literal["unlimited"] = _setting(
        85, float, low=50, high=95, words=("unlimited",)
    )
    weekly_threshold_percent: float | Literal["unlimited"] = _setting(
        "unlimited", float, low=50, high=99, words=("unlimited",)
    )
    model: str = _setting(
        AUTOMATIC, str, meaning="a model's name", words=MODEL_WORDS, accepts=is_model_name
    )
    timezone: str = _setting(
        "local", str, meaning="a zone such as 'Europe/Paris'", words=("local",), accepts=_is_zone
    )
    keep_days: float = _setting(7, float, low=1, high=365)
    fallback_minutes: float = _minutes(30)
    keep_awake: bool = _setting(True, bool)


@attrs.frozen(kw_only=True)
class SupervisorSettings(_Section):
    _name = "supervisor"

    enabled: bool = _setting(True, bool)
    watch: Literal["background", "all"] = _setting("background", None, words=("background", "all"))
    repeat_rule: bool = _setting(True, bool)
    repeat_count: int = _setting(5, int, low=2, high=100)
    repeat_minutes: float = _minutes(15)
    repeat_literal: bool = _setting(False, bool)
    error_rule: bool = _setting(True, bool)
    error_turns: int = _setting(3, int, low=2, high=100)
    error_calls: int = _setting(5, int, low=2, high=100)
    idle_rule: bool = _setting(True, bool)
    idle_minutes: float = _minutes(20)
    long_command_minutes: float = _minutes(60)
    nowhere_rule: bool = _setting(True, bool)
    nowhere_score: float = _setting(12, float, low=2, high=100)
    interrupt_seconds: float = _setting(30, float, low=0.1, high=600)
    quiet_minutes: float = _minutes(20)
    attention_minutes: float | Literal["never"] = _minutes(30, words=("never",))


@attrs.frozen(kw_only=True)
class HelperSettings(_Section):
    _name = "helpers"

    enabled: bool = _setting(True, bool)
    per_agent: int = _setting(3, int, low=1, high=8)
    total: int = _setting(6, int, low=1, high=20)
    lifetime: int = _setting(30, int, low=1, high=1000)
    stop_on_hand_in: bool = _setting(True, bool)


@attrs.frozen(kw_only=True)
class HandInSettings(_Section):
    _name = "hand_in"

    background_minutes: float = _minutes(10)
    check_minutes: float = _minutes(30)
    check_attempts: int = _setting(4, int, low=1, high=20)


@attrs.frozen(kw_only=True)
class BudgetSettings(_Section):
    _name = "budget"

    job_usd: float | Literal["unlimited"] = _field(LIMITS["usd"])
    job_tokens: int | Literal["unlimited"] = _field(LIMITS["tokens"])
    job_minutes: float | Literal["unlimited"] = _field(LIMITS["minutes"])
    daily_usd: float | Literal["unlimited"] = _field(LIMITS["usd"])
    daily_tokens: int | Literal["unlimited"] = _field(LIMITS["tokens"])
    hours: str = _setting(
        "always",
        str,
        meaning="two different times of the 24-hour clock, as in '22:00-07:00'",
        words=("always",),
        accepts=lambda text: read_hours(text) is not None,
    )


_SECTIONS = (SchedulerSettings, SupervisorSettings, HelperSettings, HandInSettings, BudgetSettings)
_FLAG = Allowed(default=False, kind=bool)
_MODEL_NAME = Allowed(default=None, kind=str, meaning="a model's name")


def _read_table(
    name: str, table: object, known: Iterable[str] | None
) -> tuple[dict[str, Any], list[str]]:
    """The known entries of a table, and a complaint for each of the others."""
    if not isinstance(table, Mapping):
        return {}, [f"{name or 'Settings'} must be a table of keys and values; got {table!r}."]
    if known is None:
        return dict(table), []
    keys, prefix = list(known), f"{name}." if name else ""
    problems = [
        f"{prefix}{key} is not a setting; got {value!r}.{_nearest(key, keys)}"
        for key, value in table.items()
        if key not in keys
    ]
    return {key: value for key, value in table.items() if key in keys}, problems


def _nearest(key: object, keys: list[str]) -> str:
    for section in _SECTIONS:
        if key in section._allowed():
            return f" It belongs under [{section._name}]."
    return did_you_mean(key, keys) or f" Choose from: {', '.join(keys)}."


def _read_models(models: Mapping[str, Mapping[str, str]]) -> Mapping[str, Mapping[str, str]]:
    agents, problems = _read_table("models", models, None)
    for agent, table in agents.items():
        tiers, unknown = _read_table(f"models.{agent}", table, map(str, Tier))
        agents[agent] = {str(tier): _MODEL_NAME.clean(model) for tier, model in tiers.items()}
        problems += unknown + [
            _MODEL_NAME.complaint(f"models.{agent}.{tier}", model)
            for tier, model in tiers.items()
            if not agents[agent][tier]
        ]
    if problems:
        raise ConfigError(*problems)
    return agents


def _read_accounts(accounts: Mapping[str, Mapping[str, Any]]) -> Mapping[str, Mapping[str, Any]]:
    tables, problems = _read_table("accounts", accounts, None)
    for account, table in tables.items():
        name = f"accounts.{account}"
        values, unknown = _read_table(name, table, ("paid_overage", "fallback"))
        problems += unknown
        if _FLAG.clean(flag := values.get("paid_overage", False)) is None:
            problems.append(_FLAG.complaint(f"{name}.paid_overage", flag))
        try:
            if "fallback" in values:
                values["fallback"] = list(read_fallback(f"{name}.fallback", values["fallback"]))
        except ValueError as error:
            problems.append(str(error))
        tables[account] = values
    if problems:
        raise ConfigError(*problems)
    return tables


@attrs.frozen(kw_only=True)
class Settings:
    """Every limit. A value out of range is an error, never clamped.

    >>> Settings.from_mapping({"scheduler": {"max_runing": 6}})
    Traceback (most recent call last):
    agentvera_core.errors.ConfigError: scheduler.max_runing is not a setting; got 6. \
Did you mean 'max_running'?
    """

    scheduler: SchedulerSettings = attrs.Factory(SchedulerSettings)
    supervisor: SupervisorSettings = attrs.Factory(SupervisorSettings)
    helpers: HelperSettings = attrs.Factory(HelperSettings)
    hand_in: HandInSettings = attrs.Factory(HandInSettings)
    budget: BudgetSettings = attrs.Factory(BudgetSettings)
    accounts: Mapping[str, Mapping[str, Any]] = attrs.field(
        factory=dict, converter=_read_accounts, hash=False
    )
    models: Mapping[str, Mapping[str, str]] = attrs.field(
        factory=dict, converter=_read_models, hash=False
    )

    def __attrs_post_init__(self) -> None:
        problems = [
            f"{section._name} must be a {section.__name__}; got {value!r}. "
            "Settings.from_mapping takes plain tables."
            for section in _SECTIONS
            if not isinstance(value := getattr(self, section._name), section)
        ]
        if problems:
            raise ConfigError(*problems)

    @classmethod
    def from_mapping(cls, data: Mapping[str, Any]) -> Self:
        """Read settings as TOML or JSON gives them. One error names every bad field."""
        readers: dict[str, Any] = {section._name: section().overridden for section in _SECTIONS}
        readers |= {"models": _read_models, "accounts": _read_accounts}
        tables, problems = _read_table("", data, readers)
        for name, table in tables.items():
            try:
                tables[name] = readers[name](table)
            except ConfigError as error:
                problems += error.problems
        if problems:
            raise ConfigError(*problems)
        return cls(**tables)

    def to_mapping(self) -> dict[str, Any]:
        """The inverse of `from_mapping`, fit for TOML or JSON."""
        return attrs.asdict(self)

    @staticmethod
    def describe() -> dict[str, dict[str, Allowed]]:
        """Each setting's default and range, by section, for a host's settings page."""
        return {section._name: section._allowed() for section in _SECTIONS}

    def model_for(self, agent: str, tier: Tier) -> str | None:
        """The model of a tier on this CLI, or None to leave the choice to its adapter."""
        return self.models.get(agent, {}).get(tier) or DEFAULT_MODELS.get(agent, {}).get(tier)
