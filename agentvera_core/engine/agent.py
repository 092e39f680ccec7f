"""One agent: where it stands in the state machine, its parts, and what follows from them.

Every part has one writer. Those declared here are plain data, written by machine.py alone. Those
with a file of their own are written by their own methods.
"""

import attrs

from ..events import Checkout, Worktree
from ..jobs import Access, Job, Source
from ..policy.outages import Lane
from ..settings import Settings
from ..status import State
from .approvals import Approvals
from .claim import Claim
from .conversation import Conversation
from .earlier import EarlierJobs
from .holds import Holds
from .mailbox import Mailbox
from .meter import Meter
from .model import Model
from .watch import Watch


@attrs.define
class Run:
    """What lasts from a `Start` until its `Exited`. Each run is new, so nothing is reset."""

    has_process: bool = True  # false for a run that is only a check
    approvals: Approvals = attrs.Factory(Approvals)
    has_worked: bool = False
    was_empty: bool = False  # its CLI answered with nothing at all, so the start is refunded
    latest_output: str = ""
    latest_words: tuple[str, ...] = ()  # for a hand-over
    provider_faults: int = 0  # in a row
    provider_failing_since: float = 0.0  # awake time
    still_running: tuple[str, ...] = ()  # in the background, when its last turn ended
    waits_until: float | None = None  # for those, in awake time
    has_waited_enough: bool = False
    checks: int = 0
    is_on_overage: bool = False  # its next turn would be paid for
    is_ending_turn: bool = False  # its `TurnEnded` is the next event
    makes_way_for_check: bool = False  # which takes over its slot


@attrs.define
class Admission:
    ticket: int = 0  # orders the queue again after a restart, whatever the clock did
    is_charged: bool = False  # to the daily quota
    helpers_opened: int = 0  # over its life, resumes included
    has_met_ceiling: bool = False  # on those helpers


@attrs.define
class Folder:
    worktree: Worktree | None = None
    must_release: bool = False  # the worktree, before the agent can end
    is_releasing: bool = False  # the host has been asked to
    has_turn: bool = False  # in the checkout where it writes


@attrs.define
class Result:
    text: str = ""  # its last answer
    last_output: str = ""  # of its last run
    error: str = ""
    denials: tuple[str, ...] = ()
    cut_short: tuple[str, ...] = ()  # what it had left running when it handed in
    needs_person: str = ""  # why, until a message comes
    is_accepted: bool = False  # by the judge
    is_unread: bool = False  # a helper's, by its parent


@attrs.define
class Retries:
    errors: int = 0  # in a row: turns that failed, and crashes after some work
    failed_launches: int = 0  # in a row
    full_contexts: int = 0


@attrs.define(eq=False)
class Agent:
    id: str
    job: Job
    submitted_at: float
    parent_id: str | None = None
    is_attached: bool = False  # the host runs it, so the engine never starts or stops its process
    checkout: Checkout | None = None  # of its folder, at submit
    home: dict[str, str] | None = None  # where it was to run, once it has moved to its fallback
    helpers: tuple["Agent", ...] = ()  # written by the roster

    state: State = State.QUEUED
    since: float = 0.0  # when it entered that state
    time_limit_from: float = 0.0  # the awake time from which the state's time limit counts
    ending: State | None = None  # while stopping: how it ends, or None to queue again
    run_id: str | None = None  # with `run`; after a crash, it names what the last host left
    run: Run | None = None
    entered: int = 0  # how many readers are inside its conversation
    announced_attention: str = ""

    admission: Admission = attrs.Factory(Admission)
    claim: Claim = attrs.Factory(Claim)
    conversation: Conversation = attrs.Factory(Conversation)
    earlier: EarlierJobs = attrs.Factory(EarlierJobs)
    folder: Folder = attrs.Factory(Folder)
    holds: Holds = attrs.Factory(Holds)
    mailbox: Mailbox = attrs.Factory(Mailbox)
    meter: Meter = attrs.Factory(Meter)
    model: Model = attrs.Factory(Model)
    result: Result = attrs.Factory(Result)
    retries: Retries = attrs.Factory(Retries)
    watch: Watch = attrs.Factory(Watch)

    @property
    def label(self) -> str:
        """How alerts name it."""
        return f'{self.job.agent} agent {self.id} "{self.job.name}"'

    @property
    def lane(self) -> Lane:
        return self.job.agent, self.job.account

    @property
    def current_run(self) -> Run:
        """For the states in which it always has one."""
        assert self.run is not None, f"{self.id} is {self.state} with no run"
        return self.run

    @property
    def is_background_job(self) -> bool:
        """As opposed to a helper or one of the user's own agents, which never wait to start."""
        return self.job.source is not Source.USER and self.parent_id is None

    @property
    def is_unattended(self) -> bool:
        """No person prompts it, so the engine sees it through to an end."""
        return self.job.source is not Source.USER or self.parent_id is not None

    @property
    def is_resumable(self) -> bool:
        """Whether a new process could take it up, with nothing done twice."""
        conversation = self.conversation
        has_work = conversation.has_work or self.may_have_unseen_work
        is_kept = conversation.is_over or (conversation.abilities.resume and bool(conversation.id))
        return not self.is_attached and (is_kept or not has_work)

    @property
    def may_have_unseen_work(self) -> bool:
        """In mid-turn, on a CLI that cannot resume: a silent command may have done anything."""
        is_in_turn = self.state in (State.WORKING, State.INTERRUPTING)
        return is_in_turn and not self.conversation.abilities.resume

    @property
    def can_go_on_later(self) -> bool:
        """In its conversation, or else in a new one with a hand-over."""
        return self.is_resumable or self.conversation.abilities.message

    @property
    def has_begun(self) -> bool:
        """From then on it keeps its turn in a checkout, and no longer waits for earlier jobs.
        One test serves both, so no two jobs can ever wait for each other."""
        worktree = self.folder.worktree
        has_worktree = worktree is not None and not (worktree.planned or worktree.removed)
        return has_worktree or self.conversation.has_begun

    @property
    def is_new_in_line(self) -> bool:
        """It has never run and has no helper, so it has spent nothing, and it has no hold."""
        is_new = not (self.conversation.runs or self.holds.waits or self.helpers)
        return is_new and self.state is State.QUEUED and self.is_background_job

    @property
    def working_folder(self) -> str:
        return self.folder.worktree.path if self.folder.worktree else self.job.cwd

    @property
    def waits_for_earlier(self) -> bool:
        return self.state is State.QUEUED and not (self.earlier.are_done or self.has_begun)

    @property
    def waits_for_budget(self) -> bool:
        is_over = bool(self.meter.over_budget)
        return is_over and self.state is State.QUEUED and not self.starts_with_check

    @property
    def starts_with_check(self) -> bool:
        """Whether its next run is only a check, which spends nothing."""
        return self.claim.is_check_due and not (self.mailbox.waiting and self.is_resumable)

    @property
    def wants_worktree(self) -> bool | None:
        """None: if its folder is in a repository, which nobody has looked at."""
        job = self.job
        if self.folder.worktree or job.base or job.worktree is not None:
            return bool(self.folder.worktree or job.base or job.worktree)
        is_default = job.source is Source.PARALLEL_TEAM or self.earlier.share_a_worktree
        if not is_default or (self.conversation.has_work and self.checkout is None):
            return False
        return None if self.checkout is None else self.checkout.head is not None

    @property
    def checkout_to_write(self) -> str | None:
        """Where it takes turns with other writers. One of them may be sent to its worktree."""
        job = self.job
        if job.shared_folder or job.access is Access.READ_ONLY or not self.is_background_job:
            return None
        if self.folder.worktree:
            return self.folder.worktree.path
        return self.checkout.path if self.checkout and not self.wants_worktree else None

    @property
    def has_process(self) -> bool:
        return self.run is not None and self.run.has_process

    @property
    def can_be_prompted(self) -> bool:
        """Whether it has a process that takes another prompt."""
        return self.has_process and self.conversation.abilities.message

    @property
    def is_over_for_good(self) -> bool:
        return (self.ending is not None or self.state.ended) and not self.is_resumable

    @property
    def takes_messages(self) -> bool:
        """One that takes a single prompt takes no other once it has started."""
        has_started = self.has_process or self.claim.is_check_due
        return (
            self.conversation.abilities.message or not has_started
        ) and not self.is_over_for_good

    @property
    def attention(self) -> str:
        """Why it needs a person, if it does."""
        if self.run and self.run.approvals.needs_person:
            return self.watch.attention or "it waits for an approval"
        if self.meter.over_budget and self.waits_for_budget:
            return self.meter.over_budget
        if self.earlier.ids and self.waits_for_earlier:
            return self.earlier.problem or self.result.needs_person
        return self.result.needs_person or self.watch.attention

    @property
    def is_in_calm_turn(self) -> bool:
        """It is known to be at work, and there is nothing that another sign of that would end."""
        run, watch = self.run, self.watch
        if run is None or self.state is not State.WORKING or not run.has_worked:
            return False
        return not (
            run.provider_faults or self.mailbox.unconfirmed or watch.attention or watch.owes_action
        )

    @property
    def waits_on_others(self) -> bool:
        """In mid-turn: on an approval, its provider, the user inside, or a helper."""
        if self.entered or (self.run and (self.run.approvals.open or self.run.provider_faults)):
            return True
        return self.has_helper_at_work if self.helpers else False

    @property
    def has_news(self) -> bool:
        """Whether this helper has something to tell its parent."""
        # What a stopping helper changed is known only once its worktree is released.
        is_unfinished = self.folder.must_release and self.state is State.STOPPING
        return self.result.is_unread and not is_unfinished

    @property
    def is_worth_waiting_for(self) -> bool:
        """Whether this helper's parent can expect news of it."""
        if self.state.ended:
            return False
        if self.result.is_accepted:
            return self.result.is_unread and not self.has_news
        return (
            not (self.watch.attention or self.result.needs_person) or self.state is State.STOPPING
        )

    @property
    def has_helper_at_work(self) -> bool:
        return any(helper.is_worth_waiting_for for helper in self.helpers)

    @property
    def has_helper_news(self) -> bool:
        return any(helper.has_news for helper in self.helpers)

    def wanted_model(self, settings: Settings) -> str | None:
        # The user's own agent keeps its CLI's model unless its job says otherwise.
        return self.job.model or (settings.scheduler.model if self.is_unattended else None)
