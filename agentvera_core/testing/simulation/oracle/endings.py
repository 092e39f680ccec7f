"""Nothing is done without a good last turn, and nothing is stopped or ended without a cause."""

from ....decisions import Action, Reason
from ....effects import Check, Interrupt, Send, Start, Stop
from ....events import Delayed, Exited, Outcome, SettingUp, ToolCall
from ....status import State
from ....updates import AttentionChanged, Closed, Messaged, StateChanged, StopAsked
from ..calls import Restarted
from .fleet import NEW_TURN, Agent, Fleet, Phase
from .hand_ins import MAX_HAND_OVERS, is_in_doubt
from .history import Tag
from .promise import on, require
from .spending import SPENDING, is_at_limit, is_ending_its_turn

_MAX_ERRORS = 10
_MAX_FAILED_LAUNCHES = 3
_FAULT_MINUTES = _LAUNCH_MINUTES = 10


@on(Tag.ENDED)
def an_ending_has_a_cause(fleet: Fleet, agent: Agent, change: StateChanged) -> None:
    def lately(*tags: object) -> bool:
        return bool(agent.find(*tags, since=(Start, Send)))

    errors = len(agent.find(Tag.ERROR, since=(Tag.GOOD_TURN, Tag.ENDED)))
    failed_launches = len(agent.find(Tag.FAILED_LAUNCH, since=(ToolCall, Tag.ENDED)))
    cannot_launch = failed_launches >= (_MAX_FAILED_LAUNCHES if agent.is_job else 1)
    causes: dict[State, list[object]] = {
        State.DONE: [
            agent.find(Tag.GOOD_END, since=NEW_TURN),
            agent.is_users and agent.last(Exited).what == Exited(),
        ],
        State.FAILED: [
            cannot_launch or errors >= _MAX_ERRORS or lately(Outcome.FATAL),
            lately(Exited) and (agent.last(Exited).what.fatal or not agent.is_job),
            not agent.can.message,  # it has only one turn
            len(agent.find(Outcome.CONTEXT_FULL, since=(Tag.ENDED,))) > MAX_HAND_OVERS,
            agent.parent and is_in_doubt(agent),  # with its process gone, it cannot wait for help
        ],
        State.STOPPED: [
            agent.find(StopAsked, since=(Messaged,)),
            agent.is_users and lately(Closed, Restarted),
            agent.parent and (lately(Tag.AT_LIMIT, Tag.FAULT) or _has_parent_stopped(agent)),
            _is_in_the_way_of_a_check(agent),
            agent.parent and _needs_a_parked_parent(agent),
            agent.parent and any(wait.reason in SPENDING for wait in change.waits),
        ],
        State.INTERRUPTED: [
            cannot_launch or not (agent.can.resume and agent.status.conversation),
            agent.parent and lately(Closed, Restarted),
        ],
    }
    require(any(causes[change.state]), f"An agent is {change.state} only for a cause")


@on(Stop)
def a_stop_has_a_cause(fleet: Fleet, agent: Agent, _: Stop) -> None:
    """Between turns a stop loses nothing, and the ending or the wait that follows is judged."""
    if agent.phase not in (Phase.LAUNCHING, Phase.IN_TURN, Phase.CHECKING):
        return
    check = agent.last(Check)
    set_up = agent.find(SettingUp, since=(Start, Delayed))
    launched = agent.last(Start, Delayed).awake + (set_up[-1].what.seconds if set_up else 0)
    is_late = fleet.has_lasted(launched, _LAUNCH_MINUTES, surely=False)
    stuck_since = max(agent.last(Start).awake, agent.last(Action.NOTIFY).awake)
    is_stuck = agent.status.attention and fleet.is_overdue(agent, stuck_since, surely=False)
    causes = [
        _must_stop(fleet, agent, surely=False),
        agent.phase is Phase.LAUNCHING and is_late,
        agent.phase is Phase.CHECKING and fleet.awake - check.awake >= check.what.seconds,
        agent.phase is Phase.CHECKING and agent.find(Messaged, since=(Check,)),
        agent.is_interrupted,  # in vain, so only a new process can take a message
        is_stuck and fleet.queued(),
        agent.parent and _has_parent_stopped(agent),
        _is_in_the_way_of_a_check(agent),
    ]
    require(any(causes), "A working agent is not stopped without a cause")


@on(Tag.AT_REST)
def a_run_that_must_end_does(fleet: Fleet, agent: Agent, _: None) -> None:
    if agent.is_live and agent.phase is not Phase.STOPPING:
        cause = _must_stop(fleet, agent, surely=True)
        require(not cause, f"{cause} ends the run")


@on(Start, Send)
def errors_are_not_retried_for_ever(fleet: Fleet, agent: Agent, _: object) -> None:
    errors = agent.find(Outcome.ERROR, since=(Outcome.OK, Messaged))
    excused = agent.find(Interrupt, since=(Outcome.OK, Messaged))
    require(agent.is_users or len(errors) - len(excused) < _MAX_ERRORS, "Ten errors fail a job")


def _must_stop(fleet: Fleet, agent: Agent, *, surely: bool) -> str:
    faults = agent.faults
    causes: dict[str, object]
    causes = {"A stop or a restart": agent.find(StopAsked, Closed, Restarted, since=(Tag.RUN,))}
    causes["A turn during a check"] = agent.find(Tag.INTRUSION, since=(Tag.RUN,))
    if not agent.is_users:
        causes["A limit or a permanent error"] = agent.find(
            Tag.AT_LIMIT, Outcome.FATAL, since=(Tag.RUN,)
        )
        if faults and fleet.has_lasted(faults[0].awake, _FAULT_MINUTES, surely=surely):
            causes["A lasting provider fault"] = faults
    # A plain command could never go on, so only its own budget ends it.
    limits = SPENDING if agent.can.message or not surely else [Reason.BUDGET]
    if is_at_limit(fleet, agent, *limits, surely=surely):
        is_free = agent.phase is Phase.CHECKING or agent.status.handed_in
        causes["A budget or the hour"] = not (surely and (is_free or is_ending_its_turn(agent)))
    return next((cause for cause, entries in causes.items() if entries), "")


def _is_in_the_way_of_a_check(agent: Agent) -> bool:
    """A helper is stopped as its parent's check begins, if it is stuck or the parent is gone."""
    if not (parent := agent.parent):
        return False
    stopped = agent.last(State.STOPPING)
    is_at_once = any(entry.call == stopped.call for entry in parent.find(State.CHECKING))
    is_gone = not parent.is_live or any(e.call == stopped.call for e in parent.find(Tag.RUN))
    return is_at_once and (is_gone or bool(agent.find(AttentionChanged)))


def _needs_a_parked_parent(helper: Agent) -> bool:
    """It was waiting for an answer from one that waits for a person."""
    assert helper.parent
    own, parents = helper.find(State.STOPPING)[-1:], helper.parent.find(State.QUEUED)
    reasons = ({wait.reason for e in each for wait in e.what.waits} for each in (own, parents))
    return all(Reason.ATTENTION in each for each in reasons)


def _has_parent_stopped(helper: Agent) -> bool:
    """Since the helper's last start, or in this very call."""
    assert helper.parent
    has_stopped = helper.parent.last(State.STOPPING).number > helper.last(Start).number
    return has_stopped or helper.parent.status.state is State.STOPPING or helper.parent.has_ended
