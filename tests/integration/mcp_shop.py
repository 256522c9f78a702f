"""The agent that the tests serve with `agent-core mcp`. It prints, which must not reach the protocol's stream."""

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, ToolContext, tool

print("Loading the shop")


@tool(needs_approval=True)
def refund(order: int, context: ToolContext) -> str:
    print("Refunding")
    context.progress("asking the bank")
    return f"Refunded {order}"


replies = [ToolCall("", "refund", {"order": 7}), lambda request: request.messages[-1].parts[0].value]
agent = Agent(ScriptedModel(*replies * 10), name="shop", tools=[refund])
