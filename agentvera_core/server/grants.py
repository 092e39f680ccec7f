"""One agent's right to the tools: what it is given, and what the server keeps."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio
import attrs

from ..helpers import HelperTools
from .launcher import command_line
from .wire import TOKEN_VARIABLE, URL_VARIABLE


@attrs.frozen
class Grant:
    """How an agent reaches its tools: at `url`, with the header ``Authorization: Bearer token``."""

    url: str
    token: str = attrs.field(repr=False)

    @property
    def variables(self) -> dict[str, str]:
        """The environment entries that identify the agent to the command and to the bridge."""
        return {URL_VARIABLE: self.url, TOKEN_VARIABLE: self.token}

    @property
    def bridge(self) -> tuple[str, ...]:
        """The argv of an MCP server on stdio, for a client without HTTP. It needs `variables`."""
        return (*command_line(), "mcp")


@attrs.define(eq=False)
class Caller:
    """The holder of a token, with its calls in flight."""

    tools: HelperTools
    revoked: bool = False
    _calls: dict[anyio.CancelScope, object] = attrs.field(factory=dict, init=False)

    @contextmanager
    def calling(self, request_id: object) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            self._calls[scope] = request_id
            try:
                yield scope
            finally:
                del self._calls[scope]

    def cancel(self, request_id: object) -> None:
        for scope, its_id in self._calls.items():
            if its_id == request_id:
                scope.cancel()

    def revoke(self) -> None:
        self.revoked = True
        for scope in self._calls:
            scope.cancel()
