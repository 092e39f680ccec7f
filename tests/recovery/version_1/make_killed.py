"""How ``killed.zip`` was made, by the first release (c788ece): never make it again.

It is the night of `make`, ended by ``kill -9``, so the latest commits are only in the log.
"""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import anyio

from agentvera_core import Orchestrator, Settings
from agentvera_core.adapters import SqliteStore
from agentvera_core.errors import DeliveryError
from agentvera_core.testing import FakeNotifier, ManualClock
from tests.recovery.version_1.make import BEGAN, HERE, Processes, Workspace, play


async def night(path):
    clock, processes, store = ManualClock(BEGAN), Processes(), SqliteStore(path)
    held = FakeNotifier(failures=[DeliveryError("Too many requests.", retry_after=3600)])
    settings = Settings.from_mapping({"scheduler": {"timezone": "UTC"}})
    async with Orchestrator(
        settings, process=processes, store=store, clock=clock, notifier=held, workspace=Workspace()
    ) as fleet:
        await play(fleet, processes, clock)
        await anyio.sleep(1)  # for the last commits
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    assert not (HERE / "killed.zip").exists(), __doc__
    with tempfile.TemporaryDirectory() as folder:
        if not os.fork():
            anyio.run(night, Path(folder, "fleet.db"))
        os.wait()
        shutil.make_archive(HERE / "killed", "zip", folder)
