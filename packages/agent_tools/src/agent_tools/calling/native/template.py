"""Tools in a Hugging Face chat template: as in Chat Completions, but with arguments as objects."""

from __future__ import annotations

from collections.abc import Sequence

from agent_core import Part
from agent_core.extend import JSONObject, Native, Provider

from ...records.parts import ToolCall
from .chat import ID_PATTERN, define, lift, lower_result

__all__ = ["ID_PATTERN", "choose", "define", "lift", "lower_calls", "lower_result"]


def choose(choice: str) -> JSONObject:
    return {"tools": None} if choice == "none" else {}


def lower_calls(calls: Sequence[ToolCall], provider: Provider) -> list[Part]:
    entries = [{"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in calls]
    return [Native("field", {"tool_calls": entries})]
