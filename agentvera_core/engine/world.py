"""The state that the engine's parts share, and their three ways out: effects, updates, records."""

from collections.abc import Callable

import attrs

from ..effects import MAX_UNSENT_ALERTS, Alert, Effect, Notify
from ..policy import Scheduler, SpawnLimits
from ..ports import Clock
from ..settings import Settings
from ..updates import Forgotten, Happening, Update
from .agent import Agent
from .roster import Roster, number_of
from .timers import Timers


class World:
    def __init__(
        self, settings: Settings, clock: Clock, listener: Callable[[Update], None] | None
    ) -> None:
        self.settings = settings
        self.clock = clock
        self.listener = listener
        self.roster = Roster()
        self.timers = Timers(clock)
        self.scheduler = Scheduler(settings.scheduler, clock=clock)
        self.spawn_limits = SpawnLimits(settings.helpers.per_agent, settings.helpers.total)
        self.closed = False
        self.gates_changed = False  # since the last dispatch
        self.last_ticket = 0
        self.effects: list[Effect] = []
        self.unsent_alerts: list[Alert] = []
        self.last_alert_id = 0
        # What has changed since the records were last taken. None stands for a deletion.
        self.changed_agents: dict[str, Agent | None] = {}
        self.last_number_taken = 0
        self.fleet_changed = False
        self.alerts_changed = False

    def tell(self, what: Happening, agent: Agent | None = None) -> None:
        if self.listener:
            about = (agent.id, agent.parent_id) if agent else ()
            self.listener(Update(self.clock.now(), self.clock.awake(), what, *about))

    def overdue_seconds(self) -> float:
        deadlines = (
            (self.timers.earliest(), self.clock.awake()),
            (self.scheduler.opens_at, self.clock.now()),
        )
        return max([0.0, *(now - due for due, now in deadlines if due is not None)])

    def emit(self, effect: Effect, agent: Agent | None = None) -> None:
        self.effects.append(effect)
        self.tell(effect, agent)

    def save(self, agent: Agent) -> None:
        self.changed_agents[agent.id] = agent

    def alert(self, alert: Alert, agent: Agent | None = None) -> None:
        """Tell a person, adding how much work is held up."""
        waiting = len(self.scheduler.queue)
        self.last_alert_id += 1
        alert = attrs.evolve(
            alert,
            body=f"{alert.body}\n{waiting} {'job waits' if waiting == 1 else 'jobs wait'}.",
            agent_id=agent.id if agent else None,
            id=self.last_alert_id,
        )
        self.unsent_alerts = [*self.unsent_alerts, alert][-MAX_UNSENT_ALERTS:]
        self.alerts_changed = True
        self.emit(Notify(alert.agent_id, alert), agent)

    def forget(self, agent: Agent) -> None:
        for each in (*agent.helpers, agent):
            self.roster.remove(each)
            self.changed_agents[each.id] = None
            # A host that never takes the records must not pile up deletions of them.
            if number_of(each.id) > self.last_number_taken:
                del self.changed_agents[each.id]
            self.tell(Forgotten(), each)
        self.fleet_changed = True  # it holds the last id given, which no record may show now


def label(agent: Agent) -> str:
    """How alerts name an agent."""
    return f'{agent.job.agent} agent {agent.id} "{agent.job.name}"'
