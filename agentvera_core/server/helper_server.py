"""The server as its host sees it: grants, and the environment of an agent."""

import os
import secrets
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

import anyio
from anyio.abc import TaskGroup

from ..errors import AgentError
from ..helpers import HelperTools
from .grants import COMMAND, PYTHON_VARIABLE, Caller, Grant
from .importing import import_without_collecting
from .wire import LOOPBACK, TOKEN_VARIABLE, URL_VARIABLE


class HelperServer:
    """Serves the five tools to any number of agents, from inside the host's process.

    Opening it costs nothing: the MCP SDK is imported, and a port opened, at the first `grant`.
    """

    def __init__(self) -> None:
        self._callers: dict[str, Caller] = {}  # by token
        self._resources = AsyncExitStack()
        self._starting = anyio.Lock()
        self._tasks: TaskGroup | None = None
        self._url: str | None = None

    async def __aenter__(self) -> Self:
        if self._tasks is not None:
            raise RuntimeError("This HelperServer is open already.")
        self._tasks = await self._resources.enter_async_context(anyio.create_task_group())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._require_open().cancel_scope.cancel()
        self._tasks = self._url = None
        # The task group never sees the body's exception, so it cannot wrap it in a group.
        await self._resources.aclose()

    @asynccontextmanager
    async def grant(self, tools: HelperTools) -> AsyncIterator[Grant]:
        """A new token for `tools`. On exit it is dead, and its calls in flight are cancelled."""
        grant = Grant(await self._listen(), secrets.token_hex(32))
        self._callers[grant.token] = Caller(tools)
        try:
            yield grant
        finally:
            self._callers.pop(grant.token).revoke()

    def environment(self, base: Mapping[str, str], grant: Grant | None) -> dict[str, str]:
        """`base` with the command on its PATH, and no identity but that of `grant`.

        An agent that may open no helpers gets no grant, and the command then tells it so.
        """
        env = {key: base[key] for key in base if key not in (URL_VARIABLE, TOKEN_VARIABLE)}
        env["PATH"] = f"{COMMAND.parent}{os.pathsep}{env.get('PATH') or os.defpath}"
        env[PYTHON_VARIABLE] = sys.executable
        # A client would otherwise send its token to the proxy. Each reads one spelling and falls
        # back on the other, so a spelling that was unset must keep the other's hosts.
        for name in ("NO_PROXY", "no_proxy"):
            env[name] = _with_loopback(base.get(name) or base.get(name.swapcase(), ""))
        return env | (grant.variables if grant else {})

    async def _listen(self) -> str:
        async with self._starting:
            if self._url is None:
                try:
                    endpoint = await anyio.to_thread.run_sync(
                        import_without_collecting, f"{__package__}.endpoint"
                    )
                except ModuleNotFoundError as error:
                    raise AgentError(
                        f"The helper tools need {error.name}, which is not installed. "
                        'In a clone of agentvera_core, run: pip install ".[agents]"'
                    ) from error
                self._url = await self._require_open().start(endpoint.serve, self._callers)
            return self._url

    def _require_open(self) -> TaskGroup:
        if self._tasks is None:
            raise RuntimeError("This HelperServer is not open: use it inside `async with`.")
        return self._tasks


def _with_loopback(hosts: str) -> str:
    if hosts == "*" or LOOPBACK in hosts.split(","):  # many clients honour "*" only on its own
        return hosts
    return f"{hosts},{LOOPBACK}" if hosts else LOOPBACK
