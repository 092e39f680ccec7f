"""The one state machine.

    queued ─► starting ─► working ⇄ idle
       ▲                     └─► interrupting ─► idle
       └─────── stopping ◄── any of the above
                   └─► done, failed, stopped or interrupted ─► (a message) queued

Parked is queued with a reason. Needing attention, awaiting approval and entered are flags.

Three rules keep it small. All text for an agent goes through its inbox, which is emptied when it
is idle or starting. Every run ends through `stopping`, which lasts until the process is gone, and
for an agent that is ending, until its helpers have ended and its worktree is released. A state
that may not last has one timer, which any move cancels.
"""

from ..decisions import Reason, Wait
from ..effects import Interrupt, Release, Send, Start, Stop, SwitchModel
from ..helpers import describe_helper
from ..jobs import Source
from ..status import State
from ..text import excerpt
from ..tiers import Rater, Tier
from ..updates import HandedIn, Rated, StateChanged
from .agent import Agent, OldModel
from .approvals import Approvals
from .models import choose_model
from .status import agent_status, waits_of
from .supervision import Supervision
from .timers import Timer
from .world import World

CONTINUE = "Your last turn was cut short. Check what is already done, then carry on with the task."
_RESTATED = "Here is your task again, in case it was lost. Do not redo what is already done."
_FOR_HELPERS = Wait(Reason.HELPERS, "it resumes with its helpers' results")
_LAUNCH_SECONDS = 600
_ASK_AGAIN_SECONDS = 60  # for a Stop or a Release that has had no answer

_ENDINGS = (State.DONE, State.FAILED, State.STOPPED, State.INTERRUPTED)
_MOVES = {
    State.QUEUED: (State.QUEUED, State.STARTING, State.STOPPING),
    State.STARTING: (State.WORKING, State.IDLE, State.STOPPING),
    State.WORKING: (State.IDLE, State.INTERRUPTING, State.STOPPING),
    State.INTERRUPTING: (State.IDLE, State.WORKING, State.STOPPING),
    State.IDLE: (State.WORKING, State.STOPPING),
    State.STOPPING: (State.QUEUED, *_ENDINGS),
    **dict.fromkeys(_ENDINGS, (State.QUEUED,)),
}


class Lifecycle:
    def __init__(self, world: World, rater: Rater, run_prefix: str) -> None:
        self._world = world
        self._rater = rater
        self._run_prefix = run_prefix
        self.supervision = Supervision(world)
        self.approvals = Approvals(world, self.supervision)

    def move(self, agent: Agent, state: State) -> None:
        world = self._world
        assert state in _MOVES[agent.state], f"{agent.id} cannot go from {agent.state} to {state}"
        if state is not agent.state:
            agent.state, agent.since = state, world.clock.now()
        world.timers.cancel(Timer.STATE, agent.id)
        world.save(agent)
        self.supervision.run_idle_clock(agent)
        if world.listener:
            world.tell(StateChanged(state, waits_of(world, agent)), agent)

    # From the queue to work

    def enqueue(self, agent: Agent) -> None:
        """Queue a background job. Any other agent starts at once."""
        world = self._world
        agent.ticket = world.last_ticket = world.last_ticket + 1
        self.move(agent, State.QUEUED)
        self.join_queue(agent)

    def join_queue(self, agent: Agent) -> None:
        world = self._world
        if not agent.queues:
            if not world.closed:
                self._start(agent)
        elif agent.hold and (left := (agent.hold.until or 0) - world.clock.now()) > 0:
            world.timers.set(Timer.STATE, agent.id, left)
        elif not agent.awaits_helpers:
            agent.hold = None
            if not agent.parked:
                world.scheduler.submit(agent.id, agent.job.source, agent.lane, agent.charged)

    def dispatch(self) -> None:
        """Start all that may start, and make room if stuck agents hold up the rest."""
        world, overdue = self._world, self.supervision.overdue
        world.gates_changed = False
        if world.closed:
            return
        while (agent_id := world.scheduler.start_next()) is not None:
            agent = world.roster.agents[agent_id]
            agent.charged = world.fleet_changed = True
            self._start(agent)
        while overdue and world.scheduler.queue:
            agent = overdue.pop(next(iter(overdue)))
            if agent.resumable and agent.state is not State.STOPPING:
                agent.parked = True
                self.stop(agent, None)

    def open_run(self, agent: Agent) -> str:
        agent.runs += 1
        agent.run_id = f"{self._run_prefix}{agent.id}-{agent.runs}"
        agent.worked = agent.switch_due = agent.fingerprinted = False
        agent.switched_from = agent.turn_model = None
        self._world.roster.live[agent.id] = agent
        self.move(agent, State.STARTING)
        self.supervision.watch(agent)
        self.supervision.restart_attention_clock(agent)
        return agent.run_id

    def _choose_model(self, agent: Agent) -> None:
        was_rated = agent.rating is not None
        choose_model(agent, self._world.settings, self._rater)
        if agent.rating and not was_rated:
            self._world.tell(Rated(agent.job.prompt, agent.rating), agent)

    def _start(self, agent: Agent) -> None:
        world, job = self._world, agent.job
        self._choose_model(agent)
        run_id = self.open_run(agent)
        wants_worktree = job.worktree
        if wants_worktree is None and (job.source is not Source.PARALLEL_TEAM or agent.began):
            wants_worktree = False
        start = Start(
            agent_id=agent.id,
            run_id=run_id,
            job=job,
            prompt=self._empty_inbox(agent),
            folder=agent.folder,
            tier=agent.tier,
            model=agent.model,
            resume=agent.conversation if agent.abilities.resume else None,
            wants_worktree=True if agent.worktree else wants_worktree,
            worktree=agent.worktree,
            parent_id=agent.parent_id,
            helper_tools=world.settings.helpers.enabled and agent.parent_id is None,
            supervised=agent.unattended or agent.detector is not None,
        )
        world.emit(start, agent)
        self.await_launch(agent)

    def await_launch(self, agent: Agent) -> None:
        self._world.timers.set(Timer.STATE, agent.id, _LAUNCH_SECONDS)

    # Between turns

    def carry_on(self, agent: Agent) -> None:
        """Do whatever is due for an idle agent: its next turn, its end, or nothing."""
        if agent.state is not State.IDLE or agent.hold or agent.approvals:
            return
        can_prompt = agent.abilities.message
        has_news = agent.unattended and any(helper.has_news for helper in agent.helpers)
        if can_prompt and (agent.inbox or has_news):
            self._send(agent)
        elif agent.answered and agent.inbox and not agent.attached:
            self.stop(agent, None)  # only a new process can take the message
        elif agent.answered:
            if not (can_prompt and agent.unattended and any(h.is_working for h in agent.helpers)):
                self.finish_turn(agent)
        elif can_prompt and agent.unattended and not (agent.attention or agent.entered):
            self._send(agent)
        elif not can_prompt and agent.unattended and not agent.attention:
            self.stop(agent, State.FAILED, agent.error or "Its only turn was cut short.")

    def begin_turn(self, agent: Agent) -> None:
        agent.answered = agent.handed_in = False
        agent.hold = None
        self.move(agent, State.WORKING)

    def interrupt(self, agent: Agent) -> None:
        if agent.state is State.WORKING and agent.abilities.interrupt and not agent.approvals:
            self.move(agent, State.INTERRUPTING)
            self._world.emit(Interrupt(agent.id), agent)
            seconds = self.supervision.settings_for(agent).interrupt_seconds
            self._world.timers.set(Timer.STATE, agent.id, seconds)

    def back_off(self, agent: Agent, why: str, seconds: float) -> None:
        """Hold an idle agent's next turn, or a stopping one's next run."""
        agent.hold = Wait(Reason.BACK_OFF, why, self._world.clock.now() + seconds)
        if agent.state is State.IDLE:
            self._world.timers.set(Timer.STATE, agent.id, seconds)

    def finish_turn(self, agent: Agent) -> None:
        """The turn ended well, and this process will be given no other."""
        expects_news = any(helper.is_working or helper.has_news for helper in agent.helpers)
        if expects_news and agent.queues and agent.resumable and not agent.handed_in:
            self.supervision.mark(agent, "")
            agent.hold = _FOR_HELPERS
            self.stop(agent, None)
            return
        if not agent.handed_in:
            self.supervision.mark(agent, "")
            agent.handed_in, agent.unread, agent.error = True, agent.parent_id is not None, ""
            self._world.save(agent)
            self._world.tell(HandedIn(agent.text), agent)
        kept_open = agent.entered or any(helper.entered for helper in agent.helpers)
        stops = agent.queues or (agent.parent_id and self._world.settings.helpers.stop_on_hand_in)
        if agent.run_id is None or (stops and not kept_open):
            self.stop(agent, State.DONE)

    def _send(self, agent: Agent) -> None:
        if agent.switch_due:
            agent.switch_due = False
            agent.switched_from = OldModel(agent.tier, agent.model, agent.turn_model)
            self._choose_model(agent)
            self._world.emit(SwitchModel(agent.id, Tier.HARD, agent.model), agent)
        text = self._empty_inbox(agent)
        self.begin_turn(agent)
        self._world.emit(Send(agent.id, text), agent)

    def _empty_inbox(self, agent: Agent) -> str:
        """The next prompt: the job itself until it has begun, messages, and helpers' news."""
        news = [helper for helper in agent.helpers if helper.has_news and agent.unattended]
        for helper in news:
            helper.unread = False
            self._world.save(helper)
        reports = [describe_helper(agent_status(self._world, helper)) for helper in news]
        agent.sent, agent.inbox = (*agent.inbox, *reports), ()
        agent.answered = agent.handed_in = False
        restated = (_RESTATED,) if agent.conversation else ()
        task = () if agent.began else (*restated, agent.job.prompt)
        return "\n\n".join((*task, *agent.sent)) or CONTINUE

    # From work to an end, or back to the queue

    def stop(self, agent: Agent, ending: State | None, error: str = "") -> None:
        """End the agent as `ending`, or with None, end only its run and queue it again."""
        world = self._world
        if agent.state.ended or agent.ending:
            return
        agent.ending, agent.error = ending, error or agent.error
        world.save(agent)
        if agent.state is not State.STOPPING:
            world.scheduler.withdraw(agent.id)
            self.move(agent, State.STOPPING)
            self.approvals.withdraw(agent)
            if agent.attached:
                self.close_run(agent, launched=True)
            elif agent.run_id:
                self.ask_to_end(agent)
        if ending:
            for helper in agent.helpers:
                self.cancel(helper)
        if not agent.run_id:
            self.settle(agent)

    def cancel(self, agent: Agent) -> None:
        self.stop(agent, State.DONE if agent.handed_in else State.STOPPED)

    def ask_to_end(self, agent: Agent) -> None:
        """Ask the host for what keeps the agent stopping, and again each minute."""
        if agent.run_id:
            self._world.emit(Stop(agent.id, agent.run_id), agent)
        elif agent.worktree:
            self._world.emit(Release(agent.id, agent.worktree), agent)
        agent.releasing = agent.run_id is None
        self._world.timers.set(Timer.STATE, agent.id, _ASK_AGAIN_SECONDS)

    def close_run(self, agent: Agent, *, launched: bool) -> None:
        """The process is gone: free what it held."""
        world = self._world
        agent.run_id, agent.faults = None, 0
        del world.roster.live[agent.id]
        if world.scheduler.finish(agent.id, launched):
            agent.charged, world.fleet_changed = False, True
        agent.inbox, agent.sent = agent.sent + agent.inbox, ()
        if agent.latest_output:
            agent.last_output, agent.latest_output = excerpt(agent.latest_output), ""
        world.timers.cancel(Timer.STATE, agent.id)
        world.timers.cancel(Timer.FAULT, agent.id)
        self.supervision.run_ended(agent)
        world.save(agent)

    def settle(self, agent: Agent) -> None:
        """Take a stopping agent on, if nothing is left to wait for."""
        if agent.state is not State.STOPPING or agent.run_id or agent.releasing:
            return
        if agent.ending is None:
            if agent.resumable:
                self.enqueue(agent)
            else:
                why = "It had begun work, and its CLI cannot resume a conversation."
                self.stop(agent, State.INTERRUPTED, f"{agent.error} {why}".lstrip())
            return
        self._world.spawn_limits.release(agent.id)
        # Helpers may be working in this agent's worktree.
        if all(helper.state.ended for helper in agent.helpers):
            if agent.holds_worktree:
                self.ask_to_end(agent)
            else:
                self._end(agent, agent.ending)

    def _end(self, agent: Agent, ending: State) -> None:
        world = self._world
        self.supervision.mark(agent, "")
        agent.ending = agent.detector = agent.ladder = None
        agent.inbox, agent.parked = (), False
        if agent.hold and agent.hold.reason in (Reason.BACK_OFF, Reason.HELPERS):
            agent.hold = None
        if agent.parent_id and not agent.handed_in:
            agent.unread = True
        self.move(agent, ending)
        if parent := world.roster.parent_of(agent):
            self.settle(parent)
        else:
            world.roster.close(agent)
            keep_seconds = world.settings.scheduler.keep_days * 86400
            for expired in world.roster.expired(agent.since - keep_seconds):
                world.forget(expired)

    def follow_up(self, agent: Agent) -> None:
        """After any input about an agent: what it and its parent now have to do."""
        self.carry_on(agent)
        top = self._world.roster.agents.get(agent.parent_id) if agent.parent_id else agent
        if top and top.awaits_helpers and top.state is State.QUEUED:
            if any(h.has_news for h in top.helpers) or not any(h.is_working for h in top.helpers):
                top.hold = None
                self.enqueue(top)
        elif top and top is not agent and top.run_id:
            self.supervision.run_idle_clock(top)
            self.carry_on(top)
