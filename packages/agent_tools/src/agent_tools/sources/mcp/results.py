"""An MCP result as a tool's value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from agent_core import Media
from agent_core.extend import json_text, parse_json

from ...errors import ToolError

if TYPE_CHECKING:
    from mcp import types

# Any other type or a larger size would be refused by some provider, in this and every later request.
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGE_BYTES = 5 * 2**20


def value_of(result: types.CallToolResult) -> Any:
    items = [_item(block) for block in result.content]
    media = [item for item in items if isinstance(item, Media)]
    texts = [item for item in items if isinstance(item, str)]
    text, data = "\n".join(texts), result.structured_content
    if result.is_error:
        raise ToolError(text or (json_text(data) if data else "The tool failed, and the server gave no reason."))
    if any(block.type != "text" for block in result.content):  # The data would repeat these blocks, in base64.
        return [text, *media] if text and media else media or text
    if data is None:
        return text
    # Most servers say the same thing twice: as JSON in the text, or as the text wrapped in an object.
    if not text or _says(texts, data):
        return data
    if isinstance(data, dict) and len(data) == 1 and _says(texts, inner := next(iter(data.values()))):
        return inner
    return {"text": text, "data": data}


def _item(block: types.ContentBlock) -> str | Media:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"{block.name}: {block.uri}"
    source: Any = block.resource if block.type == "resource" else block
    if hasattr(source, "text"):
        return str(source.text)
    media_type = (source.mime_type or "unknown").lower()
    data = source.blob if block.type == "resource" else source.data
    if media_type not in _IMAGES:
        return f"[Content of the type {media_type}, which cannot be shown.]"
    return Media(media_type, data=data) if len(data) * 3 // 4 <= _MAX_IMAGE_BYTES else "[An image too large to show.]"


def _says(texts: list[str], value: Any) -> bool:
    if len(texts) == 1 and _equals(texts[0], value):
        return True
    return isinstance(value, list) and len(value) == len(texts) and all(map(_equals, texts, value))


def _equals(text: str, value: Any) -> bool:
    try:
        return bool(text == value or parse_json(text) == value)
    except ValueError:
        return False
