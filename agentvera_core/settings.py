"""The limits, checked whole when they are made."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

import attrs

from . import _settings_schema
from ._data import encodable
from ._validation import Allowed
from .errors import ConfigError
from .spend import LIMITS, read_fallback, read_hours
from .text import did_you_mean, excerpt, names_a_secret
from .tiers import AUTOMATIC, DEFAULT_MODELS, MODEL_WORDS, Tier, is_model_name

__all__ = [
    "BudgetSettings",
    "HandInSettings",
    "HelperSettings",
    "SchedulerSettings",
    "Settings",
    "SupervisorSettings",
]


def _setting(help: str, default: object, kind: type | None, **rest: Any) -> Any:
    return _field(help, Allowed(default=default, kind=kind, **rest))


def _field(help: str, allowed: Allowed) -> Any:
    allowed = attrs.evolve(allowed, help=help)
    return attrs.field(default=allowed.default, metadata={"allowed": allowed})


def _minutes(help: str, default: float, **rest: Any) -> Any:
    return _setting(help, default, float, low=0.01, high=1440, **rest)


def _raise_if_any(problems: Mapping[str, str]) -> None:
    if problems:
        by_key = {encodable(key): encodable(problem) for key, problem in problems.items()}
        raise ConfigError(*by_key.values(), by_key=by_key)


def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True


@attrs.frozen
class _Section:
    _name: ClassVar[str]
    _help: ClassVar[str]

    def __attrs_post_init__(self) -> None:
        problems = {}
        for key, allowed in self._allowed().items():
            value = getattr(self, key)
            if (clean := allowed.clean(value)) is None:
                name = f"{self._name}.{key}"
                problems[name] = allowed.complaint(name, value)
            object.__setattr__(self, key, clean)
        _raise_if_any(problems)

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
            problems |= error.by_key
        _raise_if_any(problems)
        return section


@attrs.frozen(kw_only=True)
class SchedulerSettings(_Section):
    _name = "scheduler"
    _help = "How many jobs start, and when."

    max_running: int = _setting("Background agents at once.", 3, int, low=1, high=12)
    daily_limit: int = _setting("New background agents a day.", 40, int, low=1, high=500)
    usage_threshold_percent: float | Literal["unlimited"] = _setting(
        "Jobs wait while their account's 5-hour usage is above this.",
        85,
        float,
        low=50,
        high=95,
        words=("unlimited",),
    )
    weekly_threshold_percent: float | Literal["unlimited"] = _setting(
        "Jobs wait while their account's weekly usage is above this.",
        "unlimited",
        float,
        low=50,
        high=99,
        words=("unlimited",),
    )
    model: str = _setting(
        "The tier or model of background jobs and helpers that name none.",
        AUTOMATIC,
        str,
        meaning="a model's name",
        words=MODEL_WORDS,
        accepts=is_model_name,
    )
    timezone: str = _setting(
        "Where the day ends. A change applies from the next day.",
        "local",
        str,
        meaning="a zone such as 'Europe/Paris'",
        words=("local",),
        accepts=_is_zone,
    )
    keep_days: float = _setting("How long an ended job is remembered.", 7, float, low=1, high=365)
    fallback_minutes: float = _minutes(
        "A job moves to its fallback if its account is blocked for longer.", 30
    )
    keep_awake: bool = _setting(
        "Keep the computer from idle sleep while work runs or is due.", True, bool
    )


@attrs.frozen(kw_only=True)
class SupervisorSettings(_Section):
    _name = "supervisor"
    _help = "How stuck agents are noticed and helped."

    enabled: bool = _setting("Notice stuck agents, and act on them.", True, bool)
    watch: Literal["background", "all"] = _setting(
        "Whom to watch: 'all' adds the user's own agents.",
        "background",
        None,
        words=("background", "all"),
    )
    repeat_rule: bool = _setting("Notice one command that is run again and again.", True, bool)
    repeat_count: int = _setting(
        "Runs of one command that count as a loop.", 5, int, low=2, high=100
    )
    repeat_minutes: float = _minutes("The window that those runs fall in.", 15)
    repeat_literal: bool = _setting("Count runs that made progress too.", False, bool)
    error_rule: bool = _setting("Notice one error that keeps coming back.", True, bool)
    error_turns: int = _setting("Turns in a row with one error.", 3, int, low=2, high=100)
    error_calls: int = _setting(
        "Calls in a row with one error, inside a turn.", 5, int, low=2, high=100
    )
    idle_rule: bool = _setting("Notice an agent whose files do not change.", True, bool)
    idle_minutes: float = _minutes("Minutes with no file change.", 20)
    long_command_minutes: float = _minutes("How long one command can pause the idle rule.", 60)
    nowhere_rule: bool = _setting("Notice calls that lead nowhere.", True, bool)
    nowhere_score: float = _setting(
        "The score of such calls above which an agent is stuck.", 12, float, low=2, high=100
    )
    interrupt_seconds: float = _setting(
        "How long an interrupted turn may take to end.", 30, float, low=0.1, high=600
    )
    quiet_minutes: float = _minutes("After progress, until the ladder starts again.", 20)
    attention_minutes: float | Literal["never"] = _minutes(
        "Until a stuck agent is parked, or an approval denied.", 30, words=("never",)
    )


@attrs.frozen(kw_only=True)
class HelperSettings(_Section):
    _name = "helpers"
    _help = "The agents that agents open."

    enabled: bool = _setting("Let agents open helpers.", True, bool)
    per_agent: int = _setting("Helpers alive at once, for one parent.", 3, int, low=1, high=8)
    total: int = _setting("Helpers alive at once, in all.", 6, int, low=1, high=20)
    lifetime: int = _setting(
        "Helpers that one background job may open or resume.", 30, int, low=1, high=1000
    )
    stop_on_hand_in: bool = _setting(
        "Stop a helper that hands in, or else it idles and counts.", True, bool
    )


@attrs.frozen(kw_only=True)
class HandInSettings(_Section):
    _name = "hand_in"
    _help = "What comes between an agent's last turn and done."

    background_minutes: float = _minutes("How long a hand-in waits for background commands.", 10)
    check_minutes: float = _minutes("How long a job's check and the host's may take together.", 30)
    check_attempts: int = _setting(
        "Failed checks before the job needs attention.", 4, int, low=1, high=20
    )


@attrs.frozen(kw_only=True)
class BudgetSettings(_Section):
    _name = "budget"
    _help = "Limits on what background work spends. A job's own budget comes first."

    job_usd: float | Literal["unlimited"] = _field(
        "Dollars for each job, with its helpers.", LIMITS["usd"]
    )
    job_tokens: int | Literal["unlimited"] = _field(
        "Tokens for each job, with its helpers.", LIMITS["tokens"]
    )
    job_minutes: float | Literal["unlimited"] = _field(
        "Active minutes for each job.", LIMITS["minutes"]
    )
    daily_usd: float | Literal["unlimited"] = _field(
        "Dollars for all background work in a day.", LIMITS["usd"]
    )
    daily_tokens: int | Literal["unlimited"] = _field(
        "Tokens for all background work in a day.", LIMITS["tokens"]
    )
    hours: str = _setting(
        "When background jobs may work, in the scheduler's time zone.",
        "always",
        str,
        meaning="two different times of the 24-hour clock, as in '22:00-07:00'",
        words=("always",),
        accepts=lambda text: read_hours(text) is not None,
    )


_SECTIONS = (SchedulerSettings, SupervisorSettings, HelperSettings, HandInSettings, BudgetSettings)
ALLOWED = {section._name: section._allowed() for section in _SECTIONS}
_FLAG = Allowed(default=False, kind=bool)
_MODEL_NAME = Allowed(default=None, kind=str, meaning="a model's name")


def _read_table(
    name: str, table: object, known: Iterable[str] | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """The known entries of a table, and a complaint by key for each of the others."""
    if not isinstance(table, Mapping):
        got = excerpt(repr(table), 80)
        return {}, {name: f"{name or 'Settings'} must be a table of keys and values; got {got}."}
    if known is None:
        return dict(table), {}
    keys, prefix = list(known), f"{name}." if name else ""
    problems = {
        f"{prefix}{key}": f"{prefix}{key} is not a setting; got {_shown(key, value)}."
        + _nearest(key, keys)
        for key, value in table.items()
        if key not in keys
    }
    return {key: value for key, value in table.items() if key in keys}, problems


def _shown(key: object, value: object) -> str:
    """An account's variable is easily put one table too high, where it is taken for a setting."""
    return (
        "***" if isinstance(value, str) and names_a_secret(str(key)) else excerpt(repr(value), 80)
    )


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
        problems |= unknown
        for tier, model in tiers.items():
            if not agents[agent][tier]:
                name = f"models.{agent}.{tier}"
                problems[name] = _MODEL_NAME.complaint(name, model)
    _raise_if_any(problems)
    return agents


def _read_accounts(accounts: Mapping[str, Mapping[str, Any]]) -> Mapping[str, Mapping[str, Any]]:
    tables, problems = _read_table("accounts", accounts, None)
    for account, table in tables.items():
        name = f"accounts.{account}"
        values, unknown = _read_table(name, table, ("paid_overage", "fallback"))
        problems |= unknown
        if _FLAG.clean(flag := values.get("paid_overage", False)) is None:
            problems[f"{name}.paid_overage"] = _FLAG.complaint(f"{name}.paid_overage", flag)
        try:
            if "fallback" in values:
                values["fallback"] = list(read_fallback(f"{name}.fallback", values["fallback"]))
        except ValueError as error:
            problems[f"{name}.fallback"] = str(error)
        tables[account] = values
    _raise_if_any(problems)
    return tables


def _merged(old: Any, changes: Any, depth: int = 2) -> Any:
    """Tables of tables, merged key by key. What is no table is left for its reader to refuse."""
    if not (depth and isinstance(changes, Mapping)):
        return changes
    new = {key: _merged(old.get(key, {}), value, depth - 1) for key, value in changes.items()}
    # A None for a key that is not there is kept too, so that a misspelt one is refused.
    removed = [key for key in old if key in new and new[key] is None]
    return {key: value for key, value in {**old, **new}.items() if key not in removed}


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
        problems = {
            section._name: f"{section._name} must be a {section.__name__}; got {value!r}. "
            "Settings.from_mapping takes plain tables."
            for section in _SECTIONS
            if not isinstance(value := getattr(self, section._name), section)
        }
        _raise_if_any(problems)

    @classmethod
    def from_mapping(cls, data: Mapping[str, Any]) -> Self:
        """Read settings as TOML or JSON gives them. One error names every bad field."""
        return cls().updated(data)

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """A copy with these keys changed, and every other as it is here.

        Under `accounts` and `models`, whose keys have no default to go back to, None removes one.
        """
        readers = {name: getattr(self, name).overridden for name in ALLOWED}
        readers["models"] = lambda table: _read_models(_merged(self.models, table))
        readers["accounts"] = lambda table: _read_accounts(_merged(self.accounts, table))
        tables, problems = _read_table("", changes, readers)
        for name, table in tables.items():
            try:
                tables[name] = readers[name](table)
            except ConfigError as error:
                problems |= error.by_key
        _raise_if_any(problems)
        return attrs.evolve(self, **tables)

    def to_mapping(self) -> dict[str, Any]:
        """The inverse of `from_mapping`, fit for TOML or JSON."""
        return attrs.asdict(self)

    @staticmethod
    def describe() -> dict[str, dict[str, _settings_schema.Description]]:
        """As JSON, by section and key: `help`, `type`, `default`, `low`, `high` and `words`."""
        return {
            name: {key: _settings_schema.describe(allowed) for key, allowed in keys.items()}
            for name, keys in ALLOWED.items()
        }

    @staticmethod
    def json_schema() -> dict[str, Any]:
        """A JSON Schema (2020-12) of what `from_mapping` takes, with a help line for each key.

        It lets two slips through: a misspelt tier, and `hours` such as "9-5" or "7-7".
        """
        help_lines = {section._name: section._help for section in _SECTIONS}
        return _settings_schema.json_schema(ALLOWED, help_lines)

    @property
    def paying_accounts(self) -> list[str]:
        """Those that go on at a price once their subscription is spent."""
        return [name for name, table in self.accounts.items() if table.get("paid_overage")]

    def model_for(self, agent: str, tier: Tier) -> str | None:
        """The model of a tier on this CLI, or None to leave the choice to its adapter."""
        return self.models.get(agent, {}).get(tier) or DEFAULT_MODELS.get(agent, {}).get(tier)
