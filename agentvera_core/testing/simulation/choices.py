"""The jobs, CLIs and settings that a simulation draws from."""

from random import Random
from typing import Any

from ...events import FIVE_HOURS, ONE_WEEK, Abilities, Checkout, Spent, UsageRead
from ...jobs import Access, Job, Source
from ...settings import Settings

CLIS = {
    "claude": Abilities(),
    "codex": Abilities(),
    "no-switch": Abilities(switch_model=False),
    "no-interrupt": Abilities(interrupt=False),
    "no-resume": Abilities(resume=False),
    "remote": Abilities(local=False),
    "command": Abilities(
        message=False, interrupt=False, switch_model=False, resume=False, tool_calls=False
    ),
}
CHECKOUTS = {  # by a job's folder
    "/repo": Checkout("/repo", "main"),
    "/repo/docs": Checkout("/repo", "main"),
    "/other": Checkout("/other", "dev"),
    "/not-in-git": Checkout("/not-in-git"),
}
ACCOUNTS = ("work", "home")
# Between them: clock changes at midnight, of half an hour, and none.
ZONES = ("UTC", "Europe/Paris", "America/Santiago", "America/Havana", "Australia/Lord_Howe")
# A day or so before one of those zones changes its clocks, in 2026.
DAYS_BEFORE_CLOCK_CHANGES = (
    1774656000,
    1792800000,
    1775260800,
    1788566400,
    1772841600,
    1793404800,
    1790985600,
)

_NO_LIMIT = ("unlimited",) * 3
_SETTINGS: dict[str, dict[str, tuple[Any, ...]]] = {
    "scheduler": {
        "max_running": (1, 2, 3, 6, 12),
        "daily_limit": (5, 40, 100, 500),
        "usage_threshold_percent": (50, 85, 95, "unlimited"),
        "weekly_threshold_percent": (90, "unlimited"),
        "model": ("automatic", "automatic", "normal", "my-model"),
        "timezone": ZONES,
        "keep_days": (1, 7),
        "fallback_minutes": (1, 30),
    },
    "supervisor": {
        "enabled": (True, True, True, False),
        "watch": ("background", "all"),
        "repeat_count": (2, 5, 8),
        "repeat_minutes": (2, 15),
        "repeat_literal": (False, True),
        "error_turns": (2, 3),
        "idle_rule": (True, True, False),
        "idle_minutes": (3, 20),
        "nowhere_rule": (True, False),
        "quiet_minutes": (1, 20),
        "attention_minutes": (2, 30, "never"),
    },
    "helpers": {
        "enabled": (True, True, True, False),
        "per_agent": (1, 3, 8),
        "total": (1, 2, 6, 20),
        "lifetime": (2, 30),
        "stop_on_hand_in": (True, False),
    },
    "hand_in": {
        "background_minutes": (1, 10),
        "check_minutes": (2, 30),
        "check_attempts": (1, 2, 4, 4),
    },
    "budget": {
        "job_usd": (1, *_NO_LIMIT),
        "job_tokens": (5000, *_NO_LIMIT),
        "job_minutes": (10, *_NO_LIMIT),
        "daily_usd": (3, *_NO_LIMIT),
        "daily_tokens": (15_000, *_NO_LIMIT),
        # The last two begin or end in an hour that some zone skips or repeats.
        "hours": (*["always"] * 3, "22:00-07:00", "00:00-23:30", "02:30-02:15"),
    },
}
_FALLBACKS: tuple[list[dict[str, str]], ...] = (
    [],
    [{"account": "home"}],
    [{"account": "work"}, {"agent": "codex"}],
    [{"agent": "no-resume", "account": "home"}, {"agent": "claude", "model": "pinned-model"}],
)
_BUDGETS: tuple[dict[str, Any], ...] = (
    {"usd": 0.5},
    {"usd": 4, "tokens": 3000},
    {"minutes": 3},
    {"minutes": 60, "usd": "unlimited"},
)
NO_BUDGET = {"usd": "unlimited", "tokens": "unlimited", "minutes": "unlimited"}
_TASKS = ("Fix a typo in the README", "Add a flag", "Redesign the storage engine for concurrency")


def other_settings(random: Random, settings: Settings) -> Settings:
    """These settings with a few values changed."""
    mapping = settings.to_mapping()
    for section, values in _SETTINGS.items():
        for key in random.sample(list(values), 2):
            mapping[section][key] = random.choice(values[key])
    account = {"paid_overage": random.random() < 0.3, "fallback": random.choice(_FALLBACKS)}
    mapping["accounts"][random.choice(ACCOUNTS)] = random.choice([{}, account])
    return Settings.from_mapping(mapping)


def any_job(random: Random, source: Source, check_chance: float = 0.0) -> Job:
    worktree = random.choice([None, None, None, True, True, False])
    return Job(
        random.choice(_TASKS),
        source=source,
        agent=random.choice(["claude", "claude", "codex", *CLIS]),
        account=random.choice(ACCOUNTS),
        model=random.choice([None] * 6 + ["automatic", "hard", "pinned-model"]),
        access=random.choice([Access.WORKSPACE] * 6 + list(Access)),
        cwd=random.choice(["/repo", "/repo", *CHECKOUTS]),
        worktree=worktree,
        base=random.choice([None] * 7 + [None if worktree is False else "release"]),
        shared_folder=random.random() < 0.1,
        setup=random.choice([None] * 5 + ["uv sync"]),
        check="make test" if random.random() < check_chance else None,
        key=random.choice([None] * 6 + ["nightly", "merge-41"]),
        supervisor=random.choice([{}] * 12 + [{"repeat_count": 3}, {"enabled": False}]),
    )


def any_budget(random: Random) -> dict[str, Any]:
    return random.choice([*_BUDGETS, NO_BUDGET])


def any_fallback(random: Random) -> list[dict[str, str]]:
    return random.choice(_FALLBACKS)


def any_spend(random: Random, *, ends_turn: bool) -> Spent:
    """Dollars come in eighths, so that their sums are exact in any order."""
    tokens, usd = random.choice([None, 0, 500, 2000]), random.choice([None, 0, 0.125, 0.5])
    return Spent(tokens, usd, random.random() < 0.1, ends_turn)


def any_reading(random: Random, now: float) -> UsageRead:
    percent = random.choice([0, 10, 30, 50, 60, 85, 85.01, 96, 100])
    minutes = ONE_WEEK if random.random() < 0.2 else FIVE_HOURS
    return UsageRead(percent, any_reset(random, now), minutes)


def any_reset(random: Random, now: float) -> float | None:
    return random.choice([None, now - 60, now + 20, now + 300, now + 900, now + 3 * 3600])
