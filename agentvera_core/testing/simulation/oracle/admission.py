"""Who may start, and who must: slots, the day, usage, failing launches, the pause and the order."""

from collections import defaultdict

import attrs

from .... import events, updates
from ....decisions import Reason
from ....effects import Start
from ....jobs import Source
from ....status import State
from .gates import Days, Gate
from .model import SLACK_SECONDS, Facts, Known, Restarted, Rules, Violation, require

_CLASSES = list(Source)
_LONGEST_BACK_OFF_SECONDS = 3600


@attrs.define
class _Launches:
    """Of one CLI on one account, since any of them worked."""

    failed: int = 0
    jobs: set[str] = attrs.Factory(set)
    may_back_off_until: float = 0.0


class Admission(Rules):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self.days = Days(lambda: facts.awake)
        self.gates: defaultdict[str, Gate] = defaultdict(Gate)
        self._lanes: defaultdict[tuple[str, str], _Launches] = defaultdict(_Launches)
        self._just_broken: tuple[str, str] | None = None

    def time_moves(self, now: float) -> None:
        for gate in self.gates.values():
            gate.time_moves(self.facts.now, now, self.facts.settings.scheduler)

    def running(self) -> int:
        return sum(agent.is_job for agent in self.facts.live.values())

    def on_UsageReported(self, _: None, report: updates.UsageReported) -> None:
        self.gates[report.account].read(self.facts.now, report.reading)

    def on_UsageRead(self, agent: Known, reading: events.UsageRead) -> None:
        if 0 <= reading.percent <= 100:
            self.gates[agent.job.account].read(self.facts.now, reading)

    def on_LimitReported(self, _: None, limit: updates.LimitReported) -> None:
        self.gates[limit.account].limit(self.facts.now, limit.resets_at)

    def on_UsageCleared(self, _: None, cleared: updates.UsageCleared) -> None:
        self.gates.pop(cleared.account, None)
        for lane in [lane for lane in self._lanes if lane[1] == cleared.account]:
            del self._lanes[lane]

    def on_Configured(self, _: None, __: updates.Configured) -> None:
        for gate in self.gates.values():
            gate.settings_change()

    def on_TurnEnded(self, agent: Known, turn: events.TurnEnded) -> None:
        if turn.outcome is events.Outcome.LIMIT:
            self.gates[agent.job.account].limit(self.facts.now, turn.resets_at)
        elif turn.outcome is events.Outcome.OK:
            self.on_ToolCall(agent, turn)

    def on_ToolCall(self, agent: Known, _: object) -> None:
        lane = self._lanes[agent.job.agent, agent.job.account]
        lane.failed, lane.jobs = 0, set()

    on_ToolStarted = on_Said = on_ToolCall

    def on_Exited(self, agent: Known, exited: events.Exited) -> None:
        assert agent.run
        if not exited.launched and agent.charged_on is not None:
            self.days.refund(agent.charged_on)
            agent.charged = False
        agent.charged_on = None
        if exited == events.Exited():
            self.on_ToolCall(agent, exited)
        if agent.run.stopping or agent.run.worked or not agent.is_job:
            return
        lane = self._lanes[key := (agent.job.agent, agent.job.account)]
        if exited.code and not exited.fatal and not agent.run.is_ready:
            lane.failed, lane.jobs = lane.failed + 1, {*sorted(lane.jobs)[:1], agent.id}
            if lane.failed >= 3 and len(lane.jobs) > 1:
                self._just_broken = key
        self._excuse(lane)

    def on_Stop(self, agent: Known, _: object) -> None:
        assert agent.run
        if not agent.run.is_ready or agent.run.faulty_since is not None:
            self._excuse(self._lanes[agent.job.agent, agent.job.account])

    def on_Restarted(self, _: None, __: Restarted) -> None:
        facts = self.facts
        self.days.restart_hours()
        for agent in facts.agents.values():
            agent.charged_on = None
            until = agent.backs_off_until[0]
            agent.backs_off_until = until, facts.awake + until - facts.now

    def on_StateChanged(self, agent: Known, change: updates.StateChanged) -> None:
        if change.state is not State.QUEUED:
            return
        facts = self.facts
        agent.parked = any(wait.reason is Reason.ATTENTION for wait in change.waits)
        require(not agent.parked or agent.attention, "Only a stuck agent waits for the user", agent)
        agent.awaits_helpers = any(wait.reason is Reason.HELPERS for wait in change.waits)
        ends = [wait.until or 0 for wait in change.waits if wait.reason is Reason.BACK_OFF]
        until = max(ends) if ends and agent.last_run_id else 0.0
        agent.backs_off_until = until, facts.awake + until - facts.now

    def on_Start(self, agent: Known, _: Start) -> None:
        if not agent.is_job:
            return
        facts, limits = self.facts, self.facts.settings.scheduler
        gate = self.gates[agent.job.account]
        require(not facts.paused, "Nothing starts in a pause", agent)
        require(not agent.parked, "A parked agent waits for the user", agent)
        require(self.running() < limits.max_running, "At most max_running run at once", agent)
        require(not gate.is_closed(facts.now, limits, surely=True), "Jobs wait on usage", agent)
        is_broken = self._just_broken == (agent.job.agent, agent.job.account)
        require(not is_broken, "A CLI that keeps failing backs off", agent)
        first = min(
            (other for other in facts.waiting.values() if other is agent or self._is_free(other)),
            key=lambda other: (_CLASSES.index(other.job.source), not other.charged),
        )
        require(first is agent, f"Jobs start in order, and {first.id} was ahead", agent)
        if not agent.charged:
            has_room = self.days.used(facts.now) < limits.daily_limit
            require(has_room, "At most daily_limit start in a day", agent)
            self.days.count(facts.now, limits.timezone)
            agent.charged, agent.charged_on = True, self.days.number
        gate.start(facts.now)

    def exchange_ends(self) -> None:
        self._just_broken = None

    def at_rest(self) -> None:
        facts = self.facts
        if facts.paused or facts.closed or not facts.waiting:
            return
        if self.running() < facts.settings.scheduler.max_running:
            limits = facts.settings.scheduler
            closed = [
                account
                for account, gate in self.gates.items()
                if gate.is_closed(facts.now, limits, surely=False)
            ]
            for agent in facts.waiting.values():
                if agent.job.account not in closed and self._is_free(agent):
                    raise Violation("A job that nothing holds starts", agent.id)

    def backs_off(self, agent: Known) -> bool:
        return self.facts.awake < agent.backs_off_until[1] + SLACK_SECONDS

    def _is_free(self, agent: Known) -> bool:
        facts, limits, job = self.facts, self.facts.settings.scheduler, agent.job
        return not (
            agent.parked
            or agent.awaits_helpers
            or self.backs_off(agent)
            or facts.now < self._lanes[job.agent, job.account].may_back_off_until
            or (not agent.charged and self.days.used(facts.now) >= limits.daily_limit)
            or self.gates[job.account].is_closed(facts.now, limits, surely=False)
        )

    def _excuse(self, lane: _Launches) -> None:
        until = self.facts.now + _LONGEST_BACK_OFF_SECONDS
        lane.may_back_off_until = max(lane.may_back_off_until, until)
