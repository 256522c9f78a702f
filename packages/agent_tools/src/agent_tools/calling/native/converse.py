"""Tools in Bedrock's Converse."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import evolve

from agent_core import Message, Part, Request
from agent_core.extend import JSONObject, Native, Provider

from ...records.parts import ToolCall, ToolResult
from ...tools.tool import Tool
from .adapters import Fragment, FragmentReader, definition, read_call, without

ID_PATTERN = r"[A-Za-z0-9_.:-]{1,64}"

# Converse refuses a history with calls unless the request defines a tool.
_PLACEHOLDER = {
    "name": "no_tools",
    "description": "No tool is available now. Never call this: answer in words.",
    "inputSchema": {"json": {"type": "object", "properties": {}}},
}


def define(tools: Sequence[Tool]) -> list[JSONObject]:
    return [{"toolSpec": _specification(definition(tool, "json"))} for tool in tools]


def _specification(defined: JSONObject) -> JSONObject:
    described = {"description": defined["description"]} if defined["description"].strip() else {}
    return {"name": defined["name"], **described, "inputSchema": {"json": defined["json"]}}


def choose(choice: str) -> JSONObject:
    general: dict[str, JSONObject] = {"none": {"none": {}}, "required": {"any": {}}}
    return {"toolChoice": general.get(choice, {"tool": {"name": choice}})}


def complete(request: Request, provider: Provider) -> Request:
    """Moves the tools and the choice under ``toolConfig``, and stands in for "none", which Converse lacks."""
    body = without(dict(request.extra_body), "tools", "toolChoice")
    tools, choice = request.extra_body.get("tools"), request.extra_body.get("toolChoice")
    if choice == {"none": {}}:
        choice = None
        if request.profile.family == "claude":  # Its own field keeps the tools in the prompt, and so the cache.
            body["additionalModelRequestFields"] = {"tool_choice": {"type": "none"}}
        else:
            tools = None
    if not tools and any(_is_call(part) for message in request.messages for part in message.parts):
        tools = [{"toolSpec": _PLACEHOLDER}]
    if tools:
        body["toolConfig"] = {"tools": tools, "toolChoice": choice} if choice else {"tools": tools}
    return evolve(request, extra_body=body)


def _is_call(part: Part) -> bool:
    return isinstance(part, Native) and "toolUse" in part.data


def lower_calls(calls: Sequence[ToolCall], provider: Provider) -> list[Part]:
    return [Native("block", {"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.arguments}}) for c in calls]


def lower_result(result: ToolResult, shown: str) -> Part:
    # Some models refuse the status, so it is sent only when it says something.
    status = {} if result.status == "ok" else {"status": "error"}
    return Native("block", {"toolResult": {"toolUseId": result.call_id, "content": [{"text": shown}], **status}})


def lift(reply: Message) -> list[Part]:
    return [_lift(part) for part in reply.parts]


def _lift(part: Part) -> Part:
    match part:
        case Native(data={"toolUse": dict(call)}) if call.get("type") != "server_tool_use":
            return read_call(call.get("toolUseId"), call.get("name"), call.get("input"), {})
    return part


def fragment_reader() -> FragmentReader:
    return _fragments


def _fragments(item: JSONObject) -> Iterator[Fragment]:
    match item:
        case {"contentBlockDelta": {"contentBlockIndex": int(index), "delta": {"toolUse": {"input": str(text)}}}}:
            yield Fragment(index, text)
        case {"contentBlockStart": {"contentBlockIndex": int(index), "start": {"toolUse": dict(call)}}}:
            if call.get("type") != "server_tool_use":
                yield Fragment(index, id=str(call.get("toolUseId") or ""), name=str(call.get("name") or ""))
