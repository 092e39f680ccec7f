"""What a person sends back through a channel: carrying it out, and saying what became of it."""

from collections.abc import Callable, Mapping, Sequence

import attrs

from ..effects import Alert
from ..engine import Engine
from ..errors import AgentveraError, UnknownAgent
from ..ports import Changes, Clock, Record
from ..status import AgentStatus, State
from ..updates import Answered, Messaged, StopAsked
from .gateway import EngineGateway
from .saver import Saver


@attrs.define(kw_only=True)
class ChannelInbox:
    """The `Inbox` of one channel, whose records have `prefix` before their keys in the store."""

    saved: dict[str, Record]
    _prefix: str
    _clock: Clock
    _engine: EngineGateway
    _saver: Saver
    _can_answer: Callable[[str], bool]
    _send: Callable[[str, str | None], None]

    def now(self) -> float:
        return self._clock.now()

    def keep(self, changes: Changes) -> None:
        for key, record in changes.items():
            if record is None:
                self.saved.pop(key, None)
            else:
                self.saved[key] = record
        self._saver.note({self._prefix + key: record for key, record in changes.items()})

    def tell(self, text: str, agent_id: str | None = None) -> None:
        self._send(text, agent_id)

    def choices(self, alert: Alert) -> Sequence[Answered | StopAsked]:
        if not (alert.id and alert.agent_id):  # one with no id only confirms an answer
            return ()
        try:
            agent = self._engine.view.agent(alert.agent_id)
        except UnknownAgent:
            return ()
        choices: list[Answered | StopAsked] = []
        if alert.request and self._is_answerable(agent, alert.request):
            choices += [Answered(alert.request, True)] if alert.shows_whole_action else []
            choices += [Answered(alert.request, False)]
        return choices if agent.state.ended else [*choices, StopAsked()]

    def give(self, agent_id: str, what: Messaged | Answered | StopAsked) -> str:
        try:
            return self._give(self._engine.view.agent(agent_id), what)
        except AgentveraError as refusal:
            return f"Nothing was done. {refusal}"

    def _give(self, agent: AgentStatus, what: Messaged | Answered | StopAsked) -> str:
        name = f'{agent.id} "{agent.job.name}"'
        match what:
            case Answered(request, allow) if self._is_answerable(agent, request):
                self._engine.call(Engine.answer, agent.id, request, allow=allow)
                return f"{'Allowed' if allow else 'Denied'} the request of {name}."
            case Answered():
                return f"Nothing was done: that request of {name} is no longer open."
            case StopAsked() if agent.state.ended:
                return f"Nothing was done: {name} had already ended ({agent.verdict})."
            case StopAsked():
                self._engine.call(Engine.stop, agent.id)
                can_resume = self._engine.view.agent(agent.id).takes_messages
                return (
                    f"Stopping {name}. Its work is kept{', and a reply resumes it' * can_resume}."
                )
            case Messaged(text, interrupt):
                self._engine.call(Engine.message, agent.id, text, interrupt=interrupt)
                return f"Passed on to {name}.{_when_read(self._engine.view.agent(agent.id))}"

    def _is_answerable(self, agent: AgentStatus, request: str) -> bool:
        is_open = any(asked.request == request for asked in agent.approvals)
        return is_open and self._can_answer(agent.id)


def records_under(prefix: str, records: Mapping[str, Record]) -> dict[str, Record]:
    return {key.removeprefix(prefix): it for key, it in records.items() if key.startswith(prefix)}


def _when_read(agent: AgentStatus) -> str:
    if agent.approvals:
        return " It still waits for an approval, which words do not give: use the buttons."
    if agent.state is State.QUEUED and agent.waits:
        return f" It has to wait: {'; '.join(wait.detail for wait in agent.waits)}."
    return ""
