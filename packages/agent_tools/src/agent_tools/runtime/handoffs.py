"""Handoffs: the tool that passes a conversation to another agent, and which agent has it.

The log alone says who has it: a handoff's result names the agent, so a fork or an edit rewinds that too. Names must
therefore mean the same in every process, and no two agents that can reach each other may share one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from agent_core import Agent, ConfigurationError, Message, Run
from agent_core.extend import JSONObject, Shape
from agent_core.extend.plumbing import cached_property, explains_arguments

from ..errors import ToolError
from ..records.parts import results_in
from ..records.pending import parent_of
from ..tools.groups import ToolGroup
from ..tools.tool import Handoff, Tool, ToolContext, ToolOptions
from ..tools.toolbox import Toolbox, extended
from .catalog import Catalog


@explains_arguments
def handoff(
    agent: Agent[Any] | Callable[[], Agent[Any]], description: str, *, name: str = "", **options: Unpack[ToolOptions]
) -> Tool:
    """The tool ``transfer_to_NAME``, which passes the conversation to the agent, for this turn and later ones.

    ``description`` tells the model when to use it. ``name`` is the agent's unless you give one. For an agent that is
    not made yet, as in a cycle, give a function that returns it, and its name:

        billing = Agent(model, name="billing", tools=[handoff(lambda: triage, "Anything else.", name="triage")])
        triage = Agent(model, name="triage", tools=[handoff(billing, "Questions about invoices.")])

    The reply's other calls finish first, and a second transfer in it is refused. The new agent's ``before_run`` is
    called as it takes over, and its ``check_input`` sees only later messages. Groups of one name share their switch.
    Inside a sub-agent, a handoff holds only for that task.
    """
    if isinstance(agent, Agent):
        name = name or agent.name
    elif not callable(agent) or not name:
        raise ConfigurationError("handoff takes an Agent, or a function that returns one together with name=.")

    async def transfer(arguments: JSONObject, context: ToolContext) -> str:
        if parent_of(context.call_id):
            raise ToolError("Only the model can transfer the conversation, and a tool cannot.")
        context.details = {"handed_to": name}
        return f"Transferred. You are now {name}: go on with the user's request."

    options = ToolOptions(idempotent=True, read_only=True) | options
    no_arguments = Shape({"type": "object", "properties": {}})
    return Handoff(f"transfer_to_{name}", description, no_arguments, transfer, target=agent, agent_name=name, **options)


class Seat:
    """Which agent has one run. The hooks and limits of the agent that was run hold for whichever has it."""

    def __init__(self, run: Run) -> None:
        self._run, self._entry, self._model, self._settings = run, run.agent, run.model, run.settings

    async def give_to(self, agent: Agent[Any]) -> None:
        run, entry = self._run, self._entry
        run.agent = agent
        run.model, run.settings = (self._model, self._settings) if agent is entry else (agent.model, agent.settings)
        run.other_budgets = [agent.budget] if agent.budget and agent is not entry else []
        run.max_iterations = min(entry.max_iterations, agent.max_iterations)
        added = [hook for hook in agent.hooks if not any(hook is known for known in entry.hooks)]
        await run.use_hooks([*entry.hooks, *added])


class Team:
    """An agent and all that it can hand the conversation to. Its runs share it, unless they have ``extra`` tools."""

    def __init__(self, entry: Agent[Any], base: Team | None = None, extra: tuple[Any, ...] = ()) -> None:
        self.entry, self._base, self._extra = entry, base, extra
        self._catalogs: dict[Agent[Any], Catalog] = {}
        self.catalog(entry)  # So that a wrong tool is found when the agent is made.

    def for_run(self, run: Run) -> Team:
        if extra := run.options["tools"]:
            return Team(self.entry, self, (extra,))
        return self

    def catalog(self, agent: Agent[Any]) -> Catalog:
        if agent not in self._catalogs:
            # The base has the agent's own tools ready, unless it is one that only this run can reach.
            known = self._base._catalogs.get(agent) if self._base else None
            toolbox = known.toolbox if known else Toolbox.of(agent.tools)
            self._catalogs[agent] = Catalog(extended(toolbox, self._extra))
        return self._catalogs[agent]

    @cached_property
    def groups(self) -> tuple[ToolGroup, ...]:
        """Those of all members. A conversation has one switch for each name."""
        by_name: dict[str, ToolGroup] = {}
        for agent in self._members.values():
            for group in self.catalog(agent).toolbox.groups:
                by_name.setdefault(group.name, group)
        return tuple(by_name.values())

    def member(self, name: str) -> Agent[Any] | None:
        return self._members.get(name)

    def successor_in(self, messages: Sequence[Message]) -> str | None:
        """The name that the last handoff in these messages gave."""
        if len(self._members) == 1:
            return None
        names = (result.handed_to for message in reversed(messages) for result in results_in(message))
        return next(filter(None, names), None)

    def handed_to(self, run: Run, messages: Sequence[Message]) -> Agent[Any] | None:
        """The agent of the last handoff in these messages."""
        if (name := self.successor_in(messages)) is None:
            return None
        if name not in self._members:
            run.warn_once("handoff", f"The conversation is with {name!r}, which {self.entry.name!r} cannot reach.")
        return self._members.get(name, self.entry)

    def toolboxes_used(self, run: Run) -> list[Toolbox]:
        """Those of the agents that have had the conversation, with the entry's first."""
        names = {self.entry.name}
        if len(self._members) > 1:
            names.update(r.handed_to for message in run.context.messages for r in results_in(message) if r.handed_to)
        return [self.catalog(agent).toolbox for name, agent in self._members.items() if name in names]

    @cached_property
    def _members(self) -> dict[str, Agent[Any]]:
        """By the names that a context knows them by."""
        members = {self.entry.name: self.entry}
        queue = [self.entry]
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
