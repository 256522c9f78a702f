"""The adapter protocol, and which adapter serves which wire format."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from agent_core import Message, Part
from agent_core.extend import JSONObject, Provider

from ...records.parts import ToolCall, ToolResult
from ...tools.tool import Tool

_MODULES = {
    "openai": "responses",
    "openai-chat": "chat",
    "chat-template": "template",
    "anthropic": "anthropic",
    "gemini": "gemini",
}


class Adapter(Protocol):
    """The calls and results that it lowers already have names and ids that the provider accepts."""

    ID_PATTERN: str

    def define(self, tools: Sequence[Tool]) -> list[JSONObject]:
        """The body's ``tools``."""

    def choose(self, choice: str) -> JSONObject:
        """Body fields for "none", "required" or a tool's wire name."""

    def lower_calls(self, calls: Sequence[ToolCall], provider: Provider) -> list[Part]:
        """One part for each call, or one for them all."""

    def lower_result(self, result: ToolResult, shown: str) -> Part: ...

    def lift(self, reply: Message) -> list[Part]:
        """The reply's parts, with ``ToolCall`` in place of the native ones that are calls."""


def adapter_for(provider: Provider) -> Adapter | None:
    return _load(provider.format)


@cache
def _load(format: str | None) -> Adapter | None:
    module = _MODULES.get(format or "")
    return cast(Adapter, import_module(f".{module}", __package__)) if module else None
