"""Each run and each turn: what may be asked of an agent when, and how it may end."""

from .... import effects, events, updates
from ....events import Outcome
from ....status import State
from .model import SLACK_SECONDS, Facts, Known, Rules, Run, require

_MAX_ERRORS = 10
_FAULT_SECONDS = _LAUNCH_SECONDS = 600


class Conduct(Rules):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._must_stop: Known | None = None
        self._allowed: tuple[Known, updates.Answered] | None = None

    # Causes

    def on_StopAsked(self, agent: Known, _: object) -> None:
        if not agent.state.ended:
            agent.cancelled = True
            self._give_cause(agent, State.STOPPED)
            self._must_stop = agent

    def on_Closed(self, _: None, closed: object) -> None:
        for agent in self.facts.agents.values():
            if closed == updates.Closed(cancel=True):
                self.on_StopAsked(agent, closed)
            elif agent.run:
                self._give_cause(agent, *([State.STOPPED] if agent.is_users else []))
                if agent.parent or not agent.can.resume:
                    agent.endings.add(State.INTERRUPTED)

    def on_Restarted(self, _: None, restarted: object) -> None:
        self.on_Closed(None, restarted)
        for agent in self.facts.agents.values():
            if agent.parent and not agent.state.ended:
                agent.endings.add(State.INTERRUPTED)

    def on_Messaged(self, agent: Known, message: updates.Messaged) -> None:
        if agent.state.ended:
            agent.endings, agent.errors_at_most, agent.failed_launches = set(), 0, 0
        if agent.state.ended or agent.state is State.STOPPING:
            agent.errors_at_least = 0
        agent.cancelled = False
        agent.messages.append(message.text)

    def on_Answered(self, agent: Known, answered: updates.Answered) -> None:
        self._allowed = agent, answered

    def on_Started(self, agent: Known, started: events.Started) -> None:
        if _run(agent).is_ready and not started.abilities.message:  # late: its one turn may be over
            self._give_cause(agent, State.FAILED)

    def on_TurnEnded(self, agent: Known, turn: events.TurnEnded) -> None:
        run = _run(agent)
        if turn.outcome is Outcome.LIMIT and not agent.is_users:
            self._give_cause(agent, *([State.STOPPED] if agent.parent else []))
            self._must_stop = agent
        if not run.turn_open:
            return
        if turn.outcome is Outcome.OK:
            agent.errors_at_least = 0
            if not run.interrupted:
                agent.errors_at_most = 0
            if not agent.is_users:
                self._give_cause(agent)
            agent.endings.add(State.DONE)
        elif turn.outcome is Outcome.FATAL and not agent.is_users:
            self._give_cause(agent, State.FAILED)
            self._must_stop = agent
        elif turn.outcome in (Outcome.ERROR, Outcome.INTERRUPTED):
            self._count_error(agent, surely=turn.outcome is Outcome.ERROR and not run.interrupted)
        if not agent.can.message and not agent.is_users:
            self._give_cause(agent, State.FAILED)

    def on_Exited(self, agent: Known, exited: events.Exited) -> None:
        run = _run(agent)
        if exited.fatal:
            self._give_cause(agent, State.FAILED)
        elif not run.stopping:
            if exited == events.Exited():
                agent.endings.add(State.DONE)
            if not agent.is_job:
                agent.endings.add(State.FAILED)
            elif run.worked:
                self._count_error(agent, surely=False)
            else:
                self._count_failed_launch(agent)
        if not (agent.can.resume and agent.conversation):
            agent.endings.add(State.INTERRUPTED)

    def on_ToolCall(self, agent: Known, _: object) -> None:
        agent.failed_launches = 0

    # Effects

    def on_Start(self, agent: Known, start: effects.Start) -> None:
        require(agent.run is None, "No agent runs twice at once", agent)
        require(start.run_id != agent.last_run_id, "Each run has an id of its own", agent)
        require(not (agent.attached or self.facts.closed), "Nothing starts once closed", agent)
        has_task = agent.job.prompt in start.prompt.split("\n\n")
        if agent.used_tools:
            goes_on = start.resume == agent.conversation and not has_task
            require(start.resume and goes_on, "Work that has begun is never rerun", agent)
        elif start.resume is None:
            require(has_task, "A new conversation gets the task", agent)
        self._prompted(agent, start.prompt)

    def on_Send(self, agent: Known, send: effects.Send) -> None:
        run = self._reachable(agent)
        require(not run.turn_open, "Text is sent only between turns", agent)
        require(not run.approvals, "No text reaches an agent that awaits an answer", agent)
        require(agent.can.message, "Only a CLI that takes messages gets one", agent)
        self._prompted(agent, send.text)

    def on_Interrupt(self, agent: Known, _: effects.Interrupt) -> None:
        run = self._reachable(agent)
        require(run.turn_open and agent.can.interrupt, "Only an open turn is interrupted", agent)

    def on_Answer(self, agent: Known, answer: effects.Answer) -> None:
        asked_at = self._reachable(agent).approvals.get(answer.request)
        require(asked_at is not None, "Only an open request is answered", agent)
        if self._allowed != (agent, updates.Answered(answer.request, answer.allow)):
            is_late = self._has_run_out(agent, asked_at or 0, -SLACK_SECONDS)
            require(is_late and not answer.allow, "Only the host allows a request", agent)

    def on_Stop(self, agent: Known, stop: effects.Stop) -> None:
        require(not agent.attached, "The host's own agent is never stopped", agent)
        require(agent.run and agent.run.id == stop.run_id, "A Stop names the live run", agent)
        run, facts = _run(agent), self.facts
        if run.stopping:
            return
        if not run.is_ready and facts.awake - run.started_at > _LAUNCH_SECONDS - SLACK_SECONDS:
            self._count_failed_launch(agent)
            self._give_cause(agent, *([] if agent.is_job else [State.FAILED]))
        if self._fault_has_lasted(agent, -SLACK_SECONDS):
            self._give_cause(agent, *([State.STOPPED] if agent.parent else []))
        is_stuck = agent.attention and agent.is_job and facts.waiting
        has_cause = (
            run.may_stop
            or (is_stuck and self._has_run_out(agent, run.attention_since, -SLACK_SECONDS))
            or (run.interrupted and not agent.attention)  # in vain: a new process takes the message
            or (agent.messages and not (agent.can.message or run.turn_open))  # likewise
            or (agent.parent and agent.parent.state is State.STOPPING)
        )
        require(has_cause, "A running agent is not stopped without a cause", agent)

    def on_StateChanged(self, agent: Known, change: updates.StateChanged) -> None:
        if change.state is State.STOPPING:
            for helper in agent.helpers:
                helper.endings.add(State.STOPPED)
        if not change.state.ended:
            return
        require(agent.attached or not agent.run, "An agent ends once its process is gone", agent)
        has_cause = change.state in agent.endings or (
            change.state is State.STOPPED and agent.parent and agent.parent.state is State.STOPPING
        )
        require(has_cause, f"An agent is {change.state} only for a cause", agent)
        if change.state is State.DONE and not agent.attached:
            require(not agent.messages, "A finished agent has no message pending", agent)
        agent.messages.clear()

    def exchange_ends(self) -> None:
        agent, self._must_stop, self._allowed = self._must_stop, None, None
        if agent and agent.run:
            require(agent.run.stopping, "A stop, a limit or a permanent error ends the run", agent)

    def at_rest(self) -> None:
        for agent in self.facts.live.values():
            run = _run(agent)
            if (
                run.stopping
                or not (run.approvals or run.faulty_since is not None)
                or agent.is_users
            ):
                continue
            require(not self._fault_has_lasted(agent), "Provider faults park a job", agent)
            for asked_at in run.approvals.values():
                require(not self._has_run_out(agent, asked_at), "An old request is denied", agent)

    def _prompted(self, agent: Known, text: str) -> None:
        require(not agent.cancelled, "A stopped agent gets no more work", agent)
        may_go_on = agent.errors_at_least < _MAX_ERRORS or agent.is_users
        require(may_go_on, "Ten errors in a row fail a job", agent)
        agent.messages = [message for message in agent.messages if message not in text]
        agent.endings.clear()

    def _reachable(self, agent: Known) -> Run:
        is_there = agent.run and agent.run.is_ready and not agent.run.stopping
        require(is_there, "Only an agent that is ready, and not stopping, is spoken to", agent)
        return _run(agent)

    def _count_error(self, agent: Known, *, surely: bool) -> None:
        agent.errors_at_most += 1
        agent.errors_at_least += surely
        if agent.errors_at_most >= _MAX_ERRORS:
            self._give_cause(agent, State.FAILED)

    def _count_failed_launch(self, agent: Known) -> None:
        agent.failed_launches += 1
        if agent.failed_launches >= 3:
            self._give_cause(agent, State.FAILED, State.INTERRUPTED)

    def _give_cause(self, agent: Known, *endings: State) -> None:
        agent.endings.update(endings)
        if agent.run:
            agent.run.may_stop = True

    def _fault_has_lasted(self, agent: Known, slack: float = SLACK_SECONDS) -> bool:
        since = _run(agent).faulty_since
        return since is not None and self.facts.awake - since >= _FAULT_SECONDS + slack

    def _has_run_out(self, agent: Known, since: float, slack: float = SLACK_SECONDS) -> bool:
        minutes = self.facts.supervisor(agent).attention_minutes
        return minutes != "never" and self.facts.awake - since >= minutes * 60 + slack


def _run(agent: Known) -> Run:
    assert agent.run
    return agent.run
