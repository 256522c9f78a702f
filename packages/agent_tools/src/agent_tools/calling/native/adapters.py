"""What a tool adapter is, which one serves each wire format, and the helpers that they share.

An adapter is given only names and ids that its provider accepts. Ours are imported on first use.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

from agent_core import ConfigurationError, Message, Part, Request
from agent_core.extend import JSONObject, Provider
from agent_core.extend.plumbing import well_formed

from ...records.parts import ToolCall, ToolResult
from ...tools.arguments import BadArguments, excerpt, parse_arguments
from ...tools.tool import Tool
from ...tools.toolset import wire_name


class Fragment(NamedTuple):
    """A streamed piece of the call that has this ``key`` in its reply. One with a ``name`` opens the call."""

    key: Hashable
    text: str = ""
    id: str = ""
    name: str = ""


FragmentReader: TypeAlias = Callable[[JSONObject], Iterable[Fragment]]
"""Takes the items of one stream in turn."""


class ToolAdapter(NamedTuple):
    """Writes and reads tool calls in one wire format. It is made from a module or an object with these members."""

    ID_PATTERN: str
    """The call ids that the provider accepts."""
    define: Callable[[Sequence[Tool]], list[JSONObject]]
    """The body's ``tools``."""
    choose: Callable[[str], JSONObject]
    """Body fields for "none", "required" or a tool's wire name."""
    lower_calls: Callable[[Sequence[ToolCall], Provider], list[Part]]
    """One part for each call, or one for them all."""
    lower_result: Callable[[ToolResult, str], Part]
    """The part that answers a call, given the result and its text for the model."""
    lift: Callable[[Message], list[Part]]
    """The reply's parts, with ``ToolCall`` in place of the native ones that are calls."""
    complete: Callable[[Request, Provider], Request] | None = None
    """The request with any last changes, for a format whose tools do not go under ``tools``."""
    fragment_reader: Callable[[], FragmentReader] | None = None
    """For a format that streams a call's arguments in pieces."""
    FRAGMENT_MARKER: str = ""
    """Text that is in each item that holds such a piece."""


# A string names a module here, which is imported on first use.
_adapters: dict[str, ToolAdapter | str] = {
    "openai": "responses",
    "openai-chat": "chat",
    "chat-template": "template",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "bedrock": "converse",
}


def register_tool_adapter(format: str, adapter: object) -> None:
    """Lets models of this wire format call tools through their API.

    The adapter is a module or an instance. It has ``ID_PATTERN``, ``define(tools)``, ``choose(choice)``,
    ``lower_calls(calls, provider)``, ``lower_result(result, shown)`` and ``lift(reply)``.
    """
    _adapters[format] = _adapter_from(adapter, format)


def adapter_for(provider: Provider) -> ToolAdapter | None:
    found = _adapters.get(provider.format or "")
    return _load(found) if isinstance(found, str) else found


@cache
def _load(module: str) -> ToolAdapter:
    return _adapter_from(import_module(f".{module}", __package__), module)


def _adapter_from(source: object, format: str) -> ToolAdapter:
    members = {name: getattr(source, name) for name in ToolAdapter._fields if hasattr(source, name)}
    if missing := [name for name in ToolAdapter._fields if name not in members | ToolAdapter._field_defaults]:
        raise ConfigurationError(f"The tool adapter for {format!r} lacks {', '.join(missing)}.")
    return ToolAdapter(**members)


def read_call(call_id: Any, name: Any, arguments: Any, replay: JSONObject) -> ToolCall:
    """A call from whatever the wire held. Unreadable arguments are replaced, or every later request would fail."""
    call_id, name = str(call_id or ""), well_formed(str(name or ""))
    try:
        return ToolCall(call_id, name, parse_arguments(arguments), replay=replay)
    except BadArguments as error:
        return ToolCall(call_id, name, {}, f"{error} You sent: {excerpt(well_formed(str(arguments)))}", replay=replay)


def definition(tool: Tool, schema_key: str) -> JSONObject:
    return {"name": wire_name(tool.name), "description": tool.description, schema_key: tool.parameters}


def without(data: JSONObject, *keys: str) -> JSONObject:
    return {key: value for key, value in data.items() if key not in keys}
