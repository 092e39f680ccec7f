"""The least of an MCP client that the command and the bridge need, on the standard library.

Importing the SDK would take ten times as long as a whole call does.
"""

import json
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any, NamedTuple, Self

from .wire import LOOPBACK, MAX_REQUEST_BYTES, TOKEN_VARIABLE, TOO_LARGE, URL_VARIABLE, Result

_PATIENCE_SECONDS = 600  # a worktree of a large repository can take minutes


class CallFailed(Exception):
    """No MCP answer came. The text is written for the agent, and never holds the token."""

    def __init__(self, text: str, result: Result = Result.UNAVAILABLE) -> None:
        super().__init__(text)
        self.result = result


class Identity(NamedTuple):
    port: int
    token: str

    def __repr__(self) -> str:
        return f"Identity(port={self.port})"

    @classmethod
    def from_environment(cls, env: Mapping[str, str]) -> Self:
        url, token = env.get(URL_VARIABLE), env.get(TOKEN_VARIABLE)
        if not url or not token:
            raise CallFailed(
                f"No agent's identity is set here ({URL_VARIABLE} and {TOKEN_VARIABLE}). This "
                "works only inside an agent that agentvera_core launched or attached on this "
                "computer, with helpers enabled. Helpers cannot open agents: if you are one, do "
                "the work yourself."
            )
        address = re.fullmatch(rf"http://{re.escape(LOOPBACK)}:(\d{{1,5}})/mcp", url)
        if not address or int(address[1]) > 65535 or not (token.isascii() and token.isalnum()):
            raise CallFailed(
                f"{URL_VARIABLE} or {TOKEN_VARIABLE} is not as agentvera_core set it. "
                f"A token is sent only to http://{LOOPBACK}:PORT/mcp."
            )
        return cls(int(address[1]), token)


class Exchange:
    """One message, sent at once on a connection of its own and never through a proxy."""

    def __init__(
        self, identity: Identity, body: bytes, headers: Mapping[str, str] | None = None
    ) -> None:
        if len(body) > MAX_REQUEST_BYTES:
            raise CallFailed(TOO_LARGE, Result.INVALID)
        self._connection = HTTPConnection(LOOPBACK, identity.port, timeout=_PATIENCE_SECONDS)
        headers = {
            **(headers or {}),
            "Authorization": f"Bearer {identity.token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        with self._explained():
            self._connection.connect()
            self._socket = self._connection.sock
            # A refusal can come, and the connection close, before all the body is out.
            with suppress(ConnectionError):
                self._connection.request("POST", "/mcp", body, headers)

    def answer(self) -> Any:
        """Wait for the JSON-RPC response, or None for a notification."""
        with self._explained(), closing(self._connection), self._connection.getresponse() as reply:
            body = reply.read()
        if reply.status == HTTPStatus.ACCEPTED:
            return None
        try:
            return json.loads(body)
        except ValueError:
            raise CallFailed(body.decode(errors="replace") or f"HTTP {reply.status}") from None

    def hang_up(self) -> None:
        """Cancel the call, from any thread."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, HTTPException) as error:
            self._connection.close()
            raise CallFailed(
                f"No answer from the helper server ({error}). Its host has closed, or this shell's "
                "sandbox has no network: in a sandbox, use the MCP tools such as spawn_agent."
            ) from None
