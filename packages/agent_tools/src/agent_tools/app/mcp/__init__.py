"""An agent or a set of tools as an MCP server."""

from agent_core.extend.plumbing import require_extra

require_extra("Serving MCP", "mcp", "mcp", "uvicorn")

from .server import mcp_server  # noqa: E402

__all__ = ["mcp_server"]
