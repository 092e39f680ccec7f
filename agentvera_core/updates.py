"""The stream of what happens: every input to the engine, and everything it decides."""

from collections.abc import Mapping
from typing import Any

import attrs

from ._data import AsData
from .decisions import Step, Wait
from .effects import Alert, Effect
from .events import Abilities, Checkout, Event, UsageRead
from .jobs import Job
from .settings import Settings
from .spend import Spend
from .status import State
from .tiers import Rating

__all__ = [
    "AlertsSent",
    "Answered",
    "AttentionChanged",
    "BudgetChanged",
    "CeilingMet",
    "Closed",
    "Collected",
    "Configured",
    "DeliveryFailed",
    "Entered",
    "ForgetAsked",
    "Forgotten",
    "HandedIn",
    "Happening",
    "LimitReported",
    "Messaged",
    "Missed",
    "Moved",
    "Notice",
    "Opened",
    "Paused",
    "PortFailed",
    "Rated",
    "Request",
    "SpendReported",
    "StateChanged",
    "StopAsked",
    "Submitted",
    "Ticked",
    "Update",
    "UsageCleared",
    "UsageReported",
]


@attrs.frozen
class Opened:
    """An engine was made, with these arguments. It comes first, and again after a restart."""

    settings: Settings
    records: Mapping[str, Any] = attrs.field(hash=False, repr=False)
    run_prefix: str = ""
    paused: bool | None = None
    host_checks: bool = False


@attrs.frozen
class Ticked:
    """`late` is how many seconds the oldest deadline had been due."""

    late: float = 0.0


@attrs.frozen
class Submitted:
    """A job was accepted, a helper spawned, or one of the host's own agents attached."""

    job: Job
    attached: Abilities | None = None
    checkout: Checkout | None = None


@attrs.frozen
class Messaged:
    text: str
    interrupt: bool = False
    by_parent: bool = False


@attrs.frozen
class StopAsked:
    pass


@attrs.frozen
class ForgetAsked:
    pass


@attrs.frozen
class BudgetChanged:
    """The host changed these limits of one job."""

    budget: Mapping[str, Any] = attrs.field(hash=False)


@attrs.frozen
class CeilingMet:
    """The agent asked for this helper, and was the first time refused for having had too many."""

    job: Job


@attrs.frozen
class Entered:
    """The user entered the conversation, or left it."""

    inside: bool


@attrs.frozen
class Answered:
    """The host settled a permission request."""

    request: str
    allow: bool


@attrs.frozen
class Collected:
    """The parent has read this helper's news."""


@attrs.frozen
class Paused:
    paused: bool


@attrs.frozen
class Configured:
    settings: Settings


@attrs.frozen
class UsageReported:
    account: str
    reading: UsageRead


@attrs.frozen
class LimitReported:
    account: str
    resets_at: float | None


@attrs.frozen
class SpendReported:
    """What was spent elsewhere in the day that ends at `until`. None is unknown."""

    spent: Spend | None
    until: float


@attrs.frozen
class UsageCleared:
    account: str


@attrs.frozen
class AlertsSent:
    through_id: int


@attrs.frozen
class Closed:
    cancel: bool


@attrs.frozen
class StateChanged:
    """`waits` is what holds the agent at this moment; the status has the reasons at any other."""

    state: State
    waits: tuple[Wait, ...] = ()


@attrs.frozen
class Rated:
    """The rater's answer for a job on Automatic model."""

    prompt: str
    rating: Rating


@attrs.frozen
class Moved:
    """The job goes on with this CLI and account of its fallback."""

    agent: str
    account: str


@attrs.frozen
class HandedIn:
    """The judge has accepted its claim to have finished."""

    text: str


@attrs.frozen
class AttentionChanged:
    """`why` is empty when the agent no longer needs a person."""

    why: str


@attrs.frozen
class Forgotten:
    """An ended agent has passed its retention."""


@attrs.frozen
class DeliveryFailed:
    channel: str
    alert: Alert
    error: str
    will_retry: bool


@attrs.frozen
class PortFailed:
    """A port or a callback raised. The orchestrator goes on."""

    doing: str
    error: str


@attrs.frozen
class Missed:
    """This reader fell behind, and `count` updates were dropped for it here."""

    count: int


Request = (
    Opened
    | Ticked
    | Submitted
    | Messaged
    | StopAsked
    | ForgetAsked
    | BudgetChanged
    | CeilingMet
    | Entered
    | Answered
    | Collected
    | Paused
    | Configured
    | UsageReported
    | LimitReported
    | SpendReported
    | UsageCleared
    | AlertsSent
    | Closed
)
Notice = (
    StateChanged
    | Rated
    | Moved
    | HandedIn
    | AttentionChanged
    | Step
    | Forgotten
    | DeliveryFailed
    | PortFailed
    | Missed
)
Happening = Request | Event | Effect | Notice


@attrs.frozen
class Update(AsData):
    """One thing that happened to an agent or to the fleet, with both of the clock's times."""

    at: float
    awake: float
    what: Happening
    agent_id: str | None = None
    parent_id: str | None = None

    def _fields(self) -> dict[str, Any]:
        return super()._fields() | {"kind": type(self.what).__name__}
