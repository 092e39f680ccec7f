"""What the oracle is shown, and what it remembers of each agent."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import attrs

from ....decisions import Step
from ....events import Abilities, Event
from ....jobs import Job, Source
from ....settings import Settings, SupervisorSettings
from ....status import State
from ....updates import Request, Update

SLACK_SECONDS = 0.01  # for rounding between the clock's two times


class Violation(AssertionError):
    """The engine broke a rule."""

    def __init__(self, rule: str, agent_id: str | None = None) -> None:
        super().__init__(rule)
        self.rule = rule
        self.agent_id = agent_id


@attrs.frozen
class Restarted:
    pass


@attrs.frozen
class Spawned:
    parent_id: str
    job: Job


Input = Request | Event | Restarted | Spawned


@attrs.define
class Exchange:
    """One call to the engine, and the effects and notices that came of it, in order."""

    at: float
    awake: float
    input: Input
    agent_id: str | None = None
    run_id: str | None = None
    outputs: list[Update] = attrs.Factory(list)
    refusal: Exception | None = None
    is_tick_due: bool = False  # afterwards, so the engine may yet have something to do


@attrs.define(eq=False)
class Run:
    """From a `Start` to its `Exited`."""

    id: str | None
    is_ready: bool = False
    turn_open: bool = False
    worked: bool = False
    interrupted: bool = False  # this turn
    stopping: bool = False
    may_stop: bool = False  # something has happened that calls for a `Stop`
    started_at: float = 0.0
    faulty_since: float | None = None
    approvals: dict[str, float] = attrs.Factory(dict)
    attention_since: float = 0.0
    surely_stuck_since: float = 0.0  # with no visit from the user
    # The least evidence that the engine must have.
    commands_begun: int = 0
    idle_at_least: float = 0.0
    streak: list[tuple[float, Event]] = attrs.Factory(list)


@attrs.define(eq=False)
class Known:
    """`state` and `attention` are the engine's claims, each checked when it was made."""

    id: str
    job: Job
    parent: "Known | None" = None
    attached: bool = False
    can: Abilities = Abilities()
    helpers: list["Known"] = attrs.Factory(list)
    state: State = State.QUEUED
    attention: str = ""
    run: Run | None = None
    last_run_id: str | None = None
    entered: int = 0
    cancelled: bool = False
    endings: set[State] = attrs.Factory(set)  # those that it has given cause for
    conversation: str | None = None
    used_tools: bool = False
    messages: list[str] = attrs.Factory(list)  # accepted, and not yet passed on
    errors_at_most: int = 0
    errors_at_least: int = 0
    failed_launches: int = 0
    holds_worktree: bool = False
    is_releasing: bool = False

    charged: bool = False
    charged_on: int | None = None  # the day, while the run that was charged lasts
    parked: bool = False
    awaits_helpers: bool = False
    backs_off_until: tuple[float, float] = (0.0, 0.0)  # wall and awake time

    opened: int = 0  # helpers
    may_have_opened: int = 0  # more, by a message to one that was stopping

    # The most evidence that the engine can have, since the last step.
    commands: deque[tuple[float, str]] = attrs.Factory(lambda: deque(maxlen=500))
    failures: int = 0
    idle_at_most: float = 0.0

    rung: int = 0
    last_step: Step | None = None
    own_resets: int = 0
    progress_at: float | None = None  # the first since the last step
    may_switch: bool = False
    escalated: bool = False
    owes_action: bool = False

    @property
    def is_job(self) -> bool:
        return self.parent is None and self.job.source is not Source.USER

    @property
    def is_users(self) -> bool:
        return self.parent is None and self.job.source is Source.USER


class Facts:
    """What every part of the oracle may read. `now` and `awake` are the current exchange's."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.now = self.awake = 0.0
        self.agents: dict[str, Known] = {}
        self.live: dict[str, Known] = {}
        self.waiting: dict[str, Known] = {}  # background jobs, in the order that they queued
        self.paused = self.closed = False

    def supervisor(self, agent: Known) -> SupervisorSettings:
        shared, own = self.settings.supervisor, agent.job.supervisor
        return _overridden(shared, tuple(own.items())) if own else shared

    def is_watched(self, agent: Known) -> bool:
        settings = self.supervisor(agent)
        top = agent.parent or agent
        return settings.enabled and (top.is_job or settings.watch == "all")


@lru_cache(maxsize=64)
def _overridden(shared: SupervisorSettings, own: tuple[tuple[str, Any], ...]) -> SupervisorSettings:
    return shared.overridden(dict(own))


def require(holds: object, rule: str, agent: Known | None = None) -> None:
    if not holds:
        raise Violation(rule, agent.id if agent else None)


Check = Callable[[Any, Any], None]


class Rules:
    """A part of the oracle. Its method `on_Start(agent, start)` is shown each `Start`, and so on
    for every input, effect and notice, before the shared facts take it in."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    def checks(self) -> dict[str, Check]:
        return {name[3:]: getattr(self, name) for name in dir(self) if name.startswith("on_")}

    def exchange_ends(self) -> None:
        """Check what had to follow from this exchange's input."""

    def at_rest(self) -> None:
        """Check that the engine has left nothing undone. No tick is due."""
