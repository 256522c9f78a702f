"""An MCP result as a tool's value.

What a server says twice, as text and as data, is said once. What a model cannot be sent is replaced by a note.
"""

from __future__ import annotations

import base64
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from agent_core import Media
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import json_text, parse_json

from ...errors import ToolError
from ..documents import reader
from ..documents.decoding import NotTextError
from ..media_types import MAX_IMAGE_BYTES, PDF, SIGNATURES, media_type_of

if TYPE_CHECKING:
    from mcp import types

_NEVER_TEXT = re.compile(r"audio/|video/|image/(?!svg)|application/pdf")

Contents: TypeAlias = "types.TextResourceContents | types.BlobResourceContents"


def value_of(result: types.CallToolResult) -> Any:
    items = [item for block in result.content for item in items_of(block)]
    texts = [item for item in items if isinstance(item, str)]
    data = _new_data(result)
    if result.is_error:
        reason = "\n".join(texts)
        raise ToolError(reason or (json_text(data) if data else "The tool failed, and the server gave no reason."))
    if data is None:
        return joined(items)
    value = _said_once(texts, data)
    media = [item for item in items if isinstance(item, Media)]
    return [value, *media] if media else value


def schema_of_values(declared: JSONObject) -> JSONObject:
    """What ``value_of`` gives for a tool with this output schema. It is empty where that depends on the answer."""
    properties = declared.get("properties")
    if not isinstance(properties, dict):
        return {}
    if len(properties) != 1:
        return declared
    match properties:  # The Python SDKs wrap all that is not an object.
        case {"result": {"type": "array" | "string" | "integer" | "number" | "boolean"} as wrapped}:
            return {"$defs": declared.get("$defs"), **wrapped}
    return {}


def joined(items: list[str | Media]) -> Any:
    """The items as a tool's value."""
    text = "\n".join(item for item in items if isinstance(item, str))
    media = [item for item in items if isinstance(item, Media)]
    if text and media:
        return [text, *media]
    return media or text


def items_of(block: types.ContentBlock) -> list[str | Media]:
    if block.type == "text":
        return [block.text]
    if block.type == "resource_link":
        name = f"{block.title} ({block.name})" if block.title and block.title != block.name else block.name
        return [f"{name}: {block.uri}\n{block.description or ''}".strip()]
    if block.type == "resource":
        return with_address(block.resource)
    return [showable(_binary(block.data, block.mime_type))]


def with_address(resource: Contents) -> list[str | Media]:
    heading, item = f"[Resource {resource.uri}]", showable(content_of(resource))
    return [f"{heading}\n{item}"] if isinstance(item, str) else [heading, item]


def content_of(resource: Contents) -> str | Media:
    """A blob that is text or a document counts as text, since servers send whole files so, often without a type."""
    from mcp import types

    if isinstance(resource, types.TextResourceContents):
        return resource.text
    item = _binary(resource.blob, resource.mime_type)
    if isinstance(item, Media) and not _NEVER_TEXT.match(item.media_type):
        content, charset = base64.b64decode(item.data or ""), re.search(r"charset=\"?([\w-]+)", item.media_type)
        with suppress(ValueError, LookupError):
            content = content.decode(charset[1]).encode() if charset else content
        with suppress(NotTextError):
            return _text_of(content)
    return item


def showable(item: str | Media) -> str | Media:
    """The item, or a note in place of one that a model cannot be sent."""
    if isinstance(item, str):
        return item
    if item.media_type == PDF:
        with suppress(NotTextError):  # Only its label says that it is one.
            return _text_of(base64.b64decode(item.data or ""))
    if not item.is_image or item.media_type not in SIGNATURES:
        return f"[Content of the type {item.media_type}, which cannot be shown.]"
    if len(item.data or "") * 3 // 4 <= MAX_IMAGE_BYTES:
        return item
    return "[An image too large to show.]"


def _text_of(content: bytes) -> str:
    try:
        return reader.read(content).text_with_notice
    except NotTextError:
        raise
    except (ValueError, ToolError) as error:
        return f"[Content that cannot be shown: {error}.]"


def _binary(data: str, label: str | None) -> str | Media:
    try:
        content = base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        return "[Content that is not valid base64, and cannot be shown.]"
    media_type = media_type_of(content) or (label or "unknown").lower()
    return Media(media_type, data=base64.b64encode(content).decode())


def _new_data(result: types.CallToolResult) -> Any:
    """The structured content, without what would repeat the other blocks in base64."""
    data = result.structured_content
    others = [block for block in result.content if block.type != "text"]
    if data is None or not others:
        return data
    if isinstance(data, dict) and len(data) == 1 and _lists_blocks(next(iter(data.values())), result.content):
        return None
    sources = [getattr(block, "resource", block) for block in others]
    return _without(data, {getattr(source, "data", "") or getattr(source, "blob", "") for source in sources} - {""})


def _lists_blocks(value: Any, blocks: list[types.ContentBlock]) -> bool:
    items = value if isinstance(value, list) else [value]
    return [isinstance(item, dict) and item.get("type") for item in items] == [block.type for block in blocks]


def _without(data: Any, payloads: set[str]) -> Any:
    if isinstance(data, dict):
        return {key: _without(value, payloads) for key, value in data.items()}
    if isinstance(data, list):
        return [_without(value, payloads) for value in data]
    return "[Binary content.]" if data in payloads else data


def _said_once(texts: list[str], data: Any) -> Any:
    """Most servers say the same thing twice: as JSON in the text, or as the text wrapped in an object."""
    if not any(texts) and data in ({"result": []}, {"result": ""}, {"result": None}):
        return data["result"]  # As it would be if it were not empty.
    if not any(texts) or _says(texts, data):
        return data
    if isinstance(data, dict) and len(data) == 1:
        (inner,) = data.values()
        if _says(texts, inner):
            return inner
    return {"text": "\n".join(texts), "data": data}


def _says(texts: list[str], value: Any) -> bool:
    if len(texts) == 1 and _equals(texts[0], value):
        return True
    return isinstance(value, list) and len(value) == len(texts) and all(map(_equals, texts, value))


def _equals(text: str, value: Any) -> bool:
    try:
        return bool(text == value or parse_json(text) == value)
    except ValueError:
        return False
