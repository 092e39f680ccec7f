"""One agent's right to the tools: what it is given, and what the server keeps."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio
import attrs

from ..helpers import HelperTools
from .tools import SERVER_NAME
from .wire import TOKEN_VARIABLE, URL_VARIABLE

# Its folder leads every agent's PATH, so it cannot be a temporary one: sandboxes may write there.
COMMAND = Path(__file__).with_name("bin") / SERVER_NAME
PYTHON_VARIABLE = "AGENTVERA_PYTHON"


@attrs.frozen
class Grant:
    """How an agent reaches its tools: at `url`, with the header ``Authorization: Bearer token``."""

    url: str
    token: str = attrs.field(repr=False)

    @property
    def variables(self) -> dict[str, str]:
        """The environment entries that the command and the bridge need to act for the agent."""
        return {URL_VARIABLE: self.url, TOKEN_VARIABLE: self.token, PYTHON_VARIABLE: sys.executable}

    @property
    def bridge(self) -> tuple[str, ...]:
        """The argv of an MCP server on stdio, for a client without HTTP. It needs `variables`."""
        return (str(COMMAND), "mcp")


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
