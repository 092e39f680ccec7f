"""HTTP connections, each on its own: none can end the host, or keep it from closing.

anycorn speaks the protocol. Its own `serve` would let an error in one connection end all the
others, wait for a client that has stopped reading, and leave its port to child processes.
"""

from typing import Any, cast

import anyio
from anycorn import Config
from anycorn.app_wrappers import ASGIWrapper
from anycorn.logging import Logger
from anycorn.tcp_server import TCPServer
from anycorn.worker_context import WorkerContext
from anyio.abc import SocketListener, SocketStream
from starlette.types import ASGIApp

from .._logs import masked_logger
from .wire import MAX_REQUEST_BYTES

_log = masked_logger(__name__)
_RETRY_SECONDS = 1


class _Logger(Logger):
    async def info(self, message: str, *args: Any, **kwargs: Any) -> None:
        """Dropped: anycorn quotes a malformed header here, token and all."""


class _Config(Config):
    errorlog = _log  # a logger is used as it is; the default would get a handler
    logger_class = _Logger
    keep_alive_max_requests = 0  # so no call can meet a connection that is closing for idleness
    max_app_queue_size = MAX_REQUEST_BYTES  # a full queue would block a refusal of an unread body


async def serve_http(app: ASGIApp, listener: SocketListener) -> None:
    """Serve until cancelled."""
    wrapped, config, context = ASGIWrapper(cast("Any", app)), _Config(), WorkerContext(None)
    async with anyio.create_task_group() as connections:
        while True:
            try:
                stream = await listener.accept()
            except OSError as error:  # as when the host has run out of file descriptors
                _log.warning("The helper server could not take a connection: %s", error)
                await anyio.sleep(_RETRY_SECONDS)
            else:
                connections.start_soon(_converse, TCPServer(wrapped, config, context, {}, stream))


async def _converse(connection: TCPServer) -> None:
    async with anyio.create_task_group() as closing:
        closing.start_soon(_close_when_cancelled, connection.stream)
        try:
            await connection.run()
        except Exception:
            _log.exception("A connection to the helper server failed")
        closing.cancel_scope.cancel()


async def _close_when_cancelled(stream: SocketStream) -> None:
    # anycorn shields its sending from cancellation, so only this ends a reply that nobody reads.
    try:
        await anyio.sleep_forever()
    finally:
        with anyio.CancelScope(shield=True):  # or older anyio stops short of dropping the data
            await stream.aclose()
