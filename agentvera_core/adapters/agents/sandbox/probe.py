"""Which sandboxes work on this machine. Having bubblewrap is not enough: containers and some
distributions forbid its namespaces."""

import os
import shutil
import sys
from collections.abc import Sequence

import anyio

from ...programs import run_program
from .bubblewrap import Bubblewrap, can_filter_sockets

_PROBE_SECONDS = 30  # a busy machine must not pass for one with no sandbox
_SYSTEM_FOLDERS = ("/usr/bin", "/bin")


class SandboxProbe:
    def __init__(self) -> None:
        self._works: dict[tuple[str, ...], bool] = {}

    async def bubblewrap(self, path: str) -> Bubblewrap | None:
        """The library's own sandbox, if a second one can be started inside it."""
        program = find_program("bwrap", path)
        if not program or not can_filter_sockets():
            return None
        plain = Bubblewrap(program)
        if not await self._runs(*plain.trial()):
            return None
        # They came with bubblewrap 0.10 and Linux 5.11, and not every file system allows them.
        overlay = ["--overlay-src", "/etc", "--tmp-overlay", "/etc"]
        tried = [program, "--unshare-user", "--ro-bind", "/", "/", *overlay]
        return Bubblewrap(program, has_overlays=await self._runs(*tried))

    async def has_own(self, needs: Sequence[str], path: str) -> bool:
        """Whether a CLI's own sandbox works, which on Linux needs these programs."""
        if sys.platform != "linux":
            return sys.platform == "darwin"
        if not all(find_program(name, path) for name in needs):
            return False
        if bubblewrap := find_program("bwrap", path):
            return await self._runs(bubblewrap, "--unshare-all", "--ro-bind", "/", "/")
        # A CLI that brings its own bubblewrap needs these namespaces.
        unshare = find_program("unshare", path)
        return unshare is not None and await self._runs(unshare, "--map-root-user", "--net")

    async def _runs(self, *command: str) -> bool:
        if command not in self._works:
            with anyio.move_on_after(_PROBE_SECONDS):
                code, _, _ = await run_program([*command, "/bin/sh", "-c", ":"])
                self._works[command] = code == 0
        return self._works.get(command, False)


def find_program(name: str, path: str) -> str | None:
    """The system's before any other, since a job may write in a folder that leads the PATH."""
    folders = [entry for entry in path.split(os.pathsep) if entry.startswith("/")]
    folders.sort(key=lambda folder: folder not in _SYSTEM_FOLDERS)
    return shutil.which(name, path=os.pathsep.join(folders))
