"""Steps and races for the tests of workflows."""

import asyncio

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, ToolContext, ToolError, agent_tool, tool, workflow


class Shop:
    """Its steps, and what they have done. One in ``down`` fails once, and one in ``slow`` outlasts a failure."""

    def __init__(self):
        self.made, self.down, self.slow = [], set(), set()
        self._to_stop = None

    async def do(self, what: str) -> None:
        if what in self.slow:
            await asyncio.sleep(0.1)
        if what in self.down:
            self.down.remove(what)
            raise ToolError(f"{what} is down.")
        self.made.append(what)

    def stopped(self, job, *input, **options):
        """The context of a run that its own code ends with ``stop``."""

        async def run():
            self._to_stop = asyncio.current_task()
            with pytest.raises(asyncio.CancelledError) as stop:
                await job.arun(*input, **options)
            return stop.value.context

        return asyncio.run(run())

    def stop(self):
        """False in any run but that of ``stopped``."""
        running, self._to_stop = self._to_stop, None
        return bool(running and running.cancel())

    async def stop_here(self):
        if self.stop():
            await asyncio.sleep(60)

    async def holding(self, context, what, work):
        await context.call(self.do, {"what": f"hold {what}"})
        try:
            return await work()
        finally:
            await context.call(self.do, {"what": f"release {what}"})

    def waiter(self, kind):
        """A step with code inside it that holds a seat until it is paid."""

        async def wait(text: str, context: ToolContext) -> None:
            await self.holding(context, "seat", lambda: context.wait_for("paid"))

        async def wait_in_branches(text: str, context: ToolContext) -> None:
            await asyncio.gather(context.wait_for("never"), wait(text, context))

        if kind == "agent":  # Its model has no second reply, so to ask for one would fail.
            tools = [agent_tool(workflow(wait), "Waits.")]
            agent = Agent(ScriptedModel(ToolCall("a", "wait", {"task": "x"})), name="seller", tools=tools)
            return lambda context: context.call(agent, "x")
        if kind == "tool":
            return lambda context: context.call(tool(resumable=True)(wait), {"text": "x"})
        return lambda context: context.call(workflow(wait if kind == "workflow" else wait_in_branches), "x")


def failure_of(job, *input, **options):
    with pytest.raises(Exception) as failed:
        job.run(*input, **options)
    return failed.value


def after_turns(turns, action):
    """Of the event loop."""
    if turns:
        asyncio.get_running_loop().call_soon(after_turns, turns - 1, action)
    else:
        action()


async def first_of(*steps):
    """Cancels the losers, and does not wait for them."""
    _, losers = await asyncio.wait(map(asyncio.create_task, steps), return_when=asyncio.FIRST_COMPLETED)
    for loser in losers:
        loser.cancel()
