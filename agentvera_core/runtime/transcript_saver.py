"""Saving transcripts in batches. Unlike with the records, no agent ever waits for that."""

import anyio

from ..errors import UnknownAgent
from ..ports import EntryKey, TranscriptStore
from .exceptions import calling_port
from .services import Services
from .wakeup import Wakeup

GATHER_SECONDS = 5  # what a crash can lose
_RETRY_SECONDS = 5
_SAVE_SECONDS = 120


class TranscriptSaver:
    """Without a store it does nothing."""

    def __init__(self, store: TranscriptStore | None, services: Services) -> None:
        self._store = store
        self._services = services
        self._transcripts = services.stream.transcripts
        self._changed = Wakeup()
        self._transcripts.on_change = self._changed.set
        self._transcripts.prompt_of = lambda agent_id: (
            services.engine.view.agent(agent_id).job.prompt
        )
        services.saver.on_recheck = self._save_along
        self._hurry = anyio.Event()
        self._next_is_over = anyio.Event()
        self._failed: dict[EntryKey, bytes | None] = {}
        self._drop_those_of_unknown_agents()

    async def run(self) -> None:
        try:
            while self._store is not None:
                is_over = self._next_is_over
                self._hurry, self._next_is_over = anyio.Event(), anyio.Event()
                await self._save(self._store)
                is_over.set()
                if not self._failed:
                    await self._changed.wait()
                with anyio.move_on_after(_RETRY_SECONDS if self._failed else GATHER_SECONDS):
                    await self._hurry.wait()
        finally:
            self._store = None

    async def save_if_possible(self, patience_seconds: float) -> None:
        """Save now all that there is."""
        if self._store is not None:
            self._changed.set()
            self._hurry.set()
            with anyio.move_on_after(patience_seconds):
                await self._next_is_over.wait()

    def _save_along(self) -> None:
        """With the records, since waking the loop and a thread costs as much as a save does."""
        if self._transcripts.has_new_entries and not self._failed:
            self._hurry.set()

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
