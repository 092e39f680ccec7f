"""Whether a CLI's own sandbox can work on this machine."""

import shutil
import subprocess
import sys

import anyio

_PROBE_SECONDS = 5


class SandboxProbe:
    """Having bubblewrap is not enough: containers and some distributions forbid its namespaces."""

    def __init__(self) -> None:
        self._works: dict[str, bool] = {}

    async def available(self, protocol: str, path: str | None) -> bool:
        if sys.platform != "linux":
            return sys.platform == "darwin"
        bubblewrap, socat, unshare = (
            shutil.which(name, path=path) for name in ("bwrap", "socat", "unshare")
        )
        if protocol == "claude" and not (bubblewrap and socat):
            return False
        if bubblewrap:
            return await self._runs(bubblewrap, "--unshare-all", "--ro-bind", "/", "/")
        # Codex brings its own bubblewrap, which needs these namespaces.
        return unshare is not None and await self._runs(unshare, "--map-root-user", "--net")

    async def _runs(self, program: str, *options: str) -> bool:
        if program not in self._works:
            with anyio.move_on_after(_PROBE_SECONDS):
                command = [program, *options, "/bin/sh", "-c", ":"]
                done = await anyio.run_process(command, stdin=subprocess.DEVNULL, check=False)
                self._works[program] = done.returncode == 0
        return self._works.get(program, False)
