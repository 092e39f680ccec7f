"""``agentvera-agents mcp``: MCP on stdin and stdout, passed on to the host's server."""

import base64
import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from .client import CallFailed, Exchange, Identity
from .tools import WAIT
from .wire import MAX_REQUEST_BYTES, TOO_LARGE

_PARSE_ERROR, _INVALID_REQUEST, _SERVER_ERROR = -32700, -32600, -32000
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"


class _Call(NamedTuple):
    exchange: Exchange
    thread: threading.Thread
    is_wait: bool


class Bridge:
    """Requests go out in order, and each is answered from a thread, so a wait holds up nothing."""

    def __init__(self, identity: Identity, output: BinaryIO) -> None:
        self._identity = identity
        self._output = output
        self._writing = threading.Lock()
        self._calls: dict[str | int, _Call] = {}  # by request id

    def run(self, source: BinaryIO) -> None:
        for line in _lines(source):
            self._take(line)
        # The client has gone, or has piped in a batch. Only a wait is harmful to finish.
        for request_id, call in self._calls.copy().items():
            if call.is_wait:
                self._cancel(request_id)
            call.thread.join()

    def _take(self, line: bytes) -> None:
        if len(line) > MAX_REQUEST_BYTES:
            self._fail(None, _INVALID_REQUEST, TOO_LARGE)
            return
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            self._fail(None, _PARSE_ERROR, "Each line must be one JSON-RPC message.")
            return
        match message:
            case {
                "method": "notifications/cancelled",
                "params": {"requestId": str() | int() as id},
            }:
                self._cancel(id)
            case {"method": str(), "id": str() | int() as id}:
                self._forward(id, message, line)
            case {"method": str()} if "id" not in message:
                pass  # the server keeps no session for another notice to change
            case _:
                self._fail(None, _INVALID_REQUEST, "That is not a JSON-RPC request.")

    def _forward(self, request_id: str | int, message: dict[str, Any], line: bytes) -> None:
        params = message["params"] if isinstance(message.get("params"), dict) else {}
        try:
            exchange = Exchange(self._identity, line, _routing(message["method"], params))
        except CallFailed as error:
            self._fail(request_id, _SERVER_ERROR, str(error))
            return
        thread = threading.Thread(target=self._relay, args=(request_id, exchange), daemon=True)
        self._calls[request_id] = _Call(exchange, thread, params.get("name") == WAIT.name)
        thread.start()

    def _relay(self, request_id: str | int, exchange: Exchange) -> None:
        try:
            self._write(exchange.answer() | {"id": request_id})
        except CallFailed as error:
            if request_id in self._calls:  # a cancelled request gets no answer
                self._fail(request_id, _SERVER_ERROR, str(error))
        finally:
            self._calls.pop(request_id, None)

    def _cancel(self, request_id: str | int) -> None:
        if call := self._calls.pop(request_id, None):
            call.exchange.hang_up()

    def _fail(self, request_id: str | int | None, code: int, text: str) -> None:
        self._write({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}})

    def _write(self, message: object) -> None:
        with self._writing, suppress(BrokenPipeError):
            self._output.write(json.dumps(message).encode() + b"\n")
            self._output.flush()


def _lines(source: BinaryIO) -> Iterator[bytes]:
    """Each line with something on it. One over the limit is cut just past it."""
    mid_line = False
    while part := source.readline(MAX_REQUEST_BYTES + 1):
        if not mid_line and not part.isspace():
            yield part
        mid_line = not part.endswith(b"\n")


def _routing(method: str, params: dict[str, Any]) -> dict[str, str]:
    """Since 2026-07-28 a request names its version, and over HTTP repeats itself in headers."""
    meta = params.get("_meta")
    if not isinstance(meta, dict) or _VERSION_KEY not in meta:
        return {}
    headers = {
        "MCP-Protocol-Version": meta[_VERSION_KEY],
        "Mcp-Method": method,
        "Mcp-Name": params.get("name"),
    }
    return {name: _header_value(str(value)) for name, value in headers.items() if value}


def _header_value(text: str) -> str:
    """As it is, or in MCP's wrapping for a value that a header would not carry unchanged."""
    if text.isascii() and text.isprintable() and text == text.strip() and text[:2] != "=?":
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="
