"""Nothing is lost, doubled or rerun, and an agent is spoken to only when it can listen."""

from ....decisions import Rule, Step
from ....effects import Answer, Check, Interrupt, Notify, Send, Start, Stop
from ....events import Outcome, Started, ToolCall, ToolStarted
from ....status import State
from ....updates import Answered, Forgotten, Messaged, Moved, StateChanged, StopAsked
from .fleet import Agent, Fleet, Phase
from .history import Tag
from .promise import on, require


@on(Start, Tag.RUN)
def no_run_is_doubled(fleet: Fleet, agent: Agent, run: Start | Check) -> None:
    require(not (agent.is_live or agent.is_attached), "No agent runs twice at once")
    require(all(e.what.run_id != run.run_id for e in agent.find(Tag.RUN)), "A run's id is its own")
    require(not fleet.is_closed, "Nothing starts once closed")


@on(Start)
def no_work_is_rerun(fleet: Fleet, agent: Agent, start: Start) -> None:
    has_task = agent.job.prompt in start.prompt.split("\n\n")
    require(start.resume or has_task, "A new conversation gets the task")
    if start.takes_over:
        is_again = agent.last(Start).number == agent.last(Tag.HAND_OVER).number > 0
        causes = [
            agent.find(Outcome.CONTEXT_FULL, Moved, since=(Start,)),
            not agent.can.resume,
            is_again and not agent.find(ToolCall, since=(Start,)),
        ]
        require(any(causes), "A conversation is given up only for a cause")
    elif agent.find(ToolStarted, ToolCall):
        named = [e.what.conversation for e in agent.find(Started, since=(Start,))]
        is_same = all(name in (None, start.resume) for name in named[-1:])
        require(agent.can.resume and is_same and not has_task, "Work is never rerun")


@on(Start, Send, Check)
def a_stop_is_final(fleet: Fleet, agent: Agent, _: object) -> None:
    require(not agent.find(StopAsked, since=(Messaged,)), "A stopped agent gets no more work")


@on(Send, Interrupt, Answer, Stop)
def effects_fit_the_run(fleet: Fleet, agent: Agent, effect: object) -> None:
    match effect:
        case Send():
            require(agent.phase is Phase.BETWEEN_TURNS, "Text is sent only between turns")
            require(not agent.approvals, "No text reaches an agent that awaits an answer")
            require(agent.can.message, "Only a CLI that takes messages gets one")
        case Interrupt():
            require(agent.phase is Phase.IN_TURN and agent.can.interrupt, "Only a turn is cut")
        case Answer(request=request, allow=allow):
            require(request in agent.approvals, "Only an open request is answered")
            is_hosts = fleet.call.input == Answered(request, allow)
            is_late = fleet.is_overdue(agent, agent.approvals[request], surely=False)
            require(is_hosts or (is_late and not allow), "Only the host allows a request")
        case Stop(run_id=run_id):
            require(not agent.is_attached, "The host's own agent is never stopped")
            require(agent.is_live and agent.run_id == run_id, "Stop names the run")


@on(Answered)
def the_first_answer_wins(fleet: Fleet, agent: Agent, answer: Answered) -> None:
    given = [update.what for update in fleet.call.outputs if isinstance(update.what, Answer)]
    settles = [Answer(agent.id, answer.request, answer.allow)] * (answer.request in agent.approvals)
    require(given == settles, "The first answer settles a request, and no other does")


@on(Tag.AT_REST)
def an_open_request_is_shown_and_told(fleet: Fleet, agent: Agent, _: None) -> None:
    shown = [asked.request for asked in agent.status.approvals]
    require(shown == list(agent.approvals), "The status lists the open requests")
    for asked in () if agent.is_users else agent.status.approvals[:5]:
        since = agent.approvals[asked.request]
        if fleet.has_lasted(since, 1, surely=True) or (asked.for_person and len(shown) == 1):
            told = [e.what.alert.request for e in agent.find(Notify) if e.awake >= since]
            require(asked.request in told, "An open request reaches the person")


@on(Tag.ENDED)
def an_ending_loses_nothing(fleet: Fleet, agent: Agent, change: StateChanged) -> None:
    require(not agent.is_live, "An agent ends once its process is gone")
    if change.state is State.DONE and not agent.is_attached:
        prompts = [(e.number, e.what.text) for e in agent.find(Send)]
        prompts += [(e.number, e.what.prompt) for e in agent.find(Start)]
        for message in agent.find(Messaged, since=(Tag.ENDED,)):
            arrived = any(n > message.number and message.what.text in text for n, text in prompts)
            require(arrived, "No job is done with a message pending")


@on(Forgotten)
def only_the_ended_are_forgotten(fleet: Fleet, agent: Agent, _: Forgotten) -> None:
    require(agent.has_ended, "Only an ended agent is forgotten")


@on(Tag.AT_REST)
def nothing_is_left_behind(fleet: Fleet, agent: Agent, _: None) -> None:
    told, steps = agent.last(StateChanged).what, agent.status.steps
    require(told and told.state is agent.status.state, "Each change of state is told and kept")
    for step in agent.last(Step).what, agent.last(Rule.CHECK).what:
        require(step is None or step in steps, "The steps taken are kept")
    for asked_at in agent.approvals.values():
        require(not fleet.is_overdue(agent, asked_at, surely=True), "An old request is denied")
