"""The recent conversation of the agents that were active last, in memory."""

from collections import OrderedDict, deque

import attrs

from ..decisions import Step
from ..effects import Answer, Send, Start
from ..events import Checked, PermissionAsked, Said, ToolCall, TurnEnded
from ..text import clip
from ..updates import Update

MAX_AGENTS = 200
MAX_ENTRIES = 2000
MAX_CHARS = 500_000
MAX_TOOL_CHARS = 8000

# What a conversation is made of, and the fields that can be long.
CONVERSATION: dict[type, tuple[str, ...]] = {
    Start: ("prompt",),
    Send: ("text",),
    Said: ("text",),
    ToolCall: ("input", "output"),
    PermissionAsked: ("input",),
    Answer: (),
    Checked: ("output",),
    Step: (),
    TurnEnded: ("text", "error"),
}


def _size(update: Update) -> int:
    return sum(len(getattr(update.what, field)) for field in CONVERSATION[type(update.what)])


@attrs.define
class _Transcript:
    entries: deque[Update] = attrs.Factory(deque)
    chars: int = 0


class Transcripts:
    def __init__(self) -> None:
        self._by_agent: OrderedDict[str, _Transcript] = OrderedDict()

    def add(self, agent_id: str, update: Update) -> None:
        if (transcript := self._by_agent.get(agent_id)) is None:
            transcript = self._by_agent[agent_id] = _Transcript()
            if len(self._by_agent) > MAX_AGENTS:
                self._by_agent.popitem(last=False)
        self._by_agent.move_to_end(agent_id)
        if isinstance(call := update.what, ToolCall) and _size(update) > MAX_TOOL_CHARS:
            given, got = clip(call.input, MAX_TOOL_CHARS), clip(call.output, MAX_TOOL_CHARS)
            update = attrs.evolve(update, what=attrs.evolve(call, input=given, output=got))
        entries = transcript.entries
        entries.append(update)
        transcript.chars += _size(update)
        while len(entries) > MAX_ENTRIES or (transcript.chars > MAX_CHARS and len(entries) > 1):
            transcript.chars -= _size(entries.popleft())

    def read(self, agent_id: str) -> list[Update]:
        transcript = self._by_agent.get(agent_id)
        return list(transcript.entries) if transcript else []

    def drop(self, agent_id: str) -> None:
        self._by_agent.pop(agent_id, None)
