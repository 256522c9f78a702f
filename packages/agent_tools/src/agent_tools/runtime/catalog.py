"""Which of an agent's tools a run may use just now."""

from __future__ import annotations

import asyncio
import difflib
import logging
from collections.abc import Sequence
from functools import cached_property

from agent_core import Run

from ..errors import ToolError
from ..groups import ToolGroup
from ..offer import Offer, wire_name
from ..parts import READ_RESULT
from ..toolbox import Toolbox
from ..tools import Tool
from .paging import reading_tool

logger = logging.getLogger("agent_tools")

_KEPT_OFFERS = 32
_LISTED_NAMES = 20


class Catalog:
    """One for each agent, shared by its runs."""

    def __init__(self, toolbox: Toolbox) -> None:
        self.toolbox = toolbox
        # The lists are kept with their offer, so that no other list can take their ids.
        self._offers: dict[tuple[int, ...], tuple[Offer, list[Sequence[Tool]]]] = {}

    async def offer(self, run: Run, *, paging: bool = False) -> Offer:
        """The tools to describe to the model. ``paging`` adds the one that reads on in a long result."""
        groups = [group for group in self.toolbox.groups if not group.why_off(run.context, run.deps)]
        listed = await asyncio.gather(*(_listed(run, group) for group in groups)) if groups else []
        lists = [self.toolbox.tools, *listed, self._reading if paging else ()]
        key = tuple(map(id, lists))
        if (kept := self._offers.get(key)) is None:
            if len(self._offers) == _KEPT_OFFERS:
                self._offers.clear()
            tools: dict[str, Tool] = {}
            for tool in (tool for source in lists for tool in source):
                if tools.setdefault(tool.name, tool) is not tool:
                    logger.warning("Two tools are named %r. The first is used.", tool.name)
            kept = self._offers[key] = Offer(tools.values()), lists
        return kept[0]

    async def find(self, run: Run, name: str) -> Tool:
        """The tool, if it may run now. Otherwise a ToolError tells the model why not."""
        offer = await self.offer(run)
        if name in offer.tools:
            return offer.tools[name]
        if name == READ_RESULT:
            return self._reading[0]
        for group in self.toolbox.groups:
            reason = group.why_off(run.context, run.deps)
            if reason and any(name in (tool.name, wire_name(tool.name)) for tool in group.tools):
                raise ToolError(f"The tool {name} was not run: its group {group.name!r} is {reason}.")
        names = [wire_name(name) for name in offer.tools]
        if len(names) > _LISTED_NAMES:
            names = difflib.get_close_matches(name[:100], names, _LISTED_NAMES, 0)
        raise ToolError(f"Unknown tool {name[:100]!r}. Tools that you can call: {', '.join(names) or 'none'}.")

    @cached_property
    def _reading(self) -> Sequence[Tool]:
        return (reading_tool(self.toolbox.max_result_chars),)


async def _listed(run: Run, group: ToolGroup) -> Sequence[Tool]:
    try:
        return await group.list_tools()
    except Exception as error:  # One source's failure must not take the others' tools away.
        run.warn_once(f"group {group.name}", f"The tools of {group.name!r} are left out: {error}")
        return ()
