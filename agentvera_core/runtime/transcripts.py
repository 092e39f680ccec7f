"""The recent conversation of the agents that were active last.

All of it is in memory. What is saved is a copy of that, so one set of limits serves both.
"""

from collections import OrderedDict, deque
from collections.abc import Callable

import attrs

from .._transcript_entries import count_chars, count_saved_chars, decode_entry, encode_entry
from ..effects import Send, Start
from ..events import ToolCall
from ..ports import EntryKey, TranscriptStore
from ..text import clip
from ..updates import Update

MAX_AGENTS = 200
MAX_ENTRIES = 2000
MAX_CHARS = 500_000
MAX_TOOL_CHARS = 8000
MAX_SAVED_BYTES = 64_000_000  # of all agents together


@attrs.define
class _Entry:
    number: int
    chars: int
    update: Update | None  # None if an earlier host saved it
    saved: bytes = b""


@attrs.define
class _Transcript:
    entries: deque[_Entry] = attrs.Factory(deque)
    chars: int = 0


class Transcripts:
    def __init__(self) -> None:
        self._by_agent: OrderedDict[str, _Transcript] = OrderedDict()
        self._last_number = 0
        self._saved_bytes = 0
        self._changes: dict[EntryKey, bytes | None] = {}
        self.has_new_entries = False  # since `take_changes`
        self.on_change: Callable[[], None] = lambda: None  # of new entries, for the first only
        self.prompt_of: Callable[[str], str] = lambda agent_id: ""  # its job's

    def add(self, agent_id: str, update: Update) -> None:
        chars = count_chars(update)
        if chars > MAX_TOOL_CHARS and isinstance(call := update.what, ToolCall):
            given, got = clip(call.input, MAX_TOOL_CHARS), clip(call.output, MAX_TOOL_CHARS)
            update = attrs.evolve(update, what=attrs.evolve(call, input=given, output=got))
            chars = count_chars(update)
        self._append(agent_id, _Entry(self._last_number + 1, chars, update))
        if not self.has_new_entries:
            self.has_new_entries = True
            self.on_change()

    async def restore(self, store: TranscriptStore | None) -> None:
        saved = {} if store is None else await store.load_transcripts()
        for agent_id, number in sorted(saved, key=lambda key: key[1]):
            entry = saved[agent_id, number]
            self._saved_bytes += len(entry)
            self._append(agent_id, _Entry(number, count_saved_chars(entry), None, entry))

    def read(self, agent_id: str) -> list[Update]:
        entries = self._by_agent.get(agent_id, _Transcript()).entries
        prompt = self.prompt_of(agent_id) if entries else ""
        updates = (entry.update or decode_entry(agent_id, entry.saved, prompt) for entry in entries)
        return [update for update in updates if update]

    def agent_ids(self) -> list[str]:
        return list(self._by_agent)

    def drop(self, agent_id: str) -> None:
        while agent_id in self._by_agent:
            self._drop_oldest_entry(agent_id)
        self.on_change()

    def take_changes(self) -> dict[EntryKey, bytes | None]:
        """What to save and delete since the last call. Only now is a new entry encoded."""
        self.has_new_entries = False
        for agent_id, transcript in self._by_agent.items():
            for entry in reversed(transcript.entries):
                if entry.saved or entry.update is None:
                    break
                entry.saved = self._changes[agent_id, entry.number] = encode_entry(
                    entry.update, self._prompt_for(agent_id, entry.update)
                )
                self._saved_bytes += len(entry.saved)
        while self._saved_bytes > MAX_SAVED_BYTES:
            self._drop_oldest_entry(next(iter(self._by_agent)))
        changes, self._changes = self._changes, {}
        return changes

    def _prompt_for(self, agent_id: str, update: Update) -> str:
        return self.prompt_of(agent_id) if isinstance(update.what, Start | Send) else ""

    def _append(self, agent_id: str, entry: _Entry) -> None:
        if (transcript := self._by_agent.get(agent_id)) is None:
            transcript = self._by_agent[agent_id] = _Transcript()
            if len(self._by_agent) > MAX_AGENTS:
                self.drop(next(iter(self._by_agent)))
        self._by_agent.move_to_end(agent_id)
        self._last_number = entry.number
        entries = transcript.entries
        entries.append(entry)
        transcript.chars += entry.chars
        while len(entries) > MAX_ENTRIES or (transcript.chars > MAX_CHARS and len(entries) > 1):
            self._drop_oldest_entry(agent_id)

    def _drop_oldest_entry(self, agent_id: str) -> None:
        transcript = self._by_agent[agent_id]
        entry = transcript.entries.popleft()
        transcript.chars -= entry.chars
        if not transcript.entries:
            del self._by_agent[agent_id]
        if entry.saved:
            self._saved_bytes -= len(entry.saved)
            self._changes[agent_id, entry.number] = None
