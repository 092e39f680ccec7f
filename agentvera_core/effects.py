"""What the engine asks its host to do, in order, after saving the changed records."""

import attrs

from .events import Checkout, Worktree
from .jobs import Job, Source
from .tiers import Tier

__all__ = [
    "Alert",
    "Answer",
    "Check",
    "Effect",
    "Interrupt",
    "Notify",
    "Probe",
    "Prune",
    "ReadUsage",
    "Release",
    "Send",
    "Start",
    "Stop",
    "SwitchModel",
]

MAX_UNSENT_ALERTS = 200  # past it, the oldest are dropped


@attrs.frozen(kw_only=True)
class Start:
    """Launch the agent in `folder`, report `Started`, save, then send `prompt`.

    `model` wins over `tier`; with neither, the CLI's default runs. Put `run_id` where a later
    host can find the process by it, such as its environment.
    """

    agent_id: str
    run_id: str
    job: Job
    prompt: str
    folder: str
    tier: Tier | None = None
    model: str | None = None
    resume: str | None = None  # the conversation to continue
    wants_worktree: bool | None = False  # None: only if the folder is in a repository
    worktree: Worktree | None = None  # the one that an earlier run had
    base: str | None = None  # where a new worktree starts; with None, at the folder's commit
    builds_on: tuple[Worktree, ...] = ()  # those of the jobs in `Job.after`, to merge into it
    parent_id: str | None = None
    trusted_checkout: Checkout | None = None  # if set, a new worktree may come from no other
    helper_tools: bool = False
    supervised: bool = True  # if so, switch off the CLI's own sub-agents
    takes_over: bool = False  # from a conversation that could not go on, as `prompt` explains

    @property
    def unattended(self) -> bool:
        """Whether no person reads its answers as they come. If so, tell the agent that, and to
        begin its answer with ``BLOCKED:`` if it cannot go on."""
        return self.job.source is not Source.USER or self.parent_id is not None


@attrs.frozen
class Send:
    """Begin a turn. It comes only when none is open."""

    agent_id: str
    text: str


@attrs.frozen
class Interrupt:
    """End the open turn and the command it is running, then report `TurnEnded`."""

    agent_id: str


@attrs.frozen
class SwitchModel:
    """Use another model from the next turn on, or report `SwitchFailed`."""

    agent_id: str
    tier: Tier
    model: str | None


@attrs.frozen
class Answer:
    agent_id: str
    request: str
    allow: bool


@attrs.frozen
class Probe:
    """A rule is close to firing, unless files have changed: look, and report `FilesChanged`.

    It comes only for an agent whose fingerprint has been reported before.
    """

    agent_id: str


@attrs.frozen(kw_only=True)
class Check:
    """Commit in the worktree, run `job.check` and the host's own check, and report `Checked`.

    It is part of the run: end it before you report that run's `Exited`. A run that has no `Start`
    is only this check; it too gets a `Stop`, and lasts until its `Exited`.
    """

    agent_id: str
    run_id: str
    check_id: str
    job: Job
    folder: str
    worktree: Worktree | None
    seconds: float  # a check that takes longer has failed


@attrs.frozen
class Stop:
    """End this run, which may be an earlier host's, and report `Exited`. Repeats until then."""

    agent_id: str
    run_id: str


@attrs.frozen
class Release:
    """Remove the worktree if it holds no work, and report `WorktreeReleased`.

    With `commit`, the agent handed in: first commit on its branch what it left uncommitted.
    """

    agent_id: str
    worktree: Worktree
    commit: bool = False


@attrs.frozen
class Prune:
    """The agent is forgotten: remove its worktree if that is clean, and keep its branch."""

    agent_id: str
    worktree: Worktree


@attrs.frozen
class ReadUsage:
    """Jobs wait on this account: report a fresh reading if one can be had."""

    agent: str
    account: str


@attrs.frozen
class Alert:
    """Plain text for a person, with secrets masked. `id` counts up."""

    title: str
    body: str
    agent_id: str | None = None
    id: int = 0
    request: str | None = None  # the open approval that it asks about
    shows_whole_action: bool = False  # of that request; only then should it offer "allow"


@attrs.frozen
class Notify:
    """Deliver the alert, then call `Engine.alerts_sent`, or it comes again after a restart."""

    agent_id: str | None
    alert: Alert


Effect = (
    Start
    | Send
    | Interrupt
    | SwitchModel
    | Answer
    | Probe
    | Check
    | Stop
    | Release
    | Prune
    | ReadUsage
    | Notify
)
