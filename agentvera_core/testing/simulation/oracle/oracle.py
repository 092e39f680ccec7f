"""Shows each exchange to the rules, and compares the engine's status with their account."""

from collections import defaultdict

from .... import events
from ....effects import Notify
from ....events import Event
from ....settings import Settings
from ....status import FleetStatus, State
from ....updates import Submitted
from .admission import Admission
from .conduct import Conduct
from .family import Family
from .ledger import Ledger
from .model import Check, Exchange, Facts, Known, Restarted, Spawned, require
from .watching import Watching

_AT_ANY_TIME = (events.UsageRead, events.WorktreeReleased)
_WHILE_IT_RUNS = (events.Delayed, events.Started, events.Exited, events.WorktreeReady)


class Oracle:
    """Raises `Violation` at the first broken rule. Show it only exchanges that were saved."""

    def __init__(self, settings: Settings) -> None:
        self.facts = facts = Facts(settings)
        self._admission = Admission(facts)
        self._family = Family(facts, self._admission)
        self._watching = Watching(facts, self._admission)
        self._ledger = Ledger(facts)
        self._parts = (Conduct(facts), self._admission, self._family, self._watching, self._ledger)
        self._checks: defaultdict[str, list[Check]] = defaultdict(list)
        for part in self._parts:
            for name, check in part.checks().items():
                self._checks[name].append(check)

    def see(self, exchange: Exchange) -> None:
        self._move_time(exchange)
        if exchange.refusal:
            self._family.refused(exchange)
        else:
            self._take_input(exchange)
        for update in exchange.outputs:
            if not (isinstance(update.what, Notify) and self._ledger.is_repeat(update.what)):
                self._show(update.what, self.facts.agents.get(update.agent_id or ""))
        for part in self._parts:
            part.exchange_ends()
        if not exchange.is_tick_due:
            for part in self._parts:
                part.at_rest()

    def audit(self, status: FleetStatus) -> None:
        """Compare a status taken just after the last exchange."""
        facts, shown = self.facts, {agent.id: agent for agent in status.walk()}
        require(status.paused == facts.paused, "The pause is kept")
        require(status.running == self._admission.running(), "A slot is held as long as its run")
        require(status.started_today == self._admission.days.used(facts.now), "The count is exact")
        require(len(shown) <= len(facts.agents), "A forgotten agent does not come back")
        for known in facts.agents.values():
            require(known.id in shown, "No accepted job is lost", known)
            agent = shown[known.id]
            require(agent.state is known.state, "Each change of state is told and kept", known)
            last_step = agent.steps[-1] if agent.steps else None
            require(last_step == known.last_step, "The ladder's steps are kept", known)
            if agent.state is State.QUEUED and not facts.closed:
                require(agent.waits, "A waiting job says why", known)

    def _move_time(self, exchange: Exchange) -> None:
        facts = self.facts
        if exchange.awake > facts.awake and not isinstance(exchange.input, Restarted):
            self._watching.time_passes(exchange.awake - facts.awake)
        if exchange.at != facts.now:
            self._admission.time_moves(exchange.at)
        facts.now, facts.awake = exchange.at, exchange.awake

    def _take_input(self, exchange: Exchange) -> None:
        what, agent = exchange.input, self.facts.agents.get(exchange.agent_id or "")
        if isinstance(what, Event):
            if agent and exchange.run_id in (None, agent.run and agent.run.id):
                self._take_event(what, agent)
        elif isinstance(what, Submitted | Spawned):
            self._take_job(what, exchange.agent_id or "")
        else:
            self._show(what, agent)

    def _take_event(self, event: Event, agent: Known) -> None:
        run = agent.run
        if isinstance(event, _AT_ANY_TIME) or (run and isinstance(event, _WHILE_IT_RUNS)):
            self._show(event, agent)
        elif run and run.stopping:
            agent.used_tools |= isinstance(event, events.ToolStarted | events.ToolCall)
        elif run:
            if not run.is_ready and not isinstance(event, events.FilesChanged):
                self._show(events.Started(abilities=agent.can), agent)
            self._show(event, agent)

    def _take_job(self, what: Submitted | Spawned, agent_id: str) -> None:
        agents = self.facts.agents
        if isinstance(what, Submitted) and (key := what.job.key):
            jobs = (a for a in agents.values() if not (a.parent or a.state.ended))
            twins = [job.id for job in jobs if job.job.key == key]
            if twins:
                require(agent_id in twins, "An unfinished key is one job", agents[twins[0]])
                return
        require(agent_id not in agents, "Each agent has an id of its own", agents.get(agent_id))
        parent = agents[what.parent_id] if isinstance(what, Spawned) else None
        agents[agent_id] = agent = Known(agent_id, what.job, parent)
        self._show(what, agent)
        if parent:
            parent.helpers.append(agent)

    def _show(self, what: object, agent: Known | None) -> None:
        for check in self._checks[type(what).__name__]:
            check(agent, what)
