"""What the adapters share."""

from __future__ import annotations

from typing import Any

from agent_core.extend import JSONObject, well_formed

from ...records.parts import ToolCall
from ...tools.arguments import BadArguments, excerpt, parse_arguments
from ...tools.tool import Tool
from ...tools.toolset import wire_name

_COMBINERS = ("anyOf", "oneOf", "allOf")


def read_call(call_id: Any, name: Any, arguments: Any, replay: JSONObject) -> ToolCall:
    """A call from whatever the wire held. Unreadable arguments are replaced, or every later request would fail."""
    call_id, name = str(call_id or ""), well_formed(str(name or ""))
    try:
        return ToolCall(call_id, name, parse_arguments(arguments), replay=replay)
    except BadArguments as error:
        return ToolCall(call_id, name, {}, f"{error} You sent: {excerpt(well_formed(str(arguments)))}", replay=replay)


def definition(tool: Tool, schema_key: str) -> JSONObject:
    return {"name": wire_name(tool.name), "description": tool.description, schema_key: wire_schema(tool.parameters)}


def wire_schema(schema: JSONObject) -> JSONObject:
    """The schema as providers take it. Arguments are still validated against the original."""
    # OpenAI and Anthropic want a plain object at the top, so its alternatives' properties become optional ones.
    target = schema.get("$ref", "").split("/")
    if len(target) == 3 and target[2] in schema.get(target[1], ()):
        schema = schema | schema[target[1]][target[2]]
    branches = [branch for key in _COMBINERS for branch in schema.get(key, ()) if isinstance(branch, dict)]
    properties = {name: inner for part in (*branches, schema) for name, inner in (part.get("properties") or {}).items()}
    kept = {k: v for k, v in schema.items() if k not in (*_COMBINERS, "$schema", "$id", "$ref", "not", "enum")}
    return _with_items({"type": "object", **kept, "properties": properties})  # type: ignore[no-any-return]


def _with_items(schema: Any) -> Any:
    """OpenAI refuses an array that does not say what it holds."""
    if not isinstance(schema, dict):
        return schema
    mended: JSONObject = schema | ({"items": {}} if schema.get("type") == "array" and "items" not in schema else {})
    for key, inner in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(inner, dict):
            mended[key] = {name: _with_items(item) for name, item in inner.items()}
        elif key in (*_COMBINERS, "items", "additionalProperties"):
            mended[key] = [_with_items(item) for item in inner] if isinstance(inner, list) else _with_items(inner)
    return mended


def without(data: JSONObject, *keys: str) -> JSONObject:
    return {key: value for key, value in data.items() if key not in keys}
