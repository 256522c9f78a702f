"""Tool groups as the page lists them, with how each MCP server stands."""

from __future__ import annotations

import logging
from typing import Any

from agent_core import AgentError
from agent_core.extend import JSONObject

from ...sources.mcp.server import MCPServer
from ...tools.groups import ToolGroup

logger = logging.getLogger("agent_tools")


def group_view(group: ToolGroup, deps: Any) -> JSONObject:
    view = {name: getattr(group, name) for name in ("name", "label", "description", "unavailable")}
    view["enabled"] = group.enabled and not group.unavailable
    if not isinstance(group, MCPServer):
        return view
    try:
        server = group.for_user(deps)
    except AgentError as error:
        return view | {"server": {"state": "failed", "reason": str(error), "tools": []}}
    status = server.status
    tools = [tool.name.removeprefix(f"{group.name}__") for tool in server.tools]
    state = "connecting" if status.state == "idle" and view["enabled"] else status.state
    return view | {"server": {"state": state, "reason": status.reason, "tools": tools}}


async def connect(group: ToolGroup, deps: Any) -> None:
    """Starts an MCP server that new conversations use, so that a fault shows before the first message."""
    if not isinstance(group, MCPServer) or not group.enabled:
        return
    try:
        server = group.for_user(deps)
        if server.status.state == "idle":
            await server.list_tools()
    except Exception:
        logger.debug("The MCP server %r cannot be used. Its status says why.", group.name, exc_info=True)
