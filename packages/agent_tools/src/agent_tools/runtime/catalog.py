"""The catalog: which of an agent's tools a run may use just now.

Each model call and each tool call asks again, so a group that is switched off, or whose source fails, takes effect at
once and takes no other group's tools away. The loop's own tools, to read on in a result and to search, are added here.
"""

from __future__ import annotations

import asyncio
import difflib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from agent_core import AgentError, ConfigurationError, Run
from agent_core.extend.plumbing import cached_property

from ..errors import ToolError, ToolMissing
from ..records.exceptions import safe_text
from ..records.parts import READ_RESULT
from ..tools.groups import ToolGroup
from ..tools.hosted import Hosted
from ..tools.tool import Delegate, Handoff, Tool, is_tool
from ..tools.toolbox import Toolbox, known_tools
from ..tools.toolset import ToolSet, wire_name
from . import guard
from .history import reading_tool
from .tool_search import LOADED, Search

logger = logging.getLogger("agent_tools")

_KEPT_TOOLSETS = 32
_LISTED_NAMES = 20


class Catalog:
    """One for each agent, shared by its runs."""

    def __init__(self, toolbox: Toolbox) -> None:
        self.toolbox = toolbox
        self.delegates = [tool for tool in known_tools(toolbox) if isinstance(tool, Delegate)]
        self.handoffs = {tool.name: tool for tool in self.delegates if isinstance(tool, Handoff)}
        self._enabled: dict[tuple[int, ...], _EnabledTools] = {}

    async def toolset(self, run: Run, *, paging: bool = False) -> ToolSet:
        """The tools to describe to the model. ``paging`` adds ``read_result`` even if there is no other."""
        enabled = await self._enabled_tools(run, paging, {})
        if not enabled.search:
            return enabled.whole
        return enabled.narrowed([self.toolbox.choice, *run.context.state.get(LOADED, ())])

    async def find(self, run: Run, name: str) -> Tool:
        """The tool, if it may run now. Otherwise a ToolError tells the model why not."""
        failures: dict[ToolGroup, str] = {}
        toolset = (await self._enabled_tools(run, False, failures, name)).whole
        if tool := toolset.tools.get(name) or toolset.tools.get(toolset.real_name(name)):
            return tool
        if name == READ_RESULT:
            return self._reading[0]
        for group in self.toolbox.groups:
            reason = failures.get(group) or await group.why_off(run.context, run.deps)
            # A server that is off has not listed its tools, but their names begin with its own.
            known = (known for tool in group.tools for known in (tool.name, wire_name(tool.name)))
            if reason and (name.startswith(f"{group.name}__") or name in known):
                kind = ToolMissing if group in failures or group.unavailable else ToolError
                raise kind(f"The tool {name} was not run: its group {group.name!r} is {reason}.")
        names = [wire_name(name) for name in toolset.without_reader.tools]
        if len(names) > _LISTED_NAMES:
            names = difflib.get_close_matches(name[:100], names, _LISTED_NAMES, 0)
        raise ToolMissing(f"Unknown tool {name[:100]!r}. Tools that you can call: {', '.join(names) or 'none'}.")

    def as_named_by(self, caller: Tool, name: str) -> str:
        """A plugin's tools know each other by their names without the package's."""
        sibling = f"{caller.name.partition('__')[0]}__{name}"
        of_plugins = {
            tool.name for group in self.toolbox.groups if group.source.startswith("plugin") for tool in group.tools
        }
        return sibling if {caller.name, sibling} <= of_plugins and sibling != caller.name else name

    async def groups_on(self, run: Run) -> list[ToolGroup]:
        return [
            group
            for group in self.toolbox.groups
            if not await group.why_off(run.context, run.deps) and not guard.withholds(run, self.toolbox, group)
        ]

    async def _enabled_tools(
        self, run: Run, paging: bool, failures: dict[ToolGroup, str], called: str = ""
    ) -> _EnabledTools:
        groups: list[ToolGroup] = []
        listed: Sequence[Sequence[Tool]] = ()
        if self.toolbox.groups:
            groups = await self.groups_on(run)
            if all(type(group) is ToolGroup for group in groups):  # Nothing to wait for, so no task is needed.
                listed = [group.tools for group in groups]
            else:
                listed = await asyncio.gather(*(_listed(run, group, failures, called) for group in groups))
        # It is there from the start, since a change to the tools voids the provider's cache of all that follows.
        paging = paging or bool(self.toolbox.tools) or any(listed)
        key = (paging, *map(id, groups), *map(id, listed))
        if (enabled := self._enabled.get(key)) is None:
            if len(self._enabled) >= _KEPT_TOOLSETS:
                self._enabled.clear()
            sources = dict(zip(groups, listed, strict=True))
            self._check_listings(sources)
            enabled = self._enabled[key] = _EnabledTools(self.toolbox.tools, sources, self._reading if paging else ())
        return enabled

    def _check_listings(self, listings: Mapping[ToolGroup, object]) -> None:
        for group, listed in listings.items():
            if not isinstance(listed, Iterable) or not all(map(is_tool, listed)):
                raise ConfigurationError(
                    f"The group {group.name!r} must list Tool objects. Return a list, and wrap each function with "
                    "tool()."
                )
            # A later turn finds the agent by its name, before any group has been asked.
            if late := [item.name for item in listed if isinstance(item, Handoff) and item.name not in self.handoffs]:
                raise ConfigurationError(
                    f"The group {group.name!r} lists the handoff {late[0]}, which it was not made with. Pass it in the "
                    "group's tools too."
                )

    @cached_property
    def _reading(self) -> Sequence[Tool]:
        return (reading_tool(self.toolbox.max_result_chars),)


class _EnabledTools:
    """All that may be called while certain groups are on and list certain tools."""

    def __init__(self, own: Sequence[Tool], groups: dict[ToolGroup, Sequence[Tool]], extra: Sequence[Tool]) -> None:
        self._groups = groups  # Kept, so that no other list can take the id of one of these.
        deferred = {group: tools for group, tools in groups.items() if group.deferred and tools}
        self.search = Search(list(deferred), list(chain(*deferred.values()))) if deferred else None
        shown = [tools for group, tools in groups.items() if group not in deferred]
        if any(tool.name == READ_RESULT for tool in chain(own, *groups.values())):
            extra = ()
        self._shown = _distinct(chain(own, *shown, extra, [self.search.tool] if self.search else []))
        hosted = [group for group in groups if isinstance(group, Hosted)]
        offering = [group for group, tools in groups.items() if tools]
        self.whole = ToolSet(_distinct(chain(self._shown, *deferred.values())), hosted, offering)
        self._narrowed: dict[tuple[str, ...], ToolSet] = {}

    def narrowed(self, loaded: Sequence[str]) -> ToolSet:
        """Without the deferred tools that the conversation has not loaded."""
        if (toolset := self._narrowed.get(key := tuple(loaded))) is None:
            if len(self._narrowed) >= _KEPT_TOOLSETS:
                self._narrowed.clear()
            found = [self.whole.tools[name] for name in key if name in self.whole.tools]
            toolset = self._narrowed[key] = ToolSet([*self._shown, *found], self.whole.hosted, self.whole.groups)
        return toolset


def _distinct(tools: Iterable[Tool]) -> list[Tool]:
    by_name: dict[str, Tool] = {}
    for each in tools:
        if by_name.setdefault(each.name, each) is not each:
            logger.warning("Two tools are named %r. The first is used.", each.name)
    return list(by_name.values())


async def _listed(run: Run, group: ToolGroup, failures: dict[ToolGroup, str], called: str) -> Sequence[Tool]:
    try:
        listed = await group.tools_for(run.deps, needed=called.startswith(f"{group.name}__"))
        return tuple(listed) if isinstance(listed, Iterator) else listed
    except Exception as error:  # One source's failure must not take the others' tools away.
        run.warn_once(f"group {group.name}", f"The tools of {group.name!r} are left out: {error}")
        failures[group] = f"unavailable ({error if isinstance(error, AgentError) else safe_text(error)})"
        return ()
