"""Everything the engine knows about one agent."""

from typing import Any, NamedTuple

import attrs

from ..decisions import Reason, Wait
from ..detectors import StuckDetector
from ..escalation.ladder import EscalationLadder, LadderState
from ..events import Abilities, PermissionAsked, Worktree
from ..jobs import Job, Source
from ..policy.outages import Lane
from ..status import State
from ..tiers import Rating, Tier

_USER = Source.USER


def _unsaved(default: Any) -> Any:
    return attrs.field(default=default, init=False)


class OldModel(NamedTuple):
    tier: Tier | None
    model: str | None
    reported: str | None


@attrs.define(eq=False)
class Agent:
    """The fields that `__init__` takes are its saved record; the others die with the host."""

    id: str
    job: Job
    submitted_at: float
    since: float
    state: State = State.QUEUED
    parent_id: str | None = None
    attached: bool = False
    ticket: int = 0  # orders the queue again after a restart, whatever the clock did

    rating: Rating | None = None
    tier: Tier | None = None
    model: str | None = None
    escalated: bool = False  # moved to the hard model, where it stays

    run_id: str | None = None  # set from a Start until its Exited
    runs: int = 0
    charged: bool = False  # to the daily quota
    abilities: Abilities = Abilities()
    conversation: str | None = None
    began: bool = False  # has worked, so it must never be rerun from the top
    worktree: Worktree | None = None
    holds_worktree: bool = False  # until it is released
    ending: State | None = None  # while stopping: how it ends, or None to queue again

    inbox: tuple[str, ...] = ()
    sent: tuple[str, ...] = ()  # with no sign yet that it arrived
    text: str = ""
    last_output: str = ""
    error: str = ""
    handed_in: bool = False
    errors: int = 0  # turns or crashes in a row
    failed_launches: int = 0  # in a row
    hold: Wait | None = None  # a back-off, its helpers, or the limit that stopped a helper

    climb: LadderState | None = None
    owes_action: bool = False  # no tool call since the last step
    attention: str = ""
    parked: bool = False  # until the user messages it
    denials: tuple[str, ...] = ()

    spawned: int = 0  # helpers over its life, resumes included
    told_of_ceiling: bool = False
    unread: bool = False  # a helper with news for its parent

    helpers: tuple["Agent", ...] = _unsaved(())
    releasing: bool = _unsaved(False)  # its worktree
    entered: int = _unsaved(0)
    answered: bool = _unsaved(False)  # its last turn ended well
    worked: bool = _unsaved(False)  # in this run
    latest_output: str = _unsaved("")
    faults: int = _unsaved(0)  # of its provider, in a row
    approvals: tuple[tuple[PermissionAsked, float], ...] = _unsaved(())  # and when each was asked
    attention_since: float = _unsaved(0.0)  # awake time
    asked_a_person: bool = _unsaved(False)
    detector: StuckDetector | None = _unsaved(None)
    ladder: EscalationLadder | None = _unsaved(None)
    progress_seen: int = _unsaved(0)
    fingerprinted: bool = _unsaved(False)
    probing: bool = _unsaved(False)
    turn_model: str | None = _unsaved(None)  # as the CLI reported it
    switch_due: bool = _unsaved(False)
    switched_from: OldModel | None = _unsaved(None)  # for a turn: some CLIs fail only on first use

    @property
    def lane(self) -> Lane:
        return self.job.agent, self.job.account

    @property
    def folder(self) -> str:
        return self.worktree.folder if self.worktree else self.job.cwd

    @property
    def queues(self) -> bool:
        """A background job, as opposed to a helper or one of the user's own agents."""
        return self.job.source is not _USER and self.parent_id is None

    @property
    def unattended(self) -> bool:
        """No person prompts it, so the engine sees it through to an end."""
        return self.job.source is not _USER or self.parent_id is not None

    @property
    def resumable(self) -> bool:
        can_go_on = self.abilities.resume and self.conversation is not None
        return not self.attached and (can_go_on or not self.began)

    @property
    def needs(self) -> str:
        """Why it needs a person, if it does."""
        return self.attention or ("it waits for an approval" if self.asked_a_person else "")

    @property
    def is_expected_to_work(self) -> bool:
        if self.state is not State.WORKING or self.approvals or self.entered or self.faults:
            return False
        return not any(helper.is_working for helper in self.helpers)

    @property
    def awaits_helpers(self) -> bool:
        """Its process ended with its turn, and it resumes when a helper has news."""
        return self.hold is not None and self.hold.reason is Reason.HELPERS

    @property
    def has_news(self) -> bool:
        # What a stopping helper changed is known only once its worktree is released.
        return self.unread and not (self.holds_worktree and self.state is State.STOPPING)

    @property
    def is_working(self) -> bool:
        """Whether a parent has reason to wait for this helper."""
        if self.state.ended:
            return False
        if self.handed_in:
            return self.unread and not self.has_news
        return not self.attention or self.state is State.STOPPING
