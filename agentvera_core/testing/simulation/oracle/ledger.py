"""The bookkeeping of runs and turns that the rules share."""

from .... import effects, events, updates
from ....events import Outcome
from ....status import State
from .model import Facts, Known, Restarted, Rules, Run, require

_MAX_UNSENT_ALERTS = 200


class Ledger(Rules):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._unsent: list[effects.Alert] = []
        self._owed: list[effects.Alert] = []  # by a restarted engine
        self._last_alert_id = 0

    def on_Configured(self, _: None, configured: updates.Configured) -> None:
        self.facts.settings = configured.settings

    def on_Paused(self, _: None, paused: updates.Paused) -> None:
        self.facts.paused = paused.paused

    def on_Closed(self, _: None, __: updates.Closed) -> None:
        self.facts.closed = True

    def on_Restarted(self, _: None, __: Restarted) -> None:
        self.facts.closed = False
        self._owed = list(self._unsent)
        for agent in self.facts.agents.values():
            agent.entered = 0

    def on_Submitted(self, agent: Known, submitted: updates.Submitted) -> None:
        if submitted.attached:
            agent.attached, agent.can = True, submitted.attached
            agent.run, self.facts.live[agent.id] = Run(None, is_ready=True), agent

    def on_Entered(self, agent: Known, entered: updates.Entered) -> None:
        agent.entered = max(0, agent.entered + (1 if entered.inside else -1))
        if agent.run:
            agent.run.surely_stuck_since = self.facts.awake

    # A run

    def on_Start(self, agent: Known, start: effects.Start) -> None:
        now = self.facts.awake
        agent.run = Run(start.run_id, started_at=now, attention_since=now, surely_stuck_since=now)
        agent.last_run_id, agent.conversation = start.run_id, start.resume
        self.facts.live[agent.id] = agent
        self.facts.waiting.pop(agent.id, None)

    def on_Delayed(self, agent: Known, _: object) -> None:
        assert agent.run
        agent.run.started_at = self.facts.awake

    def on_Started(self, agent: Known, started: events.Started) -> None:
        assert agent.run
        if not (agent.run.is_ready or agent.run.stopping):
            agent.run.is_ready = agent.run.turn_open = True
        agent.conversation = started.conversation or agent.conversation or agent.run.id
        agent.can = agent.can if agent.attached else started.abilities

    def on_Stop(self, agent: Known, _: effects.Stop) -> None:
        assert agent.run
        agent.run.stopping, agent.run.turn_open = True, False

    def on_Exited(self, agent: Known, _: object) -> None:
        agent.run = None
        del self.facts.live[agent.id]

    def on_WorktreeReady(self, agent: Known, _: object) -> None:
        agent.holds_worktree = True

    def on_Release(self, agent: Known, _: object) -> None:
        agent.is_releasing = True

    def on_WorktreeReleased(self, agent: Known, _: object) -> None:
        agent.holds_worktree &= not agent.is_releasing
        agent.is_releasing = False

    # A turn

    def on_TurnStarted(self, agent: Known, _: object) -> None:
        assert agent.run
        agent.run.turn_open = True

    on_Send = on_TurnStarted

    def on_Interrupt(self, agent: Known, _: effects.Interrupt) -> None:
        assert agent.run
        agent.run.interrupted = True

    def on_Said(self, agent: Known, _: object) -> None:
        assert agent.run
        agent.run.worked, agent.run.faulty_since = True, None

    def on_ToolCall(self, agent: Known, call: object) -> None:
        self.on_Said(agent, call)
        agent.used_tools = True

    on_ToolStarted = on_ToolCall

    def on_Retrying(self, agent: Known, _: object) -> None:
        assert agent.run
        if agent.state is State.WORKING or agent.state is State.STARTING:
            self._fault(agent.run)

    def on_TurnEnded(self, agent: Known, turn: events.TurnEnded) -> None:
        run = agent.run
        assert run
        if run.turn_open:
            if turn.outcome is Outcome.OK and agent.state is not State.INTERRUPTING:
                self.on_Said(agent, turn)
            elif turn.outcome is Outcome.PROVIDER_FAULT:
                self._fault(run)
            run.turn_open = run.interrupted = False
            run.approvals.clear()

    def on_PermissionAsked(self, agent: Known, asked: events.PermissionAsked) -> None:
        assert agent.run
        agent.run.approvals.setdefault(asked.request, self.facts.awake)

    def on_Answer(self, agent: Known, answer: effects.Answer | events.PermissionWithdrawn) -> None:
        assert agent.run
        agent.run.approvals.pop(answer.request, None)

    on_PermissionWithdrawn = on_Answer

    # Notices

    def on_StateChanged(self, agent: Known, change: updates.StateChanged) -> None:
        agent.state = change.state
        if change.state is not State.STARTING:
            self.facts.waiting.pop(agent.id, None)
        if change.state is State.QUEUED and agent.is_job:
            self.facts.waiting[agent.id] = agent
        elif change.state is State.STOPPING and agent.attached and agent.run:
            self.on_Exited(agent, change)

    def on_AttentionChanged(self, agent: Known, change: updates.AttentionChanged) -> None:
        why = "" if "approval" in change.why else change.why
        if agent.run and not agent.attention:
            agent.run.attention_since = agent.run.surely_stuck_since = self.facts.awake
        agent.attention = why

    def on_Forgotten(self, agent: Known, _: updates.Forgotten) -> None:
        require(agent.state.ended, "Only an ended agent is forgotten", agent)
        del self.facts.agents[agent.id]
        if agent.parent:
            agent.parent.helpers.remove(agent)

    def is_repeat(self, notify: effects.Notify) -> bool:
        if is_owed := notify.alert in self._owed:
            self._owed.remove(notify.alert)
        return is_owed

    def on_Notify(self, agent: Known | None, notify: effects.Notify) -> None:
        require(notify.alert.id > self._last_alert_id, "A sent alert does not come again", agent)
        self._last_alert_id = notify.alert.id
        self._unsent = [*self._unsent, notify.alert][-_MAX_UNSENT_ALERTS:]

    def on_AlertsSent(self, _: None, sent: updates.AlertsSent) -> None:
        self._unsent = [alert for alert in self._unsent if alert.id > sent.through_id]

    def exchange_ends(self) -> None:
        require(not self._owed, "Unsent alerts survive a restart")

    def _fault(self, run: Run) -> None:
        if run.faulty_since is None:
            run.faulty_since = self.facts.awake
