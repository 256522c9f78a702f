"""The tools on offer, as one model's API takes them."""

from __future__ import annotations

import logging

from attrs import evolve

from agent_core import Profile
from agent_core.extend import Provider, Shape, StaticList, schema_feature

from ...records.parts import ToolCall, changed
from ...tools.tool import Tool
from ...tools.toolset import ToolSet
from . import schemas
from .registry import ToolAdapter

logger = logging.getLogger("agent_tools")


class Definitions:
    """A tool whose schema cannot be sent is left out, so that it does not take the others with it."""

    def __init__(self, toolset: ToolSet, provider: Provider, adapter: ToolAdapter, profile: Profile) -> None:
        self.tools: list[Tool] = []
        """In the order in which they are sent, with their schemas as sent."""
        self._toolset = toolset
        self._wire_names: dict[str, dict[str, str]] = {}
        for tool in toolset.tools.values():
            try:
                sendable = self._sendable(tool, provider, profile)
            except (schemas.UnusableSchema, TypeError, AttributeError, ValueError, RecursionError) as error:
                logger.warning("The tool %s is left out, because its schema cannot be sent: %s.", tool.name, error)
                continue
            if not profile.refuses or profile.takes(schema_feature(sendable.parameters)):
                self.tools.append(sendable)
        defined = adapter.define(self.tools)
        if not profile.takes("strict"):
            defined = [entry | {"strict": False} if entry.get("strict") else entry for entry in defined]
        self.body = StaticList(defined)

    def _sendable(self, tool: Tool, provider: Provider, profile: Profile) -> Tool:
        schema = schemas.portable(tool.parameters)
        if is_ollama(provider) or not profile.takes("references"):
            schema = schemas.inlined(schema)
        if provider.format == "anthropic" or profile.family == "claude" or not profile.takes("property_names"):
            names = schemas.plain_names(schema)
            if names:
                self._wire_names[tool.name] = names
                schema = schemas.with_names(schema, names)
        if schema == tool.parameters:
            return tool
        return evolve(tool, arguments=Shape(schema))

    def as_sent(self, call: ToolCall) -> ToolCall:
        """The call with the property names that the model knows."""
        names = self._wire_names.get(call.name)
        if names:
            return changed(call, arguments=schemas.with_keys(call.arguments, names))
        return call

    def as_meant(self, call: ToolCall) -> ToolCall:
        """The call with the tool's own property names."""
        names = self._wire_names.get(self._toolset.real_name(call.name))
        if not names:
            return call
        own_names = {sent: own for own, sent in names.items()}
        return changed(call, arguments=schemas.with_keys(call.arguments, own_names))


def definitions_for(toolset: ToolSet, provider: Provider, adapter: ToolAdapter, profile: Profile) -> Definitions:
    key = (Definitions, provider.format, is_ollama(provider), profile)
    if key not in toolset.memo:
        toolset.memo[key] = Definitions(toolset, provider, adapter, profile)
    definitions: Definitions = toolset.memo[key]
    return definitions


def is_ollama(provider: Provider) -> bool:
    """Ollama drops references and the choice of tool without a word, so no refusal would teach us that."""
    return provider.name == "ollama" or ":11434" in getattr(provider, "address", "")
