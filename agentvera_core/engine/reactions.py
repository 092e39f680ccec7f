"""What each event and each timer means for its agent."""

import contextlib
from collections.abc import Callable
from typing import Any

import attrs

from .. import events
from ..decisions import Finding, Rule
from ..effects import Alert
from ..errors import ConfigError
from ..events import Event, Outcome
from ..status import State
from ..text import excerpt
from .accounts import Accounts
from .agent import Agent
from .lifecycle import Lifecycle
from .setbacks import Setbacks
from .timers import Timer
from .world import World, label

_WORDS_ONLY = Finding(Rule.WORDS_ONLY, "answered the last redirect with words alone")
_WORKING, _STARTING, _STOPPING = State.WORKING, State.STARTING, State.STOPPING


class Reactions:
    """Events may be lost, late or repeated, so each is judged by the state that it finds."""

    def __init__(self, world: World, lifecycle: Lifecycle, accounts: Accounts) -> None:
        self._world = world
        self._lifecycle = lifecycle
        self._supervision = lifecycle.supervision
        self._approvals = lifecycle.approvals
        self._accounts = accounts
        self._setbacks = Setbacks(world, lifecycle, accounts)
        self._told_of_delay = False  # since an agent last started
        self._in_any_state: dict[type, Callable[[Agent, Any], None]] = {
            events.Delayed: self._delayed,
            events.SettingUp: lambda agent, event: None,
            events.Started: self._started,
            events.UsageRead: self._usage_read,
            events.WorktreeReady: self._worktree_ready,
            events.WorktreeReleased: self._worktree_released,
            events.Exited: self._exited,
        }
        self._while_running: dict[type, Callable[[Agent, Any], None]] = {
            events.TurnStarted: self._turn_started,
            events.ToolStarted: self._tool_started,
            events.ToolCall: self._tool_call,
            events.WaitedForNothing: self._watch,
            events.Said: self._said,
            events.FilesChanged: self._files_changed,
            events.PermissionAsked: self._approvals.ask,
            events.PermissionWithdrawn: self._permission_withdrawn,
            events.Retrying: self._retrying,
            events.TurnEnded: self._turn_ended,
            events.SwitchFailed: self._switch_failed,
        }

    def to_event(self, agent: Agent, event: Event) -> None:
        if handle := self._while_running.get(type(event)):
            if agent.run_id is None:
                return
            if agent.state is _STOPPING:
                self._last_sign_of_work(agent, event)
                return
            if agent.state is _STARTING and not isinstance(event, events.FilesChanged):
                self._started(agent, events.Started(abilities=agent.abilities))
        elif (handle := self._in_any_state.get(type(event))) is None:
            raise TypeError(f"Expected one of agentvera_core.events; got {event!r}.")
        handle(agent, event)

    def to_timer(self, agent: Agent, timer: Timer) -> None:
        match timer, agent.state:
            case Timer.IDLE, _:
                self._act_on(agent, self._supervision.check_idle(agent))
            case Timer.FAULT, _:
                self._setbacks.fault_lasted(agent)
            case Timer.APPROVAL, _:
                self._approvals.review(agent)
            case Timer.ATTENTION, _:
                self._supervision.overdue[agent.id] = agent
            case Timer.STATE, State.QUEUED | State.IDLE:
                self._setbacks.backed_off(agent)
            case Timer.STATE, State.STARTING:
                self._lifecycle.stop(agent, None)
                self._setbacks.crash(agent, events.Exited(error="It never became ready."))
            case Timer.STATE, State.INTERRUPTING:
                self._interrupt_timed_out(agent)
            case Timer.STATE, State.STOPPING:
                self._lifecycle.ask_to_end(agent)

    # The run

    def _worktree_ready(self, agent: Agent, event: events.WorktreeReady) -> None:
        if agent.run_id:
            agent.worktree, agent.holds_worktree = event.worktree, True
            self._world.save(agent)

    def _delayed(self, agent: Agent, event: events.Delayed) -> None:
        if agent.state is not _STARTING:
            return
        self._lifecycle.await_launch(agent)
        if not self._told_of_delay:
            self._told_of_delay = True
            self._world.alert(Alert(f"{label(agent)} cannot start", excerpt(event.why)), agent)

    def _started(self, agent: Agent, event: events.Started) -> None:
        if agent.run_id is None or agent.attached:
            return
        # However late it comes, only this event names the conversation and the abilities.
        agent.conversation = event.conversation or agent.conversation or agent.run_id
        agent.abilities, self._told_of_delay = event.abilities, False
        self._world.save(agent)
        self._supervision.watch(agent)
        if agent.state is _STARTING:
            self._lifecycle.begin_turn(agent)

    def _usage_read(self, agent: Agent, event: events.UsageRead) -> None:
        with contextlib.suppress(ConfigError):  # the last good reading stays
            self._accounts.read(agent.job.account, event)

    def _exited(self, agent: Agent, event: events.Exited) -> None:
        if agent.run_id is None:
            return
        lifecycle, state = self._lifecycle, agent.state
        if state is not _STOPPING:
            lifecycle.move(agent, _STOPPING)
            self._approvals.withdraw(agent)
        is_clean = event.launched and not (event.code or event.error)
        finished = agent.answered or not agent.unattended
        finished |= state in (_STARTING, _WORKING) and not agent.owes_action
        # A run may do its work in silence. One that spoke before has missed what it was last sent.
        if is_clean and finished and state is not _STOPPING and not agent.worked:
            self._work_seen(agent)
        lifecycle.close_run(agent, launched=event.launched)
        if event.fatal:
            lifecycle.stop(agent, State.FAILED, event.error)
        elif state is _STOPPING:
            pass
        elif not (agent.handed_in or (is_clean and finished)):
            self._setbacks.crash(agent, event)
        elif agent.attached or not agent.inbox:
            lifecycle.finish_turn(agent)
        lifecycle.settle(agent)

    def _worktree_released(self, agent: Agent, event: events.WorktreeReleased) -> None:
        if agent.releasing:
            agent.worktree, agent.holds_worktree, agent.releasing = event.worktree, False, False
            self._world.timers.cancel(Timer.STATE, agent.id)
            self._world.save(agent)
            self._lifecycle.settle(agent)

    # Turns

    def _turn_started(self, agent: Agent, event: events.TurnStarted) -> None:
        if agent.state is State.IDLE:
            self._lifecycle.begin_turn(agent)
        old = agent.switched_from
        if (
            old
            and event.model not in (None, agent.model)
            and event.model in (old.model, old.reported)
        ):
            why = f"the next turn still ran on {event.model}"
            self._switch_failed(agent, events.SwitchFailed(why))
        agent.turn_model = event.model or agent.turn_model
        self._watch(agent, event)

    def _switch_failed(self, agent: Agent, event: events.SwitchFailed) -> None:
        if old := agent.switched_from:
            agent.tier, agent.model, agent.switched_from = old.tier, old.model, None
            agent.escalated = False
            self._supervision.step_failed(agent, f"the switch failed: {excerpt(event.error)}")

    def _turn_ended(self, agent: Agent, event: events.TurnEnded) -> None:
        if agent.state is State.IDLE and event.outcome is not Outcome.LIMIT:
            return
        agent.switched_from = None
        was_asked = agent.state is State.INTERRUPTING
        if was_asked and event.outcome in (Outcome.OK, Outcome.ERROR):
            event = attrs.evolve(event, outcome=Outcome.INTERRUPTED)
        self._approvals.withdraw(agent)
        finding = self._supervision.observe(agent, event)
        if was_asked and agent.detector:
            agent.detector.restart()  # calls that the interrupt overtook are not fresh evidence
        if agent.state is not State.IDLE:
            self._lifecycle.move(agent, State.IDLE)
        if event.outcome is Outcome.OK:
            self._work_seen(agent)
            agent.text, agent.errors = event.text, 0
            agent.answered = not (agent.owes_action and agent.unattended)
            finding = finding if agent.answered else _WORDS_ONLY
        elif event.outcome is Outcome.INTERRUPTED and (was_asked or agent.attention):
            agent.sent = ()
        else:
            self._turn_failed(agent, event)
        self._act_on(agent, finding)

    def _turn_failed(self, agent: Agent, event: events.TurnEnded) -> None:
        agent.error = event.error or f"Its turn ended with: {event.outcome}."
        unanswered, agent.sent = agent.sent, ()
        if agent.unattended:
            agent.inbox = unanswered + agent.inbox
        if event.outcome is Outcome.LIMIT:
            self._setbacks.limit(agent, event)
        elif event.outcome is Outcome.PROVIDER_FAULT:
            self._setbacks.fault(agent, event.error)
        elif agent.unattended and event.outcome is Outcome.FATAL:
            self._lifecycle.stop(agent, State.FAILED)
        elif agent.unattended:
            self._setbacks.error(agent)

    def _interrupt_timed_out(self, agent: Agent) -> None:
        self._lifecycle.move(agent, _WORKING)
        if agent.owes_action or agent.attention:
            if agent.switch_due:
                agent.escalated = agent.switch_due = False
            self._supervision.step_failed(agent, "it did not answer an interrupt")
        elif agent.inbox and agent.resumable:
            self._lifecycle.stop(agent, None)  # a new process will take the waiting message

    # Inside a turn

    def _tool_started(self, agent: Agent, event: events.ToolStarted) -> None:
        self._work_seen(agent)
        self._watch(agent, event)

    def _tool_call(self, agent: Agent, event: events.ToolCall) -> None:
        self._work_seen(agent)
        agent.latest_output = event.output
        # A call that the interrupt overtook is no answer to the redirect still in the inbox.
        if agent.owes_action and agent.state is _WORKING:
            agent.owes_action = False
            self._world.save(agent)
        self._watch(agent, event)

    def _said(self, agent: Agent, event: events.Said) -> None:
        self._work_seen(agent)
        agent.latest_output = event.text
        self._watch(agent, event)

    def _files_changed(self, agent: Agent, event: events.FilesChanged) -> None:
        agent.fingerprinted |= event.fingerprint is not None
        finding = self._supervision.observe(agent, event)
        if agent.probing and not finding:
            finding = self._supervision.check_idle(agent)
        self._act_on(agent, finding)

    def _permission_withdrawn(self, agent: Agent, event: events.PermissionWithdrawn) -> None:
        self._approvals.withdraw(agent, event.request)

    def _retrying(self, agent: Agent, event: events.Retrying) -> None:
        if agent.state is _WORKING:
            self._setbacks.fault(agent, event.error)

    def _work_seen(self, agent: Agent) -> None:
        if agent.faults:
            self._setbacks.fault_cleared(agent)
        if not agent.worked:
            self._accounts.working(agent)
        elif not agent.sent:
            return
        agent.worked = agent.began = True
        agent.failed_launches, agent.sent, agent.error = 0, (), ""
        self._world.save(agent)

    def _last_sign_of_work(self, agent: Agent, event: Event) -> None:
        if not agent.began and isinstance(event, events.ToolStarted | events.ToolCall):
            agent.began = True
            self._world.save(agent)

    def _watch(self, agent: Agent, event: Event) -> None:
        if finding := self._supervision.observe(agent, event):
            self._act_on(agent, finding)

    def _act_on(self, agent: Agent, finding: Finding | None) -> None:
        if finding is None or agent.state not in (_WORKING, State.IDLE):
            return
        if self._supervision.escalate(agent, finding):
            if agent.state is _WORKING:
                self._lifecycle.interrupt(agent)
            elif agent.inbox and not agent.attention:
                agent.hold = None  # a redirect need not wait out a back-off
