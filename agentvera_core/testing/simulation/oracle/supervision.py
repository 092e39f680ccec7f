"""No step without evidence, no plain loop or stall without a step, and the steps in order."""

from ....decisions import Action, Reason, Rule, Step
from ....effects import Notify, Probe, Start, SwitchModel
from ....events import (
    Exited,
    FilesChanged,
    Outcome,
    PermissionAsked,
    SwitchFailed,
    ToolCall,
    ToolKind,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from ....tiers import AUTOMATIC, Tier
from ....updates import (
    AttentionChanged,
    Configured,
    Entered,
    HandedIn,
    Messaged,
    StateChanged,
    Ticked,
)
from .fleet import SLACK_SECONDS, Agent, Fleet, Phase
from .folders import awaited_jobs
from .hand_ins import is_in_doubt
from .history import Tag
from .promise import on, require
from .spending import is_at_limit
from .waits import OWN_HOLDS

_RUNGS = list(Action)
_MAX_OWN_RESETS = 3
_LAST_LOOK_SECONDS = 60  # at the folder, before the idle rule fires
# After any of these, the engine may fairly start counting again.
_FRESH_STARTS = (
    Tag.PROGRESS,
    Tag.FAULT,
    Step,
    StateChanged,
    AttentionChanged,
    Messaged,
    Entered,
    PermissionAsked,
    Configured,
)


@on(Tag.FINDING)
def a_step_has_evidence(fleet: Fleet, agent: Agent, step: Step) -> None:
    settings, last, rule = fleet.supervisor(agent), agent.last(Tag.FINDING), step.finding.rule
    require(_is_watched(fleet, agent), "Only watched agents get a step")
    require(not agent.status.entered, "Steps pause while the user is inside")
    require(last.call != fleet.calls, "Findings at one moment make one step")
    calls = agent.find(ToolCall, since=(Tag.FINDING,))
    start = fleet.awake - settings.repeat_minutes * 60 - SLACK_SECONDS
    repeats = sum(e.awake >= start and e.what.input == calls[-1].what.input for e in calls)
    failures = sum(e.what.failed is not False for e in calls)
    failures += len(agent.find(TurnEnded, since=(Tag.FINDING,)))
    idle_minutes = (agent.busy_seconds - last.busy_seconds + SLACK_SECONDS) / 60
    evidence = {
        Rule.REPEAT: settings.repeat_rule and repeats >= settings.repeat_count,
        Rule.ERROR: settings.error_rule
        and failures >= min(settings.error_turns, settings.error_calls),
        Rule.IDLE: settings.idle_rule and idle_minutes >= settings.idle_minutes,
        Rule.NOWHERE: settings.nowhere_rule or agent.find(Outcome.LOOP, since=(Tag.FINDING,)),
        Rule.WORDS_ONLY: last.what,
    }
    require(evidence[rule], f"A step needs fresh evidence for the {rule} rule")
    looks = agent.find(FilesChanged, since=(Start,))
    if rule is Rule.IDLE and any(look.what.fingerprint for look in looks):
        is_owed = isinstance(fleet.call.input, Ticked)
        was_asked = agent.find(Probe, since=(FilesChanged,))
        require(was_asked or not is_owed, "The folder is looked at before the idle rule fires")


@on(ToolCall)
def a_loop_brings_a_step(fleet: Fleet, agent: Agent, call: ToolCall) -> None:
    settings = fleet.supervisor(agent)
    if call.kind is ToolKind.SHELL and not call.changed_files and settings.repeat_rule:
        start = fleet.awake - settings.repeat_minutes * 60 + SLACK_SECONDS
        earlier = agent.find(ToolCall, since=_FRESH_STARTS)[-(settings.repeat_count - 1) :]
        repeats = 1 + sum(entry.what == call and entry.awake > start for entry in earlier)
        if repeats >= settings.repeat_count and _is_being_judged(fleet, agent):
            is_met = fleet.call.led_to(agent.id, Step, AttentionChanged)
            require(is_met, "A command repeated in vain brings a step")


@on(Tag.AT_REST)
def a_stall_brings_a_step(fleet: Fleet, agent: Agent, _: None) -> None:
    if _is_being_judged(fleet, agent) and not agent.helpers:
        settings, commands = fleet.supervisor(agent), agent.find(ToolStarted, since=(Start,))
        minutes = settings.idle_minutes + settings.long_command_minutes * len(commands)
        idle_seconds = agent.busy_seconds - agent.last(*_FRESH_STARTS).busy_seconds
        is_in_time = idle_seconds <= minutes * 60 + _LAST_LOOK_SECONDS
        require(is_in_time or not settings.idle_rule, "Minutes with no file change bring a step")


@on(*Action)
def the_ladder_is_climbed_in_order(fleet: Fleet, agent: Agent, step: Step) -> None:
    settings, earlier = fleet.supervisor(agent), agent.find(Step, since=(Tag.USER_MESSAGE,))
    if earlier and step.action is Action.REDIRECT:
        progress = agent.find(Tag.PROGRESS, since=(Tag.FINDING,))
        is_earned = progress and fleet.has_lasted(
            progress[0].awake, settings.quiet_minutes, surely=False
        )
        require(is_earned, "The ladder resets after progress and quiet minutes")
        resets = agent.find(Action.REDIRECT, since=(Tag.USER_MESSAGE,))
        require(len(resets) <= _MAX_OWN_RESETS, "The ladder resets three times at most")
    else:
        rung = _RUNGS.index(earlier[-1].what.action) + 1 if earlier else 0
        require(_RUNGS.index(step.action) == rung, "The ladder is climbed in order")
    if step.action is Action.NOTIFY:
        require(fleet.call.led_to(agent.id, Notify), "The third step tells the user")


@on(Action.SWITCH_MODEL, Rule.CHECK)
def a_pinned_model_is_not_switched(fleet: Fleet, agent: Agent, step: Step) -> None:
    model = agent.job.model or (None if agent.is_users else fleet.settings.scheduler.model)
    require(step.obstacle or model == AUTOMATIC, "Only an agent on Automatic model moves up")


@on(SwitchModel, Start, Notify, AttentionChanged, HandedIn)
def steps_have_their_consequences(fleet: Fleet, agent: Agent, what: object) -> None:
    match what:
        case SwitchModel():
            is_due = agent.find(Action.SWITCH_MODEL, Rule.CHECK, since=(SwitchModel,))
            is_right = is_due and agent.can.switch_model and what.tier is Tier.HARD
            require(is_right, "The model changes only as a step")
        case Start():
            require(agent.job.model in (None, AUTOMATIC, what.tier, what.model), "A pin is kept")
            doubts = agent.find(SwitchFailed, TurnStarted, since=(SwitchModel,))
            has_moved = agent.find(SwitchModel) and all(e.what == TurnStarted() for e in doubts)
            is_hard = what.tier is Tier.HARD or agent.status.model_note
            is_pinned = (agent.job.model or fleet.settings.scheduler.model) != AUTOMATIC
            require(is_hard or is_pinned or not has_moved, "The hard model stays")
        case Notify() if isinstance(fleet.call.input, ToolCall) and not agent.approvals:
            require(fleet.call.led_to(agent.id, Step), "One alert an episode")
        case AttentionChanged() if agent.is_stuck and agent.find(Start):
            exits = agent.find(Exited, since=(Start,))
            causes = [
                getattr(agent.last(Step).what, "action", None) is Action.NOTIFY,
                any(e.what.needs_person for e in exits) or awaited_jobs(agent),
                is_in_doubt(agent),
                is_at_limit(fleet, agent, Reason.BUDGET, surely=False),
            ]
            require(any(causes), "Attention has a cause")
        case HandedIn() if not agent.is_users and _is_watched(fleet, agent):
            owed = agent.find(*_RUNGS[:2], since=(ToolCall, Messaged, Configured, Tag.HAND_OVER))
            require(all(entry.what.obstacle for entry in owed), "Words alone do not finish a job")


@on(Tag.AT_REST)
def a_stuck_agent_makes_room(fleet: Fleet, agent: Agent, _: None) -> None:
    is_left = agent.is_stuck and agent.is_job and agent.can.resume and not agent.status.entered
    if is_left and agent.phase in (Phase.IN_TURN, Phase.BETWEEN_TURNS):
        since = agent.last(Start, Entered, AttentionChanged).awake
        waits = [{wait.reason for wait in job.status.waits} for job in fleet.queued()]
        holds_up = not all(reasons & {*OWN_HOLDS, Reason.BUDGET} for reasons in waits)
        is_overdue = fleet.is_overdue(agent, since, surely=True)
        require(not (holds_up and is_overdue), "A stuck agent is parked while jobs wait")


def _is_watched(fleet: Fleet, agent: Agent) -> bool:
    settings = fleet.supervisor(agent)
    return settings.enabled and ((agent.parent or agent).is_job or settings.watch == "all")


def _is_being_judged(fleet: Fleet, agent: Agent) -> bool:
    is_at_work = agent.is_expected_to_work and not (agent.is_interrupted or agent.status.attention)
    return is_at_work and _is_watched(fleet, agent)
