"""JSON-RPC, as Codex and ACP speak it."""

from collections.abc import Callable
from typing import Any

from .dialect import Dialect
from .fields import Json, as_json, at, found_at, number_at, text_at, words
from .turns import Reply

_DETAILS = ("data.details", "data.message", "data")


class RpcDialect(Dialect):
    def notified(self, method: str, params: Any) -> None:
        raise NotImplementedError

    def requested(self, request: Any, method: str, params: Any) -> None:
        """Every request needs an answer, or the agent waits for ever."""
        error = {"code": -32601, "message": "Method not found"}
        self.write({"jsonrpc": "2.0", "id": request, "error": error})

    def receive(self, message: Json) -> None:
        # Each side numbers its own requests, so only `method` tells a request from a reply.
        method, request = text_at(message, "method"), message.get("id")
        if method and request is not None:
            self.requested(request, method, message.get("params"))
        elif method:
            self.notified(method, message.get("params"))
        elif error := message.get("error"):
            details = words(next(iter(found_at(error, _DETAILS)), ""))
            summary = text_at(error, "message")
            text = f"{summary} {'' if details in summary else details}".strip() or as_json(error)
            self.replied(request, Reply(at(error, "data"), text, number_at(error, "code")))
        else:
            self.replied(request, Reply(message.get("result")))

    def call(self, method: str, params: Json, then: Callable[[Reply], None] | None = None) -> None:
        request = int(self.expect(then))
        self.write({"jsonrpc": "2.0", "id": request, "method": method, "params": params})

    def notify(self, method: str, params: Json) -> None:
        self.write({"jsonrpc": "2.0", "method": method, "params": params})

    def respond(self, request: Any, result: Json) -> None:
        self.write({"jsonrpc": "2.0", "id": request, "result": result})
