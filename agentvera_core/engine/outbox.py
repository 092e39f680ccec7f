"""What leaves the engine: effects for the host, updates for the listener, alerts for a person."""

from collections.abc import Callable, Sized

import attrs

from ..effects import MAX_UNSENT_ALERTS, Alert, Effect, Notify
from ..ports import Clock
from ..updates import Happening, Update
from .agent import Agent


class Outbox:
    def __init__(
        self, clock: Clock, listener: Callable[[Update], None] | None, queue: Sized
    ) -> None:
        self._clock, self.listener, self._queue = clock, listener, queue
        self._effects: list[Effect] = []
        self.untold: list[Update] = []
        self.unsent_alerts: tuple[Alert, ...] = ()
        self.last_alert_id = 0

    def tell(self, what: Happening, agent: Agent | None = None) -> None:
        if self.listener is not None:
            about = agent.id if agent else getattr(what, "agent_id", None)
            parent = agent.parent_id if agent else None
            self.untold.append(Update(self._clock.now(), self._clock.awake(), what, about, parent))

    def call_listener(self) -> None:
        """Between inputs only, so that a listener that raises leaves nothing half decided. It
        still hears the rest, and then its first error is raised."""
        assert self.listener is not None
        updates, self.untold, errors = self.untold, [], []
        for update in updates:
            try:
                self.listener(update)
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def emit(self, effect: Effect, agent: Agent | None = None) -> None:
        self._effects.append(effect)
        self.tell(effect, agent)

    @property
    def has_effects(self) -> bool:
        return bool(self._effects)

    def take_effects(self) -> list[Effect]:
        effects, self._effects = self._effects, []
        return effects

    def alert(self, alert: Alert, agent: Agent | None = None) -> None:
        """Tell a person, adding how much work is held up."""
        waiting = len(self._queue)
        self.last_alert_id += 1
        alert = attrs.evolve(
            alert,
            body=f"{alert.body}\n{waiting} {'job waits' if waiting == 1 else 'jobs wait'}.",
            agent_id=agent.id if agent else alert.agent_id,
            id=self.last_alert_id,
        )
        self.unsent_alerts = (*self.unsent_alerts, alert)[-MAX_UNSENT_ALERTS:]
        self.emit(Notify(alert.agent_id, alert), agent)

    def restore_alerts(self, last_id: int, unsent: tuple[Alert, ...]) -> None:
        self.last_alert_id, self.unsent_alerts = last_id, unsent

    def alerts_sent(self, through_id: int) -> None:
        self.unsent_alerts = tuple(alert for alert in self.unsent_alerts if alert.id > through_id)
