"""Parameters in the shorthand form: ``{"query": {"type": "string", "required": true, "default": ...}}``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agent_core.extend import JSONObject

# The keywords whose value is an object. A JSON Schema made of these alone looks much like the shorthand form.
_OBJECT_KEYWORDS = {"properties", "patternProperties", "additionalProperties", "$defs", "definitions"}


def is_shorthand(parameters: Mapping[str, Any]) -> bool:
    if not all(isinstance(inner, Mapping) for inner in parameters.values()):
        return False
    return bool(parameters.keys() - _OBJECT_KEYWORDS) or isinstance(parameters.get("properties", {}).get("type"), str)


def as_json_schema(parameters: Mapping[str, Any]) -> JSONObject:
    required = [name for name, inner in parameters.items() if inner.get("required") is True]
    properties = {name: _parameter(inner) for name, inner in parameters.items()}
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def defaults_of(parameters: Mapping[str, Any]) -> JSONObject:
    return {name: inner["default"] for name, inner in parameters.items() if "default" in inner}


def _parameter(shorthand: Mapping[str, Any]) -> JSONObject:
    schema = {key: value for key, value in shorthand.items() if not (key == "required" and isinstance(value, bool))}
    if isinstance(items := schema.get("items"), Mapping):
        schema["items"] = _parameter(items)
    if (inner := schema.get("properties")) and all(isinstance(value, Mapping) for value in inner.values()):
        schema |= as_json_schema(inner) | {key: schema[key] for key in ("type", "required") if key in schema}
    return schema
