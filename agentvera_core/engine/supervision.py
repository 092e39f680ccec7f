"""Feeding each watched agent's detector, and turning its findings into steps."""

from collections.abc import Callable

from ..decisions import Action, Finding
from ..detectors import StuckDetector
from ..effects import Probe
from ..escalation import EscalationLadder, redirect_text, stuck_alert
from ..events import Event, Outcome, TurnEnded
from ..jobs import Access, Source
from ..settings import SupervisorSettings
from ..status import State
from ..tiers import Tier
from ..updates import AttentionChanged
from .agent import Agent
from .models import is_automatic
from .timers import Timer
from .world import World, label

_PROBE_SECONDS = 30
_IDLE_TIMER = Timer.IDLE


class Supervision:
    """Decides; the lifecycle then interrupts the turn and empties the inbox."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.overdue: dict[str, Agent] = {}  # have needed attention long enough to be parked

    def settings_for(self, agent: Agent) -> SupervisorSettings:
        shared, own = self._world.settings.supervisor, agent.job.supervisor
        return shared.overridden(own) if own else shared

    def watch(self, agent: Agent) -> None:
        """Give a live agent the detector that the settings call for, or none."""
        settings = self.settings_for(agent)
        # A helper has its parent's source, so it is watched when its parent is.
        if not settings.enabled or (agent.job.source is Source.USER and settings.watch != "all"):
            agent.detector, agent.owes_action = None, False
            self._world.save(agent)
        elif agent.detector:
            agent.detector.configure(settings)
        else:
            read_only = agent.job.access is Access.READ_ONLY
            agent.detector = StuckDetector(settings, clock=self._world.clock, read_only=read_only)
            agent.progress_seen = 0
        if agent.detector:
            agent.detector.sees_tools = agent.abilities.tool_calls
        self.run_idle_clock(agent)

    def run_idle_clock(self, agent: Agent) -> None:
        """Let the minutes without progress count only while the agent is expected to work."""
        detector = agent.detector
        if detector and agent.is_expected_to_work:
            detector.resume()
            if not agent.probing:
                self._arm(agent, detector)
            return
        if detector:
            detector.pause()
        agent.probing = False
        self._world.timers.cancel(Timer.IDLE, agent.id)

    def observe(self, agent: Agent, event: Event) -> Finding | None:
        if (detector := agent.detector) is None:
            return None
        finding = detector.observe(event)
        if detector.progress != agent.progress_seen:
            agent.progress_seen = detector.progress
            if agent.ladder:
                agent.ladder.note_progress()
            self.mark(agent, "")
        if not agent.probing:
            self._arm(agent, detector)
        return finding

    def check_idle(self, agent: Agent) -> Finding | None:
        """The idle timer has fired, or the probe that it asked for has answered."""
        if (detector := agent.detector) is None:
            return None
        deadline = detector.deadline()
        is_due = deadline is not None and deadline <= self._world.clock.awake()
        agent.probing = is_due and agent.fingerprinted and not agent.probing
        if agent.probing:
            self._world.emit(Probe(agent.id), agent)
            self._world.timers.set(Timer.IDLE, agent.id, _PROBE_SECONDS)
            return None
        finding = detector.check()
        self._arm(agent, detector)
        return finding

    def escalate(self, agent: Agent, finding: Finding) -> bool:
        """Take the next step. True if the open turn must be interrupted for it."""
        if agent.entered or agent.approvals:
            return False
        if agent.detector:
            agent.detector.restart()
        obstacles = self._obstacles(agent)
        if self._climb(agent, lambda ladder: ladder.climb(finding, obstacles)):
            return True
        self.mark(agent, finding.all_evidence)
        return finding.looping

    def step_failed(self, agent: Agent, why: str) -> None:
        """The agent is out of reach, or still on its old model: only a person is left."""
        if not (agent.climb and agent.climb.rung):
            return  # the user has stepped in since, so there is no step to fail
        obstacles = dict.fromkeys((Action.REDIRECT, Action.SWITCH_MODEL), why)
        self._climb(agent, lambda ladder: ladder.fail(why, obstacles))
        self.mark(agent, why)

    def user_stepped_in(self, agent: Agent) -> None:
        if agent.climb:
            self._ladder(agent).reset()
        self.steered(agent)

    def steered(self, agent: Agent) -> None:
        """Someone has given the agent new words, so what it did before is no longer evidence."""
        if agent.detector:
            agent.detector.restart()
        agent.owes_action = False
        self.mark(agent, "")
        self._world.save(agent)

    def mark(self, agent: Agent, why: str) -> None:
        """Mark the agent as needing attention, or with no `why`, clear the mark."""
        if bool(why) == bool(agent.attention):
            return
        agent.attention = why
        if agent.parent_id and not agent.handed_in:
            agent.unread = bool(why)
        self.restart_attention_clock(agent)
        self._world.save(agent)
        self._world.tell(AttentionChanged(why), agent)

    def run_ended(self, agent: Agent) -> None:
        self.run_attention_clock(agent)
        if agent.detector:  # the commands that it was running have ended with it
            agent.detector.observe(TurnEnded(Outcome.INTERRUPTED))

    def restart_attention_clock(self, agent: Agent) -> None:
        agent.attention_since = self._world.clock.awake()
        self.run_attention_clock(agent)

    def run_attention_clock(self, agent: Agent) -> None:
        self.overdue.pop(agent.id, None)
        self._world.timers.cancel(Timer.ATTENTION, agent.id)
        if agent.attention and agent.queues and agent.run_id and not agent.entered:
            minutes = self.settings_for(agent).attention_minutes
            if minutes != "never":
                due = agent.attention_since + minutes * 60
                self._world.timers.no_later_than(Timer.ATTENTION, agent.id, due)

    def _climb(self, agent: Agent, move: Callable[[EscalationLadder], Action | None]) -> bool:
        """Carry out what the ladder answers. True if that put a redirect in the inbox."""
        world, ladder = self._world, self._ladder(agent)
        before = ladder.steps
        action = move(ladder)
        for step in ladder.steps:
            if not any(step is earlier for earlier in before):
                world.tell(step, agent)
        world.save(agent)
        if action is Action.NOTIFY:
            world.alert(stuck_alert(label(agent), ladder.episode), agent)
        if action is Action.NOTIFY or action is None:
            return False
        if action is Action.SWITCH_MODEL:
            agent.escalated = agent.switch_due = True
        agent.inbox += (redirect_text(ladder.steps[-1].finding),)
        agent.owes_action = True
        return True

    def _ladder(self, agent: Agent) -> EscalationLadder:
        if agent.ladder is None:
            agent.ladder = EscalationLadder(clock=self._world.clock, state=agent.climb)
            agent.climb = agent.ladder.state
        agent.ladder.configure(self.settings_for(agent).quiet_minutes)
        return agent.ladder

    def _obstacles(self, agent: Agent) -> dict[Action, str]:
        settings, can = self._world.settings, agent.abilities
        hard_model = settings.model_for(agent.job.agent, Tier.HARD)
        redirect = ""
        if not can.message:
            redirect = "its CLI takes no messages"
        elif not can.interrupt and agent.state is not State.IDLE:
            redirect = "its CLI cannot be interrupted"
        switch = redirect
        if not is_automatic(agent, settings):
            switch = "it is not on Automatic model"
        elif agent.tier is Tier.HARD or (hard_model and hard_model == agent.model):
            switch = "it is already on the hard model"
        elif not can.switch_model:
            switch = "its CLI cannot switch models"
        return {Action.REDIRECT: redirect, Action.SWITCH_MODEL: switch}

    def _arm(self, agent: Agent, detector: StuckDetector) -> None:
        if (deadline := detector.deadline()) is not None:
            self._world.timers.no_later_than(_IDLE_TIMER, agent.id, deadline)
