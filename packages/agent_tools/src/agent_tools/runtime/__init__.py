"""The runtime that runs agents with tools. Core finds it through its entry point."""

from __future__ import annotations

from functools import partial
from typing import Any

from agent_core import Agent
from agent_core.extend import Loop

from ..tools.toolbox import Toolbox
from .catalog import Catalog
from .loop import tool_loop


class ToolRuntime:
    namespace = "tools"

    def handles(self, agent: Agent[Any]) -> bool:
        return bool(agent.tools)

    def bind(self, agent: Agent[Any]) -> Loop:
        return partial(tool_loop, Catalog(Toolbox.of(agent.tools)))


RUNTIME = ToolRuntime()
