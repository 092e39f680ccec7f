"""Shows each call to the promises, and keeps those that are about no one agent."""

from typing import get_args

from .... import effects, events, updates
from ....effects import Check
from ....errors import Refused
from ....settings import Settings
from ....status import FleetStatus
from ..calls import Call, Restarted, Spawned
from .alerts import Alerts
from .fleet import Agent, Fleet, Phase
from .history import Tag
from .promise import PROMISES, Violation, require

EFFECTS = frozenset(get_args(effects.Effect))
_AT_ANY_TIME = (events.UsageRead, events.Spent, events.WorktreeReleased)
_CALLS = (events.ToolStarted, events.ToolCall)
_OUTSIDE_TURNS = (
    events.Delayed,
    events.SettingUp,
    events.WorktreeReady,
    events.Started,
    events.Exited,
)


class Oracle:
    """Raises `Violation` at the first broken promise. Show it only calls that were saved."""

    def __init__(self, settings: Settings, *, host_checks: bool = False) -> None:
        self.fleet = Fleet(settings, host_checks)
        self._ids: set[str] = set()
        self._alerts = Alerts()

    def see(self, call: Call) -> None:
        """The input, then the new status, then the notices, and last the effects."""
        fleet = self.fleet
        fleet.begin(call)
        self._see_input(call)
        if call.status:
            self._see_status(call.status, call)
        for update in sorted(call.outputs, key=lambda update: type(update.what) in EFFECTS):
            if update.agent_id in fleet.agents:
                self._show(fleet.agents[update.agent_id], update.what)
        self._alerts.see(fleet, call)
        for update in call.outputs:
            if isinstance(update.what, updates.Forgotten):
                del fleet.agents[update.agent_id or ""]
        if call.status and not call.is_tick_due:
            running = sum(agent.is_job for agent in fleet.live())
            require(call.status.paused == fleet.is_paused, "The pause is kept")
            require(call.status.running == running, "A slot is held as long as its run")
            require(call.status.started_today == fleet.day.used(fleet.now), "The count is exact")
            for agent in fleet.agents.values():
                self._check(agent, None, [Tag.AT_REST])

    def _see_input(self, call: Call) -> None:
        fleet, what = self.fleet, call.input
        agent = fleet.agents.get(
            what.parent_id if isinstance(what, Spawned) else call.agent_id or ""
        )
        if call.refusal:
            if agent and isinstance(call.refusal, Refused):
                self._check(agent, what, [Refused])
            elif isinstance(what, updates.Submitted):
                require(not all(map(fleet.job_named, what.job.after)), "A sound job is accepted")
        elif isinstance(what, events.Event):
            if agent and call.run_id in (None, agent.run_id):
                self._see_event(agent, what)
        elif isinstance(what, updates.Submitted | Spawned):
            self._see_job(call.agent_id or "", what)
        elif agent:
            self._show(agent, what)
        else:
            fleet.note_request(what)
            if isinstance(what, Restarted | updates.Closed | updates.Configured):
                for agent in fleet.agents.values():
                    cancels = what == updates.Closed(cancel=True)
                    self._show(agent, updates.StopAsked() if cancels else what)

    def _see_job(self, agent_id: str, what: updates.Submitted | Spawned) -> None:
        agents = self.fleet.agents
        parent = agents[what.parent_id] if isinstance(what, Spawned) else None
        unfinished = (agent for agent in agents.values() if not (agent.parent or agent.has_ended))
        twins = [agent.id for agent in unfinished if what.job.key and agent.job.key == what.job.key]
        if twins and not parent:
            require(agent_id in twins, "An unfinished key is one job")
            return
        require(agent_id not in self._ids, "Each agent has an id of its own")
        self._ids.add(agent_id)
        earlier = [job for name in what.job.after if (job := self.fleet.job_named(name))]
        require(len(earlier) == len(what.job.after), "An unknown name in after is refused")
        agents[agent_id] = Agent(agent_id, what.job, parent)
        agents[agent_id].earlier = earlier
        self._show(agents[agent_id], what)
        if parent:
            parent.helpers.append(agents[agent_id])

    def _see_event(self, agent: Agent, event: events.Event) -> None:
        """Events may be lost, late or repeated. Keep only those that can still mean something."""
        if isinstance(event, _AT_ANY_TIME) or (agent.is_live and isinstance(event, _OUTSIDE_TURNS)):
            self._show(agent, event)
        elif isinstance(event, events.Overage):
            if agent.is_live and agent.phase is not Phase.STOPPING:
                self._show(agent, event)
        elif isinstance(event, events.Checked):
            if agent.phase is Phase.CHECKING and event.check_id == agent.last(Check).what.check_id:
                self._show(agent, event)
        elif agent.phase is Phase.CHECKING:
            if isinstance(event, events.TurnStarted | events.FilesChanged):
                self._show(agent, event)
        elif isinstance(event, events.BackgroundEnded):
            if agent.phase is Phase.BETWEEN_TURNS:
                self._show(agent, event)
        elif agent.phase is Phase.STOPPING and isinstance(event, _CALLS):
            self.fleet.note(agent, event, [events.ToolStarted])  # it counts only as work begun
        elif agent.phase not in (Phase.STOPPING, Phase.NO_PROCESS):
            if agent.phase is Phase.LAUNCHING and not isinstance(event, events.FilesChanged):
                self._show(agent, events.Started(abilities=agent.can))  # the real one was lost
            is_repeat = (
                isinstance(event, events.TurnEnded) and event.outcome is not events.Outcome.LIMIT
            )
            if not (is_repeat and agent.phase is Phase.BETWEEN_TURNS):
                self._show(agent, event)

    def _see_status(self, status: FleetStatus, call: Call) -> None:
        today, day = status.spent_today, self.fleet.day_spend
        is_right = (today.tokens, today.usd) == day.amounts or not day.is_exact
        require(is_right, "The day's total is the sum of what was reported")
        shown = {agent.id: agent for agent in status.walk()}
        require(shown.keys() <= self.fleet.agents.keys(), "A forgotten agent does not come back")
        for agent in self.fleet.agents.values():
            if not (agent.id in shown or call.led_to(agent.id, updates.Forgotten)):
                raise Violation("No accepted job is lost", agent.id)
            agent.status = shown.get(agent.id, agent.status)

    def _show(self, agent: Agent, what: object) -> None:
        tags = agent.tags_of(what, self.fleet)
        self._check(agent, what, tags)
        self.fleet.note(agent, what, tags)

    def _check(self, agent: Agent, what: object, tags: list[object]) -> None:
        try:
            for tag in tags:
                for promise in PROMISES[tag]:
                    promise(self.fleet, agent, what)
        except Violation as violation:
            violation.agent_id = agent.id
            raise
