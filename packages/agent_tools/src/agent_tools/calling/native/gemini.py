"""Tools in Gemini's generateContent."""

from __future__ import annotations

import base64
from collections.abc import Sequence

from agent_core import Message, Part
from agent_core.extend import JSONObject, Native, Provider

from ...records.parts import ToolCall, ToolResult
from ...tools.tool import Tool
from .adapters import definition, read_call, without

ID_PATTERN = r"[A-Za-z0-9_-]{1,64}"

# Gemini 3 wants a signature on a turn's first call. Google offers this one for calls that it did not write.
_FOREIGN = {"thoughtSignature": base64.b64encode(b"skip_thought_signature_validator").decode()}


def define(tools: Sequence[Tool]) -> list[JSONObject]:
    return [{"functionDeclarations": [definition(tool, "parametersJsonSchema") for tool in tools]}]


def choose(choice: str) -> JSONObject:
    general: dict[str, JSONObject] = {"none": {"mode": "NONE"}, "required": {"mode": "ANY"}}
    config = general.get(choice, {"mode": "ANY", "allowedFunctionNames": [choice]})
    return {"toolConfig": {"functionCallingConfig": config}}


def lower_calls(calls: Sequence[ToolCall], provider: Provider) -> list[Part]:
    parts: list[Part] = []
    for call in calls:
        beside: JSONObject = {}
        if call.replay:
            beside = call.replay["part"]
        elif not parts:
            beside = _FOREIGN
        function = {"id": call.id, "name": call.name, "args": call.arguments}
        parts.append(Native("block", {"functionCall": function, **beside}))
    return parts


def lower_result(result: ToolResult, shown: str) -> Part:
    response = {"output" if result.status == "ok" else "error": shown}
    return Native("block", {"functionResponse": {"id": result.call_id, "name": result.name, "response": response}})


def lift(reply: Message) -> list[Part]:
    return [_lift(part) for part in reply.parts]


def _lift(part: Part) -> Part:
    match part:
        case Native(data={"functionCall": dict(call)}):
            replay = {"part": without(part.data, "functionCall")}
            return read_call(call.get("id"), call.get("name"), call.get("args"), replay)
    return part
