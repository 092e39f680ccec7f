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


@attrs.frozen(eq=False)
class Call:
    request_id: object
    only_reads: bool
    scope: anyio.CancelScope = attrs.Factory(anyio.CancelScope)

    def abandon(self) -> None:
        """Its client has given up. A wait must end, or it would use up the news of a helper, but
        a change is carried out: cut short, it would be half made."""
        if self.only_reads:
            self.scope.cancel()


@attrs.define(eq=False)
class Caller:
    """The holder of a token, with its calls in flight."""

    tools: HelperTools
    revoked: bool = False
    _calls: set[Call] = attrs.field(factory=set, init=False)

    @contextmanager
    def calling(self, call: Call) -> Iterator[None]:
        self._calls.add(call)
        try:
            with call.scope:
                yield
        finally:
            self._calls.remove(call)

    def cancel(self, request_id: object) -> None:
        """An agent's clients share its token, and each counts its own ids. Where two calls have
        this one, nothing says whose the notice is, so both go on."""
        calls = [call for call in self._calls if call.request_id == request_id]
        if len(calls) == 1:
            calls[0].abandon()

    def revoke(self) -> None:
        self.revoked = True
        for call in self._calls:
            call.scope.cancel()
