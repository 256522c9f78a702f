"""An agent and those that it can hand the conversation to, and which of them has it."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from agent_core import Agent, ConfigurationError, Run

from ..tools.toolbox import Toolbox, extended
from .catalog import Catalog

ACTIVE_AGENT = "tools.agent"
"""The state key of the name that the conversation was last handed to."""


class Team:
    """One for each agent that is run, shared by its runs. ``extra`` are tools that every member gets."""

    def __init__(self, entry: Agent[Any], extra: tuple[Any, ...] = ()) -> None:
        self._entry, self._extra = entry, extra
        self._catalogs: dict[Agent[Any], Catalog] = {}
        self.catalog(entry)  # So that a wrong tool is found when the agent is made.

    def for_run(self, run: Run) -> Team:
        if run.tools:
            return Team(self._entry, run.tools)
        return self

    def catalog(self, agent: Agent[Any]) -> Catalog:
        if agent not in self._catalogs:
            self._catalogs[agent] = Catalog(extended(Toolbox.of(agent.tools), self._extra))
        return self._catalogs[agent]

    def active(self, run: Run) -> Agent[Any]:
        name = run.context.state.get(ACTIVE_AGENT)
        if name is None:
            return self._entry
        if name not in self._members:
            run.warn_once("handoff", f"The conversation is with {name!r}, which {self._entry.name!r} cannot reach.")
        return self._members.get(name, self._entry)

    @cached_property
    def _members(self) -> dict[str, Agent[Any]]:
        """By the names that a context knows them by, which must mean the same in every process."""
        members = {self._entry.name: self._entry}
        queue = [self._entry]
        for agent in queue:
            for handoff in self.catalog(agent).handoffs.values():
                known = members.get(handoff.agent_name)
                if known is None:
                    members[handoff.agent_name] = handoff.agent
                    queue.append(handoff.agent)
                # A function may make its agent anew, and the entry may be a copy with more hooks.
                elif isinstance(handoff.target, Agent) and handoff.target is not known:
                    raise ConfigurationError(
                        f"Two agents are named {handoff.agent_name!r}, so a handoff cannot tell them apart. "
                        "Give each a name of its own."
                    )
        return members

    @cached_property
    def reachable(self) -> list[Agent[Any]]:
        """Every other agent that may work on a run: members and sub-agents, at any depth."""
        agents = list(self._members.values())
        seen = {(agent.name, agent.model.name) for agent in agents}
        for agent in agents:
            catalog = self._catalogs.get(agent) or Catalog(Toolbox.of(agent.tools))
            for delegate in catalog.delegates:
                identity = delegate.agent.name, delegate.agent.model.name
                # Only a function can lead to agents without end.
                if delegate.agent not in agents and (isinstance(delegate.target, Agent) or identity not in seen):
                    seen.add(identity)
                    agents.append(delegate.agent)
        return agents[1:]
