"""Server-sent events from the HTTP server that a CLI of ours runs on loopback."""

import base64
from collections.abc import Awaitable, Callable

import anyio
import h11

from .dialect import MAX_LINE_BYTES, EventSource


async def read_events(source: EventSource, take: Callable[[bytes], Awaitable[None]]) -> str:
    """Give `take` the data of each event. Returns why the stream ended."""
    login = base64.b64encode(f"{source.user}:{source.password}".encode())
    headers = [(b"Host", b"127.0.0.1:%d" % source.port), (b"Authorization", b"Basic " + login)]
    http, line = h11.Connection(h11.CLIENT), bytearray()
    try:
        async with await anyio.connect_tcp("127.0.0.1", source.port) as stream:
            await stream.send(
                http.send(h11.Request(method="GET", target=source.path, headers=headers))
            )
            async for data in stream:
                http.receive_data(data)
                while (part := http.next_event()) is not h11.NEED_DATA:
                    if isinstance(part, h11.Response) and part.status_code == 200:
                        continue
                    if not isinstance(part, h11.Data):
                        return f"it answered {part}."
                    for piece in bytes(part.data).splitlines(keepends=True):
                        line += piece[: MAX_LINE_BYTES - len(line)]
                        if piece.endswith(b"\n"):
                            await take(bytes(line).removeprefix(b"data:"))
                            line.clear()
    except (OSError, anyio.BrokenResourceError, h11.ProtocolError) as error:
        return repr(error)
    return "it closed the connection."
