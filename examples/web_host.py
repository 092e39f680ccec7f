"""A web host, which needs fastapi and uvicorn: `python examples/web_host.py STORE [PORT]`."""

import secrets
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import EventSourceResponse, JSONResponse

from agentvera_core import AgentveraError, Job, Orchestrator, Settings
from agentvera_core.adapters import LocalAgents, SqliteStore
from agentvera_core.errors import ConfigError, JobError, UnknownAgent


def web_app(fleet: Orchestrator, token: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with fleet:
            yield

    app = FastAPI(lifespan=lifespan)  # each route is async: the fleet belongs to the event loop

    @app.middleware("http")  # web pages and agents can reach loopback too
    async def check_token(request: Request, go_on: Callable[..., Awaitable[Response]]) -> Response:
        given = request.headers.get("authorization", "").encode()
        is_ours = secrets.compare_digest(given, f"Bearer {token}".encode())
        return await go_on(request) if is_ours else Response(status_code=401)

    @app.exception_handler(AgentveraError)
    async def refuse(_: Request, error: AgentveraError) -> Response:
        code = {ConfigError: 422, JobError: 422, UnknownAgent: 404}.get(type(error), 503)
        return JSONResponse({"error": str(error), "by_key": getattr(error, "by_key", {})}, code)

    @app.get("/status")
    async def status() -> Any:
        return fleet.status().to_mapping()

    @app.get("/updates", response_class=EventSourceResponse)
    async def updates() -> AsyncIterator[Any]:
        with fleet.updates() as stream:  # the status, and then all that happens after it
            yield fleet.status().to_mapping()
            async for update in stream:
                yield update.to_mapping()

    @app.get("/settings")
    async def settings() -> Any:
        return {"values": fleet.settings.to_mapping(), "schema": Settings.json_schema()}

    @app.patch("/settings")
    async def configure(changes: dict[str, Any]) -> None:
        await fleet.configure(fleet.settings.updated(changes))

    @app.post("/jobs")
    async def submit(job: dict[str, Any]) -> str:
        return await fleet.submit(Job.from_mapping(job))

    @app.post("/agents/{id}/answer")
    async def answer(id: str, request: str, allow: bool) -> bool:
        return await fleet.answer(id, request, allow=allow)

    return app


if __name__ == "__main__":
    if len(sys.argv) < 2 or not all(map(str.isdecimal, sys.argv[2:])):
        sys.exit(__doc__)
    store, port = SqliteStore(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 8000
    fleet = Orchestrator(Settings(), process=LocalAgents(), store=store, approve="later")
    token = secrets.token_urlsafe(32)  # in no file, argument or variable, where an agent could look
    listener = socket.create_server(("127.0.0.1", port))
    print(f"http://127.0.0.1:{listener.getsockname()[1]} Authorization: Bearer {token}", flush=True)
    config = uvicorn.Config(web_app(fleet, token), timeout_graceful_shutdown=1)  # streams never end
    uvicorn.Server(config).run([listener])
