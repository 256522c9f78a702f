"""The adapter protocol, and which adapter serves which wire format."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from agent_core import ConfigurationError, Message, Part
from agent_core.extend import JSONObject, Provider

from ...records.parts import ToolCall, ToolResult
from ...tools.tool import Tool


class ToolAdapter(Protocol):
    """Writes and reads tool calls in one wire format.

    The calls and results that it lowers already have names and ids that the provider accepts.

    Three more members are optional. ``complete(request, provider)`` returns the lowered request with any last changes,
    for a format whose tools do not go under ``tools``. ``fragment_reader()`` returns a ``FragmentReader``, for a format
    that streams a call's arguments in pieces. ``FRAGMENT_MARKER`` is text that is in each item that holds a piece.
    """

    ID_PATTERN: str

    def define(self, tools: Sequence[Tool]) -> list[JSONObject]:
        """The body's ``tools``."""

    def choose(self, choice: str) -> JSONObject:
        """Body fields for "none", "required" or a tool's wire name."""

    def lower_calls(self, calls: Sequence[ToolCall], provider: Provider) -> list[Part]:
        """One part for each call, or one for them all."""

    def lower_result(self, result: ToolResult, shown: str) -> Part:
        """The part that answers a call. ``shown`` is the result's text for the model."""

    def lift(self, reply: Message) -> list[Part]:
        """The reply's parts, with ``ToolCall`` in place of the native ones that are calls."""


# A string names a module here, which is imported on first use.
_adapters: dict[str, ToolAdapter | str] = {
    "openai": "responses",
    "openai-chat": "chat",
    "chat-template": "template",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "bedrock": "converse",
}
_MEMBERS = ("ID_PATTERN", "define", "choose", "lower_calls", "lower_result", "lift")


def register_tool_adapter(format: str, adapter: ToolAdapter) -> None:
    """Lets models of this wire format call tools through their API.

    The adapter is a module or an instance. It has ``ID_PATTERN``, ``define(tools)``, ``choose(choice)``,
    ``lower_calls(calls, provider)``, ``lower_result(result, shown)`` and ``lift(reply)``.
    """
    if missing := [member for member in _MEMBERS if not hasattr(adapter, member)]:
        raise ConfigurationError(f"The tool adapter for {format!r} lacks {', '.join(missing)}.")
    _adapters[format] = adapter


def adapter_for(provider: Provider) -> ToolAdapter | None:
    found = _adapters.get(provider.format or "")
    return _load(found) if isinstance(found, str) else found


@cache
def _load(module: str) -> ToolAdapter:
    return cast(ToolAdapter, import_module(f".{module}", __package__))
