"""Tools for agent_core: the loop, tool sources, stored conversations and a chat app."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agent_core import ConfigurationError as _ConfigurationError

from .errors import DecisionError, NoProgressError, ToolCallError, ToolError, WorkflowChangedError
from .events import CallDelta, CallFinished, CallProgress, CallStarted, CallWaiting
from .hooks import ToolHook
from .records.calls import Call, calls
from .records.citations import citations
from .records.parts import ToolCall, ToolResult
from .records.results import Finish
from .runtime.decisions import approve, deny, supply
from .runtime.guard import clear_untrusted
from .runtime.waits import signal
from .tools.groups import ToolGroup, set_group
from .tools.hosted import hosted
from .tools.tool import Tool, ToolContext, tool
from .tools.toolbox import Toolbox

if TYPE_CHECKING:
    from .app.mcp import mcp_server
    from .app.server import ag_ui_response, ai_sdk_response, chat_app
    from .calling.native.adapters import register_tool_adapter
    from .calling.text.parser import register_text_format
    from .conversations import Conversations
    from .conversations.memory import Memory, memory
    from .runtime.agents import SubagentEvent, agent_tool
    from .runtime.handoffs import handoff
    from .runtime.workflows import workflow
    from .sources.cache import cached
    from .sources.code import code_mode
    from .sources.documents.passages import Passage
    from .sources.documents.shelf import Shelf, documents
    from .sources.files import files
    from .sources.mcp import MCPServer
    from .sources.openapi import openapi
    from .sources.planning import planning
    from .sources.plugins import plugins
    from .sources.skills import skills
    from .sources.terminal import Launcher, Sandbox, terminal
    from .sources.web import web

# Imported on first use, because most need an extra and some take a second to load.
_LAZY = {
    "ag_ui_response": ".app.server",
    "ai_sdk_response": ".app.server",
    "chat_app": ".app.server",
    "mcp_server": ".app.mcp",
    "register_text_format": ".calling.text.parser",
    "register_tool_adapter": ".calling.native.adapters",
    "Conversations": ".conversations",
    "Memory": ".conversations.memory",
    "memory": ".conversations.memory",
    "MCPServer": ".sources.mcp",
    "SubagentEvent": ".runtime.agents",
    "agent_tool": ".runtime.agents",
    "cached": ".sources.cache",
    "code_mode": ".sources.code",
    "handoff": ".runtime.handoffs",
    "openapi": ".sources.openapi",
    "planning": ".sources.planning",
    "plugins": ".sources.plugins",
    "skills": ".sources.skills",
    "documents": ".sources.documents.shelf",
    "Shelf": ".sources.documents.shelf",
    "Passage": ".sources.documents.passages",
    "files": ".sources.files",
    "terminal": ".sources.terminal",
    "Launcher": ".sources.terminal",
    "Sandbox": ".sources.terminal",
    "web": ".sources.web",
    "workflow": ".runtime.workflows",
}


def _import_late(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(_LAZY[name], __name__), name)
    except _ConfigurationError as error:
        advice = str(error)

    # `import *` asks for every name, so a missing extra is reported only when its name is used.
    def needs_extra(*args: Any, **kwargs: Any) -> Any:
        raise _ConfigurationError(advice)

    return needs_extra


if not TYPE_CHECKING:  # A type checker that saw it would accept any name.
    __getattr__ = _import_late


__all__ = [
    "Call",
    "CallDelta",
    "CallFinished",
    "CallProgress",
    "CallStarted",
    "CallWaiting",
    "Conversations",
    "DecisionError",
    "Finish",
    "Launcher",
    "MCPServer",
    "Memory",
    "NoProgressError",
    "Passage",
    "Sandbox",
    "Shelf",
    "SubagentEvent",
    "Tool",
    "ToolCall",
    "ToolCallError",
    "ToolContext",
    "ToolError",
    "ToolGroup",
    "ToolHook",
    "ToolResult",
    "Toolbox",
    "WorkflowChangedError",
    "ag_ui_response",
    "agent_tool",
    "ai_sdk_response",
    "approve",
    "cached",
    "calls",
    "chat_app",
    "citations",
    "clear_untrusted",
    "code_mode",
    "deny",
    "documents",
    "files",
    "handoff",
    "hosted",
    "mcp_server",
    "memory",
    "openapi",
    "planning",
    "plugins",
    "register_text_format",
    "register_tool_adapter",
    "set_group",
    "signal",
    "skills",
    "supply",
    "terminal",
    "tool",
    "web",
    "workflow",
]
