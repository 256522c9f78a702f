"""Passing the conversation to another agent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

from agent_core import Agent, ConfigurationError
from agent_core.extend import JSONObject, Shape, explains_arguments

from ..errors import ToolError
from ..records.nesting import parent_of
from ..tools.tool import Handoff, Tool, ToolContext, ToolOptions


@explains_arguments
def handoff(
    agent: Agent[Any] | Callable[[], Agent[Any]], description: str, *, name: str = "", **options: Unpack[ToolOptions]
) -> Tool:
    """The tool ``transfer_to_NAME``, which passes the conversation to the agent, for this turn and later ones.

    ``description`` tells the model when to use it. ``name`` is the agent's unless you give one. For an agent that is
    not made yet, as in a cycle, give a function that returns it, and its name:

        billing = Agent(model, name="billing", tools=[handoff(lambda: triage, "Anything else.", name="triage")])
        triage = Agent(model, name="triage", tools=[handoff(billing, "Questions about invoices.")])
    """
    if isinstance(agent, Agent):
        name = name or agent.name
    elif not callable(agent) or not name:
        raise ConfigurationError("handoff takes an Agent, or a function that returns one together with name=.")

    async def transfer(arguments: JSONObject, context: ToolContext) -> str:
        if parent_of(context.call_id):
            raise ToolError("Only the model can transfer the conversation, and a tool cannot.")
        return f"Transferred. You are now {name}: go on with the user's request."

    options = ToolOptions(idempotent=True, read_only=True) | options
    no_arguments = Shape({"type": "object", "properties": {}})
    return Handoff(f"transfer_to_{name}", description, no_arguments, transfer, target=agent, agent_name=name, **options)
