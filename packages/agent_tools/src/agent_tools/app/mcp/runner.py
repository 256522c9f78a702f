"""Runs a client's call through the tool loop, as if a model had made it."""

from __future__ import annotations

import asyncio
import copy
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from agent_core import Agent, ConfigurationError, Context, ContextProtocol, Hook, Message, RunFinished, Text
from agent_core.extend import JSONObject

from ...events import CallProgress, CallStarted
from ...records.parts import ToolCall
from ...runtime.agents import unwrapped
from ...runtime.guard import UNTRUSTED
from ...tools.groups import listed_or_none
from ...tools.tool import Handoff, Tool
from ...tools.toolbox import Toolbox, known_tools


class _NoModel(Hook):
    """The client reads the result, so the loop's one request is answered here, even under ``testing.override``."""

    async def wrap_model_call(self, run: Any, request: Any, call: Any) -> Message:
        return Message("assistant", (Text("Done."),))


class CallRunner:
    def __init__(self, name: str, toolbox: Toolbox, deps: Any) -> None:
        for tool in known_tools(toolbox):
            if isinstance(tool, Handoff):
                raise ConfigurationError(f"{tool.name} is a handoff, which only an agent can make. Serve the agent.")
        self._toolbox, self._deps = copy.copy(toolbox), deps
        self._toolbox.choice, self._toolbox.on_error, self._toolbox.max_retries = "auto", "continue", 1
        self._agent = Agent(lambda request: "", name=name, tools=self._toolbox, hooks=[_NoModel()])
        self._mark: JSONObject = {}
        """The client's model remembers what it has read, so under ``guard=True`` the mark passes between calls."""

    async def tools(self) -> list[Tool]:
        """Those that can be called. As in the loop, the first of a name counts."""
        groups = [group for group in self._toolbox.groups if not await group.why_off(Context(), self._deps)]
        # Most clients ask for the list only once.
        listings = (listed_or_none(group, group.tools_for(self._deps, needed=True)) for group in groups)
        by_name: dict[str, Tool] = {}
        for tools in (self._toolbox.tools, *await asyncio.gather(*listings)):
            for tool in tools:
                by_name.setdefault(tool.name, tool)
        return list(by_name.values())

    def begin(self, name: str, arguments: JSONObject) -> ContextProtocol:
        call = ToolCall(uuid.uuid4().hex, name, arguments)
        return Context([Message("user", (Text("Make the call."),)), Message("assistant", (call,))], dict(self._mark))

    async def advance(self, context: ContextProtocol, report: Callable[[str], Awaitable[None]]) -> ContextProtocol:
        """Runs until the call has its result, or waits for a decision."""
        async with self._agent.astream(context=context, deps=self._deps) as events:
            async for event in events:
                match unwrapped(event):
                    case CallProgress(_, text) if text:
                        await report(text)
                    case CallStarted(call) if call.parent:
                        await report(f"Calling {call.name}")
        assert isinstance(event, RunFinished)
        context = event.result.context
        if self._toolbox.guard and context.state.get(UNTRUSTED):
            self._mark = {UNTRUSTED: context.state[UNTRUSTED]}
        return context
