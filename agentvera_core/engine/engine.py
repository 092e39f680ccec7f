"""The engine's public face, and the one way in."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, get_args

import attrs

from .. import updates
from ..effects import Effect, Notify
from ..errors import Refused
from ..events import FIVE_HOURS, Abilities, Checkout, Event, Outcome, TurnEnded, UsageRead
from ..jobs import Job, Source, check_job
from ..policy import rate_difficulty
from ..ports import Changes, Clock, Record
from ..settings import Settings
from ..spend import Spend
from ..status import AgentStatus, FleetStatus, State
from ..tiers import Rater
from ..updates import Request, Update
from . import hand_in, refusals
from .agent import Agent
from .fleet import Fleet
from .input_clock import InputClock
from .invariants import broken_invariants
from .machine import Machine
from .saving import Saving
from .status import agent_status, fleet_status, status_in_parts

_EVENTS = frozenset(get_args(Event))


class Engine:
    """Scheduling, supervision and helpers with no I/O, for hosts that have their own loop.

    After each call: save `take_changes()` if the state is to outlive the process, carry out
    `take_effects()` in order, and arrange to call `tick()` at `next_deadline()`. The same inputs
    give the same effects. It is not thread-safe. After most tool calls `was_routine` is true,
    and then those three steps would find nothing new.

    - `records`: all the saved changes, merged, to go on from.
    - `rater`: replaces `rate_difficulty`.
    - `run_prefix`: makes run ids unique among engines on one computer.
    - `listener`: is shown each input and its decisions, once they are all made. It must give no
      input itself. If it raises, so does the call, whose input has still had its full effect.
    - `paused`: true holds this opening only; false also lifts a saved `pause()`.
    - `host_checks`: every background job gets a `Check`, even one with no `check` of its own.

    >>> from agentvera_core.testing import ManualClock
    >>> engine = Engine(Settings(), clock=ManualClock())
    >>> engine.submit(Job("Fix a typo in the README", source=Source.AUTOMATION, agent="claude"))
    'a1'
    >>> [(type(effect).__name__, effect.model) for effect in engine.take_effects()]
    [('Start', 'haiku')]
    """

    def __init__(
        self,
        settings: Settings,
        *,
        clock: Clock,
        records: Mapping[str, Record] | None = None,
        rater: Rater = rate_difficulty,
        run_prefix: str = "",
        listener: Callable[[Update], None] | None = None,
        paused: bool | None = None,
        host_checks: bool = False,
    ) -> None:
        refusals.check_settings(settings)
        self._clock = InputClock(clock)
        self._fleet = Fleet(settings, self._clock, listener)
        self._saving = Saving(self._fleet)
        self._saving.load(records or {})
        self._machine = Machine(self._fleet, rater, run_prefix, host_checks=host_checks)
        self._has_opened = False
        self.handle(updates.Opened(settings, dict(records or {}), run_prefix, paused, host_checks))

    # The one way in

    def handle(
        self,
        what: Request | Event,
        agent_id: str | None = None,
        parent_id: str | None = None,
        run_id: str | None = None,
    ) -> str | None:
        """Take any input, as an `Update` has it: check it, tell the listener, apply it, and start
        what may start. Returns the id, for a `Submitted`. The named methods are short for this."""
        self.was_routine = False
        self._clock.hold()
        try:
            if type(what) in _EVENTS:
                self._take_event(what, agent_id or "", run_id)
                return None
            added = self._take_request(what, agent_id or "", parent_id)
            self._machine.dispatch()
            return added
        except refusals.PastCeiling as refusal:
            if not refusal.parent.admission.has_met_ceiling:
                self._give(updates.CeilingMet(refusal.job), refusal.parent)
            raise Refused(str(refusal)) from None
        finally:
            self._clock.release()
            if self._fleet.outbox.untold:
                self._fleet.outbox.call_listener()

    def _take_event(self, event: Request | Event, agent_id: str, run_id: str | None) -> None:
        fleet = self._fleet
        if (agent := fleet.roster.agents.get(agent_id)) is None:
            if fleet.roster.once_had(agent_id):
                return
            agent = fleet.roster[agent_id]  # raises
        if run_id is not None and run_id != agent.run_id:
            return
        if fleet.outbox.listener is not None:
            fleet.outbox.tell(event, agent)
        if self._machine.give(event, agent):
            self._machine.dispatch()
        else:
            self.was_routine = not fleet.outbox.has_effects

    def _take_request(self, what: object, agent_id: str, parent_id: str | None) -> str | None:
        fleet, machine = self._fleet, self._machine
        roster, tell = fleet.roster, fleet.outbox.tell
        match what:
            case updates.Submitted():
                return self._add(what, roster[parent_id] if parent_id else None)
            case updates.Messaged(text):
                refusals.check_message(fleet, roster[agent_id], text)
                self._give(what, roster[agent_id])
            case updates.ForgetAsked():
                refusals.check_forgetting(roster[agent_id])
                self._give(what, roster[agent_id])
            case updates.BudgetChanged(budget):
                refusals.check_budget_change(roster[agent_id], budget)
                self._give(what, roster[agent_id])
            case updates.Ticked():
                tell(updates.Ticked(self._seconds_late()))
                machine.give_deadlines()
                if (at := fleet.accounts.next_reading_at) is not None and at <= fleet.clock.awake():
                    fleet.accounts.ask_for_readings()
            case updates.UsageReported(account, reading):
                fleet.accounts.read(account, reading)  # a bad one raises, and is not told
                tell(what)
            case updates.LimitReported(account, resets_at):
                fleet.scheduler.usage.check_reset(resets_at)
                tell(what)
                fleet.accounts.limit(account, resets_at)
            case updates.SpendReported(spent, until):
                refusals.check_spend(Spend() if spent is None else spent, until)
                tell(what)
                fleet.spending.count_elsewhere(spent, until)
            case updates.UsageCleared(account):
                tell(what)
                fleet.accounts.clear(account)
                timed = (roster[each] for each in fleet.timers.armed)
                machine.give_all(what, (agent for agent in timed if agent.job.account == account))
            case updates.Paused(paused):
                tell(what)
                fleet.pause(paused)
            case updates.Configured(settings):
                refusals.check_settings(settings)
                tell(what)
                fleet.configure(settings)
                machine.give_all(what, roster.beyond_the_line())
            case updates.AlertsSent(through_id):
                tell(what)
                fleet.outbox.alerts_sent(through_id)
            case updates.Closed(cancel):
                tell(what)
                fleet.close()
                if cancel:
                    left = (agent for agent in roster.agents.values() if not agent.state.ended)
                    machine.give_all(updates.StopAsked(), left)
                else:
                    machine.give_all(what, roster.live.values())
            case updates.Opened():
                self._open(what)
            case _ if isinstance(what, Request):
                self._give(what, roster[agent_id])
            case _:
                raise TypeError(f"Expected one of agentvera_core.events; got {what!r}.")
        return None

    def _open(self, opened: updates.Opened) -> None:
        if self._has_opened:  # a replay gives it again, after making this engine from it
            return
        fleet, self._has_opened = self._fleet, True
        fleet.outbox.tell(opened)
        if opened.paused is not None:
            fleet.pause(opened.paused, lasts=not opened.paused)
        self._machine.reopen(opened)
        for alert in fleet.outbox.unsent_alerts:
            fleet.outbox.emit(Notify(alert.agent_id, alert))

    def _add(self, submitted: updates.Submitted, parent: Agent | None) -> str:
        fleet, job, now = self._fleet, submitted.job, self._fleet.clock.now()
        check_job(job)
        if parent:
            refusals.check_helper(fleet, parent, job)
            source, worktree = parent.job.source, bool(job.worktree or job.base)
            job = attrs.evolve(job, source=source, worktree=worktree, key=None, after=())
        elif submitted.attached:
            job = attrs.evolve(job, source=Source.USER, after=())
        elif (twin := fleet.roster.with_key(job.key)) and not twin.state.ended:
            return twin.id
        else:
            refusals.check_new_job(fleet, job)
        agent = Agent(
            fleet.roster.next_id(),
            job,
            now,
            parent.id if parent else None,
            checkout=submitted.checkout,
            since=now,
            earlier=fleet.dependencies.resolve(job, submitted.checkout),
        )
        fleet.add(agent)
        self._give(updates.Submitted(job, submitted.attached, submitted.checkout), agent)
        return agent.id

    def _give(self, what: Request, agent: Agent) -> None:
        self._fleet.outbox.tell(what, agent)
        self._machine.give(what, agent)

    def _seconds_late(self) -> float:
        fleet, clock = self._fleet, self._fleet.clock
        deadlines = (fleet.next_timer(), clock.awake()), (fleet.scheduler.opens_at, clock.now())
        return max([0.0, *(now - due for due, now in deadlines if due is not None)])

    # The host's loop

    def take_changes(self) -> Changes:
        """The JSON-safe records that changed since the last call, by key. None deletes."""
        return self._saving.take_changes()

    def take_effects(self) -> list[Effect]:
        return self._fleet.outbox.take_effects()

    def next_deadline(self) -> float | None:
        """The Unix time at which `tick` has something to do, if any."""
        fleet = self._fleet
        deadline = None if fleet.is_closed else fleet.scheduler.opens_at
        if fleet.roster.live and not fleet.is_closed and (closes := self._machine.hours_end_at):
            deadline = min(deadline or closes, closes)
        if (due := fleet.next_timer()) is not None:
            now, left = fleet.clock.now(), due - fleet.clock.awake()
            # Rounding must not turn "very soon" into "now", or a manual clock never gets there.
            soonest = max(now + left, math.nextafter(now, math.inf)) if left > 0 else now
            deadline = soonest if deadline is None else min(deadline, soonest)
        return deadline

    def observe(self, agent_id: str, event: Event, run_id: str | None = None) -> None:
        """Report an event. A late or repeated one is harmless; with `run_id`, even one that is so
        late that the agent has been started again."""
        self.handle(event, agent_id, None, run_id)

    def tick(self) -> None:
        """Act on the time that has passed. Harmless at any moment."""
        self.handle(updates.Ticked())

    def alerts_sent(self, through_id: int) -> None:
        """The alerts up to this id have gone out, and need not survive a restart."""
        self.handle(updates.AlertsSent(through_id))

    def close(self, *, cancel: bool = False) -> None:
        """Stop every run and start no more. Jobs stay queued, unless `cancel` is true."""
        self.handle(updates.Closed(cancel))

    def validate(self) -> None:
        """For tests: raise `AssertionError` unless each agent's parts fit its state, and the
        records that were taken, with those still to take, equal memory. O(agents)."""
        if broken := list(broken_invariants(self._fleet, self._saving)):
            raise AssertionError("Not true of " + "; of ".join(broken))

    # Jobs

    def submit(self, job: Job, *, checkout: Checkout | None = None) -> str:
        """Accept a job and return its agent's id; for a key still unfinished, that job's id.

        Jobs that may write take turns in the `checkout`, where the host names one.
        """
        return str(self.handle(updates.Submitted(job, checkout=checkout)))

    def attach(self, job: Job, abilities: Abilities) -> str:
        """Take on an agent that the host runs itself, between turns. It never gets a `Stop`."""
        return str(self.handle(updates.Submitted(job, abilities)))

    def message(
        self, agent_id: str, text: str, *, interrupt: bool = False, by_parent: bool = False
    ) -> None:
        """Deliver at the next turn, or at once with `interrupt`. An ended agent is resumed."""
        self.handle(updates.Messaged(text, interrupt, by_parent), agent_id)

    def stop(self, agent_id: str) -> None:
        """Cancel an agent, waiting or running, and its helpers. Harmless once it has ended."""
        self.handle(updates.StopAsked(), agent_id)

    def forget(self, agent_id: str) -> None:
        """Drop an ended job before its retention is over."""
        self.handle(updates.ForgetAsked(), agent_id)

    def set_budget(self, agent_id: str, budget: Mapping[str, Any]) -> None:
        """Change these limits of a job, as in ``{"usd": 10}``. If it was at one, it goes on."""
        self.handle(updates.BudgetChanged(budget), agent_id)

    def answer(self, agent_id: str, request: str, *, allow: bool) -> bool:
        """Settle a `PermissionAsked`. False, and harmless, if it is not open."""
        agent = self._fleet.roster[agent_id]
        is_open = bool(agent.run and agent.run.approvals.find(request))
        self.handle(updates.Answered(request, allow), agent_id)
        return is_open

    def enter(self, agent_id: str, inside: bool = True) -> None:
        """The user enters the conversation, or leaves it. Automatic stop and redirects pause."""
        self.handle(updates.Entered(inside), agent_id)

    # Helpers

    def spawn(self, parent_id: str, job: Job) -> str:
        """Start a helper at once and return its id, or raise `Refused`."""
        return str(self.handle(updates.Submitted(job), parent_id=self._fleet.roster[parent_id].id))

    def collect(self, helper_id: str) -> None:
        """The parent has read this helper's `news`, so it needs no extra turn for it."""
        self.handle(updates.Collected(), helper_id)

    # The whole fleet

    def report_usage(
        self,
        account: str,
        percent: float,
        *,
        resets_at: float | None = None,
        window_minutes: float = FIVE_HOURS,
    ) -> None:
        """Take a reading from 0 to 100. A bad one raises `ConfigError` and changes nothing."""
        self.handle(updates.UsageReported(account, UsageRead(percent, resets_at, window_minutes)))

    def report_limit(self, account: str, *, resets_at: float | None = None) -> None:
        """Block an account that has hit a hard limit."""
        self.handle(updates.LimitReported(account, resets_at))

    def report_spend(self, spent: Spend | None, *, until: float) -> None:
        """Count what was spent elsewhere toward the day's budget, in place of the last report."""
        self.handle(updates.SpendReported(spent, until))

    def clear_usage(self, account: str) -> None:
        """Lift an account's blocks and back-offs by hand."""
        self.handle(updates.UsageCleared(account))

    def pause(self) -> None:
        """Start no background job until `resume`, across restarts too. Those running go on."""
        self.handle(updates.Paused(True))

    def resume(self) -> None:
        self.handle(updates.Paused(False))

    def configure(self, settings: Settings) -> None:
        """Change the settings at once. Lowering a limit stops nobody, unless it is a budget."""
        self.handle(updates.Configured(settings))

    # Looking

    @property
    def settings(self) -> Settings:
        return self._fleet.settings

    @property
    def has_work_due(self) -> bool:
        """Whether background work runs, or will within a day with no help. If so, stay awake."""
        fleet, opens_at = self._fleet, self._fleet.scheduler.opens_at
        is_soon = opens_at is not None and opens_at < fleet.clock.now() + 86400
        is_timed = bool(fleet.timers.armed) and not fleet.scheduler.paused
        return (
            (is_soon and fleet.scheduler.has_ready_jobs)
            or is_timed
            or bool(fleet.scheduler.slots.holders)
        )

    def status(
        self,
        *,
        states: Iterable[State | str] | None = None,
        attention: bool = False,
        limit: int | None = None,
    ) -> FleetStatus:
        """Every agent, with the reasons for waiting and the places in the queue. O(agents).

        Or only some, at a cost that the others do not add to, as `Orchestrator.status` describes.
        """
        return fleet_status(self._fleet, states, attention, limit)

    def status_in_parts(self) -> Iterator[list[AgentStatus]]:
        """Every agent, a few milliseconds' worth at a time. Inputs may be given in between."""
        return status_in_parts(self._fleet)

    def agent(self, agent_id: str) -> AgentStatus:
        """One agent and its helpers, without `jobs_ahead`. O(1)."""
        return agent_status(self._fleet, self._fleet.roster[agent_id])

    def needs_look(self, agent_id: str, turn: TurnEnded) -> bool:
        """Whether to report `FilesChanged` ahead of this turn's end, for it to be judged fairly."""
        agent = self._fleet.roster[agent_id]
        return turn.outcome is Outcome.OK and hand_in.depends_on_changes(agent, turn.text)

    def find(self, key: str) -> AgentStatus | None:
        """The latest job with this key, finished or not."""
        agent = self._fleet.roster.with_key(key)
        return agent_status(self._fleet, agent) if agent else None

    def waiting_messages(self, agent_id: str) -> tuple[str, ...]:
        """What the agent will be told at its next turn."""
        return self._fleet.roster[agent_id].mailbox.waiting

    def queued_ids(self) -> Iterator[str]:
        """Of the jobs that are queued, the latest first. Inputs may be given in between."""
        roster = self._fleet.roster
        return filter(roster.by_state[State.QUEUED].__contains__, reversed(list(roster.agents)))

    def folders_in_use(self) -> set[str]:
        """Where agents work or will work, but for those that are ending. O(folders)."""
        return self._fleet.roster.folders_in_use()

    def bases_in_use(self) -> set[str]:
        """Those that unfinished jobs name. O(bases)."""
        return self._fleet.roster.bases_in_use()

    def helpers(self, parent_id: str, ids: Sequence[str] = ()) -> list[AgentStatus]:
        """These helpers of the parent, or all of them. Another agent's raises `Refused`."""
        own = refusals.own_helpers(self._fleet.roster[parent_id], ids)
        return [agent_status(self._fleet, helper) for helper in own]
