"""The runtime that runs agents with tools. Core finds it through its entry point."""

from __future__ import annotations

from typing import Any

from agent_core import Agent
from agent_core.extend import LoopFactory

from ..hooks import ToolHook


class ToolRuntime:
    namespace = "tools"

    def handles(self, agent: Agent[Any]) -> bool:
        return bool(agent.tools) or any(isinstance(hook, ToolHook) for hook in agent.hooks)

    def bind(self, agent: Agent[Any]) -> LoopFactory:
        from .loop import ToolLoop  # Late, so that reading or deciding a conversation loads no wire format.

        return ToolLoop(agent)


RUNTIME = ToolRuntime()
