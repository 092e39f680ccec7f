"""The recent conversation of the agents that were active last.

All of it is in memory. What is saved is a copy of that, so one set of limits serves both.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import attrs

from .._transcript_entries import count_chars, count_saved_chars, decode_entry, encode_entry
from ..effects import Send, Start
from ..events import Said, ToolCall, ToolKind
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

# Its number, its characters, its bytes once saved, and what `_packed` gives, unless an earlier host
# saved it. Python's garbage collector forgets a flat tuple of texts and numbers. As objects, words
# and calls would set off its full passes, and make each of them long.
_Entry = tuple[Any, ...]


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
            self._append(agent_id, (number, count_saved_chars(entry), entry))

    def read(self, agent_id: str) -> list[Update]:
        self._file()
        entries = self._by_agent.get(agent_id, _Transcript()).entries
        prompt = self.prompt_of(agent_id) if entries else ""
        updates = (
            _unpacked(packed) if packed else decode_entry(agent_id, saved, prompt)
            for _, _, saved, *packed in entries
        )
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
            self._encode_new_entries(agent_id, transcript.entries)
        while self._saved_bytes > MAX_SAVED_BYTES:
            self._drop_oldest_entry(next(iter(self._by_agent)))
        changes, self._changes = self._changes, {}
        return changes

    def _encode_new_entries(self, agent_id: str, entries: deque[_Entry]) -> None:
        for index in reversed(range(len(entries))):
            number, chars, saved, *packed = entries[index]
            if saved or not packed:
                return
            update = _unpacked(packed)
            prompt = self.prompt_of(agent_id) if isinstance(update.what, _TOLD) else ""
            self._changes[agent_id, number] = saved = encode_entry(update, prompt)
            entries[index] = number, chars, saved, *packed
            self._saved_bytes += len(saved)

    def _file(self) -> None:
        updates, self._unfiled = self._unfiled, []
        for update in updates:
            chars = count_chars(update)
            if chars > MAX_TOOL_CHARS and isinstance(call := update.what, ToolCall):
                given, got = clip(call.input, MAX_TOOL_CHARS), clip(call.output, MAX_TOOL_CHARS)
                update = attrs.evolve(update, what=attrs.evolve(call, input=given, output=got))
                chars = count_chars(update)
            self._append(
                update.agent_id or "", (self._last_number + 1, chars, b"", *_packed(update))
            )

    def _append(self, agent_id: str, entry: _Entry) -> None:
        if (transcript := self._by_agent.get(agent_id)) is None:
            transcript = self._by_agent[agent_id] = _Transcript()
            if len(self._by_agent) > MAX_AGENTS:
                self.drop(next(iter(self._by_agent)))
        self._by_agent.move_to_end(agent_id)
        self._last_number, chars = entry[:2]
        entries = transcript.entries
        entries.append(entry)
        transcript.chars += chars
        while len(entries) > MAX_ENTRIES or (transcript.chars > MAX_CHARS and len(entries) > 1):
            self._drop_oldest_entry(agent_id)

    def _drop_oldest_entry(self, agent_id: str) -> None:
        transcript = self._by_agent[agent_id]
        number, chars, saved = transcript.entries.popleft()[:3]
        transcript.chars -= chars
        if not transcript.entries:
            del self._by_agent[agent_id]
        if saved:
            self._saved_bytes -= len(saved)
            self._changes[agent_id, number] = None


def _packed(update: Update) -> tuple[Any, ...]:
    what, place = update.what, (update.at, update.awake, update.agent_id, update.parent_id)
    if type(what) is Said:
        return *place, what.text
    if type(what) is ToolCall:
        texts = str(what.kind), what.name, what.input, what.output
        return *place, *texts, what.failed, what.changed_files, what.output_known
    return (update,)


def _unpacked(packed: list[Any]) -> Update:
    if isinstance(packed[0], Update):
        return packed[0]
    at, awake, agent_id, parent_id, text, *more = packed
    what = ToolCall(ToolKind(text), *more) if more else Said(text)
    return Update(at, awake, what, agent_id, parent_id)
