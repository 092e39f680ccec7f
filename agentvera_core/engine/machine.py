"""The state machine. Every move of an agent is made in this file.

    queued ─► starting ─► working ⇄ idle ⇄ checking
       ▲                     ⇅        ▲
       │                interrupting ─┘
       └─────── stopping ◄── any of the above
                   └─► done, failed, stopped or interrupted ─► (a message) queued

That is the usual way; `MOVES` has every move. An input reaches an agent in two steps.

1. `_handlers` says, for each input and state, which method takes it. A pair that is not listed is
   ignored: events may be late or repeated, so each is judged by the state that it finds.
2. The follow-up does what the state now calls for, whatever the input was: a queued agent lines
   up, an idle one gets its next turn or is judged, a stopping one ends or queues again. Then the
   agent's next deadline is worked out afresh (timers.py), and its record is compared (saving.py).

So a handler notes what happened, and makes only the moves that this forces. Two more rules keep
the machine small. All text for an agent waits in its mailbox until a turn begins. Every run ends
through `stopping`, which lasts until the process is gone, and for an agent that is ending, until
its helpers have ended and its worktree is released (which never loses work).

The modules that this one asks return values and never move an agent: hand_in.py gives a `Verdict`,
setbacks.py a `Plan`, supervision.py an `Action`. refusals.py has turned bad requests away before.

Words (docs/states.md has more):

- A *background job* queues behind the scheduler's gates. It and a helper are *unattended*: no
  person prompts them. The user's own agent is neither.
- An agent is *resumable* if a new process could take it up with nothing done twice: its CLI
  resumes conversations, or it has done no work yet, or a hand-over is written. Any that takes
  messages *can go on later*, if need be with a hand-over.
- A *run* is one process, and a *turn* lasts from a prompt to its answer. A turn that ends well is
  a *claim* to have finished. A *hold* keeps one agent from its next turn or run.
- *Attention* means that only a person can help. It is a mark, in whatever state.
- The times given here are defaults, and stand still while the machine sleeps.
- `_end_run` ends only its process. It then queues again if resumable, and is `interrupted` if not.
- `_park` does that, and says which hold, if any, it is to wait behind.
- `_end_as` ends the agent itself, and cancels its helpers.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import attrs

from .. import effects, events, updates
from ..decisions import Action, Finding, Reason, Rule, Wait
from ..effects import Alert
from ..errors import ConfigError
from ..escalation import redirect_text
from ..events import Outcome
from ..helpers import describe_helper
from ..jobs import place_of, with_budget
from ..policy.groups import Place
from ..status import State
from ..text import clip, excerpt
from ..tiers import AUTOMATIC, Rater, Tier
from . import hand_in, prompts, setbacks, supervision
from .agent import Agent, Retries, Run
from .approvals import approval_alert
from .conversation import ITEMS_KEPT
from .fleet import Fleet
from .refusals import is_at_ceiling
from .roster import MAX_HELPERS_KEPT
from .status import agent_status, waits_of
from .timers import Deadline, next_due, parks_at

QUEUED, STARTING, WORKING = State.QUEUED, State.STARTING, State.WORKING
INTERRUPTING, IDLE, STOPPING = State.INTERRUPTING, State.IDLE, State.STOPPING
CHECKING = State.CHECKING

IN_TURN = (WORKING, INTERRUPTING)
READY = (*IN_TURN, IDLE)
RUNNING = (STARTING, *READY, CHECKING)
ENDED = tuple(state for state in State if state.ended)
ANY = tuple(State)

MOVES = {
    QUEUED: (QUEUED, STARTING, CHECKING, STOPPING),
    STARTING: (WORKING, IDLE, STOPPING),
    WORKING: (IDLE, INTERRUPTING, STOPPING),
    INTERRUPTING: (IDLE, WORKING, STOPPING),
    IDLE: (WORKING, CHECKING, STOPPING),
    CHECKING: (IDLE, STOPPING),
    STOPPING: (QUEUED, CHECKING, *ENDED),
    **dict.fromkeys(ENDED, (QUEUED,)),
}

# Any of these shows that a starting agent is ready, even if its `Started` was lost.
_SIGNS_OF_A_TURN = (
    *(events.TurnStarted, events.TurnEnded, events.Retrying, events.SwitchFailed),
    *(events.ToolStarted, events.ToolCall, events.Said, events.WaitedForNothing),
    *(events.PermissionAsked, events.PermissionWithdrawn, events.Denied),
)
_STEPS_OF_A_TURN = frozenset({events.ToolStarted, events.ToolCall, events.Said})
_MAX_OPEN_APPROVALS, _MAX_DENIALS = 100, 20
_WORDS_ONLY = "answered the last redirect with words alone"
_EMPTY_TURN = "Its turn ended with no word and no tool call."
_OVERAGE = "The subscription is spent, and to go on at a price takes the setting paid_overage."
_FOR_HELPERS = Wait(Reason.HELPERS, "it resumes with its helpers' results")
_FOR_A_PERSON = Wait(Reason.ATTENTION, "parked until the user messages it")

_Handler = Callable[[Agent, Any], None]


class Machine:
    def _handlers(self) -> Iterable[tuple[object, tuple[State, ...], _Handler]]:
        """The input, the states in which it counts, and the method that takes it."""
        # fmt: off
        return [
            # From the host, the user or a parent
            (updates.Submitted,               (QUEUED,),        self._submitted),
            (updates.Messaged,                (QUEUED,),        self._messaged_while_queued),
            (updates.Messaged,                RUNNING,          self._messaged_while_running),
            (updates.Messaged,                (STOPPING,),      self._messaged_while_stopping),
            (updates.Messaged,                ENDED,            self._messaged_after_the_end),
            (updates.StopAsked,               ANY,              self._cancel),
            (updates.ForgetAsked,             ENDED,            self._forget),
            (updates.Answered,                READY,            self._answered),
            (updates.Entered,                 ANY,              self._entered),
            (updates.Collected,               ANY,              self._collected),
            (updates.CeilingMet,              ANY,              self._ceiling_met),
            (updates.Configured,              RUNNING,          self._configured),
            (updates.Configured,              (QUEUED,),        self._judge_budget),
            (updates.BudgetChanged,           ANY,              self._budget_changed),
            (updates.UsageCleared,            (QUEUED,),        self._usage_cleared),
            (updates.Closed,                  RUNNING,          self._suspend),
            (updates.Opened,                  RUNNING,          self._suspend),
            (updates.Opened,                  (QUEUED,),        self._reopened_while_queued),
            (updates.Opened,                  (STOPPING,),      self._ask_host),
            # From its launch and its exit
            (events.Delayed,                  (STARTING,),      self._delayed),
            (events.SettingUp,                (STARTING,),      self._setting_up),
            (events.WorktreeReady,            ANY,              self._worktree_ready),
            (events.Started,                  ANY,              self._started),
            *((sign,                          (STARTING,),      self._started_unannounced)
              for sign in _SIGNS_OF_A_TURN),
            (events.Exited,                   RUNNING,          self._exited_by_itself),
            (events.Exited,                   (STOPPING,),      self._exited_as_asked),
            (events.WorktreeReleased,         (STOPPING,),      self._worktree_released),
            (events.WorktreeReleased,         ENDED,            self._worktree_tidied_away),
            # From its turns
            (events.TurnStarted,              READY,            self._turn_started),
            (events.TurnEnded,                IN_TURN,          self._turn_ended),
            (events.TurnEnded,                (IDLE,),          self._turn_ended_again),
            (events.ToolStarted,              READY,            self._tool_started),
            (events.ToolCall,                 READY,            self._tool_called),
            (events.ToolStarted,              (STOPPING,),      self._worked_while_stopping),
            (events.ToolCall,                 (STOPPING,),      self._worked_while_stopping),
            (events.Said,                     READY,            self._said),
            (events.WaitedForNothing,         READY,            self._supervise),
            (events.FilesChanged,             RUNNING,          self._files_changed),
            (events.PermissionAsked,          READY,            self._permission_asked),
            (events.PermissionWithdrawn,      READY,            self._permission_withdrawn),
            (events.Denied,                   READY,            self._denied),
            (events.Retrying,                 (WORKING,),       self._provider_failed),
            (events.SwitchFailed,             READY,            self._switch_failed),
            (events.UsageRead,                ANY,              self._usage_read),
            (events.Spent,                    ANY,              self._spent),
            (events.Overage,                  RUNNING,          self._overage),
            # From its hand-in
            (events.BackgroundEnded,          (IDLE,),          self._background_ended),
            (events.Checked,                  (CHECKING,),      self._checked),
            (events.TurnStarted,              (CHECKING,),      self._make_way_for_check),
            # From the passing of time
            (Deadline.BACK_OFF_OVER,          (QUEUED,),        self._back_off_over_in_queue),
            (Deadline.BACK_OFF_OVER,          (IDLE,),          self._back_off_over_between_turns),
            (Deadline.LAUNCH_TOO_SLOW,        (STARTING,),      self._launch_too_slow),
            (Deadline.INTERRUPT_IGNORED,      (INTERRUPTING,),  self._interrupt_ignored),
            (Deadline.STOP_UNANSWERED,        (STOPPING,),      self._ask_host),
            (Deadline.CHECK_UNANSWERED,       (CHECKING,),      self._check_unanswered),
            (Deadline.BACKGROUND_TOO_LONG,    (IDLE,),          self._background_too_long),
            (Deadline.ACTIVE_TOO_LONG,        ANY,              self._judge_budget),
            (Deadline.IDLE_TOO_LONG,          (WORKING,),       self._idle_too_long),
            (Deadline.PROVIDER_DOWN_TOO_LONG, READY,            self._provider_down_too_long),
            (Deadline.APPROVAL_NEEDS_PERSON,  READY,            self._approval_needs_person),
            (Deadline.APPROVAL_OPEN_TOO_LONG, READY,            self._approval_open_too_long),
            (Deadline.STUCK_TOO_LONG,         RUNNING,          self._stuck_too_long),
        ]
        # fmt: on

    def __init__(self, fleet: Fleet, rater: Rater, run_prefix: str, *, host_checks: bool) -> None:
        self._fleet, self._rater, self._run_prefix = fleet, rater, run_prefix
        self._host_checks = host_checks
        self._clock, self._outbox, self._accounts = fleet.clock, fleet.outbox, fleet.accounts
        self._table = {
            state: {kind: handler for kind, states, handler in self._handlers() if state in states}
            for state in State
        }
        self._to_follow_up: deque[Agent] = deque()
        self._stuck: dict[str, Agent] = {}  # for so long that they are parked once a job waits
        self._last_ticket = 0
        self._has_told_of_delay = False  # since an agent last started
        self.hours_end_at: float | None = None  # as of the last `dispatch`

    # The ways in

    def give(self, what: object, agent: Agent) -> bool:
        """Hand an input to an agent, and follow up all whom that concerns.

        False for most inputs: a step of a calm turn, which changes no record, deadline or state.
        """
        kind, had_changed_files = type(what), agent.claim.has_changed_files
        is_routine = kind in _STEPS_OF_A_TURN and agent.is_in_calm_turn
        if handler := self._table[agent.state].get(what if kind is Deadline else kind):
            handler(agent, what)
        if (
            is_routine
            and agent.is_in_calm_turn
            and agent.claim.has_changed_files is had_changed_files
            and not self._fleet.timers.is_too_late_for(agent)
        ):
            return False
        self._to_follow_up.append(agent)
        self._follow_up()
        return True

    def give_all(self, what: object, agents: Iterable[Agent]) -> None:
        """The same for many at once: none is followed up before all have had it."""
        for agent, state in [(agent, agent.state) for agent in agents]:
            # A helper may have been stopped meanwhile, with its parent.
            if agent.state is state and (handler := self._table[state].get(type(what))):
                handler(agent, what)
            self._to_follow_up.append(agent)
        self._follow_up()

    def reopen(self, opened: updates.Opened) -> None:
        """Take up the agents of an earlier host. A crash is a close that nobody had time for."""
        agents = [agent for agent in self._fleet.roster.agents.values() if not agent.state.ended]
        for agent in agents:
            agent.run, agent.announced_attention = Run() if agent.run_id else None, agent.attention
            self._fleet.roster.note_attention(agent)
            agent.holds.restore(self._clock.now(), self._clock.awake())
            self._last_ticket = max(self._last_ticket, agent.admission.ticket)
        self.give_all(opened, sorted(agents, key=lambda agent: agent.admission.ticket))

    def give_deadlines(self) -> None:
        awake = self._clock.awake()
        for agent_id in self._fleet.timers.expired(awake):
            agent = self._fleet.roster[agent_id]
            due = next_due(agent)
            self.give(due[1] if due and due[0] <= awake else None, agent)

    def dispatch(self) -> None:
        """After an input: park what is past a limit, start what may start, and send due alerts."""
        fleet = self._fleet
        if not fleet.is_closed:
            self.hours_end_at = fleet.scheduler.budget.closes_at()
            self._enforce_limits()
            self._start_jobs()
        fleet.troubles.tell(everything=fleet.is_closed)

    def _enforce_limits(self) -> None:
        """A check goes on, since it costs nothing, and so does a turn that is just ending."""
        for agent in self._fleet.spending.perhaps_past_a_limit():
            is_spending = agent.state in (STARTING, *READY) and not agent.result.is_accepted
            if is_spending and not agent.current_run.is_ending_turn:
                self._park_if_past_limit(agent)
        self._follow_up()

    def _start_jobs(self) -> None:
        """If jobs still wait after that, those that have long been stuck give up their slots."""
        fleet = self._fleet
        while (agent_id := fleet.scheduler.start_next()) is not None:
            agent = fleet.roster[agent_id]
            agent.admission.is_charged = True
            self._take_folder_turn(agent)
            self._move_to(agent, fleet.scheduler.last_place)
            self._launch(agent)
        while self._stuck and fleet.scheduler.has_ready_jobs:
            agent = self._stuck.pop(next(iter(self._stuck)))
            agent.watch.set_overdue(False)  # much may have happened since, so look again
            if (at := parks_at(agent)) is not None and at <= self._clock.awake():
                self._park(agent, _FOR_A_PERSON)
            self._to_follow_up.append(agent)
        self._follow_up()

    # The follow-up

    def _follow_up(self) -> None:
        fleet = self._fleet
        while self._to_follow_up:
            agent = self._to_follow_up.popleft()
            state = agent.state
            if state is QUEUED:
                self._while_queued(agent)
            elif state is IDLE:
                self._while_idle(agent)
            elif state is STOPPING:
                self._while_stopping(agent)
            if agent.state is not state or agent.id not in fleet.roster.agents:
                continue  # a move has listed it again, or it is forgotten

            if agent.id in fleet.dependencies.later:
                self._pass_on_to_later_jobs(agent)
            if agent.attention != agent.announced_attention:
                self._announce_attention(agent)
            agent.watch.time_idleness(state is WORKING and not agent.waits_on_others)
            fleet.timers.set(agent.id, next_due(agent))
            fleet.touched[agent.id] = agent
            if agent.parent_id:
                self._to_follow_up.append(fleet.roster[agent.parent_id])

    def _while_queued(self, agent: Agent) -> None:
        """A job that nothing of its own holds lines up. Any other agent starts at once."""
        holds, fleet = agent.holds, self._fleet
        if not agent.is_background_job:
            if fleet.is_closed:
                return
            if agent.starts_with_check or not self._park_if_past_limit(agent):
                self._launch(agent)
            return
        if not agent.has_begun:  # no edit of its own lies in the checkout
            self._end_folder_turn(agent)
        if not holds.waits:
            is_resumed, checkout = agent.admission.is_charged, agent.checkout_to_write
            route = fleet.places.route_of(agent)
            fleet.scheduler.submit_routed(agent.id, agent.job.source, route, is_resumed, checkout)
            is_held = agent.waits_for_earlier or agent.waits_for_budget
            fleet.scheduler.set_ready(agent.id, not is_held)
        elif holds.has(Reason.HELPERS) and (agent.has_helper_news or not agent.has_helper_at_work):
            holds.release(Reason.HELPERS)
            self._enqueue(agent)
        elif holds.has(Reason.ATTENTION):  # nobody will answer these, and they take up places
            for helper in agent.helpers:
                if helper.result.needs_person:
                    self._end_as(helper, State.STOPPED, helper.result.needs_person)

    def _while_idle(self, agent: Agent) -> None:
        """Between turns: its hand-in is judged, it gets its next turn, or it waits."""
        if agent.holds.waits or agent.current_run.approvals.open:
            return
        is_left_alone = agent.is_unattended and not agent.watch.attention
        if agent.claim.is_made:
            self._hand_in(agent)
        elif agent.can_be_prompted:
            has_mail = agent.mailbox.waiting or (agent.is_unattended and agent.has_helper_news)
            if has_mail or (is_left_alone and not agent.entered):
                self._prompt(agent)
        elif is_left_alone:
            self._end_as(agent, State.FAILED, agent.result.error or "Its only turn was cut short.")

    def _while_stopping(self, agent: Agent) -> None:
        """Once its process is gone it queues again; or, once all else is wound up, it ends."""
        if agent.run or agent.folder.is_releasing:
            return
        agent.conversation.renew_if_over()
        if agent.ending is None and (agent.is_resumable or agent.claim.is_check_due):
            self._enqueue(agent)
        elif agent.ending is None:
            why = "It had begun work, and its CLI cannot resume a conversation."
            self._end_as(agent, State.INTERRUPTED, f"{agent.result.error} {why}".lstrip())
        else:
            self._fleet.spawn_limits.release(agent.id)
            if not all(helper.state.ended for helper in agent.helpers):
                return  # they may be working in its worktree
            if agent.folder.must_release:
                agent.folder.is_releasing = True
                self._ask_host(agent)
            else:
                self._wind_up(agent, agent.ending)

    def _pass_on_to_later_jobs(self, agent: Agent) -> None:
        for later in self._fleet.dependencies.pass_on(agent):
            self._to_follow_up.append(later)
            is_held_unbegun = later.holds.has(Reason.ATTENTION) and not later.has_begun
            if agent.state is State.DONE and is_held_unbegun:  # their conflict may be mended
                later.holds.release_all()
                later.result.needs_person = ""

    def _announce_attention(self, agent: Agent) -> None:
        agent.announced_attention = why = agent.attention
        self._fleet.roster.note_attention(agent)
        if agent.waits_for_earlier and agent.earlier.problem:
            self._fleet.troubles.add(agent, "cannot start", why)
        elif why and why == agent.meter.over_budget:
            self._fleet.troubles.add(agent, "cannot go on without you", why)
        if agent.parent_id and not (agent.result.is_accepted or agent.state.ended):
            agent.result.is_unread = bool(why)
        self._outbox.tell(updates.AttentionChanged(why), agent)

    # Inputs from the host, the user or a parent

    def _submitted(self, agent: Agent, submitted: updates.Submitted) -> None:
        if submitted.attached:  # it runs already, and is between turns
            agent.is_attached = True
            agent.conversation.note_start(None, submitted.attached)
            agent.conversation.note_work()
            self._open_run(agent, Run())
            self._move(agent, STARTING)
            self._move(agent, IDLE)
        else:
            self._take_helper_place(agent)
            self._enqueue(agent)

    def _messaged_while_queued(self, agent: Agent, message: updates.Messaged) -> None:
        was_held = bool(agent.holds.waits)
        self._post(agent, message)
        if was_held:  # any other keeps its place
            self._enqueue(agent)

    def _messaged_while_running(self, agent: Agent, message: updates.Messaged) -> None:
        """It is delivered when the turn ends. A stuck turn may never end by itself."""
        is_urgent = message.interrupt or bool(agent.watch.attention)
        self._post(agent, message)
        if is_urgent and agent.state is CHECKING and agent.is_resumable:
            self._end_run(agent)
        elif is_urgent:
            self._interrupt(agent)

    def _messaged_while_stopping(self, agent: Agent, message: updates.Messaged) -> None:
        """Its run still ends, but then it queues again."""
        if agent.ending:
            self._revive(agent)
        self._post(agent, message)

    def _messaged_after_the_end(self, agent: Agent, message: updates.Messaged) -> None:
        self._revive(agent)
        self._post(agent, message)
        self._enqueue(agent)

    def _cancel(self, agent: Agent, _: object = None) -> None:
        self._end_as(agent, State.DONE if agent.result.is_accepted else State.STOPPED)

    def _forget(self, agent: Agent, _: object = None) -> None:
        self._to_follow_up.extend(self._fleet.forget(agent))

    def _answered(self, agent: Agent, answer: updates.Answered) -> None:
        approvals = agent.current_run.approvals
        if request := approvals.find(answer.request):
            approvals.remove(answer.request)
            if not answer.allow:
                self._denied(agent, request)
            self._outbox.emit(effects.Answer(agent.id, answer.request, answer.allow), agent)

    def _entered(self, agent: Agent, entered: updates.Entered) -> None:
        """While the user is inside, it is not redirected, parked, prompted or stopped for them."""
        agent.entered = max(0, agent.entered + (1 if entered.inside else -1))
        agent.watch.restart_attention_time(self._clock.awake())

    def _collected(self, helper: Agent, _: object) -> None:
        if helper.has_news:
            helper.result.is_unread = False

    def _ceiling_met(self, agent: Agent, _: object) -> None:
        if is_at_ceiling(self._fleet, agent) and not agent.admission.has_met_ceiling:
            agent.admission.has_met_ceiling = True
            body = f"It has opened {agent.admission.helpers_opened}, and is refused any more."
            self._outbox.alert(Alert(f"{agent.label} keeps opening helpers", body), agent)

    def _configured(self, agent: Agent, _: object) -> None:
        self._configure_watch(agent)
        self._judge_budget(agent)

    def _budget_changed(self, agent: Agent, change: updates.BudgetChanged) -> None:
        agent.job = with_budget(agent.job, change.budget)
        self._judge_budget(agent)

    def _judge_budget(self, agent: Agent, _: object = None) -> None:
        """`dispatch` parks it if it is over, and it starts again once it is not."""
        self._fleet.spending.judge(agent)

    def _usage_cleared(self, agent: Agent, _: object) -> None:
        """A job that was sitting out its CLI's back-off goes on with it."""
        left = (agent.holds.back_off_ends or 0) - self._clock.awake()
        if agent.retries.failed_launches and left > setbacks.RETRY.first_seconds:
            self._back_off_over_in_queue(agent)

    def _suspend(self, agent: Agent, _: object) -> None:
        """The host closes, or has crashed: end the run so that the next host can take it up.

        A job is queued once its exit is reported. Until then its record says `stopping`.
        """
        if agent.state is not STARTING and not agent.conversation.abilities.resume:
            # Its prompt may have gone out, and what came of it may not have been saved.
            agent.conversation.note_work()
        is_idle = agent.state is IDLE
        if agent.result.is_accepted:
            self._end_as(agent, State.DONE)
        elif agent.parent_id:
            self._cut_off(agent)
        elif agent.is_attached or (is_idle and not agent.is_background_job):
            self._end_as(agent, State.STOPPED)
        elif is_idle and agent.watch.attention and not agent.holds.waits:
            self._park(agent, _FOR_A_PERSON)
        else:
            self._end_run(agent)

    def _reopened_while_queued(self, agent: Agent, _: object) -> None:
        self._judge_budget(agent)
        if agent.parent_id:
            self._cut_off(agent)

    # Inputs from its launch and its exit

    def _delayed(self, agent: Agent, event: events.Delayed) -> None:
        agent.time_limit_from = self._clock.awake()
        if not self._has_told_of_delay:
            self._has_told_of_delay = True
            self._outbox.alert(Alert(f"{agent.label} cannot start", excerpt(event.why)), agent)

    def _setting_up(self, agent: Agent, event: events.SettingUp) -> None:
        agent.time_limit_from = self._clock.awake() + event.seconds

    def _worktree_ready(self, agent: Agent, event: events.WorktreeReady) -> None:
        if agent.run:
            agent.folder.worktree, agent.folder.must_release = event.worktree, True
            self._take_folder_turn(agent)

    def _started(self, agent: Agent, event: events.Started) -> None:
        """However late it comes, only this event names the conversation and the abilities."""
        if not agent.has_process or agent.is_attached:
            return
        conversation_id = event.conversation or agent.conversation.id or agent.run_id
        agent.conversation.note_start(conversation_id, event.abilities)
        agent.watch.expect_tool_calls(event.abilities.tool_calls)
        self._has_told_of_delay = False
        if agent.state is STARTING:
            self._begin_turn(agent)

    def _started_unannounced(self, agent: Agent, event: events.Event) -> None:
        self._started(agent, events.Started(abilities=agent.conversation.abilities))
        self._table[WORKING][type(event)](agent, event)

    def _exited_by_itself(self, agent: Agent, event: events.Exited) -> None:
        """A clean exit is a hand-in, unless it still owed a turn. Anything else is a crash."""
        if agent.state is CHECKING:  # the check has ended with it
            agent.current_run.makes_way_for_check = True
            self._move(agent, STOPPING)
            self._exited_as_asked(agent, event)
            return
        run = agent.current_run
        _add_denials(agent, *event.undone)
        cut_short = hand_in.after_exit(agent)
        is_clean = event.launched and not (event.code or event.error)
        ends_its_turn = agent.state in (STARTING, WORKING) and not agent.watch.owes_action
        is_finished = is_clean and (agent.claim.is_made or ends_its_turn or not agent.is_unattended)
        if is_finished and not run.has_worked:  # it did its work in silence
            self._note_work(agent)
        self._move(agent, STOPPING)
        self._note_exit(agent, launched=event.launched)
        if event.fatal:
            self._end_as(agent, State.FAILED, event.error)
        elif event.needs_person and agent.is_background_job:
            agent.result.error = event.error
            self._leave_to_person(agent, excerpt(event.error))
        elif is_finished and cut_short:
            self._follow_verdict(agent, cut_short)
        elif is_finished or agent.result.is_accepted:
            self._hand_in(agent)
        else:
            error = event.error or f"Its process exited with code {event.code}."
            self._crashed(agent, error, has_worked=run.has_worked, blameless=event.blameless)

    def _exited_as_asked(self, agent: Agent, event: events.Exited) -> None:
        _add_denials(agent, *event.undone)
        if run := agent.run:
            self._note_exit(agent, launched=event.launched and not run.was_empty)
            is_left_alone = not (agent.ending or agent.mailbox.waiting or self._fleet.is_closed)
            if event.fatal:
                self._end_as(agent, State.FAILED, event.error)
            elif run.makes_way_for_check and is_left_alone:
                self._begin_check(agent)

    def _worktree_released(self, agent: Agent, event: events.WorktreeReleased) -> None:
        if agent.folder.is_releasing:
            agent.folder.worktree = event.worktree
            agent.folder.must_release = agent.folder.is_releasing = False

    def _worktree_tidied_away(self, agent: Agent, event: events.WorktreeReleased) -> None:
        if agent.folder.worktree and event.worktree.removed:
            agent.folder.worktree = event.worktree

    # Inputs from its turns

    def _turn_started(self, agent: Agent, event: events.TurnStarted) -> None:
        if agent.state is IDLE:
            self._begin_turn(agent)
        if event.model and agent.model.note_reported(event.model):
            why = f"the next turn still ran on {event.model}"
            self._switch_failed(agent, events.SwitchFailed(why))
        self._supervise(agent, event)

    def _turn_ended(self, agent: Agent, turn: events.TurnEnded) -> None:
        """It becomes idle. A good turn is a claim, which `_while_idle` takes to the judge."""
        run, was_asked = agent.current_run, agent.state is INTERRUPTING
        may_be_late_answer = agent.watch.attention or agent.mailbox.waiting  # to an interrupt
        run.is_ending_turn = False
        if was_asked and turn.outcome in (Outcome.OK, Outcome.ERROR, Outcome.EMPTY):
            turn = attrs.evolve(turn, outcome=Outcome.INTERRUPTED)
        elif setbacks.tells_of_full_context(turn):
            turn = attrs.evolve(turn, outcome=Outcome.CONTEXT_FULL)
        self._note_still_running(agent, turn.still_running)
        agent.model.confirm_switch()
        run.approvals.clear()
        finding = agent.watch.observe(turn)
        if was_asked:
            agent.watch.forget_evidence()  # calls that the interrupt overtook are not fresh
        if agent.state is not IDLE:
            self._move(agent, IDLE)

        if turn.outcome is Outcome.OK:
            self._note_work(agent)
            agent.retries.errors = 0
            if why := self._fleet.spending.unmeasured_limit(agent):
                self._fleet.troubles.add(agent, "cannot be held to a budget", why)
            earlier = agent.result.text if agent.claim.keeps_last_answer else ""
            agent.result.text = clip("\n\n".join(filter(None, (earlier, turn.text))))
            if agent.watch.owes_action and agent.is_unattended:
                also = (finding.all_evidence,) if finding else ()
                finding = Finding(Rule.WORDS_ONLY, _WORDS_ONLY, also)
            else:
                agent.claim.make(turn.text)
        elif turn.outcome is Outcome.EMPTY and agent.is_background_job and not run.has_worked:
            run.was_empty = True  # its CLI is as good as dead, so this is a launch that failed
            self._end_run(agent)
            self._crashed(agent, turn.error or _EMPTY_TURN, has_worked=False)
        elif turn.outcome is Outcome.INTERRUPTED and (was_asked or may_be_late_answer):
            agent.mailbox.confirm()
        else:
            self._turn_failed(agent, turn)
        if finding:
            self._escalate(agent, finding)
            self._look_if_it_matters(agent)

    def _turn_failed(self, agent: Agent, turn: events.TurnEnded) -> None:
        """It backs off after an error or a provider's fault, is parked at a usage limit, gets a
        new conversation for a full context, and fails on a fatal error or the tenth in a row.
        The user's own agent is not retried: its status shows the error."""
        agent.result.error = turn.error or f"Its turn ended with: {turn.outcome}."
        if turn.outcome is Outcome.LIMIT:
            of_model = bool(turn.limited_model)
            self._accounts.agent_hit_limit(agent, turn.resets_at, turn.error, of_model=of_model)
        elif turn.outcome is Outcome.PROVIDER_FAULT:
            self._provider_failed(agent, turn)
        elif agent.is_unattended:
            agent.retries.errors += 1
            agent.retries.full_contexts += turn.outcome is Outcome.CONTEXT_FULL
        if agent.is_unattended:
            agent.mailbox.put_back()
            self._recover(agent, setbacks.after_failed_turn(agent, turn.outcome))
        else:
            agent.mailbox.confirm()  # the user sees the error, and decides what to send next

    def _turn_ended_again(self, agent: Agent, turn: events.TurnEnded) -> None:
        if turn.outcome is Outcome.LIMIT:  # any other is a repeat
            self._turn_ended(agent, turn)

    def _tool_started(self, agent: Agent, event: events.ToolStarted) -> None:
        self._note_work(agent)
        self._supervise(agent, event)

    def _tool_called(self, agent: Agent, event: events.ToolCall) -> None:
        self._note_work(agent).latest_output = event.output
        if event.wrote:
            agent.claim.note_change()
        # A call that the interrupt overtook is no answer to the redirect still in the mailbox.
        if agent.watch.owes_action and agent.state is WORKING:
            agent.watch.note_action()
        self._supervise(agent, event)
        self._look_if_it_matters(agent)

    def _worked_while_stopping(self, agent: Agent, _: object) -> None:
        if agent.run:
            agent.conversation.note_work()

    def _said(self, agent: Agent, event: events.Said) -> None:
        run = self._note_work(agent)
        if event.text:
            run.latest_output = event.text
            run.latest_words = (*run.latest_words, event.text)[-ITEMS_KEPT:]
        self._supervise(agent, event)

    def _files_changed(self, agent: Agent, event: events.FilesChanged) -> None:
        agent.claim.note_look(event.fingerprint)
        if event.fingerprint is not None:
            agent.watch.note_fingerprint()
        finding = agent.watch.observe(event)
        if agent.watch.probe_ends is not None:  # this is the answer that the idle rule waited for
            finding = agent.watch.check_idleness() or finding
        self._escalate(agent, finding)

    def _permission_asked(self, agent: Agent, request: events.PermissionAsked) -> None:
        """The host sees it in the status. Until it is settled, the agent keeps its state and its
        slot, its idle time stops, and it is sent no text and no interrupt."""
        approvals = agent.current_run.approvals
        if not approvals.find(request.request):
            approvals.add(request, self._clock.awake())
            if len(approvals.open) > _MAX_OPEN_APPROVALS:
                self._answered(agent, updates.Answered(request.request, allow=False))

    def _permission_withdrawn(self, agent: Agent, event: events.PermissionWithdrawn) -> None:
        agent.current_run.approvals.remove(event.request)

    def _denied(self, agent: Agent, call: events.Denied | events.PermissionAsked) -> None:
        _add_denials(agent, _describe(call))
        agent.claim.note_denial()

    def _provider_failed(self, agent: Agent, event: events.Retrying | events.TurnEnded) -> None:
        """Not the agent's doing, so the idle time stops. Any sign of work ends the fault."""
        run = agent.current_run
        run.provider_faults += 1
        if run.provider_faults == 1:
            run.provider_failing_since = self._clock.awake()
        agent.result.error = event.error or agent.result.error

    def _switch_failed(self, agent: Agent, event: events.SwitchFailed) -> None:
        """It goes on with its old model, and the user is alerted."""
        if agent.model.roll_back():
            why = f"the switch failed: {excerpt(event.error)}"
            supervision.switch_failed(self._fleet, agent, why)

    def _usage_read(self, agent: Agent, event: events.UsageRead) -> None:
        """It may hold other jobs of its account, but stops no running agent."""
        with contextlib.suppress(ConfigError):  # the last good reading stays
            self._accounts.read(agent.job.account, event)

    def _spent(self, agent: Agent, event: events.Spent) -> None:
        """`dispatch` then parks whatever this has taken past a limit."""
        self._fleet.spending.add(agent, event)
        if agent.run:
            agent.run.is_ending_turn = event.ends_turn and agent.state in IN_TURN

    def _overage(self, agent: Agent, event: events.Overage) -> None:
        """As at a usage limit, unless its account may go on at a price."""
        if agent.job.account not in self._fleet.settings.paying_accounts:
            # Each try is paid for, so with no reset time there is none for a whole window.
            is_dated = (event.resets_at or 0) > (now := self._clock.now())
            resets_at = event.resets_at if is_dated else now + events.FIVE_HOURS * 60
            self._accounts.agent_hit_limit(agent, resets_at, _OVERAGE)
            if agent.is_unattended and not agent.current_run.is_on_overage:
                self._fleet.troubles.add(agent, "must wait for the subscription", _OVERAGE)
            agent.current_run.is_on_overage = agent.is_unattended
            if agent.is_unattended and agent.state in (STARTING, *IN_TURN):
                self._recover(agent, setbacks.Park())

    # Inputs from its hand-in

    def _background_ended(self, agent: Agent, event: events.BackgroundEnded) -> None:
        """It gets a turn to take in the result."""
        run = agent.current_run
        if run.still_running and not agent.result.is_accepted:
            run.still_running = ()
            agent.mailbox.post(prompts.background_ended_text(event.output))

    def _checked(self, agent: Agent, check: events.Checked) -> None:
        """After a pass it is idle on its claim, which the judge sees once more."""
        if check.check_id == _check_id(agent):
            self._move(agent, IDLE)
            self._take_check_result(agent, check)

    def _make_way_for_check(self, agent: Agent, _: object = None) -> None:
        """Its process must not touch the folder meanwhile. The check begins once that is gone."""
        agent.current_run.makes_way_for_check = True
        self._end_run(agent)

    # Inputs from the passing of time

    def _back_off_over_in_queue(self, agent: Agent, _: object = None) -> None:
        agent.holds.release(Reason.BACK_OFF)
        left, others = (
            self._accounts.outage_seconds_left(agent),
            self._fleet.places.fallbacks_of(agent),
        )
        self._recover(agent, setbacks.after_back_off(agent, left, has_fallback=bool(others)))
        self._enqueue(agent)

    def _back_off_over_between_turns(self, agent: Agent, _: object) -> None:
        agent.holds.release(Reason.BACK_OFF)
        # Errors go on being counted even once the agent needs attention.
        if agent.watch.attention and not agent.mailbox.waiting:
            agent.mailbox.post(prompts.CONTINUE)

    def _launch_too_slow(self, agent: Agent, _: object) -> None:
        """After 10 minutes, and the time of any set-up."""
        self._end_run(agent)
        self._crashed(agent, "It never became ready.", has_worked=False)

    def _interrupt_ignored(self, agent: Agent, _: object) -> None:
        """After 30 seconds, by default. If the supervisor asked, the user is alerted. A message
        has cleared what the supervisor wanted, and goes by a new process, or else waits."""
        self._move(agent, WORKING)
        if agent.watch.owes_action or agent.watch.attention:
            agent.model.call_off_switch()
            supervision.give_up(self._fleet, agent, "it did not answer an interrupt")
        elif agent.mailbox.waiting and agent.is_resumable:
            self._end_run(agent)

    def _check_unanswered(self, agent: Agent, _: object) -> None:
        """5 minutes past the check's own limit of 30."""
        self._end_run(agent)
        self._take_check_result(agent, events.Checked("", False, "The check did not end in time."))

    def _background_too_long(self, agent: Agent, _: object) -> None:
        """After 10 minutes, the judge has it told that its commands will be stopped."""
        agent.current_run.has_waited_enough = True

    def _idle_too_long(self, agent: Agent, _: object) -> None:
        """After 20 minutes. First look at its folder: a shell's edits raise no event."""
        if agent.watch.has_fingerprint and agent.watch.probe_ends is None:
            agent.watch.begin_probe(self._clock.awake())
            self._outbox.emit(effects.Probe(agent.id), agent)
        else:
            self._escalate(agent, agent.watch.check_idleness())

    def _provider_down_too_long(self, agent: Agent, _: object) -> None:
        """After 10 minutes it is parked, and the user is alerted. The scheduler holds its CLI and
        account, and tries them less and less often. It never fails or takes a step for this."""
        self._accounts.begin_outage(agent, "cannot reach its provider")
        self._recover(agent, setbacks.Park())

    def _approval_needs_person(self, agent: Agent, _: object) -> None:
        """After a minute, or at once if the host leaves it to a person. It needs attention."""
        asked = agent.current_run.approvals.leave_next_to_person()
        if agent.is_unattended or agent.watch.detector:
            self._outbox.alert(approval_alert(agent.label, asked), agent)

    def _approval_open_too_long(self, agent: Agent, _: object) -> None:
        """After 30 minutes an unattended agent is denied, and its turn goes on."""
        oldest = agent.current_run.approvals.open[0]
        self._answered(agent, updates.Answered(oldest.request, allow=False))

    def _stuck_too_long(self, agent: Agent, _: object) -> None:
        """30 minutes after the ladder's alert. `dispatch` parks it as soon as any job waits."""
        agent.watch.set_overdue(True)
        self._stuck[agent.id] = agent

    # What several inputs lead to

    def _post(self, agent: Agent, message: updates.Messaged) -> None:
        agent.conversation.note_message(message.text)
        agent.mailbox.post(message.text)
        agent.claim.note_message()
        agent.result.needs_person = ""
        agent.holds.release_all()
        agent.result.is_accepted = False  # its claim stands until the next turn, to be judged again
        agent.watch.note_message(from_user=not message.by_parent)

    def _revive(self, agent: Agent) -> None:
        agent.claim.note_revival(was_done=State.DONE in (agent.state, agent.ending))
        agent.ending, agent.retries = None, Retries()
        agent.result.text = agent.result.error = ""
        self._take_helper_place(agent)

    def _take_helper_place(self, agent: Agent) -> None:
        if parent := self._fleet.roster.parent_of(agent):
            self._fleet.spawn_limits.commit(parent.id, agent.id)
            parent.admission.helpers_opened += 1
            agent.result.is_unread = False
            if len(parent.helpers) > MAX_HELPERS_KEPT:
                ended = (each for each in parent.helpers if each.state.ended and each is not agent)
                self._forget(next(ended))

    def _configure_watch(self, agent: Agent) -> None:
        agent.watch.configure(self._fleet.settings.supervisor, agent.job, self._clock)
        agent.watch.expect_tool_calls(agent.conversation.abilities.tool_calls)

    def _note_work(self, agent: Agent) -> Run:
        """The model has answered, so its launch, its provider and its mail are all well."""
        run = agent.current_run
        if not run.has_worked:
            self._accounts.agent_works(agent)
        elif not (run.provider_faults or agent.mailbox.unconfirmed):
            return run
        run.has_worked = True
        agent.conversation.note_work()
        run.provider_faults = agent.retries.failed_launches = 0
        agent.mailbox.confirm()
        agent.result.error = ""
        return run

    def _note_still_running(self, agent: Agent, commands: tuple[str, ...]) -> None:
        """The time that it may wait for them counts from the first turn that left any."""
        run = agent.current_run
        run.still_running = commands if agent.is_unattended else ()
        if not run.still_running:
            run.waits_until, run.has_waited_enough = None, False
        elif run.waits_until is None:
            minutes = self._fleet.settings.hand_in.background_minutes
            run.waits_until = self._clock.awake() + minutes * 60

    def _supervise(self, agent: Agent, event: events.Event) -> None:
        if finding := agent.watch.observe(event):
            self._escalate(agent, finding)

    def _look_if_it_matters(self, agent: Agent) -> None:
        if agent.watch.wants_look and agent.state in READY:
            self._outbox.emit(effects.Probe(agent.id), agent)

    def _escalate(self, agent: Agent, finding: Finding | None) -> None:
        """It looks stuck: redirect it, then move it to the hard model, then alert the user."""
        if finding is None or agent.state not in (WORKING, IDLE):
            return
        if agent.entered or agent.current_run.approvals.open:
            return
        agent.watch.forget_evidence()
        action = supervision.climb(self._fleet, agent, finding)
        if action in (Action.REDIRECT, Action.SWITCH_MODEL):
            if action is Action.SWITCH_MODEL:
                agent.model.escalate()
            agent.mailbox.post(redirect_text(finding))
            agent.watch.expect_action()
            if not agent.watch.attention:
                agent.holds.release(Reason.BACK_OFF)  # a redirect need not wait that out
            self._interrupt(agent)
        else:
            agent.watch.call_for_attention(finding.all_evidence, self._clock.awake())
            if finding.looping:
                self._interrupt(agent)

    def _hand_in(self, agent: Agent) -> None:
        """It claims to have finished, and is idle or has just exited."""
        self._follow_verdict(agent, hand_in.judge(agent, host_checks=self._host_checks))

    def _follow_verdict(self, agent: Agent, verdict: hand_in.Verdict) -> None:
        match verdict:
            case hand_in.Accept():
                self._accept(agent)
            case hand_in.RunCheck():
                self._begin_check(agent)
            case hand_in.NeedsPerson(why):
                self._leave_to_person(agent, why)
            case hand_in.SendBack():
                self._send_back(agent, verdict)
            case hand_in.NotOver() if not agent.can_be_prompted:
                agent.watch.clear_attention()
                self._park(agent, _FOR_HELPERS)

    def _send_back(self, agent: Agent, verdict: hand_in.SendBack) -> None:
        if verdict.text:
            agent.mailbox.post(verdict.text)
        if verdict.reminder:
            agent.claim.note_reminder(verdict.reminder)
        if verdict.wants_hard_model and supervision.switch_for_check(self._fleet, agent):
            agent.model.escalate()
        if agent.state is IDLE and agent.can_be_prompted:
            self._prompt(agent)
            return
        agent.watch.clear_attention()
        # Only a new process can have the next turn.
        self._park(agent, may_hand_over=bool(verdict.text or agent.claim.has_passed_check))

    def _begin_check(self, agent: Agent) -> None:
        """In its run, or else in a run of its own that has the same slot."""
        agent.claim.await_check()
        for helper in agent.helpers:
            if helper.state in IN_TURN:  # it is stuck, and would change what is being checked
                self._cancel(helper)
        if agent.run is None:
            if agent.is_background_job:
                self._fleet.scheduler.slots.commit(agent.id)
            self._open_run(agent, Run(has_process=False))
        elif agent.run.still_running or not agent.can_be_prompted:
            self._make_way_for_check(agent)
            return
        agent.current_run.checks += 1
        agent.watch.clear_attention()
        self._move(agent, CHECKING)
        check = prompts.check_effect(self._fleet, agent, _check_id(agent))
        agent.time_limit_from += check.seconds
        self._outbox.emit(check, agent)

    def _take_check_result(self, agent: Agent, check: events.Checked) -> None:
        agent.claim.note_check(check.passed, prompts.failed_check_text(agent.job, check.output))
        if check.passed is False:
            agent.claim.withdraw()
            verdict = hand_in.after_failed_check(agent, check, self._fleet.settings.hand_in)
            self._follow_verdict(agent, verdict)

    def _accept(self, agent: Agent) -> None:
        """A job or a helper ends as done, once the user is not inside. The user's agent stays."""
        if not agent.result.is_accepted:
            agent.watch.clear_attention()
            agent.claim.note_acceptance()
            agent.result.is_accepted, agent.result.error = True, ""
            agent.result.is_unread = agent.parent_id is not None
            self._outbox.tell(updates.HandedIn(agent.result.text), agent)
        stops = agent.is_background_job or (
            agent.parent_id and self._fleet.settings.helpers.stop_on_hand_in
        )
        is_entered = agent.entered or any(helper.entered for helper in agent.helpers)
        if not agent.has_process or (stops and not is_entered):
            self._end_as(agent, State.DONE)

    def _crashed(
        self, agent: Agent, error: str, *, has_worked: bool, blameless: bool = False
    ) -> None:
        """A job backs off and is resumed. Ten errors in a row fail it, or three dead launches."""
        agent.result.error = error
        agent.holds.release_all()
        if not agent.is_background_job:
            self._end_as(agent, State.FAILED)
        elif blameless:
            agent.conversation.drop_if_unused()
            self._recover(agent, setbacks.after_blameless_exit(agent))
        elif has_worked:
            agent.retries.errors += 1
            self._recover(agent, setbacks.after_error(agent))
        else:
            agent.retries.failed_launches += 1
            agent.conversation.drop_if_unused()
            is_outage = self._accounts.launch_failed(agent)
            self._recover(agent, setbacks.after_failed_launch(agent, is_cli_at_fault=is_outage))

    def _recover(self, agent: Agent, plan: setbacks.Plan) -> None:
        """Carry out what setbacks.py calls for.

        error, crash, provider's fault  Retry     after 5 seconds, doubling to 5 minutes
        usage limit                     Park      its account's gate holds it until the reset; with
                                                  none known, for 5 to 60 minutes, with an alert
        full context                    HandOver  twice in its life; then Fail
        fatal error, tenth in a row     Fail      a provider's faults are not counted
        """
        match plan:
            case setbacks.Retry(why, seconds):  # holds its next turn, or its next run
                agent.holds.back_off(why, seconds, self._clock.now(), self._clock.awake())
            case setbacks.HandOver():
                self._end_conversation(agent)
                self._park(agent)
            case setbacks.Fail(why, ending):
                self._end_as(agent, ending, why)
            case setbacks.Park() if agent.is_background_job:
                can_move = self._fleet.places.fallbacks_of(agent) and agent.can_go_on_later
                self._park(agent, may_hand_over=bool(can_move))
            case setbacks.Park():  # a helper cannot queue, so its parent is told why it stopped
                if limit := self._accounts.limit_on(agent):
                    agent.holds.add(limit)
                self._end_as(agent, State.STOPPED)

    def _park(self, agent: Agent, hold: Wait | None = None, *, may_hand_over: bool = False) -> None:
        """End its run and keep its conversation. It queues again, behind this hold alone. If that
        cannot be resumed, it is `interrupted`, unless a new one may take over."""
        if may_hand_over and not agent.is_resumable:
            self._end_conversation(agent)
        agent.holds.release_all()
        if hold:
            agent.holds.add(hold)
        self._end_run(agent)

    def _park_if_past_limit(self, agent: Agent) -> bool:
        """A job is parked, and `_while_queued` holds it for as long as it is past the limit.

        A helper cannot queue, so it is stopped. A plain command could never go on, so only its
        own budget ends it.
        """
        if (limit := self._fleet.spending.limit_on(agent)) is None:
            return False
        if not agent.can_go_on_later and limit.reason is not Reason.BUDGET:
            return False
        if agent.parent_id:
            why = f"it was stopped, and can be resumed, because then {limit.detail}"
            agent.holds.add(Wait(limit.reason, why))
            self._end_as(agent, State.STOPPED)
        elif not agent.can_go_on_later:
            self._end_as(agent, State.INTERRUPTED, f"It cannot be resumed, and {limit.detail}.")
        else:
            is_stuck = agent.state is IDLE and agent.watch.attention
            self._park(agent, _FOR_A_PERSON if is_stuck else None, may_hand_over=True)
        return True

    def _leave_to_person(self, agent: Agent, why: str) -> None:
        """A job gives up its slot, and a helper waits for its parent, until a message comes.
        One that no message could reach has failed."""
        agent.claim.withdraw()
        if agent.parent_id and agent.state is IDLE and agent.can_be_prompted:
            agent.result.needs_person = why
            agent.holds.add(_FOR_A_PERSON)
        elif agent.is_background_job and agent.can_go_on_later:
            agent.result.needs_person = why
            self._fleet.troubles.add(agent, "cannot go on without you", why)
            self._park(agent, _FOR_A_PERSON, may_hand_over=True)
        else:
            self._end_as(agent, State.FAILED, f"It is not done: {why}")

    def _end_conversation(self, agent: Agent) -> None:
        """Its next run begins a new one, with a hand-over."""
        words, mailbox = agent.run.latest_words if agent.run else (), agent.mailbox
        helpers = (describe_helper(agent_status(self._fleet, each)) for each in agent.helpers)
        news = [agent.claim.failure, *(clip(text, 1000) for text in helpers)]
        unsent = mailbox.unconfirmed + mailbox.waiting
        agent.conversation.end(agent.result.text, words, unsent, news)
        agent.watch.note_action()  # the new one owes no answer to a redirect

    def _move_to(self, agent: Agent, place: Place | None) -> None:
        """If it is to start on its fallback: a conversation cannot follow it there."""
        places = self._fleet.places
        if place is None or place == places.of(agent.job):
            return
        moved = next(job for job in places.fallbacks_of(agent) if places.of(job) == place)
        agent.job, agent.home = moved, agent.home or place_of(agent.job)
        if agent.conversation.has_work:
            self._end_conversation(agent)
            agent.conversation.renew_if_over()
        agent.conversation.note_start(None, events.Abilities())
        agent.retries.failed_launches = 0
        self._outbox.tell(updates.Moved(place.cli, place.account), agent)

    def _take_folder_turn(self, agent: Agent) -> None:
        """Until it ends, no other job may write in its checkout."""
        if checkout := agent.checkout_to_write:
            turns = self._fleet.scheduler.turns
            if turns.holders.get(checkout) != agent.id:  # its worktree is new, or has moved
                self._end_folder_turn(agent)
                turns.commit(checkout, agent.id)
            agent.folder.has_turn = turns.holders[checkout] == agent.id

    def _end_folder_turn(self, agent: Agent) -> None:
        agent.folder.has_turn = False
        self._fleet.scheduler.end_turn(agent.id)

    def _cut_off(self, helper: Agent) -> None:
        why = "The host restarted while it worked. A message resumes it."
        self._end_as(helper, State.INTERRUPTED, why)

    # The moves

    def _enqueue(self, agent: Agent) -> None:
        self._judge_budget(agent)  # the settings may have changed while it was stopping or ended
        self._last_ticket += 1
        agent.admission.ticket = self._last_ticket
        agent.holds.release_if_over(self._clock.awake())  # it may have run out while stopping
        self._move(agent, QUEUED)

    def _launch(self, agent: Agent) -> None:
        if agent.starts_with_check:
            self._begin_check(agent)
            return
        settings, model = self._fleet.settings, agent.model
        was_rated = model.rating is not None
        model.choose(agent.wanted_model(settings), agent.job, settings, self._rater)
        if agent.wanted_model(settings) == AUTOMATIC:
            model.avoid_limit(agent.job, settings, partial(self._accounts.limit_on_model, agent))
        if model.rating and not was_rated:
            self._outbox.tell(updates.Rated(agent.job.prompt, model.rating), agent)
        self._open_run(agent, Run())
        self._move(agent, STARTING)
        self._outbox.emit(prompts.start_effect(self._fleet, agent, self._take_prompt(agent)), agent)

    def _open_run(self, agent: Agent, run: Run) -> None:
        number = agent.conversation.count_run()
        agent.run, agent.run_id = run, f"{self._run_prefix}{agent.id}-{number}"
        self._configure_watch(agent)
        agent.watch.restart_attention_time(self._clock.awake())

    def _prompt(self, agent: Agent) -> None:
        if self._park_if_past_limit(agent):
            return
        if agent.current_run.is_on_overage and self._accounts.limit_on(agent):
            self._recover(agent, setbacks.Park())
            return
        if agent.model.is_switch_due:
            agent.model.switch(self._fleet.settings.model_for(agent.job.agent, Tier.HARD))
            self._outbox.emit(effects.SwitchModel(agent.id, Tier.HARD, agent.model.name), agent)
        text = self._take_prompt(agent)
        self._begin_turn(agent)
        self._outbox.emit(effects.Send(agent.id, text), agent)

    def _take_prompt(self, agent: Agent) -> str:
        for helper in agent.helpers:
            if helper.has_news and agent.is_unattended:
                agent.mailbox.post(describe_helper(agent_status(self._fleet, helper)))
                helper.result.is_unread = False
                self._to_follow_up.append(helper)
        agent.claim.withdraw()
        agent.result.is_accepted = False
        return prompts.next_prompt(agent, agent.mailbox.send())

    def _begin_turn(self, agent: Agent) -> None:
        agent.claim.withdraw()
        agent.result.is_accepted, agent.result.needs_person, agent.result.cut_short = False, "", ()
        agent.holds.release_all()
        self._move(agent, WORKING)

    def _interrupt(self, agent: Agent) -> None:
        can_be_interrupted = agent.conversation.abilities.interrupt and agent.state is WORKING
        if can_be_interrupted and not agent.current_run.approvals.open:
            self._move(agent, INTERRUPTING)
            self._outbox.emit(effects.Interrupt(agent.id), agent)

    def _end_as(self, agent: Agent, ending: State, error: str = "") -> None:
        if not (agent.state.ended or agent.ending):
            agent.ending, agent.result.error = ending, error or agent.result.error
            self._end_run(agent)
            for helper in agent.helpers:
                self._cancel(helper)

    def _end_run(self, agent: Agent) -> None:
        if agent.state is STOPPING:
            self._to_follow_up.append(agent)
        else:
            if agent.may_have_unseen_work:
                agent.conversation.note_work()
            self._fleet.scheduler.withdraw(agent.id)
            self._move(agent, STOPPING)
            if agent.is_attached:
                self._note_exit(agent, launched=True)
            elif agent.run:
                agent.run.approvals.clear()
                self._ask_host(agent)

    def _ask_host(self, agent: Agent, _: object = None) -> None:
        """Ask the host for what keeps the agent stopping. It is asked each minute until it
        answers, and after a crash the next host is, which ends what was left of the run."""
        agent.time_limit_from = self._clock.awake()
        if agent.run_id:
            self._outbox.emit(effects.Stop(agent.id, agent.run_id), agent)
        elif agent.folder.is_releasing and agent.folder.worktree:
            # What was checked is committed already, and nothing may be added to it.
            commit = agent.ending is State.DONE and not agent.claim.checked
            self._outbox.emit(effects.Release(agent.id, agent.folder.worktree, commit), agent)

    def _note_exit(self, agent: Agent, *, launched: bool) -> None:
        """The process is gone: free its slot, and refund a start that made none."""
        if output := agent.current_run.latest_output:
            agent.result.last_output = excerpt(output)
        agent.conversation.note_words(agent.current_run.latest_words)
        agent.mailbox.put_back()
        if agent.claim.is_made and (commands := agent.current_run.still_running):
            agent.result.cut_short = tuple(map(excerpt, commands[:10]))
        agent.watch.end_run()
        agent.claim.note_exit()
        agent.run = agent.run_id = None
        self._stuck.pop(agent.id, None)
        self._fleet.roster.file(agent)
        if self._fleet.scheduler.finish(agent.id, launched):
            agent.admission.is_charged = False

    def _wind_up(self, agent: Agent, ending: State) -> None:
        fleet = self._fleet
        agent.ending, agent.result.needs_person = None, ""
        agent.conversation.forget_words()
        if ending is not State.DONE:
            agent.claim.withdraw()
        agent.watch.end()
        is_cut_off = ending is State.INTERRUPTED or (ending is State.STOPPED and agent.holds.waits)
        if not (agent.parent_id and is_cut_off):  # that helper's mail waits for its parent's word
            agent.mailbox.clear()
        self._end_folder_turn(agent)
        agent.holds.release(Reason.BACK_OFF, Reason.HELPERS, Reason.ATTENTION)
        if agent.parent_id and not agent.result.is_accepted:
            agent.result.is_unread = True
        if ending is State.DONE and agent.meter.over_budget:
            why = f"{agent.meter.over_budget}, and has spent {agent.meter.counted}"
            fleet.troubles.add(agent, "ended over budget", why)
        if agent.is_background_job and ending in (State.FAILED, State.INTERRUPTED):
            what = "failed" if ending is State.FAILED else "got interrupted"
            fleet.troubles.add(agent, what, agent.result.error)
        self._move(agent, ending)
        if agent.parent_id is None:
            keep_seconds = fleet.settings.scheduler.keep_days * 86400
            for expired in fleet.roster.expired(agent.since - keep_seconds):
                self._forget(expired)

    def _move(self, agent: Agent, state: State) -> None:
        assert state in MOVES[agent.state], f"{agent.id} cannot go from {agent.state} to {state}"
        if state is not agent.state:
            agent.state, agent.since = state, self._clock.now()
        agent.time_limit_from = self._clock.awake()
        self._fleet.roster.file(agent)
        self._fleet.spending.note_move(agent)
        self._to_follow_up.append(agent)
        if self._outbox.listener is not None:
            self._outbox.tell(updates.StateChanged(state, waits_of(self._fleet, agent)), agent)


def _add_denials(agent: Agent, *denials: str) -> None:
    agent.result.denials = (*agent.result.denials, *denials)[-_MAX_DENIALS:]


def _describe(call: events.Denied | events.PermissionAsked) -> str:
    return excerpt(f"{call.name} {call.input}") or getattr(call, "kind", "a call")


def _check_id(agent: Agent) -> str:
    return f"{agent.run_id}/{agent.current_run.checks}"
