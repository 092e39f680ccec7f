"""Saving transcripts in batches. Unlike with the records, no agent ever waits for that."""

import anyio

from ..errors import UnknownAgent
from ..ports import EntryKey, TranscriptStore
from .exceptions import calling_port
from .services import Services
from .wakeup import Wakeup

_RETRY_SECONDS = 5
_SAVE_SECONDS = 120


class TranscriptSaver:
    """Without a store it does nothing."""

    def __init__(self, store: TranscriptStore | None, services: Services) -> None:
        self._store = store
        self._services = services
        self._transcripts = services.stream.transcripts
        self._due = Wakeup()
        self._transcripts.prompt_of = lambda agent_id: (
            services.engine.view.agent(agent_id).job.prompt
        )
        self._next_is_over = anyio.Event()
        self._failed: dict[EntryKey, bytes | None] = {}
        self._drop_those_of_unknown_agents()

    async def run(self) -> None:
        try:
            while self._store is not None:
                is_over, self._next_is_over = self._next_is_over, anyio.Event()
                await self._save(self._store)
                is_over.set()
                await self._due.wait(_RETRY_SECONDS if self._failed else None)
        finally:
            self._store = None

    async def save_if_possible(self, patience_seconds: float) -> None:
        """Save now all that there is."""
        if self._store is not None:
            self._due.set()
            with anyio.move_on_after(patience_seconds):
                await self._next_is_over.wait()

    def save_soon(self) -> None:
        self._due.set()

    def _drop_those_of_unknown_agents(self) -> None:
        """A crash can come between the saving of a record and that of a transcript."""
        for agent_id in self._transcripts.agent_ids():
            try:
                self._services.engine.view.agent(agent_id)
            except UnknownAgent:
                self._transcripts.drop(agent_id)

    async def _save(self, store: TranscriptStore) -> None:
        was_failing = bool(self._failed)
        try:
            # What failed goes again alone, so that a store that stays full piles nothing up.
            await self._write(store, self._failed)
            await self._write(store, self._transcripts.take_changes())
        except Exception as error:
            if not was_failing:
                self._services.stream.port_failed("saving transcripts", error)

    async def _write(self, store: TranscriptStore, changes: dict[EntryKey, bytes | None]) -> None:
        if changes and not self._services.saver.lost:
            self._failed = changes
            with calling_port(_SAVE_SECONDS):
                await store.save_transcripts(changes)
        self._failed = {}
