"""Our tools and results in the protocol's terms."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from mcp import types

from agent_core import Media

from ...records.calls import Call
from ...records.parts import as_text
from ...sources.mcp.mending import object_schema
from ...tools.delegates import Delegate
from ...tools.tool import Tool
from ...tools.toolset import wire_name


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
    return result


def _attachment(media: Media) -> Any:
    name = media.name or "attachment"
    if media.data is None:
        return types.ResourceLink(type="resource_link", name=name, uri=media.url or "", mime_type=media.media_type)
    if media.media_type.startswith("image/"):
        return types.ImageContent(type="image", data=media.data, mime_type=media.media_type)
    blob = types.BlobResourceContents(uri=f"attachment:{quote(name)}", blob=media.data, mime_type=media.media_type)
    return types.EmbeddedResource(type="resource", resource=blob)


def not_run(call: Call, cause: str) -> types.CallToolResult:
    need = "approval" if call.waiting_for == "approval" else "an answer"
    return failure(f"Stopped at {call.name}, which was not run: it needs {need}, and {cause}.")


def failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)
