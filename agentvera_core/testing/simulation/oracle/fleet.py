"""What a host knows of its agents. It only takes notes, and judges nothing."""

from collections import defaultdict
from enum import Enum, auto

import attrs

from .... import effects, events, updates
from ....decisions import Rule, Step
from ....events import Abilities, Outcome
from ....jobs import Access, Job, Source
from ....settings import Settings, SupervisorSettings
from ....spend import Spend
from ....status import AgentStatus, State
from ..calls import Call, Restarted
from .history import Entry, History, Tag
from .limits import Amounts, DayCount, DaySpend, Usage, add

_NOTHING_ELSEWHERE = updates.SpendReported(Spend(), 0)
SLACK_SECONDS = 0.01  # for rounding between the clock's two times
NEW_TURN = (effects.Start, effects.Send, events.TurnStarted)
_LEAST_WAIT_SECONDS = 60 - SLACK_SECONDS
_ACTIVE = (State.WORKING, State.INTERRUPTING, State.CHECKING)
_NO_ERRORS = (Outcome.OK, Outcome.FATAL, Outcome.PROVIDER_FAULT, Outcome.LIMIT)


class Phase(Enum):
    NO_PROCESS = auto()
    LAUNCHING = auto()
    IN_TURN = auto()
    BETWEEN_TURNS = auto()
    CHECKING = auto()
    STOPPING = auto()


_PHASE_AFTER: dict[object, Phase] = {
    effects.Start: Phase.LAUNCHING,
    effects.Send: Phase.IN_TURN,
    events.TurnStarted: Phase.IN_TURN,
    events.TurnEnded: Phase.BETWEEN_TURNS,
    effects.Check: Phase.CHECKING,
    events.Checked: Phase.BETWEEN_TURNS,
    effects.Stop: Phase.STOPPING,
    events.Exited: Phase.NO_PROCESS,
}


class Agent(History):
    def __init__(self, agent_id: str, job: Job, parent: "Agent | None") -> None:
        super().__init__()
        self.id, self.parent = agent_id, parent
        self.job = self.first_job = job  # they differ once it has moved
        self.is_users = not parent and job.source is Source.USER
        self.is_job = not parent and not self.is_users
        self.is_attached = False
        self.helpers: list[Agent] = []
        self.earlier: list[Agent] = []  # those that `Job.after` named at submit
        self.status = AgentStatus(id=agent_id, job=job, state=State.QUEUED, submitted_at=0, since=0)
        self.phase = Phase.NO_PROCESS
        self.can = Abilities()
        self.approvals: dict[str, float] = {}  # open requests, and when each was made
        self.busy_seconds = 0.0
        self.active_seconds = 0.0  # with its helpers, as is `reported`
        self.reported: Amounts = (None, None)
        self.budget = dict(job.budget)
        self.is_charged = False  # to the day's limit
        self.receipt: int | None = None  # for that charge, while it can be refunded

    @property
    def is_live(self) -> bool:
        return self.phase is not Phase.NO_PROCESS

    @property
    def run_id(self) -> str | None:
        return getattr(self.last(Tag.RUN).what, "run_id", None) if self.is_live else None

    @property
    def has_ended(self) -> bool:
        return self.status.state.ended

    @property
    def is_stuck(self) -> bool:
        """An open request also calls for attention, and only the wording tells the two apart."""
        return bool(self.status.attention) and not self.status.approvals

    @property
    def is_interrupted(self) -> bool:
        return bool(self.find(effects.Interrupt, since=(events.TurnEnded, effects.Start)))

    @property
    def is_near_a_check(self) -> bool:
        """From a hand-in that is due one, until it works again or has ended."""
        has_check = self.job.check or self.last(effects.Check).what
        return bool(has_check and self.find(Tag.GOOD_END, since=(*NEW_TURN, Tag.ENDED)))

    @property
    def faults(self) -> list[Entry]:
        return self.find(Tag.FAULT, since=(Tag.WORK, effects.Start))

    @property
    def is_expected_to_work(self) -> bool:
        is_in_turn = self.phase is Phase.IN_TURN
        return is_in_turn and not (self.approvals or self.status.entered or self.faults)

    def tags_of(self, what: object, fleet: "Fleet") -> list[object]:
        also: dict[object, object] = {}  # each tag, and whether it applies
        match what:
            case events.ToolCall(kind=kind, changed_files=changed):
                explores = kind is not events.ToolKind.SHELL or self.job.access is Access.READ_ONLY
                also = {Tag.WORK: True, Tag.PROGRESS: changed or explores}
                also[Tag.EDIT] = changed or (kind is events.ToolKind.EDIT and changed is None)
            case events.ToolStarted() | events.Said():
                also = {Tag.WORK: True}
            case events.FilesChanged():
                also = {Tag.PROGRESS: True, Tag.EDIT: True}
            case events.TurnStarted() if self.phase is Phase.CHECKING:
                return [Tag.INTRUSION]
            case events.Denied() | effects.Answer(allow=False):
                also = {Tag.DENIAL: True}
            case events.Checked(passed=False):
                also = {Tag.FAILED_CHECK: True}
            case effects.Start() | effects.Check() if not self.is_live:
                is_from_queue = self.is_job and self.find(State.QUEUED, since=(events.Exited,))
                also = {Tag.RUN: True, Tag.ADMITTED: is_from_queue}
                also[Tag.HAND_OVER] = isinstance(what, effects.Start) and what.takes_over
            case effects.Send():
                left = self.find(Tag.LEFT_RUNNING, since=(Tag.LEFT_NOTHING, effects.Start))
                also = {Tag.WARNED: left and fleet.awake - left[0].awake >= _LEAST_WAIT_SECONDS}
            case events.Overage():
                is_in_turn = self.phase in (Phase.LAUNCHING, Phase.IN_TURN)
                also = {Tag.AT_LIMIT: is_in_turn and not fleet.usage(self.job.account).is_paid}
            case events.Retrying():
                also = {Tag.FAULT: self.status.state in (State.STARTING, State.WORKING)}
            case events.TurnEnded(outcome):
                is_good = outcome is Outcome.OK and self.status.state is not State.INTERRUPTING
                also = {
                    outcome: True,
                    **dict.fromkeys((Tag.GOOD_TURN, Tag.GOOD_END, Tag.WORK), is_good),
                }
                also[Tag.AT_LIMIT] = outcome is Outcome.LIMIT
                also[Tag.FAULT] = outcome is Outcome.PROVIDER_FAULT
                also[Tag.ERROR] = outcome not in _NO_ERRORS
                also[Tag.LEFT_RUNNING if what.still_running else Tag.LEFT_NOTHING] = True
                is_asked = self.status.state is State.INTERRUPTING
                is_void = outcome is Outcome.EMPTY and self.is_job and not is_asked
                also[Tag.FAILED_LAUNCH] = is_void and not self.find(Tag.WORK, since=(Tag.RUN,))
            case events.Exited(blameless=True) if self.is_job:
                also = {Tag.BLAMELESS: True}
            case events.Exited() if self.phase not in (Phase.STOPPING, Phase.CHECKING):
                has_worked = self.find(Tag.WORK, since=(effects.Start,))
                also = {Tag.ERROR: has_worked, Tag.FAILED_LAUNCH: not has_worked}
                is_early = self.is_job and self.phase is Phase.LAUNCHING
                also[Tag.DIED_AT_LAUNCH] = (
                    is_early and what.code and not (what.fatal or what.needs_person)
                )
                also[Tag.GOOD_END] = (
                    what == events.Exited() and self.phase is not Phase.BETWEEN_TURNS
                )
            case effects.Stop():
                also = {Tag.FAILED_LAUNCH: self.phase is Phase.LAUNCHING, Tag.FAULT: self.faults}
            case updates.Messaged():
                is_over = self.has_ended or self.status.state is State.STOPPING
                also = {Tag.USER_MESSAGE: not what.by_parent, Tag.REVIVED: is_over}
            case updates.StateChanged(state):
                also = {Tag.ENDED if state.ended else state: True}
            case Step() if what.finding.rule is Rule.CHECK:
                return [Rule.CHECK]  # it is no rung of the ladder
            case Step(action, finding, _, obstacle):
                last = self.last(Step).what
                is_new = not (obstacle and attrs.evolve(what, obstacle="") == last)  # or it failed
                follows_on = last and last.obstacle and last.finding == finding
                also = {action: is_new, Tag.FINDING: is_new and not follows_on}
        return [type(what), *(tag for tag, applies in also.items() if applies)]


class Fleet:
    call: Call  # the one being judged

    def __init__(self, settings: Settings, host_checks: bool) -> None:
        self.settings, self.host_checks = settings, host_checks
        self.now = self.awake = self._hosts_awake = 0.0
        self.calls = self._entries = 0
        self.is_paused = self.is_closed = False
        self.agents: dict[str, Agent] = {}
        self.day = DayCount(lambda: self._hosts_awake)
        self.day_spend, self.spent_today = DaySpend(), Spend()  # as reported, and as shown
        self.elsewhere = _NOTHING_ELSEWHERE
        self.spent: dict[str, Spend] = {}  # by job, as shown
        self._usage: defaultdict[str, Usage] = defaultdict(Usage)  # by account
        # The history of all the agents of one CLI, by account and CLI.
        self.clis: defaultdict[str, defaultdict[str, History]]
        self.clis = defaultdict(lambda: defaultdict(History))

    def live(self) -> list[Agent]:
        return [agent for agent in self.agents.values() if agent.is_live]

    def queued(self) -> list[Agent]:
        return [a for a in self.agents.values() if a.status.state is State.QUEUED and a.is_job]

    def usage(self, account: str) -> Usage:
        usage = self._usage[account]
        usage.is_paid = bool(self.settings.accounts.get(account, {}).get("paid_overage"))
        return usage

    def places_named(self, agent: Agent) -> list[tuple[str, str]]:
        """Each CLI and account on which it may run: the one it came with, and its fallback."""
        job, listed = agent.first_job, agent.job.fallback
        if listed is None:
            listed = self.settings.accounts.get(job.account, {}).get("fallback", ())
        named = [(cli := to.get("agent", job.agent), to.get("account", cli)) for to in listed]
        return [(job.agent, job.account), *named]

    def job_named(self, name: str) -> Agent | None:
        """By id; or by key, the one unfinished longest, or else the one that ended last."""
        keyed = [a for a in self.agents.values() if a.job.key == name and not a.parent]
        keyed.sort(key=lambda a: a.last(Tag.ENDED).number)
        unfinished = [a for a in keyed if not a.has_ended]
        unfinished.sort(key=lambda a: a.find(updates.StateChanged, since=(Tag.ENDED,))[0].number)
        named = self.agents.get(name) or next(iter(unfinished or keyed[-1:]), None)
        return named if named and named.is_job else None

    def supervisor(self, agent: Agent) -> SupervisorSettings:
        shared, own = self.settings.supervisor, agent.job.supervisor
        return attrs.evolve(shared, **own) if own else shared

    def has_lasted(self, since: float, minutes: float | str, *, surely: bool) -> bool:
        slack = SLACK_SECONDS if surely else -SLACK_SECONDS
        return not isinstance(minutes, str) and self.awake - since >= minutes * 60 + slack

    def is_overdue(self, agent: Agent, since: float, *, surely: bool) -> bool:
        """Whether a person has had their time to look at an unattended agent."""
        minutes = self.supervisor(agent).attention_minutes
        return not agent.is_users and self.has_lasted(since, minutes, surely=surely)

    def begin(self, call: Call) -> None:
        seconds = 0 if isinstance(call.input, Restarted) else call.awake - self._hosts_awake
        for agent in self.live():
            agent.busy_seconds += seconds * agent.is_expected_to_work
        active = [agent for agent in self.live() if agent.status.state in _ACTIVE]
        for agent in {*active, *(agent.parent for agent in active if agent.parent)}:
            agent.active_seconds += seconds
        for account in self._usage:
            self.usage(account).time_moves(self.now, call.at, self.settings.scheduler)
        if call.status:  # time alone changes these, so the input is judged by the new ones
            self.spent_today = call.status.spent_today
            self.spent = {job.id: job.spent for job in call.status.agents}
        self.day_spend.time_moves(call.at, self.settings.scheduler.timezone)
        self.call, self.calls, self.now = call, self.calls + 1, call.at
        self.awake, self._hosts_awake = self.awake + seconds, call.awake

    def note_request(self, what: object) -> None:
        match what:
            case updates.Configured(settings):
                self.settings = settings
                self.day_spend.time_moves(self.now, settings.scheduler.timezone)
                for usage in self._usage.values():
                    usage.settings_change()
            case updates.Paused(paused):
                self.is_paused = paused
            case updates.Closed():
                self.is_closed = True
            case Restarted():
                self.is_closed = False
                self.day.restart_hours()
                self.elsewhere = _NOTHING_ELSEWHERE
            case updates.SpendReported():
                self.elsewhere = what
            case updates.UsageReported(account, reading):
                self.usage(account).read(self.now, reading)
            case updates.LimitReported(account, resets_at):
                self.usage(account).limit(self.now, resets_at)
            case updates.UsageCleared(account):
                self._usage[account], self.clis[account] = Usage(), defaultdict(History)

    def note(self, agent: Agent, what: object, tags: list[object]) -> None:
        self._entries += 1
        times = self.now, self.awake, agent.busy_seconds
        entry = Entry(what, agent.id, self._entries, self.calls, *times)
        usage = self.usage(agent.job.account)
        agent.add(entry, tags)
        self.clis[agent.job.account][agent.job.agent].add(entry, tags)
        agent.phase = _PHASE_AFTER.get(tags[0], agent.phase)
        match what:
            case updates.Submitted(attached=Abilities() as can):
                agent.is_attached, agent.can, agent.phase = True, can, Phase.BETWEEN_TURNS
            case updates.StateChanged(State.STOPPING) if agent.is_attached:
                agent.phase = Phase.NO_PROCESS  # it is the host's again
            case effects.Start() | effects.Check() if Tag.ADMITTED in tags:
                if isinstance(what, effects.Start):
                    usage.start(self.now)
                if not agent.is_charged:
                    agent.receipt = self.day.count(self.now, self.settings.scheduler.timezone)
                    agent.is_charged = True
            case events.Exited() if agent.receipt is not None and _made_nothing(agent, what):
                self.day.refund(agent.receipt)
                agent.is_charged, agent.receipt = False, None
            case events.Exited() | Restarted():
                agent.receipt = None
            case events.Started() if not agent.is_attached:
                agent.can = what.abilities
                agent.phase = Phase.IN_TURN if agent.phase is Phase.LAUNCHING else agent.phase
            case events.UsageRead() if 0 <= what.percent <= 100:
                usage.read(self.now, what)
            case events.Spent():
                for each in filter(None, (agent, agent.parent)):
                    each.reported = add(each.reported, what)
                if (agent.parent or agent).is_job:
                    self.day_spend.amounts = add(self.day_spend.amounts, what)
            case updates.BudgetChanged(budget):
                agent.budget |= budget
            case updates.Moved():
                agent.job, agent.can = agent.status.job, Abilities()
            case events.TurnEnded(Outcome.LIMIT, limited_model=str()):
                usage.models[self._model_of(agent)].limit(self.now, what.resets_at)
            case events.Overage(resets_at) if not usage.is_paid:
                is_dated = (resets_at or 0) > self.now
                usage.limit(self.now, resets_at if is_dated else self.now + 5 * 3600)
            case events.TurnEnded(Outcome.LIMIT):
                usage.limit(self.now, what.resets_at)
            case events.PermissionAsked(request):
                agent.approvals.setdefault(request, self.awake)
            case effects.Answer(request=request) | events.PermissionWithdrawn(request):
                agent.approvals.pop(request, None)
        is_let_go = State.STOPPING in tags  # an attached agent gets no `Stop`
        if is_let_go or isinstance(what, events.TurnEnded | effects.Stop | events.Exited):
            agent.approvals.clear()

    def _model_of(self, agent: Agent) -> str | None:
        """None for its CLI's own choice."""
        assert self.call.status
        is_named = getattr(agent.last(effects.Start, effects.SwitchModel).what, "model", None)
        return is_named and next(a.model for a in self.call.status.walk() if a.id == agent.id)


def _made_nothing(agent: Agent, exited: events.Exited) -> bool:
    """No process, or one whose CLI answered with nothing at all."""
    failures = agent.find(Tag.FAILED_LAUNCH, since=(Tag.RUN,))
    return not exited.launched or any(isinstance(e.what, events.TurnEnded) for e in failures)
