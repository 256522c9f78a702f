"""Converts an argument of the wrong type, such as "7" for a number, where its schema leaves no doubt."""

from collections.abc import Mapping
from typing import Any

from agent_core.extend import JSON_TYPES

from .arguments import MAX_DEPTH, BadArguments, read_json
from .references import resolve_reference

_Schema = Mapping[str, Any]


def coerce(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    coerced: dict[str, Any] = _coerce(dict(arguments), [schema], schema, 0)
    return coerced


def property_types(schema: Mapping[str, Any], name: str) -> set[str]:
    """The JSON types that an object's schema allows for one property."""
    return _types(_branches(_property_schemas(_branches([schema], schema), name), schema))


def _coerce(value: Any, schemas: list[Any], root: _Schema, depth: int) -> Any:
    branches = _branches(schemas, root)
    if depth > MAX_DEPTH or not all(branches):
        return value
    if isinstance(value, str):
        value = _decoded(value, _types(branches))
    branches = [branch for branch in branches if JSON_TYPES.get(type(value)) in _types([branch])]
    if isinstance(value, list) and branches:
        return [_coerce(item, _item_schemas(branches, at), root, depth + 1) for at, item in enumerate(value)]
    if isinstance(value, dict) and branches:
        branches = [branch for branch in branches if _may_describe(branch, value)] or branches
        mended = {}
        for name, item in value.items():
            allowed = _property_schemas(branches, name)
            required = any(name in _list(branch.get("required")) for branch in branches)
            if item is not None or required or "null" in _types(_branches(allowed, root)):
                mended[name] = _coerce(item, allowed, root, depth + 1)
        return mended
    return value


def _decoded(text: str, types: set[str]) -> Any:
    if "string" in types:
        return text
    try:
        value = read_json(text.lower() if text.lower() in ("true", "false") else text)
    except BadArguments:
        return text
    if isinstance(value, float) and "number" not in types and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if value is None or JSON_TYPES[type(value)] in types:
        return value
    return text


def _branches(schemas: list[Any], root: _Schema) -> list[_Schema]:
    """The plain schemas of which a value must match one, with references and unions opened. `{}` allows anything."""
    found: list[_Schema] = []
    waiting, opened = list(schemas), set()
    while waiting:
        schema = waiting.pop()
        if not isinstance(schema, Mapping):
            found.append({})
        elif isinstance(reference := schema.get("$ref"), str):
            if reference not in opened:
                opened.add(reference)
                waiting.append(resolve_reference(reference, root))
        elif "properties" in schema or "items" in schema:
            found.append(schema)
        elif choices := _list(schema.get("anyOf") or schema.get("oneOf")):
            shared = {"type": schema["type"]} if "type" in schema else {}
            waiting += [{**shared, **choice} if isinstance(choice, Mapping) else choice for choice in choices]
        elif len(parts := _list(schema.get("allOf"))) == 1:
            waiting += parts
        else:
            found.append(schema)
    return found or [{}]


def _types(branches: list[_Schema]) -> set[str]:
    types: set[str] = set()
    for branch in branches:
        values = [branch["const"]] if "const" in branch else _list(branch.get("enum"))
        declared = [branch["type"]] if isinstance(branch.get("type"), str) else _list(branch.get("type"))
        types.update(declared or [JSON_TYPES.get(type(value), "") for value in values] or JSON_TYPES.values())
    if "number" in types:
        return types | {"integer"}
    return types


def _may_describe(branch: _Schema, value: dict[str, Any]) -> bool:
    """Whether this member of a union of objects can be the one meant, going by required names and constant tags."""
    properties = branch.get("properties", {}).items()
    tags = {name: schema["const"] for name, schema in properties if isinstance(schema, Mapping) and "const" in schema}
    return all(name in value for name in _list(branch.get("required"))) and all(
        value.get(name, tag) == tag for name, tag in tags.items()
    )


def _property_schemas(branches: list[_Schema], name: str) -> list[Any]:
    declared = [branch["properties"][name] for branch in branches if name in branch.get("properties", ())]
    return declared or [branch.get("additionalProperties") for branch in branches]


def _item_schemas(branches: list[_Schema], at: int) -> list[Any]:
    positional = [_list(branch.get("prefixItems") or branch.get("items")) for branch in branches]
    return [row[at] if at < len(row) else branch.get("items") for row, branch in zip(positional, branches, strict=True)]


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
