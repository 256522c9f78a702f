"""The runtime that runs agents with tools. Core finds it through its entry point."""

from __future__ import annotations

from typing import Any

from agent_core import Agent
from agent_core.extend import LoopFactory

from ..hooks import ToolHook
from .loop import ToolLoop


class ToolRuntime:
    namespace = "tools"

    def handles(self, agent: Agent[Any]) -> bool:
        return bool(agent.tools) or any(isinstance(hook, ToolHook) for hook in agent.hooks)

    def bind(self, agent: Agent[Any]) -> LoopFactory:
        return ToolLoop(agent)


RUNTIME = ToolRuntime()
