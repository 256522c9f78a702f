"""``ToolSet``: the tools on offer at one model call, under names that every provider accepts.

A tool's wire name depends only on its own name. A name that the model wrote is mended only if it then matches a tool.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Hashable, Iterable
from typing import Any

from agent_core import ConfigurationError
from agent_core.extend import Provider
from agent_core.extend.plumbing import cached_property

from .groups import ToolGroup
from .hosted import Hosted
from .tool import Tool

_PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
# A name among a template's tags, after a namespace, or before an index or the start of its arguments.
_DEBRIS = re.compile(r"(?:\s|<[^<>]*>)*(?:(?:functions?|tools?|default_api)[.:/])?([\w-]+)(?::\d+)?\s*(?:$|[<({\[\n])")


class ToolSet:
    """It is kept for as long as the tools stay the same, so ``memo`` can hold their encoded definitions."""

    def __init__(self, tools: Iterable[Tool], hosted: Iterable[Hosted] = (), groups: Iterable[ToolGroup] = ()) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.hosted = tuple(hosted)
        self.groups = tuple(groups)
        """Those that offer tools, deferred ones included."""
        self.memo: dict[Hashable, Any] = {}
        self._names = {wire_name(name): name for name in self.tools}

    @cached_property
    def size(self) -> int:
        """About how many characters their definitions take."""
        return sum(len(tool.name) + len(tool.description) + len(str(tool.parameters)) for tool in self.tools.values())

    @cached_property
    def digest(self) -> int:
        """Of their names and schemas."""
        return hash(str([*((tool.name, tool.parameters) for tool in self.tools.values()), *self.hosted]))

    @cached_property
    def without_reader(self) -> ToolSet:
        """Without the loop's tool that reads on in a result. It is this same set if it has none."""
        others = [tool for tool in self.tools.values() if tool.loop_role != "reader"]
        return self if len(others) == len(self.tools) else ToolSet(others, self.hosted, self.groups)

    def real_name(self, called: str) -> str:
        """The tool's own name. One with debris on it, such as a leaked channel token, is cleaned only to a match."""
        if called in self._names or called in self.tools:
            return self._names.get(called, called)
        cleaned = _DEBRIS.match(called[:500])
        if cleaned:
            return self._names.get(cleaned[1], called)
        return called

    def has(self, called: str) -> bool:
        return self.real_name(called) in self.tools

    def refuse_hosted(self, provider: Provider, tool: Hosted | None = None) -> None:
        """Raises ConfigurationError if a hosted tool is on offer. Dropping it silently would change the answer."""
        if self.hosted:
            name = (tool or self.hosted[0]).name
            raise ConfigurationError(
                f"The hosted tool {name} cannot be used with {provider.name}:{provider.model}. "
                "It needs native calling on a provider that has it; web() and MCP servers work with any model."
            )


def wire_name(name: str) -> str:
    """The name that providers are sent. It depends on no other name, so it stays the same as tools come and go."""
    if _PORTABLE.fullmatch(name):
        return name
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if not _PORTABLE.match(safe):
        safe = f"_{safe}"
    return f"{safe[:55]}_{hashlib.sha256(name.encode('utf-8', 'surrogatepass')).hexdigest()[:8]}"
