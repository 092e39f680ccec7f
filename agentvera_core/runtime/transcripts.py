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
_FILED_AT_ONCE = 32
_TOLD = Start, Send  # these may repeat the job's prompt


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
        self._unfiled: list[Update] = []
        self._last_number = 0
        self._saved_bytes = 0
        self._changes: dict[EntryKey, bytes | None] = {}
        self.prompt_of: Callable[[str], str] = lambda agent_id: ""  # its job's

    def add(self, update: Update) -> None:
        """It is filed later, with others: alone, it would find the caches cold."""
        self._unfiled.append(update)
        if len(self._unfiled) >= _FILED_AT_ONCE:
            self._file()

    async def restore(self, store: TranscriptStore | None) -> None:
        saved = {} if store is None else await store.load_transcripts()
        for agent_id, number in sorted(saved, key=lambda key: key[1]):
            entry = saved[agent_id, number]
            self._saved_bytes += len(entry)
            self._append(agent_id, _Entry(number, count_saved_chars(entry), None, entry))

    def read(self, agent_id: str) -> list[Update]:
        self._file()
        entries = self._by_agent.get(agent_id, _Transcript()).entries
        prompt = self.prompt_of(agent_id) if entries else ""
        updates = (entry.update or decode_entry(agent_id, entry.saved, prompt) for entry in entries)
        return [update for update in updates if update]

    def agent_ids(self) -> list[str]:
        return list(self._by_agent)

    def drop(self, agent_id: str) -> None:
        self._file()
        while agent_id in self._by_agent:
            self._drop_oldest_entry(agent_id)

    def take_changes(self) -> dict[EntryKey, bytes | None]:
        """What to save and delete since the last call. Only now is a new entry encoded."""
        self._file()
        for agent_id, transcript in self._by_agent.items():
            for entry in reversed(transcript.entries):
                if entry.saved or entry.update is None:
                    break
                is_told = isinstance(entry.update.what, _TOLD)
                entry.saved = encode_entry(
                    entry.update, self.prompt_of(agent_id) if is_told else ""
                )
                self._changes[agent_id, entry.number] = entry.saved
                self._saved_bytes += len(entry.saved)
        while self._saved_bytes > MAX_SAVED_BYTES:
            self._drop_oldest_entry(next(iter(self._by_agent)))
        changes, self._changes = self._changes, {}
        return changes

    def _file(self) -> None:
        updates, self._unfiled = self._unfiled, []
        for update in updates:
            chars = count_chars(update)
            if chars > MAX_TOOL_CHARS and isinstance(call := update.what, ToolCall):
                given, got = clip(call.input, MAX_TOOL_CHARS), clip(call.output, MAX_TOOL_CHARS)
                update = attrs.evolve(update, what=attrs.evolve(call, input=given, output=got))
                chars = count_chars(update)
            self._append(update.agent_id or "", _Entry(self._last_number + 1, chars, update))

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
