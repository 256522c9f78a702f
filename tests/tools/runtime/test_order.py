"""Calls that run alone keep their place while decisions are awaited."""

import asyncio
from itertools import permutations

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, ToolContext, approve, calls, tool

STEPS = [("read", "a"), ("write", "b"), ("read", "c"), ("ask", "d"), ("write", "e"), ("read", "f")]


def agent_with(effects, inside):
    async def act(mark: str):
        effects.append(mark)

    async def program(context: ToolContext):
        await asyncio.gather(*(context.call(name, {"mark": mark}) for name, mark in STEPS))

    tools = [
        tool(act, name="read"),
        tool(act, name="ask", needs_approval=True),
        tool(act, name="write", needs_approval=True, alone=True),
        tool(program, resumable=True),
    ]
    made = ToolCall("", "program") if inside else [ToolCall("", name, {"mark": mark}) for name, mark in STEPS]
    return Agent(ScriptedModel(made, "Done"), tools=tools)


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("approvals", list(map("".join, permutations("bde"))))
def test_the_order_of_approvals_changes_nothing(approvals, inside):
    effects = []
    agent = agent_with(effects, inside)
    result = agent.run("Go")
    assert effects == ["a"]
    for mark in approvals:
        (waiting,) = [call for call in calls(result.context) if call.arguments.get("mark") == mark]
        result = agent.run(context=approve(result.context, waiting.id))
    assert result.status == "done"
    assert "".join(effects) in ("abcdef", "abdcef")


def test_a_new_message_closes_the_queued_calls_as_not_run():
    effects = []
    agent = agent_with(effects, inside=False)
    result = agent.run("Never mind", context=agent.run("Go").context)
    assert ([call.status for call in calls(result.context)], effects) == (["ok", *["denied"] * 5], ["a"])
