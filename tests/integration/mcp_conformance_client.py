"""The client that the MCP conformance suite starts. It calls every tool of the server at the given URL."""

import sys

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import MCPServer, ToolCall, calls


def call_all(request):
    return [ToolCall("", tool["name"], {"a": 2, "b": 3}) for tool in request.extra_body.get("tools", ())] or "None"


with MCPServer.http("suite", sys.argv[-1]) as server:
    result = Agent(ScriptedModel(call_all, "Done"), tools=[server]).run("Go")
sys.exit(any(call.status != "ok" for call in calls(result.context)))
