"""The MCP endpoint: the official SDK's server, behind the gate, on a loopback port."""

from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from typing import Any, cast

import anyio
from anyio.abc import SocketAttribute, SocketListener, TaskStatus
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request

from .answers import ToolResponse, answer
from .connections import serve_http
from .gate import DEAD_TOKEN, Gate
from .grants import Call, Caller
from .tools import INSTRUCTIONS, SERVER_NAME, TOOLS
from .wire import LOOPBACK, MAX_REQUEST_BYTES, REPORT_KEY, Result

_Context = ServerRequestContext[Any, Any]


async def serve(callers: Mapping[str, Caller], *, task_status: TaskStatus[str]) -> None:
    """Serve until cancelled. Reports the URL once it takes connections."""
    # Plain JSON replies: no wait outlasts a client's patience, and the SDK's event streams would
    # leave a task polling in the host's loop for good.
    manager = StreamableHTTPSessionManager(
        Server(
            SERVER_NAME,
            version=_version(),
            instructions=INSTRUCTIONS,
            on_list_tools=_list_tools,
            on_call_tool=_call_tool,
        ),
        stateless=True,
        json_response=True,
        max_request_body_size=MAX_REQUEST_BYTES,
    )
    async with await anyio.create_tcp_listener(local_host=LOOPBACK) as listeners, manager.run():
        [listener] = listeners.listeners
        port = listener.extra(SocketAttribute.local_port)
        task_status.started(f"http://{LOOPBACK}:{port}/mcp")
        await serve_http(
            Gate(manager.handle_request, callers, port), cast("SocketListener", listener)
        )


def _version() -> str:
    try:
        return version("agentvera_core")
    except PackageNotFoundError:
        return "unknown"


async def _list_tools(_context: _Context, _params: object) -> types.ListToolsResult:
    return types.ListToolsResult(
        tools=[
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.schema,
                annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
            )
            for tool in TOOLS.values()
        ]
    )


async def _call_tool(
    context: _Context, params: types.CallToolRequestParams
) -> types.CallToolResult:
    request = cast("Request", context.request)
    caller: Caller = request.state.caller
    reply = None
    tool = TOOLS.get(params.name)
    with caller.calling(call := Call(context.request_id, tool is None or tool.read_only)):
        async with anyio.create_task_group() as watching:
            watching.start_soon(_abandon_on_disconnect, request, call)
            if not caller.revoked:
                reply = await answer(caller.tools, params.name, params.arguments or {})
            watching.cancel_scope.cancel()
    if reply is None:
        reply = ToolResponse(Result.UNAVAILABLE, DEAD_TOKEN if caller.revoked else "Cancelled.")
    return types.CallToolResult(
        content=[types.TextContent(text=reply.text)],
        is_error=reply.is_error,
        _meta={REPORT_KEY: reply.report} if REPORT_KEY in (context.meta or {}) else None,
    )


async def _abandon_on_disconnect(request: Request, call: Call) -> None:
    await request.receive()  # the body has been read, so only the disconnect is left
    call.abandon()
