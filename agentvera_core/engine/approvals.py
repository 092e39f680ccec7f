"""Permission requests that wait for the host's answer."""

from ..effects import Alert, Answer
from ..events import PermissionAsked
from ..text import excerpt
from ..updates import AttentionChanged
from .agent import Agent
from .supervision import Supervision
from .timers import Timer
from .world import World, label

_NOTICE_SECONDS = 60  # a host that answers by rule is done long before
_MAX_OPEN = 100
_MAX_DENIALS_KEPT = 20


def _describe(request: PermissionAsked) -> str:
    return excerpt(f"{request.name} {request.input}") or request.kind


class Approvals:
    """A request left open brings one notice, and is denied when attention runs out."""

    def __init__(self, world: World, supervision: Supervision) -> None:
        self._world = world
        self._supervision = supervision

    def ask(self, agent: Agent, request: PermissionAsked) -> None:
        if all(request.request != asked.request for asked, _ in agent.approvals):
            agent.approvals += ((request, self._world.clock.awake()),)
            if len(agent.approvals) > _MAX_OPEN:
                self.answer(agent, request.request, allow=False)
            self.review(agent)

    def answer(self, agent: Agent, request_id: str, *, allow: bool) -> None:
        for request, _ in agent.approvals:
            if request.request == request_id:
                if not allow:
                    agent.denials = (*agent.denials, _describe(request))[-_MAX_DENIALS_KEPT:]
                    self._world.save(agent)
                self._world.emit(Answer(agent.id, request_id, allow), agent)
                self.withdraw(agent, request_id)

    def withdraw(self, agent: Agent, request_id: str | None = None) -> None:
        """Drop one request, or all of them."""
        if agent.approvals:
            agent.approvals = tuple(
                entry for entry in agent.approvals if request_id not in (None, entry[0].request)
            )
            self.review(agent)

    def review(self, agent: Agent) -> None:
        """Act on the age of the oldest request, and set the timer for what comes next."""
        world = self._world
        world.timers.cancel(Timer.APPROVAL, agent.id)
        self._supervision.run_idle_clock(agent)
        if not agent.approvals:
            self._set_asked(agent, False)
            return
        (oldest, asked_at), now = agent.approvals[0], world.clock.awake()
        minutes = self._supervision.settings_for(agent).attention_minutes
        if minutes != "never" and agent.unattended:
            if now >= asked_at + minutes * 60:
                self.answer(agent, oldest.request, allow=False)
                return
            world.timers.no_later_than(Timer.APPROVAL, agent.id, asked_at + minutes * 60)
        if now < asked_at + _NOTICE_SECONDS:
            world.timers.no_later_than(Timer.APPROVAL, agent.id, asked_at + _NOTICE_SECONDS)
        elif not agent.asked_a_person:
            self._set_asked(agent, True)
            if agent.unattended or agent.detector:
                body = f"It asks to use: {_describe(oldest)}"
                world.alert(Alert(f"{label(agent)} needs your answer", body), agent)

    def _set_asked(self, agent: Agent, asked: bool) -> None:
        if asked != agent.asked_a_person:
            agent.asked_a_person = asked
            if agent.parent_id and not agent.handed_in:
                agent.unread = bool(agent.needs)
            self._world.tell(AttentionChanged(agent.needs), agent)
