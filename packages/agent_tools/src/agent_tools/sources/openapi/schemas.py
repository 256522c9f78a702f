"""A description's schemas as one small JSON Schema without references.

- The result allows at least what the original does, so no cut refuses a good call. The server checks the rest.
- Schemas are written out level by level until the room is used up. One below that, or inside itself, is left open.
- ``readOnly`` properties are left out, since a request must not have them.
"""

from __future__ import annotations

import math
from collections import deque
from datetime import date
from typing import Any, NamedTuple

from agent_core.extend import JSONObject
from agent_core.extend.plumbing import json_text

from .description import Description, as_list, as_object, as_text

# In characters, for one tool. Descriptions have a room of their own, so that they do not crowd the structure out.
_STRUCTURE_CHARS = 8_000
_PROSE_CHARS = 6_000
_ENUM_CHARS = 1_500
_MAX_NODES = 2_000
_MAX_DEPTH = 12

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_FILE_FORMS = [
    {"type": "string", "description": "The file's text, not its path."},
    {
        "type": "object",
        "properties": {name: {"type": "string"} for name in ("filename", "content_type", "text", "base64")},
        "additionalProperties": False,
    },
]


class _Place(NamedTuple):
    """A schema that is still to be written out."""

    written: JSONObject
    source: Any
    is_outermost: bool
    takes_files: bool
    above: tuple[JSONObject, ...]
    """The schemas that hold it."""


class Arguments:
    """The schemas of one tool's arguments, which share its room."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._queue: deque[_Place] = deque()
        self._structure = self._prose = self._nodes = 0

    def add(self, source: Any, prose: str, *, takes_files: bool = False) -> JSONObject:
        """The schema, which stays empty until ``write``."""
        written = {"description": prose} if prose else {}
        self._queue.append(_Place(written, source, True, takes_files, ()))
        return written

    def write(self) -> None:
        while self._queue:
            place = self._queue.popleft()
            schema = flattened(self._description, place.source)
            prose = place.written.pop("description", "") or schema.get("description")
            if place.takes_files and is_file(schema):
                place.written["anyOf"] = _FILE_FORMS
            else:
                place.written.update(_own_keywords(schema))
                self._add_inner(place, schema)
            self._structure += len(str(place.written))
            prose = as_text(prose, 300 if self._prose < _PROSE_CHARS / 2 else 120)
            if len(str(place.written.get("enum"))) > _ENUM_CHARS:
                self._structure -= len(str(choices := place.written.pop("enum")))
                prose = f"{prose} One of {len(choices)} values, such as {as_text(json_text(choices[:5]), 200)}.".strip()
            if prose and self._prose < _PROSE_CHARS:
                place.written["description"] = prose
                self._prose += len(prose)

    def _add_inner(self, place: _Place, schema: JSONObject) -> None:
        source, written = as_object(place.source), place.written
        named = self._description.target(source["$ref"]) if isinstance(source.get("$ref"), str) else source
        if any(named is outer for outer in place.above) or len(place.above) > _MAX_DEPTH or self._nodes > _MAX_NODES:
            return
        has_room = place.is_outermost or self._structure < _STRUCTURE_CHARS

        def inner(source: Any, *, same_level: bool = False, is_outermost: bool = False) -> JSONObject:
            self._nodes += 1
            self._structure += 0 if same_level else 20  # It is spent by the time that its turn comes.
            added = _Place({}, source, is_outermost, place.takes_files, (*place.above, named))
            (self._queue.appendleft if same_level else self._queue.append)(added)
            return added.written

        # A cut can make two alternatives alike, which oneOf would refuse.
        branches = as_list(schema.get("oneOf") or schema.get("anyOf"))
        if branches and (has_room or len(branches) <= 3):
            are_outermost = place.is_outermost and self._structure < _STRUCTURE_CHARS
            written["anyOf"] = [inner(each, same_level=True, is_outermost=are_outermost) for each in branches]
        if isinstance(schema.get("items"), dict) and "prefixItems" not in schema:
            written["items"] = inner(schema["items"], same_level=True)
        if not has_room:
            return
        if tuple_items := as_list(schema.get("prefixItems") or schema.get("items")):
            written["prefixItems"] = [inner(each) for each in tuple_items]
        properties = {str(name): each for name, each in as_object(schema.get("properties")).items()}
        read_only = {name for name, each in properties.items() if flattened(self._description, each).get("readOnly")}
        if properties:
            written["properties"] = {name: inner(each) for name, each in properties.items() if name not in read_only}
        if required := [name for name in map(as_text, as_list(schema.get("required"))) if name not in read_only]:
            written["required"] = list(dict.fromkeys(required))
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        if isinstance(others, dict | bool):
            written["additionalProperties"] = others if isinstance(others, bool) else inner(others)


def flattened(description: Description, source: Any) -> JSONObject:
    """One schema, with its reference and its ``allOf`` merged into it."""
    schema = as_object(source)
    if "$ref" not in schema and "allOf" not in schema:
        return schema
    merged: JSONObject = {}
    properties: JSONObject = {}
    required: list[Any] = []
    parts, seen = [schema], {id(schema)}
    for part in parts:
        merged = part | merged
        required += as_list(part.get("required"))
        for name, each in as_object(part.get("properties")).items():
            properties[name] = {"allOf": [properties[name], each]} if name in properties else each
        referred = [description.target(part["$ref"])] if isinstance(part.get("$ref"), str) else []
        for other in (*referred, *map(as_object, as_list(part.get("allOf")))):
            if id(other) not in seen:
                seen.add(id(other))
                parts.append(other)
    return merged | {"properties": properties, "required": required}


def is_file(schema: JSONObject) -> bool:
    """As Swagger 2, OpenAPI 3.0 and 3.1 say it."""
    if "file" in (schema.get("type"), schema.get("format")):
        return True
    if "binary" in (schema.get("format"), schema.get("contentEncoding")):
        return schema.get("type") != "array"
    return "contentEncoding" not in schema and "json" not in str(schema.get("contentMediaType", "json"))


def file_fields(written: JSONObject) -> set[str]:
    """The properties of a written schema that take files."""

    def takes_files(node: JSONObject) -> bool:
        inner = [*node.get("anyOf", ()), *([node["items"]] if "items" in node else ())]
        return node.get("anyOf") == _FILE_FORMS or any(map(takes_files, inner))

    own = {name for name, each in written.get("properties", {}).items() if takes_files(each)}
    return own.union(*map(file_fields, written.get("anyOf", ())))


def _own_keywords(schema: JSONObject) -> JSONObject:
    """Those that hold no schema. ``Shape`` brings ``nullable`` and the older forms of bounds up to date."""
    kept = {key: schema[key] for key in _LIMITS if isinstance(schema.get(key), int | float) and _is_plain(schema[key])}
    kept |= {key: schema[key] for key in _COUNTS if type(schema.get(key)) is int}
    kept |= {key: schema[key] for key in ("format", "pattern") if isinstance(schema.get(key), str)}
    declared = schema.get("type")
    types = [name or "null" for name in declared] if isinstance(declared, list) else [declared]
    if types and all(name in _TYPES for name in types):
        kept = {"type": types if len(types) > 1 else types[0]} | kept

    def value_of(value: Any) -> Any:
        """People leave the quotes off a text in YAML, as in ``enum: [1, true]``."""
        if isinstance(value, date):
            return value.isoformat()
        if isinstance(value, float):
            return str(value) if declared == "string" else float(value)
        return json_text(value) if declared == "string" and isinstance(value, int) else value

    choices = [schema["const"]] if "const" in schema else as_list(schema.get("enum"))
    if choices and all(map(_is_plain, choices)) and declared != "array":
        kept["enum"] = list(map(value_of, choices))
    if schema.get("default") is not None and _is_plain(schema["default"]):
        kept["default"] = value_of(schema["default"])
    if True in (schema.get("nullable"), schema.get("x-nullable")):
        kept["nullable"] = True
    return kept


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | int | date | None) or (isinstance(value, float) and math.isfinite(value))
