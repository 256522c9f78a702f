"""Converts an argument of the wrong type, such as "7" for a number, where its schema leaves no doubt.

There are two changes. A string is read as JSON where no string is allowed, and a null is taken to mean "left out" for
an optional property that cannot be null. Whatever else is wrong is left for validation to report.
"""

from collections.abc import Mapping
from typing import Any

from agent_core.extend import JSON_TYPES, Subschema

from .arguments import MAX_DEPTH, BadArguments, read_json


def coerce(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    coerced: dict[str, Any] = _coerce(dict(arguments), Subschema(schema), 0)
    return coerced


def _coerce(value: Any, place: Subschema, depth: int) -> Any:
    if isinstance(value, str) and place.may_read(value):
        value = _decoded(value, place.types)
    if depth > MAX_DEPTH or not isinstance(value, list | dict):
        return value
    place = place.fitting(value)
    if isinstance(value, list):
        return [_coerce(item, place.at(index), depth + 1) for index, item in enumerate(value)]
    return {
        name: _coerce(item, place.at(name), depth + 1)
        for name, item in value.items()
        if item is not None or not place.is_optional(name) or "null" in place.at(name).types
    }


def _decoded(text: str, types: set[str]) -> Any:
    try:
        value = read_json(text.lower() if text.lower() in ("true", "false") else text)
    except BadArguments:
        return text
    if type(value) is float and "number" not in types and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if value is None or JSON_TYPES[float if isinstance(value, float) else type(value)] in types:
        return value
    return text
