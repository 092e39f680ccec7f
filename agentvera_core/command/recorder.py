"""The recording beside a store, to which whatever changes that store adds."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from ..adapters import SqliteStore
from ..errors import AgentveraError
from ..recording import Recorder
from . import ledger, terminal


@asynccontextmanager
async def recording(
    store: SqliteStore, path: Path, *, is_wanted: bool
) -> AsyncIterator[Recorder | None]:
    if not is_wanted:
        yield None
        return
    async with store:  # first, as another host's recording must not be touched
        recorder = Recorder(ledger.recording_of(path))
    try:
        yield recorder
    finally:
        try:
            recorder.close()
        except AgentveraError as error:  # the jobs are no less done for it
            terminal.complain(str(error))
