"""Reads the schemas that real servers send, which mix OpenAPI, old drafts and mistakes, as their authors meant them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .._internal.jsonio import MAX_DEPTH, JSONObject
from ..errors import ConfigurationError
from .scalars import JSON_TYPES

_TYPE_NAMES = {name: name for name in JSON_TYPES.values()} | {cls.__name__: name for cls, name in JSON_TYPES.items()}
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMAS = ("additionalProperties", "additionalItems", "propertyNames", "contains", "not", "if", "then", "else")
_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
# A keyword whose value is of another kind says nothing, and would make the validator raise.
_VALUE_KINDS: dict[str, Any] = {
    **dict.fromkeys(_SCHEMA_MAPS, Mapping),
    **dict.fromkeys((*_SCHEMA_LISTS, "enum", "required"), list | tuple),
    **dict.fromkeys(_SCHEMAS, Mapping | bool),
    **dict.fromkeys(_LIMITS + _COUNTS, int | float),
    **dict.fromkeys(("pattern", "format", "$ref", "$schema"), str),
    "items": Mapping | bool | list,
}


def standard_schema(schema: Mapping[str, Any]) -> JSONObject:
    """An equal schema if it was valid. Raises ConfigurationError if its outermost type is unknown."""
    declared = schema.get("type", [])
    if any(name not in JSON_TYPES.values() for name in (declared if isinstance(declared, list) else [declared])):
        raise ConfigurationError(
            f"{declared!r} is not a JSON Schema type. Use one of: {', '.join(JSON_TYPES.values())}."
        )
    standard: JSONObject = _standard(schema, str(schema.get("$schema", "")), 0)
    return standard


def _standard(given: Any, dialect: str, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ConfigurationError(f"The schema is nested more than {MAX_DEPTH} levels deep. Use $ref for recursion.")
    if not isinstance(given, Mapping):
        return given if isinstance(given, bool) else {}
    schema = {key: value for key, value in given.items() if isinstance(value, _VALUE_KINDS.get(key, object))}
    _gather_required(schema)
    _mend_type(schema)
    _drop_unreadable_names(schema)
    if not re.search("draft-0[34]", dialect):
        _mend_exclusive_bounds(schema)
    if isinstance(schema.get("items"), list) and not re.search("draft-0|2019", dialect):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for keyword, value in schema.items():
        if keyword in _SCHEMA_MAPS:
            schema[keyword] = {name: _standard(inner, dialect, depth + 1) for name, inner in value.items()}
        elif keyword in _SCHEMA_LISTS or (keyword == "items" and isinstance(value, list)):
            schema[keyword] = [_standard(inner, dialect, depth + 1) for inner in value]
        elif keyword in _SCHEMAS or keyword == "items":
            schema[keyword] = _standard(value, dialect, depth + 1)
    if schema.pop("nullable", None) is True:
        return _with_null(schema)
    return schema


def _gather_required(schema: JSONObject) -> None:
    """Draft 3 marks a required property on the property itself."""
    properties = schema.get("properties", {}).items()
    if marked := [name for name, inner in properties if isinstance(inner, Mapping) and inner.get("required") is True]:
        schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *marked]))


def _mend_type(schema: JSONObject) -> None:
    if "type" not in schema:
        return
    declared = schema["type"]
    is_list = isinstance(declared, list)
    names = [_TYPE_NAMES.get(str(name).lower()) for name in (declared if is_list else [declared])]
    if None in names or not names:
        del schema["type"]
    else:
        schema["type"] = names if is_list else names[0]


def _drop_unreadable_names(schema: JSONObject) -> None:
    """jsonschema gives the patterns of property names straight to ``re``."""
    try:
        for pattern in schema.get("patternProperties", ()):
            re.compile(pattern)
    except re.error:
        del schema["patternProperties"]
        schema.pop("additionalProperties", None)


def _mend_exclusive_bounds(schema: JSONObject) -> None:
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _with_null(schema: JSONObject) -> JSONObject:
    if schema.keys() & {"$ref", "anyOf", "oneOf", "allOf", "const"}:
        return {"anyOf": [schema, {"type": "null"}]}
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if declared := schema.get("type"):
        schema["type"] = list(dict.fromkeys([*([declared] if isinstance(declared, str) else declared), "null"]))
    return schema
