"""Handing updates to readers and waiters, none of whom can hold up the rest."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager

import anyio
import anyio.lowlevel

from .._data import bytes_in
from .._transcript_entries import CONVERSATION
from ..errors import AgentveraError, StoreLost
from ..events import Exited, WorktreeReady
from ..ports import Clock
from ..updates import (
    AttentionChanged,
    Forgotten,
    HandedIn,
    Happening,
    Missed,
    PortFailed,
    StateChanged,
    Update,
)
from .exceptions import describe
from .log import LOGGED, Log
from .masking import Masker
from .transcripts import Transcripts
from .wakeup import Wakeup

MAX_UNREAD = 50_000
MAX_UNREAD_BYTES = 64_000_000
ANY_AGENT = ""
_UNWEIGHED = 16  # so that a reader that keeps up costs nothing
_READ_AT_ONCE = 100
_WAKES_WAITERS = (StateChanged, HandedIn, AttentionChanged, WorktreeReady, Exited)


class _Reader(AsyncIterator[Update]):
    def __init__(self, agent_id: str | None, so_far: Iterable[Update], is_over: bool) -> None:
        self.agent_id = agent_id
        self.is_over = is_over
        self.wakeup = Wakeup()
        self._unread = deque((update, 0) for update in so_far)  # each with its bytes
        self._bytes = self._count = 0

    def put(self, update: Update) -> None:
        unread, size = self._unread, 0
        if len(unread) >= MAX_UNREAD or self._bytes >= MAX_UNREAD_BYTES:
            earlier = unread[-1][0].what
            if isinstance(earlier, Missed):
                unread.pop()
            count = earlier.count + 1 if isinstance(earlier, Missed) else 1
            update = Update(update.at, update.awake, Missed(count))
        elif len(unread) >= _UNWEIGHED:
            size = bytes_in(update.what)
        unread.append((update, size))
        self._bytes += size
        self.wakeup.set()

    async def __anext__(self) -> Update:
        self._count += 1
        if not self._count % _READ_AT_ONCE:  # catching up must not hold the loop
            await anyio.lowlevel.checkpoint()
        while not self._unread:
            if self.is_over:
                raise StopAsyncIteration
            await self.wakeup.wait()
        update, size = self._unread.popleft()
        self._bytes -= size
        return update

    def end(self) -> None:
        self.is_over = True
        self.wakeup.set()


class UpdateStream:
    def __init__(
        self, clock: Clock, masker: Masker, listener: Callable[[Update], None] | None
    ) -> None:
        self._clock = clock
        self._masker = masker
        self._listener = listener
        self._readers: list[_Reader] = []
        self._changes: dict[str, anyio.Event] = {}
        self._is_over = False
        self._lost: StoreLost | None = None
        self.transcripts = Transcripts()
        self.log = Log(masker)

    def publish(self, update: Update) -> None:
        agent_id, what = update.agent_id, update.what
        is_conversation = type(what) in CONVERSATION
        if agent_id and is_conversation:
            self.transcripts.add(update)
        elif agent_id and isinstance(what, Forgotten):
            self.transcripts.drop(agent_id)
        elif self._changes and isinstance(what, _WAKES_WAITERS):
            for key in (agent_id, update.parent_id, ANY_AGENT):
                if key is not None and (change := self._changes.pop(key, None)):
                    change.set()
        if type(what) in LOGGED:
            self.log.write(update)
        for reader in self._readers:
            if reader.agent_id is None or (is_conversation and reader.agent_id == agent_id):
                reader.put(update)
        if self._listener:
            try:
                self._listener(update)
            except (Exception, anyio.get_cancelled_exc_class()) as error:  # as from a future
                self._listener = None
                self.port_failed("calling the listener, which is now dropped", error)

    def announce(self, what: Happening, agent_id: str | None = None) -> None:
        self.publish(Update(self._clock.now(), self._clock.awake(), what, agent_id))

    def port_failed(self, doing: str, error: BaseException, agent_id: str | None = None) -> None:
        self.announce(PortFailed(doing, self._masker.mask(describe(error))), agent_id)

    @contextmanager
    def read(self, agent_id: str | None = None) -> Iterator[AsyncIterator[Update]]:
        """Everything from now on, or one agent's conversation from its beginning."""
        so_far = self.transcripts.read(agent_id) if agent_id else ()
        self._readers.append(reader := _Reader(agent_id, so_far, self._is_over))
        try:
            yield reader
        finally:
            self._readers.remove(reader)
            reader.end()

    async def next_change(self, agent_id: str) -> None:
        if self._lost:
            raise StoreLost(*self._lost.args) from self._lost
        if self._is_over:
            raise AgentveraError("The orchestrator closed before the wait was over.")
        await self.watch(agent_id).wait()

    def watch(self, agent_id: str) -> anyio.Event:
        """Set once the status of this agent, or of a helper of its, may have changed."""
        return self._changes.setdefault(agent_id, anyio.Event())

    def end(self, lost: StoreLost | None) -> None:
        self._is_over, self._lost = True, lost
        for reader in self._readers:
            reader.end()
        for change in self._changes.values():
            change.set()
