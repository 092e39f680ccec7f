"""The CLIs' own sandboxes: whether they work on this machine."""

import shutil
import sys
from collections.abc import Sequence

import anyio

from ..programs import run_program

_PROBE_SECONDS = 30  # a busy machine must not pass for one with no sandbox


class SandboxProbe:
    """Having bubblewrap is not enough: containers and some distributions forbid its namespaces."""

    def __init__(self) -> None:
        self._works: dict[str, bool] = {}

    async def available(self, needs: Sequence[str], path: str | None) -> bool:
        if sys.platform != "linux":
            return sys.platform == "darwin"
        if not all(shutil.which(name, path=path) for name in needs):
            return False
        bubblewrap, unshare = (shutil.which(name, path=path) for name in ("bwrap", "unshare"))
        if bubblewrap:
            return await self._runs(bubblewrap, "--unshare-all", "--ro-bind", "/", "/")
        # Codex brings its own bubblewrap, which needs these namespaces.
        return unshare is not None and await self._runs(unshare, "--map-root-user", "--net")

    async def _runs(self, program: str, *options: str) -> bool:
        if program not in self._works:
            with anyio.move_on_after(_PROBE_SECONDS):
                code, _, _ = await run_program([program, *options, "/bin/sh", "-c", ":"])
                self._works[program] = code == 0
        return self._works.get(program, False)
