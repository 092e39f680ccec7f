"""A model provider on loopback. It forwards nothing, so it also serves as a proxy to nowhere."""

import json
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import attrs

from .apis import APIS, Call, Request


@attrs.frozen
class Response:
    status: int
    body: str
    content_type: str = "application/json"
    headers: Mapping[str, object] = attrs.field(factory=dict)


def reply_to(request: Request, reply: Call | str) -> Response:
    api = APIS[request.api]
    if not request.wants_stream:
        return Response(200, json.dumps(api.write_whole(request.model, reply)))
    events = (
        (f"event: {kind}\n" if kind else "")
        + f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
        for kind, data in api.write(request.model, reply)
    )
    return Response(200, "".join(events), "text/event-stream")


def failure(status: int, message: str, kind: str = "invalid_request_error") -> Response:
    error = {"type": kind, "message": message}
    return Response(status, json.dumps({"type": "error", "error": error}))


_NOT_FOUND = failure(404, "not scripted", "not_found_error")


class ModelServer(ThreadingHTTPServer):
    """Serves on `url` inside a ``with`` block. A subclass says how to `respond`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages: list[str] = []  # the paths of GET requests

    def respond(self, request: Request) -> Response:
        raise NotImplementedError

    def page(self, path: str) -> Response:
        return _NOT_FOUND

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ModelServer

    def handle(self) -> None:
        with suppress(ConnectionError):  # the CLI was interrupted while it waited
            super().handle()

    def do_GET(self) -> None:
        self.server.pages.append(self.path)
        self._send(self.server.page(self.path))

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        name = next((name for name, api in APIS.items() if path.endswith(api.path_end)), None)
        if name is None:
            return self._send(_NOT_FOUND)
        body = json.loads(raw)
        model = body.get("model") or re.split("[/:]", path)[-2]
        request = Request(name, model, body, bool(body.get("stream")) or ":stream" in path)
        APIS[name].read(request)
        return self._send(self.server.respond(request))

    def _send(self, response: Response) -> None:
        data = response.body.encode()
        headers = {"content-type": response.content_type, "content-length": len(data)}
        self.send_response(response.status)
        for name, value in {**headers, **response.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments: Any) -> None:
        pass
