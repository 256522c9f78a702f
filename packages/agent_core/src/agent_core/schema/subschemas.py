"""Finds what a JSON Schema says about one place in a value, through references and unions.

This only reads a schema. It validates nothing, and where it cannot tell, it allows every type.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, TypeAlias
from urllib.parse import unquote

JSON_TYPES: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
"""What JSON Schema calls each type of JSON data."""

_AMBIGUOUS = re.compile(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*")

_Schema: TypeAlias = Mapping[str, Any]


class Subschema:
    """What a schema allows at one place in a value. ``Subschema(schema)`` is the place of the whole value."""

    def __init__(self, root: _Schema, schemas: list[Any] | None = None) -> None:
        self._root = root
        self._branches = _branches([root] if schemas is None else schemas, root)

    @property
    def types(self) -> set[str]:
        """The JSON types that a value may have here."""
        return set().union(*map(_types, self._branches))

    def allows(self, value: Any) -> bool:
        """Whether this JSON value is of a type that is allowed here."""
        return JSON_TYPES[float if isinstance(value, float) else type(value)] in self.types

    def fitting(self, value: list[Any] | dict[str, Any]) -> Subschema:
        """The members of a union that this list or object can be meant for."""
        kind = "array" if isinstance(value, list) else "object"
        branches = [branch for branch in self._branches if kind in _types(branch)]
        if isinstance(value, dict):
            branches = [branch for branch in branches if _may_describe(branch, value)] or branches
        return Subschema(self._root, branches)

    def at(self, step: str | int) -> Subschema:
        """The place of one key of an object, or of one item of a list."""
        if isinstance(step, int):
            return Subschema(self._root, [_item_schema(branch, step) for branch in self._branches])
        declared = [branch["properties"][step] for branch in self._branches if step in branch.get("properties", ())]
        if declared and all(self._branches):
            return Subschema(self._root, declared)
        return Subschema(self._root, [branch.get("additionalProperties") for branch in self._branches])

    def may_read(self, text: str) -> bool:
        """Whether a text here may be read as JSON: it cannot stand for itself, and it has only one reading."""
        return "string" not in self.types and not is_ambiguous(text)

    def is_optional(self, name: str) -> bool:
        """Whether the key is a declared property that may be left out. The key of a mapping is not."""
        declared = any(name in branch.get("properties", ()) for branch in self._branches)
        return declared and not any(name in _list(branch.get("required")) for branch in self._branches)


def is_ambiguous(text: str) -> bool:
    """Whether the text is a number like 1.000, whose point may be a separator of thousands."""
    return _AMBIGUOUS.fullmatch(text) is not None


def json_types(schema: _Schema) -> set[str]:
    """The JSON types of the values that a schema may accept. An integer may be written as 1.0."""
    types = Subschema(schema).types
    return types | {"number"} if "integer" in types else types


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


def _types(branch: _Schema) -> set[str]:
    values = [branch["const"]] if "const" in branch else _list(branch.get("enum"))
    declared = [branch["type"]] if isinstance(branch.get("type"), str) else _list(branch.get("type"))
    types = set(declared or [JSON_TYPES.get(type(value), "") for value in values] or JSON_TYPES.values())
    return types | {"integer"} if "number" in types else types


def _may_describe(branch: _Schema, value: dict[str, Any]) -> bool:
    """Whether this member of a union of objects can be the one meant, going by required names and constant tags."""
    properties = branch.get("properties", {}).items()
    tags = {name: schema["const"] for name, schema in properties if isinstance(schema, Mapping) and "const" in schema}
    return all(name in value for name in _list(branch.get("required"))) and all(
        value.get(name, tag) == tag for name, tag in tags.items()
    )


def _item_schema(branch: _Schema, at: int) -> Any:
    positional = _list(branch.get("prefixItems") or branch.get("items"))
    return positional[at] if at < len(positional) else branch.get("items")


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def resolve_reference(reference: str, root: _Schema) -> Any:
    """What a pointer or an anchor names, or None if that is not inside the schema."""
    document, _, pointer = reference.partition("#")
    if document:
        return None
    if pointer and not pointer.startswith("/"):
        return _anchored(pointer, root)
    found: Any = root
    for step in unquote(pointer).split("/")[1:]:
        found = _children(found).get(step.replace("~1", "/").replace("~0", "~"))
    return found


def _anchored(anchor: str, node: Any) -> Any:
    children = _children(node)
    if children.get("$anchor") == anchor:
        return node
    return next(filter(None, (_anchored(anchor, child) for child in children.values())), None)


def _children(node: Any) -> Mapping[str, Any]:
    if isinstance(node, list):
        return {str(position): item for position, item in enumerate(node)}
    return node if isinstance(node, Mapping) else {}
