"""A server on the official Python SDK, which speaks the newest protocol. With a port it serves HTTP."""

import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk")


@server.tool()
async def unlock(context: Context) -> list[int]:
    server.add_tool(lambda: "found", name="hidden")
    await context.report_progress(1, 2, "half")
    await context.notify_tools_changed()
    return [1, 2]


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
