"""Snapshots of agents and of the whole fleet."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Any

import attrs

from ._data import AsData
from .decisions import Step, Wait
from .events import PermissionAsked, UsageRead, Worktree
from .jobs import Job
from .spend import Spend
from .tiers import Rating, Tier

__all__ = ["AgentStatus", "FleetStatus", "State"]


class State(StrEnum):
    QUEUED = "queued"  # or parked: its waits say why
    STARTING = "starting"
    WORKING = "working"
    INTERRUPTING = "interrupting"
    IDLE = "idle"
    CHECKING = "checking"  # its hand-in is being checked
    STOPPING = "stopping"
    DONE = "done"
    FAILED = "failed"
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"  # cut off after it began, and not resumed

    @property
    def ended(self) -> bool:
        return self in _ENDED


_ENDED = frozenset({State.DONE, State.FAILED, State.STOPPED, State.INTERRUPTED})


def verdict_of(state: State, checked: bool | None) -> str:
    if state is State.DONE:
        return "done, checked" if checked else "done, unchecked"
    return f"{state}, check failing" if checked is False else str(state)


@attrs.frozen(kw_only=True)
class AgentStatus(AsData):
    """One agent now. Once it has ended, this is its result."""

    id: str
    job: Job
    state: State
    submitted_at: float
    since: float  # when it entered this state
    parent_id: str | None = None
    text: str = ""  # its final answer
    last_output: str = ""  # a short excerpt of what it last said or saw
    error: str = ""
    begun: bool = False  # a CLI has, or may have, worked on it
    handed_in: bool = False  # the judge has accepted its last turn
    checked: bool | None = None  # whether its checks pass; None if none has run on its work
    tier: Tier | None = None  # these three are known from its first start
    model: str | None = None
    rating: Rating | None = None
    model_note: str = ""  # why it is not on the tier that it would be on
    spent: Spend = Spend()  # with its helpers
    conversation: str | None = None
    waits: tuple[Wait, ...] = ()
    jobs_ahead: int | None = None
    attention: str = ""  # why it needs a person
    limits_reached: tuple[str, ...] = ()  # the keys of its budget that hold it, such as "usd"
    takes_messages: bool = True  # false if its CLI takes none, or it has ended for good
    approvals: tuple[PermissionAsked, ...] = ()
    denials: tuple[str, ...] = ()
    cut_short: tuple[str, ...] = ()  # commands that still ran when it handed in, and were stopped
    steps: tuple[Step, ...] = ()
    entered: bool = False
    working: bool = False  # a helper that its parent has reason to wait for
    news: bool = False  # a helper that handed in, ended or got stuck since its parent last looked
    worktree: Worktree | None = None
    helpers: tuple["AgentStatus", ...] = ()

    @property
    def verdict(self) -> str:
        """Its state for people, which tells "done, checked" from "done, unchecked"."""
        return verdict_of(self.state, self.checked)

    @property
    def badge(self) -> str | None:
        return "oto" if self.parent_id else None

    def _fields(self) -> dict[str, Any]:
        return super()._fields() | {"verdict": self.verdict, "badge": self.badge}


@attrs.frozen(kw_only=True)
class FleetStatus(AsData):
    at: float
    paused: bool
    running: int
    max_running: int
    started_today: int
    daily_limit: int
    spent_today: Spend = Spend()  # by background jobs and their helpers
    usage: Mapping[str, tuple[UsageRead, ...]]
    limited_until: Mapping[str, float] = attrs.Factory(dict)  # the accounts at a hard limit
    agents: tuple[AgentStatus, ...]  # in the order of submission, each with its helpers
    # How many there are in each state, without helpers, even if `agents` has only some.
    counts: Mapping[State, int] = attrs.Factory(dict)

    def walk(self) -> Iterator[AgentStatus]:
        """Every agent, each followed by its helpers."""
        for agent in self.agents:
            yield agent
            yield from agent.helpers
