"""What a timeline shows, gathered from a recording.

States, models and steps are the recorded ones. Why a job waits changes without a word in the
stream, so a real `Engine` is given the same inputs and asked.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence

import attrs

from agentvera_core import AgentveraError, Job, Source, Spend, State, Step, Tier, Wait, events
from agentvera_core import updates as u
from agentvera_core.effects import Start, SwitchModel
from agentvera_core.updates import Update

from .rerun import Rerun
from .verdict import Verdict
from .wording import amount

Series = list[tuple[float, float]]  # each value holds until the next


@attrs.frozen
class Look:
    """How a stretch of a lane is drawn: a tier, "unrated", "checking", "idle", "background" or a
    reason to wait."""

    kind: str
    details: tuple[str, ...] = attrs.field(default=(), eq=False)  # as they last were
    variant: tuple[str | None, ...] = ()  # the model, or every reason


@attrs.define
class Span:
    start: float
    end: float
    look: Look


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
    last_words: str = ""
    spans: list[Span] = attrs.Factory(list)
    steps: list[Step] = attrs.Factory(list)
    failed_checks: list[tuple[float, str]] = attrs.Factory(list)  # when, and the output
    moves: list[tuple[float, u.Moved]] = attrs.Factory(list)
    spent: Spend = attrs.Factory(Spend)  # with its helpers
    _is_drawing: bool = False

    @property
    def state(self) -> State:
        return self.verdict.state

    @property
    def is_background_job(self) -> bool:
        return self.parent_id is None and self.job.source is not Source.USER

    def draw(self, at: float) -> None:
        """Bring the lane up to this time, and go on in its present look."""
        look = self._look()
        if self._is_drawing:
            self.spans[-1].end = at
            if look and self.spans[-1].look == look:
                self.spans[-1].look = look
                return
            if self.spans[-1].start == at:
                self.spans.pop()
        self._is_drawing = look is not None
        if look and not (self.spans and (self.spans[-1].look, self.spans[-1].end) == (look, at)):
            self.spans.append(Span(at, at, look))

    def lift_pen(self, at: float) -> None:
        self.draw(at)
        self._is_drawing = False

    def _look(self) -> Look | None:
        if self.state.ended:
            return None
        if self.waits:
            reasons = tuple(wait.reason for wait in self.waits)
            return Look(reasons[0], tuple(wait.detail for wait in self.waits), reasons)
        if self.verdict.attention:
            return Look("attention", (self.verdict.attention,))
        if self.state is State.CHECKING or (self.state is State.STOPPING and self.verdict.checked):
            return Look("checking", (self.job.check or "the host's own check",))
        if self.state is State.IDLE and self.still_running:
            return Look("background", self.still_running)
        if self.state in (State.QUEUED, State.IDLE):
            return Look("idle")
        tier, model = self.model
        return Look(tier or "unrated", (model,) if model else (), (model,))


class Chart:
    def __init__(self, history: Sequence[Update]) -> None:
        self.start = self.end = history[0].at
        self.lanes: dict[str, Lane] = {}
        self.usage: defaultdict[str, Series] = defaultdict(list)  # of the 5-hour window
        self.threshold: Series = []
        self.running: Series = []
        self.slots: Series = []
        self.downtimes: list[tuple[float, float]] = []
        self._rerun = Rerun(history)
        self._open: dict[str, Lane] = {}
        self._queues: defaultdict[tuple[str, str], dict[str, Lane]] = defaultdict(dict)
        self._resets: dict[str, float] = {}
        self._ends: set[float] = set()  # of waits and readings
        for update in history:
            if isinstance(update.what, u.Request | events.Event):
                self._take_input(update, update.what)
            if lane := self.lanes.get(update.agent_id or ""):
                self._note(lane, update.what)
        for lane in self._open.values():
            lane.lift_pen(self.end)

    def in_order(self) -> list[Lane]:
        """Each agent that was there for some time, followed by its helpers."""
        place = {agent_id: number for number, agent_id in enumerate(self.lanes)}
        parents = {lane.parent_id for lane in self.lanes.values() if lane.spans}
        shown = (lane for lane in self.lanes.values() if lane.spans or lane.id in parents)
        return sorted(shown, key=lambda lane: place[lane.parent_id or lane.id])

    def _take_input(self, update: Update, what: u.Request | events.Event) -> None:
        at = max(self.end, update.at)  # a clock that is set back must not fold the picture
        if not isinstance(what, u.Opened):
            self._pass_time(at)
        self._rerun.repeat(update)
        if isinstance(what, u.Opened):
            self._reopen(at)
        self.end = at
        if isinstance(what, u.Opened | u.Configured):
            limits = what.settings.scheduler
            percent = limits.usage_threshold_percent
            self.threshold.append((at, 100 if percent == "unlimited" else percent))
            self.slots.append((at, limits.max_running))
        elif isinstance(what, u.Submitted) and update.agent_id:
            self.lanes[update.agent_id] = Lane(update.agent_id, what.job, update.parent_id)
        elif isinstance(what, u.UsageReported):
            self._read(what.account, what.reading)
        elif isinstance(what, events.UsageRead) and update.agent_id in self.lanes:
            self._read(self.lanes[update.agent_id].job.account, what)
        self._ask_why(everyone=isinstance(what, u.Request | events.Exited))

    def _reopen(self, at: float) -> None:
        if self.slots:
            self.downtimes.append((self.end, at))
            self.running.append((self.end, 0))
        for lane in self._open.values():
            lane.lift_pen(self.end)
        self.end = at
        fleet = self._rerun.engine.status()
        for agent in fleet.walk():
            lane = self.lanes.setdefault(agent.id, Lane(agent.id, agent.job, agent.parent_id))
            lane.model, lane.spent = (agent.tier, agent.model), agent.spent
            lane.verdict = Verdict(agent.state, agent.checked, agent.attention)
            self._note(lane, u.StateChanged(agent.state, agent.waits))
        for account, readings in fleet.usage.items():
            for reading in readings:
                self._read(account, reading)

    def _note(self, lane: Lane, what: u.Happening) -> None:
        if (
            isinstance(what, events.Checked)
            and what.passed is False
            and lane.verdict.is_answer(what)
        ):
            lane.failed_checks.append((self.end, what.output))
        lane.verdict.note(what)
        match what:
            case u.StateChanged(state, waits):
                self._hold(lane, waits)
                queue = self._queues[lane.job.agent, lane.job.account]
                queue[lane.id] = lane
                if state is not State.QUEUED:
                    del queue[lane.id]
                self._open[lane.id] = lane
                if state.ended:
                    del self._open[lane.id]
                jobs = (each for each in self._open.values() if each.is_background_job)
                self.running.append((self.end, sum(j.state is not State.QUEUED for j in jobs)))
                if state is State.STARTING or state.ended:  # a folder's turn, or an earlier job
                    self._ask_why(everyone=True)
            case Start() | SwitchModel():
                lane.model_before_switch, lane.model = lane.model, (what.tier, what.model)
                lane.job = what.job if isinstance(what, Start) else lane.job  # it may have moved
            case u.Moved():
                lane.moves.append((self.end, what))
            case events.Spent():
                for each in filter(None, (lane, self.lanes.get(lane.parent_id or ""))):
                    each.spent += amount(what)
            case events.SwitchFailed():
                lane.model = lane.model_before_switch
            case Step():
                lane.steps.append(what)
            case events.TurnEnded():
                lane.last_words = what.error or what.text or lane.last_words
                lane.still_running = what.still_running
            case events.Exited():
                lane.last_words = what.error or lane.last_words
        lane.draw(self.end)

    def _pass_time(self, until: float) -> None:
        """Waits and readings also end by themselves, between two inputs."""
        while (end := min(self._ends, default=math.inf)) <= until:
            self._ends.remove(end)
            if end > self.end:
                self.end = self._rerun.clock.at = end
                for account in (account for account, at in self._resets.items() if at == end):
                    self.usage[account].append((end, 0))
                self._ask_why(everyone=True)

    def _ask_why(self, *, everyone: bool) -> None:
        """What an agent reports changes the waits of a whole account, or of none of its jobs."""
        for queue in self._queues.values():
            for lane in queue.values():
                with contextlib.suppress(AgentveraError):
                    status = self._rerun.engine.agent(lane.id)
                    if status.state is State.QUEUED and status.waits != lane.waits:
                        self._hold(lane, status.waits)
                    elif status.state is State.QUEUED and not everyone:
                        break

    def _hold(self, lane: Lane, waits: tuple[Wait, ...]) -> None:
        lane.waits = waits
        lane.draw(self.end)
        self._ends.update(wait.until for wait in waits if wait.until)

    def _read(self, account: str, reading: events.UsageRead) -> None:
        if round(reading.window_minutes / 60) == 5 and reading.percent >= 0:
            self.usage[account].append((self.end, min(100, reading.percent)))
            self._resets[account] = reading.resets_at or self.end + 5 * 3600
            self._ends.add(self._resets[account])
