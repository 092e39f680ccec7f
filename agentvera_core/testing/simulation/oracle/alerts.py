"""No failure goes unheard, and an alert is sent until the host has delivered it."""

import re

from ....effects import MAX_UNSENT_ALERTS, Alert, Notify
from ....status import State
from ....updates import AlertsSent, StateChanged
from ..calls import Call, Restarted
from .fleet import Fleet
from .promise import Violation, require

_GATHER_MINUTES = 5
_MAX_NAMED = 10  # an alert that names so many may stand for more


class Alerts:
    """It keeps its own notes, since an alert is still owed once its agent is forgotten."""

    def __init__(self) -> None:
        self._unsent: list[Alert] = []
        self._last_id = 0
        self._unheard: dict[str, float] = {}  # jobs, and when each failed

    def see(self, fleet: Fleet, call: Call) -> None:
        alerts = [u.what.alert for u in call.outputs if isinstance(u.what, Notify)]
        if isinstance(call.input, AlertsSent):
            self._unsent = [alert for alert in self._unsent if alert.id > call.input.through_id]
        elif isinstance(call.input, Restarted):
            require(all(a in alerts for a in self._unsent), "Unsent alerts survive a restart")
            alerts = [alert for alert in alerts if alert not in self._unsent]
        for update in call.outputs:
            match update.what:
                case StateChanged(State.FAILED | State.INTERRUPTED):
                    if (agent := fleet.agents[update.agent_id or ""]).is_job:
                        self._unheard.setdefault(agent.id, fleet.awake)
        for alert in alerts:
            self._hear(alert)
        for job_id, since in self._unheard.items():
            is_late = fleet.has_lasted(since, _GATHER_MINUTES, surely=True) and not call.is_tick_due
            if is_late or fleet.is_closed:
                raise Violation("No failed or interrupted job goes unheard", job_id)

    def _hear(self, alert: Alert) -> None:
        require(alert.id > self._last_id, "A sent alert does not come again")
        self._unsent, self._last_id = [*self._unsent, alert][-MAX_UNSENT_ALERTS:], alert.id
        named = [alert.agent_id] if alert.agent_id else re.findall(r"\ba\d+\b", alert.body)
        for job_id in list(self._unheard) if len(named) >= _MAX_NAMED else named:
            self._unheard.pop(job_id, None)
