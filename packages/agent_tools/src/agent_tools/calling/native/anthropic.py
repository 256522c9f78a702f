"""Tools in Anthropic Messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from agent_core import Message, Part
from agent_core.extend import JSONObject, Native, Provider

from ...records.parts import ToolCall, ToolResult
from ...tools.tool import Tool
from .adapters import Fragment, FragmentReader, definition, read_call, without

ID_PATTERN = r"[A-Za-z0-9_-]{1,64}"


def define(tools: Sequence[Tool]) -> list[JSONObject]:
    return [definition(tool, "input_schema") for tool in tools]


def choose(choice: str) -> JSONObject:
    general = {"none": {"type": "none"}, "required": {"type": "any"}}
    return {"tool_choice": general.get(choice, {"type": "tool", "name": choice})}


def lower_calls(calls: Sequence[ToolCall], provider: Provider) -> list[Part]:
    return [
        Native("block", {"type": "tool_use", **(c.replay or {}), "id": c.id, "name": c.name, "input": c.arguments})
        for c in calls
    ]


def lower_result(result: ToolResult, shown: str) -> Part:
    block = {"type": "tool_result", "tool_use_id": result.call_id, "content": shown}
    return Native("block", block if result.status == "ok" else {**block, "is_error": True})


def lift(reply: Message) -> list[Part]:
    return [_lift(part) for part in reply.parts]


def _lift(part: Part) -> Part:
    match part:
        case Native(data={"type": "tool_use"} as block):
            replay = without(part.data, "id", "name", "input")
            return read_call(block.get("id"), block.get("name"), block.get("input"), replay)
    return part


def fragment_reader() -> FragmentReader:
    return _fragments


def _fragments(item: JSONObject) -> Iterator[Fragment]:
    match item:
        case {"index": int(index), "delta": {"partial_json": str(text)}}:
            yield Fragment(index, text)
        case {"index": int(index), "content_block": {"type": "tool_use", "id": str(id), "name": str(name)}}:
            yield Fragment(index, id=id, name=name)
