"""Our tools, results and waiting calls in the protocol's terms, and the answer to a form as a decision."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import quote

from mcp import types

from agent_core import ContextProtocol, Media
from agent_core.extend import JSONObject

from ...records.calls import Call, arguments_used
from ...records.parts import ToolResult, as_text
from ...records.pending import open_calls, with_account, with_inner
from ...runtime.decisions import approve, deny, supply
from ...sources.mcp.client import object_schema
from ...sources.mcp.questions import is_question
from ...tools.tool import Delegate, Tool
from ...tools.toolset import wire_name

_NO_FIELDS: JSONObject = {"type": "object", "properties": {}}
_RESULT: JSONObject = {"type": "object", "properties": {"result": {"type": "string"}}, "required": ["result"]}


def definition_of(tool: Tool) -> types.Tool:
    # These are read-only to our guard, which sees the calls inside them. A client does not see those.
    only_reads = tool.read_only and not (tool.resumable or isinstance(tool, Delegate))
    return types.Tool(
        name=wire_name(tool.name),
        description=tool.description,
        input_schema=object_schema(tool.parameters),
        annotations=types.ToolAnnotations(read_only_hint=only_reads, idempotent_hint=tool.idempotent),
    )


def result_for(call: Call) -> types.CallToolResult:
    content = [types.TextContent(type="text", text=as_text(call.result)), *map(_attachment, call.media)]
    result = types.CallToolResult(content=content, is_error=call.status != "ok")
    if isinstance(call.result, dict):
        result.structured_content = call.result
    elif not isinstance(call.result, str):  # The protocol takes only an object, and the SDKs wrap the rest so.
        result.structured_content = {"result": call.result}
    return result


def _attachment(media: Media) -> Any:
    name = media.name or "attachment"
    if media.data is None:
        return types.ResourceLink(type="resource_link", name=name, uri=media.url or "", mime_type=media.media_type)
    if media.media_type.startswith("image/"):
        return types.ImageContent(type="image", data=media.data, mime_type=media.media_type)
    blob = types.BlobResourceContents(uri=f"attachment:{quote(name)}", blob=media.data, mime_type=media.media_type)
    return types.EmbeddedResource(type="resource", resource=blob)


def not_run(context: ContextProtocol, call: Call, cause: str) -> types.CallToolResult:
    need = "approval" if call.waiting_for == "approval" else "an answer"
    return left_waiting(context, f"Stopped at {call.name}, which was not run: it needs {need}, and {cause}.")


def left_waiting(context: ContextProtocol, reason: str) -> types.CallToolResult:
    """With what was done inside the client's call, so that its model repeats none of it."""
    call = open_calls(context)[0]
    result = with_inner(context, call, ToolResult(call.id, call.name, "error", reason))
    return failure(with_account(context, result).text)


def failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)


def form_for(call: Call) -> types.ElicitRequestFormParams:
    """Nothing is shortened: what is approved must have been shown."""
    arguments = arguments_used(call)
    shown = _visible(json.dumps(arguments, indent=2, ensure_ascii=False))
    if call.waiting_for == "approval":
        lines, schema = [f"Allow this call of {call.name}?", call.reason, shown], _NO_FIELDS
    elif is_question(call):
        lines = [f"{arguments['server']} asks: {arguments['message']}", arguments.get("url"), arguments.get("problem")]
        schema = arguments.get("schema", _NO_FIELDS)
    else:
        lines, schema = [f"Give the result of this call of {call.name}.", shown], _RESULT
    return types.ElicitRequestFormParams(message="\n".join(filter(None, lines)), requested_schema=schema)


def decided(context: ContextProtocol, call: Call, answer: types.ElicitResult) -> ContextProtocol:
    content = answer.content or {}
    is_approval = call.waiting_for == "approval"
    # A client may put a checkbox of its own in a form that has no fields.
    if answer.action != "accept" or (is_approval and any(value is False for value in content.values())):
        return deny(context, call.id)
    if is_approval:
        return approve(context, call.id)
    return supply(context, call.id, content if is_question(call) else content.get("result"))


def _visible(text: str) -> str:
    """Escapes the characters that could hide or reorder what the user reads."""
    return "".join(char if char.isprintable() or char == "\n" else json.dumps(char)[1:-1] for char in text)
