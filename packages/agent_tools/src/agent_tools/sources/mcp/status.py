"""How a server stands."""

from typing import Literal

from attrs import frozen

from agent_core import AgentError


class MCPServerError(AgentError):
    """A server could not be reached, or refused a request."""


@frozen
class ServerStatus:
    """An MCP server's state, and the reason for it if something is wrong. The reason holds no key or token."""

    state: Literal["idle", "connecting", "signing_in", "connected", "needs_sign_in", "failed", "unavailable"]
    reason: str | None = None
