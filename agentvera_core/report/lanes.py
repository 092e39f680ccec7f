"""What a timeline shows, gathered from a recorded run.

States, models and steps are the recorded ones. Why a job waits can change with no update, so a real
`Engine` is given the same inputs and asked.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby, pairwise

import attrs

from .. import events
from .. import updates as u
from ..decisions import Step, Wait
from ..effects import Start, SwitchModel
from ..errors import UnknownAgent
from ..jobs import Job, Source
from ..recording.rerun import Input, Rerun
from ..recording.verdict import Verdict
from ..recording.wording import as_spend
from ..spend import Spend
from ..status import AgentStatus, FleetStatus, State
from ..tiers import Tier
from ..updates import Update

Series = list[tuple[float, float]]  # times and values; each value holds until the next

# Asking why each queued job waits is spread over the run, to about this many questions in all.
# With 500 jobs queued, a new reason is then drawn up to 1 % of the axis late.
_MAX_QUESTIONS = 50_000


@attrs.frozen
class Activity:
    """`kind` is a tier, "unrated", "checking", "idle", "background", or a reason to wait."""

    kind: str
    details: tuple[str, ...] = attrs.field(default=(), eq=False)
    variant: tuple[str | None, ...] = ()  # the model or every reason: a change begins a new span


@attrs.frozen
class Span:
    start: float
    end: float
    activity: Activity


@attrs.define
class Lane:
    id: str
    job: Job
    parent_id: str | None
    verdict: Verdict = attrs.Factory(Verdict)
    model: tuple[Tier | None, str | None] = (None, None)
    model_before_switch: tuple[Tier | None, str | None] = (None, None)
    waits: tuple[Wait, ...] = ()
    still_running: tuple[str, ...] = ()
    last_answer: str = ""
    steps: list[Step] = attrs.Factory(list)
    failed_checks: list[tuple[float, str]] = attrs.Factory(list)  # when, and the output
    moves: list[tuple[float, u.Moved]] = attrs.Factory(list)
    spent: Spend = Spend()  # with its helpers
    changes: list[tuple[float, Activity | None]] = attrs.Factory(list)  # None draws nothing

    def note_activity(self, at: float) -> None:
        activity = self._activity()
        if self.changes and self.changes[-1][1] == activity:
            self.changes[-1] = self.changes[-1][0], activity  # with its latest details
        else:
            self.changes.append((at, activity))

    def spans(self) -> list[Span]:
        lasting = [(at, end, what) for (at, what), (end, _) in pairwise(self.changes) if end > at]
        alike = (list(group) for _, group in groupby(lasting, lambda each: each[2]))
        return [Span(each[0][0], each[-1][1], each[-1][2]) for each in alike if each[-1][2]]

    def _activity(self) -> Activity | None:
        state = self.verdict.state
        if state.ended:
            return None
        if self.waits:
            reasons = tuple(wait.reason for wait in self.waits)
            return Activity(reasons[0], tuple(wait.detail for wait in self.waits), reasons)
        if self.verdict.attention:
            return Activity("attention", (self.verdict.attention,))
        if state is State.CHECKING or (state is State.STOPPING and self.verdict.checked):
            return Activity("checking", (self.job.check or "the host's own check",))
        if state is State.IDLE and self.still_running:
            return Activity("background", self.still_running)
        if state in (State.QUEUED, State.IDLE):
            return Activity("idle")
        tier, model = self.model
        return Activity(tier or "unrated", (model,) if model else (), (model,))


class Chart:
    def __init__(self, run: Sequence[Update]) -> None:
        self.start = self.end = run[0].at
        self.lanes: dict[str, Lane] = {}
        self.threshold: Series = []
        self.running: Series = []
        self.slots: Series = []
        self.downtimes: list[tuple[float, float]] = []
        self._rerun = Rerun(run)
        self._readings = defaultdict[str, list[tuple[float, events.UsageRead]]](list)
        self._queued: set[str] = set()
        self._holding_slots: set[str] = set()
        self._seconds_per_question = (run[-1].at - run[0].at) / _MAX_QUESTIONS
        self._may_ask_at, self._ask_at = -math.inf, math.inf
        for update in run:
            if isinstance(update.what, Input):
                self._take_input(update)
            if lane := self.lanes.get(update.agent_id or ""):
                self._note(lane, update.what)
        self._end_spans()

    def in_order(self) -> list[Lane]:
        """Each agent that was there for some time, followed by its helpers."""
        place = {agent_id: number for number, agent_id in enumerate(self.lanes)}
        drawn = [lane for lane in self.lanes.values() if lane.spans()]
        ids = {each for lane in drawn for each in (lane.id, lane.parent_id)}
        shown = (lane for lane in self.lanes.values() if lane.id in ids)
        return sorted(shown, key=lambda lane: place[lane.parent_id or lane.id])

    @property
    def usage(self) -> dict[str, Series]:
        """Of each account's 5-hour window, which falls to zero when it resets."""
        usage = defaultdict[str, Series](list)
        for account, readings in self._readings.items():
            next_times = [*(at for at, _ in readings[1:]), self.end]
            for (at, reading), next_at in zip(readings, next_times, strict=True):
                usage[account].append((at, min(100, reading.percent)))
                if at < (resets_at := reading.resets_at or at + 5 * 3600) <= next_at:
                    usage[account].append((resets_at, 0))
        return usage

    def status(self) -> FleetStatus:
        """The fleet at the end. Where today's engine decides otherwise, the recording wins."""

        def as_recorded(agent: AgentStatus) -> AgentStatus:
            agent = attrs.evolve(agent, helpers=tuple(map(as_recorded, agent.helpers)))
            lane = self.lanes.get(agent.id)
            if lane is None or lane.verdict.state is agent.state:
                return agent
            state, checked, why = lane.verdict.state, lane.verdict.checked, lane.verdict.attention
            agent = attrs.evolve(agent, state=state, checked=checked, attention=why)
            return attrs.evolve(agent, waits=lane.waits, text=lane.last_answer)

        fleet = self._rerun.engine.status()
        return attrs.evolve(fleet, agents=tuple(map(as_recorded, fleet.agents)))

    def _take_input(self, update: Update) -> None:
        what, agent_id = update.what, update.agent_id
        at = max(self.end, update.at)  # a clock that is set back must not fold the picture
        while self._ask_at < at and not isinstance(what, u.Opened):
            self._ask_why_jobs_wait()
        self._rerun.repeat(update)
        if isinstance(what, u.Opened):
            self._reopen(at)
        self.end = at
        # Spend that reaches a limit also ends a turn, which is an input of its own.
        if not (self._rerun.engine.was_routine or isinstance(what, events.Spent)):
            self._ask_at = max(at, self._may_ask_at)
        if isinstance(what, u.Opened | u.Configured):
            limits = what.settings.scheduler
            percent = limits.usage_threshold_percent
            self.threshold.append((at, 100 if percent == "unlimited" else percent))
            self.slots.append((at, limits.max_running))
        elif isinstance(what, u.Submitted) and agent_id:
            self.lanes[agent_id] = Lane(agent_id, what.job, update.parent_id)
        elif isinstance(what, u.UsageReported):
            self._note_reading(what.account, what.reading)
        elif isinstance(what, events.UsageRead) and agent_id in self.lanes:
            self._note_reading(self.lanes[agent_id].job.account, what)

    def _reopen(self, at: float) -> None:
        if self.slots:
            self.downtimes.append((self.end, at))
            self.running.append((self.end, 0))
        self._end_spans()
        self.end = at
        fleet = self._rerun.engine.status()
        for agent in fleet.walk():
            lane = self.lanes.setdefault(agent.id, Lane(agent.id, agent.job, agent.parent_id))
            lane.model, lane.spent = (agent.tier, agent.model), agent.spent
            lane.verdict = Verdict(agent.state, agent.checked, agent.attention)
            self._note(lane, u.StateChanged(agent.state, agent.waits))
        for account, readings in fleet.usage.items():
            for reading in readings:
                self._note_reading(account, reading)

    def _note(self, lane: Lane, what: u.Happening) -> None:
        match what:
            case u.StateChanged(state, waits):
                lane.waits = waits
                self._note_state(lane, state)
            case events.Exited() if lane.verdict.state is not State.CHECKING:
                self._note_slot(lane, is_held=False)
            case Start() | SwitchModel():
                lane.model_before_switch, lane.model = lane.model, (what.tier, what.model)
                lane.job = what.job if isinstance(what, Start) else lane.job  # it may have moved
            case events.SwitchFailed():
                lane.model = lane.model_before_switch
            case events.Checked(passed=False) if lane.verdict.is_answer(what):
                lane.failed_checks.append((self.end, what.output))
            case u.Moved():
                lane.moves.append((self.end, what))
            case Step():
                lane.steps.append(what)
            case events.Spent():
                for each in filter(None, (lane, self.lanes.get(lane.parent_id or ""))):
                    each.spent += as_spend(what)
            case events.TurnEnded():
                lane.last_answer = what.text or lane.last_answer
                lane.still_running = what.still_running
        lane.verdict.note(what)
        lane.note_activity(self.end)

    def _note_state(self, lane: Lane, state: State) -> None:
        self._queued.discard(lane.id)
        if state is State.QUEUED:
            self._queued.add(lane.id)
        if state is not State.STOPPING:  # it keeps any slot until its process is gone
            self._note_slot(lane, is_held=not (state is State.QUEUED or state.ended))

    def _note_slot(self, lane: Lane, *, is_held: bool) -> None:
        self._holding_slots.discard(lane.id)
        if is_held and not (lane.parent_id or lane.job.source is Source.USER):
            self._holding_slots.add(lane.id)
        self.running.append((self.end, len(self._holding_slots)))

    def _ask_why_jobs_wait(self) -> None:
        """And plan to ask again when a wait ends by itself, which may be between two inputs."""
        now = self._rerun.clock.at = self._ask_at
        ends = []
        for agent_id in self._queued:
            with suppress(UnknownAgent):  # today's engine may have refused it
                lane, agent = self.lanes[agent_id], self._rerun.engine.agent(agent_id)
                if agent.state is State.QUEUED and agent.waits != lane.waits:
                    lane.waits = agent.waits
                    lane.note_activity(now)
                ends += [wait.until for wait in agent.waits if wait.until and wait.until > now]
        self._may_ask_at = now + len(self._queued) * self._seconds_per_question
        self._ask_at = max(min(ends, default=math.inf), self._may_ask_at)

    def _note_reading(self, account: str, reading: events.UsageRead) -> None:
        if round(reading.window_minutes / 60) == 5 and reading.percent >= 0:
            self._readings[account].append((self.end, reading))

    def _end_spans(self) -> None:
        for lane in self.lanes.values():
            lane.changes.append((self.end, None))
