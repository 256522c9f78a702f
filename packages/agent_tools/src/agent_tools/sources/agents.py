"""An agent as another agent's tool."""

from __future__ import annotations

import asyncio
from typing import Any, Unpack

from attrs import frozen

from agent_core import Agent, AgentError, Event, Result, RunFinished

from ..errors import ToolError
from ..records.calls import calls
from ..tools.tool import Tool, ToolContext, ToolOptions, tool

_TIMEOUT_SECONDS = 900.0


@frozen
class SubagentEvent(Event):
    """An event of the agent that works on the call. It is wrapped, so that its text is not taken for the answer."""

    call_id: str
    event: Event


def agent_tool(agent: Agent[Any], description: str, *, name: str = "", **options: Unpack[ToolOptions]) -> Tool:
    """Each call starts a new conversation with the caller's ``deps`` and variables, and returns its output."""
    name = name or agent.name

    async def delegate(task: str, context: ToolContext) -> Any:
        """Gives the agent a task.

        Args:
            task: What to do, with all that is needed to do it.
        """
        try:
            result = await _run(agent, task, context)
        except (AgentError, asyncio.CancelledError) as error:
            if reached := getattr(error, "context", None):  # The tokens are spent, whatever came of them.
                context.add_usage(reached.usage)
            raise
        context.add_usage(result.usage)
        if result.status == "paused":
            waiting = ", ".join(call.name for call in calls(result.context) if call.status == "pending")
            raise ToolError(
                f"{name} stopped at {waiting}, which needs a decision that only the main agent can ask for."
            )
        if result.status != "done":
            raise ToolError(f"The answer of {name} was cut short: {result.text}")
        return result.output

    return tool(delegate, name=name, description=description, **ToolOptions(timeout=_TIMEOUT_SECONDS) | options)


async def _run(agent: Agent[Any], task: str, context: ToolContext) -> Result[Any]:
    if not context.run.streaming:
        return await agent.arun(task, deps=context.deps, variables=context.run.variables)
    async with agent.astream(task, deps=context.deps, variables=context.run.variables) as events:
        async for event in events:
            context.emit(SubagentEvent(context.call_id, event))
    assert isinstance(event, RunFinished)
    return event.result
