"""The supervisor: no step without evidence, no plain loop or stall without a step, and the
ladder in order."""

from .... import effects, events, updates
from ....decisions import Action, Rule, Step
from ....events import Outcome
from ....tiers import AUTOMATIC, Tier
from .admission import Admission
from .model import SLACK_SECONDS, Facts, Known, Rules, Run, require

_RUNGS = list(Action)
_MAX_OWN_RESETS = 3
_LOOK_SECONDS = 60  # for a last look at the folder


class Watching(Rules):
    def __init__(self, facts: Facts, admission: Admission) -> None:
        super().__init__(facts)
        self._admission = admission
        self._stepped: set[str] = set()  # in this exchange
        self._to_alert: set[str] = set()
        self._looping: Known | None = None

    def time_passes(self, seconds: float) -> None:
        for agent in self.facts.live.values():
            run = agent.run
            assert run
            if self._is_expected_to_work(agent, run):
                agent.idle_at_most += seconds
                if not run.interrupted and all(helper.state.ended for helper in agent.helpers):
                    run.idle_at_least += seconds

    # Evidence

    def on_ToolCall(self, agent: Known, call: events.ToolCall) -> None:
        run, now, settings = agent.run, self.facts.awake, self.facts.supervisor(agent)
        assert run
        agent.owes_action = False
        agent.failures += call.failed is not False
        if call.kind is not events.ToolKind.SHELL or call.changed_files:
            self.on_FilesChanged(agent, call)
            return
        if agent.job.access == "read-only":
            self._may_have_progressed(agent, run)
        agent.commands.append((now, call.input))
        window = now - settings.repeat_minutes * 60 + SLACK_SECONDS
        run.streak = [*((at, same) for at, same in run.streak if same == call and at > window)]
        run.streak.append((now, call))
        if (
            run.interrupted
            or not self._is_expected_to_work(agent, run)
            or agent.rung == len(_RUNGS)
        ):
            run.streak = []
        if len(run.streak) >= settings.repeat_count and settings.repeat_rule:
            self._looping = agent

    def on_FilesChanged(self, agent: Known, _: object) -> None:
        assert agent.run
        agent.run.streak = []
        self._may_have_progressed(agent, agent.run)

    def on_TurnEnded(self, agent: Known, turn: events.TurnEnded) -> None:
        assert agent.run
        agent.failures += turn.outcome in (Outcome.ERROR, Outcome.FATAL, Outcome.OK)
        if agent.run.interrupted:
            self._doubt_evidence(agent)

    def on_Messaged(self, agent: Known, message: updates.Messaged) -> None:
        self._doubt_evidence(agent)
        agent.owes_action = False
        if not message.by_parent:
            agent.rung = 0

    def on_Entered(self, agent: Known, _: object) -> None:
        self._doubt_evidence(agent)

    on_PermissionAsked = on_Entered

    def on_Restarted(self, _: None, __: object) -> None:
        for agent in self.facts.agents.values():
            agent.progress_at = None  # awake time starts again

    def on_Configured(self, _: None, __: updates.Configured) -> None:
        for agent in self.facts.agents.values():
            self._doubt_evidence(agent)
            agent.owes_action = False  # it may be unwatched for a while

    # Steps

    def on_Step(self, agent: Known, step: Step) -> None:
        last, agent.last_step = agent.last_step, step
        is_follow_up = last is not None and step.finding is last.finding
        is_follow_up |= last is not None and bool(last.obstacle) and step.finding == last.finding
        if last and step.obstacle and step.at == last.at and step.action is last.action:
            return  # the last step, now known to have failed
        if not is_follow_up:
            self._check_finding(agent, step)
        if step.action is Action.REDIRECT and agent.rung:
            agent.rung, agent.own_resets = 0, agent.own_resets + 1
            quiet = self.facts.supervisor(agent).quiet_minutes * 60 - SLACK_SECONDS
            is_earned = agent.progress_at is not None
            is_earned = is_earned and self.facts.awake - (agent.progress_at or 0) >= quiet
            require(is_earned, "The ladder resets after progress and quiet minutes", agent)
            require(agent.own_resets <= _MAX_OWN_RESETS, "It resets three times at most", agent)
        require(_RUNGS.index(step.action) == agent.rung, "The ladder is climbed in order", agent)
        agent.rung, agent.progress_at = agent.rung + 1, None
        if step.action is Action.NOTIFY:
            self._to_alert.add(agent.id)
        elif not step.obstacle:
            agent.owes_action = True
        if step.action is Action.SWITCH_MODEL and not step.obstacle:
            shared = None if agent.is_users else self.facts.settings.scheduler.model
            is_automatic = (agent.job.model or shared) == AUTOMATIC
            require(is_automatic, "Only an agent on Automatic model moves up", agent)
            agent.may_switch = True

    def on_SwitchModel(self, agent: Known, switch: effects.SwitchModel) -> None:
        is_due = agent.may_switch and agent.can.switch_model and switch.tier is Tier.HARD
        require(is_due, "The model changes only as the second step", agent)
        agent.may_switch, agent.escalated = False, True

    def on_SwitchFailed(self, agent: Known, _: object) -> None:
        agent.escalated = False

    def on_TurnStarted(self, agent: Known, turn: events.TurnStarted) -> None:
        agent.escalated &= turn.model is None

    def on_Start(self, agent: Known, start: effects.Start) -> None:
        require(start.tier is Tier.HARD or not agent.escalated, "The hard model stays", agent)
        if (pinned := agent.job.model) not in (None, AUTOMATIC):
            require(pinned in (start.tier, start.model), "A pinned model is kept", agent)

    def on_Notify(self, agent: Known | None, notify: effects.Notify) -> None:
        if agent and notify.alert.title.endswith("is stuck"):
            require(agent.id in self._to_alert, "One alert an episode", agent)
            self._to_alert.remove(agent.id)

    def on_HandedIn(self, agent: Known, _: updates.HandedIn) -> None:
        is_excused = agent.is_users or not self.facts.is_watched(agent)
        require(is_excused or not agent.owes_action, "Words alone do not finish a job", agent)

    def exchange_ends(self) -> None:
        agent, self._looping = self._looping, None
        if agent and self.facts.is_watched(agent):
            require(agent.id in self._stepped, "A command repeated in vain brings a step", agent)
        for agent_id in self._to_alert:
            require(False, "The third step tells the user", self.facts.agents[agent_id])
        self._stepped.clear()

    def at_rest(self) -> None:
        facts = self.facts
        for agent in facts.live.values():
            run, settings = agent.run, facts.supervisor(agent)
            assert run
            if run.stopping:
                continue
            if agent.attention:
                self._check_parking(agent, run)
            elif settings.idle_rule and facts.is_watched(agent):
                minutes = settings.idle_minutes + settings.long_command_minutes * run.commands_begun
                is_in_time = run.idle_at_least <= minutes * 60 + _LOOK_SECONDS
                require(is_in_time, "Minutes with no file change bring a step", agent)

    def on_ToolStarted(self, agent: Known, _: object) -> None:
        assert agent.run
        agent.run.commands_begun += 1

    def on_AttentionChanged(self, agent: Known, change: updates.AttentionChanged) -> None:
        if change.why and "approval" not in change.why and not agent.attention:
            require(agent.rung == len(_RUNGS), "The user is told of a stuck agent", agent)
        self._doubt_evidence(agent)

    def _check_finding(self, agent: Known, step: Step) -> None:
        facts, run, rule = self.facts, agent.run, step.finding.rule
        settings = facts.supervisor(agent)
        require(facts.is_watched(agent), "Only watched agents climb the ladder", agent)
        require(run and not agent.entered, "Redirects pause while the user is inside", agent)
        require(agent.id not in self._stepped, "Findings at one moment make one step", agent)
        assert run
        window = facts.awake - settings.repeat_minutes * 60 - SLACK_SECONDS
        recent = [command for at, command in agent.commands if at >= window]
        has_evidence = {
            Rule.REPEAT: settings.repeat_rule
            and recent
            and recent.count(recent[-1]) >= settings.repeat_count,
            Rule.ERROR: settings.error_rule
            and agent.failures >= min(settings.error_turns, settings.error_calls),
            Rule.IDLE: settings.idle_rule
            and agent.idle_at_most >= settings.idle_minutes * 60 - SLACK_SECONDS,
            Rule.NOWHERE: settings.nowhere_rule,
            Rule.WORDS_ONLY: agent.last_step,
        }
        require(has_evidence[rule], f"A step needs fresh evidence for the {rule} rule", agent)
        self._stepped.add(agent.id)
        self._doubt_evidence(agent)
        agent.commands.clear()
        agent.failures, agent.idle_at_most = 0, 0.0

    def _check_parking(self, agent: Known, run: Run) -> None:
        facts, minutes = self.facts, self.facts.supervisor(agent).attention_minutes
        if not (agent.is_job and agent.can.resume) or minutes == "never" or agent.entered:
            return
        if run.is_ready and facts.awake - run.surely_stuck_since > minutes * 60 + SLACK_SECONDS:
            waiting = (
                job for job in facts.waiting.values() if not (job.parked or job.awaits_helpers)
            )
            holds_up = any(not self._admission.backs_off(job) for job in waiting)
            require(not holds_up, "A stuck agent is parked while jobs wait", agent)

    def _is_expected_to_work(self, agent: Known, run: Run) -> bool:
        return run.turn_open and not (run.approvals or agent.entered) and run.faulty_since is None

    def _may_have_progressed(self, agent: Known, run: Run) -> None:
        run.idle_at_least = 0.0
        if agent.progress_at is None:
            agent.progress_at = self.facts.awake

    def _doubt_evidence(self, agent: Known) -> None:
        """The engine may fairly start counting again."""
        if run := agent.run:
            run.streak, run.idle_at_least = [], 0.0
