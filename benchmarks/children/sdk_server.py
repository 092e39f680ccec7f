"""Five tools that do nothing, on the MCP SDK's stdio server."""

from mcp.server import MCPServer


async def tool(id: str = "") -> str:
    return "You have no helpers."


if __name__ == "__main__":
    server = MCPServer("peer", log_level="ERROR")
    for name in ("spawn_agent", "wait_agent", "agent_status", "message_agent", "stop_agent"):
        server.tool(name=name)(tool)
    server.run("stdio")
