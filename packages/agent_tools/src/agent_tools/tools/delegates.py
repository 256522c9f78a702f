"""Tools that stand for an agent."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from attrs import field, frozen

from agent_core import Agent, ConfigurationError

from .tool import Tool


@frozen(eq=False)
class Delegate(Tool):
    """A tool whose calls an agent works on."""

    target: Agent[Any] | Callable[[], Agent[Any]] = field(kw_only=True, repr=False)

    @cached_property
    def agent(self) -> Agent[Any]:
        if isinstance(self.target, Agent):
            return self.target
        agent = self.target()
        if not isinstance(agent, Agent):
            raise ConfigurationError(f"The function of {self.name} must return an Agent, not {type(agent).__name__}.")
        return agent


@frozen(eq=False)
class Handoff(Delegate):
    """A call of it passes the conversation to the agent, which the context then knows as ``agent_name``."""

    agent_name: str = field(kw_only=True)
