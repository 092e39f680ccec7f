"""Hypothesis strategies for the library's vocabulary. Only this module needs Hypothesis."""

import importlib.util
from typing import Any

if importlib.util.find_spec("hypothesis") is None:
    raise ImportError(f"{__name__} needs Hypothesis: pip install hypothesis")

import attrs
from hypothesis import strategies as st

from .. import events as ev
from .._validation import Allowed
from ..jobs import Access, Job, Source
from ..settings import ALLOWED, Settings
from ..tiers import AUTOMATIC, Tier

__all__ = ["abilities", "checkouts", "events", "jobs", "readings", "settings", "tool_calls"]

_MODELS = (AUTOMATIC, *map(str, Tier), "some-model")
_NAMES = {
    "model": _MODELS,
    "timezone": ("UTC", "Europe/Paris", "America/Santiago", "Asia/Tehran"),
    "hours": ("always", "22:00-07:00", "09:00-24:00"),
}
_BUDGETS: tuple[dict[str, Any], ...] = ({}, {"usd": 1}, {"tokens": 1000, "minutes": 10})
# Few values, so that repeats and collisions are common.
_COMMANDS = st.sampled_from(["pytest -x", "make", "ls"])
_ANSWERS = st.sampled_from(["", "ok", "Which?", "BLOCKED: no key"])
_TEXTS = st.sampled_from(["", "ok", "1 failed"])
_REQUESTS = st.sampled_from(["request-1", "request-2"])
_UNKNOWN_OR_BOOL = st.none() | st.booleans()


def _values(name: str, allowed: Allowed) -> st.SearchStrategy[Any]:
    kinds: dict[type | None, st.SearchStrategy[Any]] = {
        bool: st.booleans(),
        int: st.integers(int(allowed.low), int(allowed.high)),
        float: st.floats(allowed.low, allowed.high),
    }
    words = _NAMES.get(name, allowed.words)
    return kinds.get(allowed.kind, st.nothing()) | st.one_of([st.just(word) for word in words])


def settings() -> st.SearchStrategy[Settings]:
    """Valid settings over every range. They shrink towards the defaults."""
    sections = {
        section: st.fixed_dictionaries(
            {}, optional={name: _values(name, allowed) for name, allowed in table.items()}
        )
        for section, table in ALLOWED.items()
    }
    return st.fixed_dictionaries(sections).map(Settings.from_mapping)


def jobs(
    sources: tuple[Source, ...] = tuple(Source),
    agents: tuple[str, ...] = ("claude", "codex"),
    accounts: tuple[str, ...] = ("work", "home"),
) -> st.SearchStrategy[Job]:
    return st.builds(
        Job,
        st.sampled_from(["Add a flag", "Fix a typo in the README", "Find the race condition"]),
        source=st.sampled_from(sources),
        agent=st.sampled_from(agents),
        account=st.sampled_from(accounts),
        model=st.sampled_from([None, *_MODELS]),
        access=st.just(Access.WORKSPACE) | st.sampled_from(Access),
        worktree=_UNKNOWN_OR_BOOL,
        shared_folder=st.booleans(),
        key=st.sampled_from([None, "nightly"]),
    ).flatmap(_as_background_job)


def _as_background_job(job: Job) -> st.SearchStrategy[Job]:
    """With the fields that the user's own agent cannot have."""
    if job.source is Source.USER:
        return st.just(job)
    return st.builds(
        attrs.evolve,
        st.just(job),
        check=st.sampled_from([None, "make test"]),
        budget=st.just({}) | st.sampled_from(_BUDGETS),
        fallback=st.none() | st.sampled_from([[], [{"account": "home"}, {"agent": "codex"}]]),
    )


def checkouts() -> st.SearchStrategy[ev.Checkout | None]:
    return st.sampled_from([None, ev.Checkout("/repo", "main"), ev.Checkout("/not-in-git")])


def abilities() -> st.SearchStrategy[ev.Abilities]:
    """They shrink towards a fully able CLI."""
    lacking = st.sets(st.sampled_from(list(attrs.fields_dict(ev.Abilities))))
    return lacking.map(lambda names: ev.Abilities(**dict.fromkeys(names, False)))


def _resets(now: float) -> st.SearchStrategy[float | None]:
    return st.none() | st.integers(-3600, 7 * 86400).map(lambda seconds: now + seconds)


def readings(now: float) -> st.SearchStrategy[ev.UsageRead]:
    """Valid usage readings, often at a threshold, with reset times around `now`."""
    percents = st.sampled_from([0.0, 85.0, 85.01, 100.0]) | st.floats(0, 100)
    windows = st.sampled_from([ev.FIVE_HOURS, ev.ONE_WEEK])
    return st.builds(ev.UsageRead, percents, _resets(now), windows)


def tool_calls() -> st.SearchStrategy[ev.ToolCall]:
    kinds = st.sampled_from(ev.ToolKind)
    return st.builds(
        ev.ToolCall, kinds, st.just("tool"), _COMMANDS, _TEXTS, _UNKNOWN_OR_BOOL, _UNKNOWN_OR_BOOL
    )


def events(now: float, check_ids: tuple[str, ...] = ("unknown",)) -> st.SearchStrategy[ev.Event]:
    """Any one event, whether or not it makes sense at this point of a run.

    A `Checked` answers one of `check_ids`.
    """
    worktree = ev.Worktree("/worktree", "/worktree", "oto/job", "base", "/repo/.git")
    return st.one_of(
        st.builds(ev.TurnEnded, st.sampled_from(ev.Outcome), _TEXTS, _TEXTS, _resets(now)),
        st.builds(ev.TurnEnded, text=_ANSWERS, still_running=st.sampled_from([(), ("make",)])),
        st.builds(ev.Checked, st.sampled_from(check_ids), st.booleans(), _TEXTS, st.booleans()),
        _resets(now).map(lambda at: ev.TurnEnded("limit", resets_at=at, limited_model="opus")),
        st.builds(
            ev.Spent,
            st.sampled_from([None, 600]),
            st.sampled_from([None, 0.5]),
            ends_turn=st.booleans(),
        ),
        st.builds(ev.Overage, _resets(now)),
        st.builds(ev.BackgroundEnded, _TEXTS),
        st.just(ev.Denied("Bash", "git push")),
        st.builds(ev.Exited, st.sampled_from([0, 1]), launched=st.booleans(), fatal=st.booleans()),
        st.just(ev.Exited(1, "merge conflict", launched=False, needs_person=True)),
        st.builds(ev.Started, st.sampled_from([None, "conversation"]), abilities()),
        st.builds(ev.TurnStarted, st.sampled_from([None, "sonnet", "opus"])),
        st.builds(ev.ToolStarted, input=_COMMANDS),
        tool_calls(),
        st.builds(ev.Said, _TEXTS),
        st.builds(ev.FilesChanged, st.sampled_from([None, "one", "another"])),
        st.builds(ev.PermissionAsked, _REQUESTS),
        st.builds(ev.PermissionWithdrawn, _REQUESTS),
        readings(now),
        st.just(ev.Delayed("The disk is full.")),
        st.just(ev.SettingUp(900)),
        st.just(ev.WaitedForNothing()),
        st.just(ev.Retrying("overloaded")),
        st.just(ev.SwitchFailed("no such model")),
        st.just(ev.WorktreeReady(worktree)),
        st.just(ev.WorktreeReleased(worktree)),
    )
