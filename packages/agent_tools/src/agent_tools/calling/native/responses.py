"""Tools in OpenAI Responses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from agent_core import Message, Part
from agent_core.extend import JSONObject, Native, Provider
from agent_core.extend.plumbing import json_text

from ...records.parts import ToolCall, ToolResult
from ...tools.tool import Tool
from .adapters import Fragment, FragmentReader, definition, read_call, without

ID_PATTERN = r"[A-Za-z0-9_-]{1,64}"

_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"),
    *("description", "title", "format"),
}
_STRICT_FORMATS = (None, "date-time", "date", "time", "uuid", "email")


def define(tools: Sequence[Tool]) -> list[JSONObject]:
    # Left unsaid, strict mode is on, and makes optional fields required and free-form objects empty.
    definitions = [definition(tool, "parameters") for tool in tools]
    return [{"type": "function", **d, "strict": _is_closed(d["parameters"])} for d in definitions]


def _is_closed(schema: JSONObject) -> bool:
    """Whether OpenAI's strict mode takes the schema as it stands. Rewriting it would change its meaning."""
    for node in _nodes(schema):
        if not isinstance(node, dict) or not node.keys() & {"type", "anyOf"}:
            return False
        if node.keys() - _STRICT_KEYWORDS:
            return False
        if node.get("format") not in _STRICT_FORMATS or (node.get("type") == "array" and "items" not in node):
            return False
        if "object" in node.get("type", ""):
            optional = set(node.get("properties", ())) - set(node.get("required", ()))
            if node.get("additionalProperties") is not False or optional:
                return False
    return True


def _nodes(schema: Any) -> Iterator[Any]:
    yield schema
    items = [schema["items"]] if "items" in schema else []
    for child in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items):
        yield from _nodes(child)


def choose(choice: str) -> JSONObject:
    return {"tool_choice": choice if choice in ("none", "required") else {"type": "function", "name": choice}}


def lower_calls(calls: Sequence[ToolCall], provider: Provider) -> list[Part]:
    return [Native("item", _item(call)) for call in calls]


def _item(call: ToolCall) -> JSONObject:
    item = {"type": "function_call"}
    if call.replay and call.replay.get("type") == "function_call":  # The model may have begun in Chat Completions.
        item = call.replay
    return item | {"call_id": call.id, "name": call.name, "arguments": json_text(call.arguments)}


def lower_result(result: ToolResult, shown: str) -> Part:
    return Native("item", {"type": "function_call_output", "call_id": result.call_id, "output": shown})


def lift(reply: Message) -> list[Part]:
    return [_lift(part) for part in reply.parts]


def _lift(part: Part) -> Part:
    match part:
        case Native(data={"type": "function_call"} as item):
            replay = without(part.data, "call_id", "name", "arguments", "status")
            cut = item.get("status") == "incomplete"
            return read_call(item.get("call_id"), item.get("name"), "{" if cut else item.get("arguments"), replay)
    return part


def fragment_reader() -> FragmentReader:
    return _fragments


def _fragments(item: JSONObject) -> Iterator[Fragment]:
    match item:
        case {"type": "response.function_call_arguments.delta", "delta": str(text)}:
            yield Fragment(item.get("output_index"), text)
        case {"type": "response.output_item.added", "item": {"type": "function_call", "name": str(name)} as call}:
            yield Fragment(item.get("output_index"), id=str(call.get("call_id") or ""), name=name)
