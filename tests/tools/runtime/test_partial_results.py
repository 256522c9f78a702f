"""What a tool leaves for programs, and for the model when it is stopped."""

import asyncio

from attrs import evolve

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import CallProgress, ToolContext, ToolHook, calls, tool
from tests.tools.sources.support import ask, use


async def crawl(context: ToolContext) -> str:
    context.partial_result, context.details = "Found hunter2.", {"pages": (1, 2)}
    context.progress("begun")
    await asyncio.Event().wait()


def test_a_timeout_keeps_the_partial_result_and_the_details():
    call = use(tool(crawl, timeout=0.05), "crawl")
    assert call.result.endswith("taken effect.\nFound hunter2.") and call.details == {"pages": [1, 2]}


def test_a_stopped_calls_partial_result_passes_the_hooks():
    class Redact(ToolHook):
        def prepare_result(self, run, call, result):
            return evolve(result, value=result.text.replace("hunter2", "***"))

    events = Agent(ScriptedModel(ask("crawl")), tools=[crawl], hooks=[Redact()]).stream("Go")
    for event in events:
        if isinstance(event, CallProgress):
            events.cancel()
    call = calls(event.result.context)[0]
    assert call.status == "interrupted" and call.result.endswith("Found ***.")


def test_details_that_are_no_object_do_not_cost_the_result():
    def careless(context: ToolContext) -> str:
        context.details = 7
        return "Paid."

    call = use(careless, "careless")
    assert (call.result, call.details) == ("Paid.", None)
