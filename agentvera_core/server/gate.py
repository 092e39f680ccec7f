"""What a request must pass before the SDK sees it: Host, Origin, token and size."""

import json
from collections.abc import Mapping
from contextlib import aclosing, suppress
from http import HTTPStatus

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .grants import Caller
from .wire import LOOPBACK, MAX_REQUEST_BYTES, TOO_LARGE

DEAD_TOKEN = (
    "This token is missing, unknown or dead. Each agent has its own, which ends with its run, and "
    "a helper has none: helpers cannot open agents. Do the work yourself."
)


class Gate:
    """An ASGI application that hands `inner` only good requests, each with its `state.caller`."""

    def __init__(self, inner: ASGIApp, callers: Mapping[str, Caller], port: int) -> None:
        self._inner = inner
        self._callers = callers
        hosts = [f"{LOOPBACK}:{port}", f"localhost:{port}"]
        self._security = TransportSecurityMiddleware(
            TransportSecuritySettings(
                allowed_hosts=hosts, allowed_origins=[f"http://{host}" for host in hosts]
            )
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            with suppress(ClientDisconnect):
                if refusal := await self._admit(Request(scope, receive), send):
                    await refusal(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _admit(self, request: Request, send: Send) -> Response | None:
        if refusal := await self._security.validate_request(request):
            return refusal
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or (caller := self._callers.get(token)) is None:
            challenge = {"WWW-Authenticate": "Bearer"}
            return PlainTextResponse(DEAD_TOKEN, HTTPStatus.UNAUTHORIZED, challenge)
        if (body := await _read_body(request)) is None:
            return PlainTextResponse(TOO_LARGE, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)

        _honour_cancellation(body, caller)
        request.state.caller = caller
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        await self._inner(request.scope, receive, send)
        return None


async def _read_body(request: Request) -> bytes | None:
    """None as soon as it is known to be too large."""
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        return None
    body = bytearray()
    async with aclosing(request.stream()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_REQUEST_BYTES:
                return None
    return bytes(body)


def _honour_cancellation(body: bytes, caller: Caller) -> None:
    """Without sessions the SDK cannot tell whose call a notice cancels. The token can."""
    if b"cancelled" not in body:
        return
    with suppress(ValueError, RecursionError):  # the SDK answers bad JSON
        match json.loads(body):
            case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
                caller.cancel(request_id)
