"""Which of a server's tools are offered, and their definitions as our tools."""

from __future__ import annotations

import logging
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Literal

from attrs import frozen

from agent_core.extend import Shape

from ...tools.described import DescribedTool
from ...tools.tool import Tool, ToolOptions
from .calling import RemoteTool
from .connection import Connect, ServerConnection
from .mending import without_dangling_references
from .resources import resource_tools
from .results import schema_of_values

if TYPE_CHECKING:
    from mcp import types

logger = logging.getLogger("agent_tools")


@frozen
class Selection:
    """A tool must be in every list of ``allowed``, and not in ``excluded``. A name may hold ``*``."""

    allowed: tuple[tuple[str, ...], ...] = ()
    excluded: tuple[str, ...] = ()

    @classmethod
    def of(cls, only: Collection[str] | None, exclude: Collection[str]) -> Selection:
        return cls(() if only is None else (_names(only),), _names(exclude))

    def __and__(self, other: Selection) -> Selection:
        return Selection(self.allowed + other.allowed, self.excluded + other.excluded)

    def admits(self, server: str, tool: str) -> bool:
        # A slip of letter case must not let a tool through, and so is forgiven only here.
        if any(_matches(pattern.lower(), server.lower(), tool.lower()) for pattern in self.excluded):
            return False
        return all(any(_matches(pattern, server, tool) for pattern in names) for names in self.allowed)

    def unknown_names(self, server: str, tools: Collection[str]) -> list[str]:
        patterns = {pattern for names in (*self.allowed, self.excluded) for pattern in names}
        return sorted(pattern for pattern in patterns if not any(_matches(pattern, server, tool) for tool in tools))


@frozen
class Offering:
    """Which tools are offered, and on what terms."""

    server: str
    selection: Selection
    needs_approval: bool | Literal["writes"]
    trust_annotations: bool
    timeout: float | None
    resources: bool

    def tools(self, definitions: list[types.Tool], connection: ServerConnection, connect: Connect) -> tuple[Tool, ...]:
        tools: dict[str, Tool] = {}
        for definition in definitions:
            if self.selection.admits(self.server, definition.name):
                try:
                    tools[definition.name] = self._tool(definition, connection.asks_in_rounds, connect)
                except Exception as error:  # Whatever is in one schema, the other tools stay.
                    logger.warning(
                        "The tool %r of the MCP server %r is left out: %s", definition.name, self.server, error
                    )
        names = {definition.name for definition in definitions}
        if self.resources and connection.has_resources:
            for name, tool in resource_tools(self.server, connect, self._options(True, True)).items():
                if name not in names and self.selection.admits(self.server, name):
                    tools[name] = tool
                names.add(name)
        unknown = self.selection.unknown_names(self.server, names)
        if unknown:
            logger.warning("The MCP server %r has no tool named %s.", self.server, ", ".join(unknown))
        return tuple(tools.values())

    def _tool(self, definition: types.Tool, in_rounds: bool, connect: Connect) -> Tool:
        hints = definition.annotations
        only_reads = bool(hints and hints.read_only_hint)
        repeatable = only_reads or bool(hints and hints.idempotent_hint)
        remote = RemoteTool(self.server, definition.name, repeatable, connect)
        return DescribedTool(
            f"{self.server}__{definition.name}",
            (definition.description or definition.title or "").strip(),
            Shape(without_dangling_references(definition.input_schema)),
            remote.call_in_rounds if in_rounds else remote.call,
            result_schema=schema_of_values(definition.output_schema or {}),
            **self._options(only_reads, repeatable, open_world=bool(hints and hints.open_world_hint))
            | ToolOptions(resumable=in_rounds),
        )

    def _options(self, only_reads: bool, repeatable: bool, *, open_world: bool = False) -> ToolOptions:
        asks: bool | None = self.needs_approval is True or (self.needs_approval == "writes" and not only_reads)
        if self.needs_approval == "writes" and only_reads and open_world:
            asks = None  # Its arguments may leave the server, so the guard decides.
        return ToolOptions(
            timeout=self.timeout,
            needs_approval=asks,
            idempotent=repeatable,
            untrusted=True,
            read_only=only_reads and self.trust_annotations,
        )


def _names(names: Collection[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        return (names,)
    return tuple(names)


def _matches(pattern: str, server: str, tool: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in (tool, f"{server}__{tool}"))
