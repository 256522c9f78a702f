"""Closes an output's schema for a provider's strict mode, where that keeps its meaning.

Every answer that the closed schema allows is one that the original could take. A bound that the mode refuses moves
into the description: the reply is still validated against the whole type.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from functools import lru_cache
from typing import Any

from attrs import define, field, frozen

from ..._internal.jsonio import JSONObject, json_bytes, json_text

_KEPT = {"type", "enum", "const", "description", "title"}
_NUMBER_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
# They change which keys or items a value has, so no description can stand in for them.
_STRUCTURAL = {"prefixItems", "patternProperties", "allOf", "if", "dependentSchemas", "dependencies", "$dynamicRef"}
_UNSAID = {"$defs", "definitions", "$schema", "$id", "$comment", "discriminator"}
_FORMATS = ("date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_DEFINITION = re.compile(r"#/(\$defs|definitions)/([^/~%]+)")
_ADVANCED_PATTERN = re.compile(r"\(\?[^:]|\\[pPbBkAZz1-9]")


@frozen(eq=False)
class StrictMode:
    """What one provider's strict mode takes."""

    all_required: bool
    takes_bounds: bool
    takes_recursion: bool
    limits: dict[str, int]


OPENAI = StrictMode(all_required=True, takes_bounds=True, takes_recursion=True, limits={"properties": 5000})
ANTHROPIC = StrictMode(
    all_required=False, takes_bounds=False, takes_recursion=False, limits={"unions": 16, "optional": 24}
)
_MAX_OBJECT_DEPTH = 10


def closed(schema: JSONObject, mode: StrictMode) -> JSONObject | None:
    """The schema as the mode takes it, or None if that would rule out answers that matter, such as a mapping's keys.

    The result is shared, and must not be changed.
    """
    return _closed(json_bytes(schema), mode)


@lru_cache(maxsize=256)  # Closing would be a third of each request's cost.
def _closed(encoded: bytes, mode: StrictMode) -> JSONObject | None:
    schema = json.loads(encoded)
    closing = _Closing(schema, mode)
    try:
        result, counts = closing.of(schema, 0)
    except _MustStayOpen:
        return None
    if "anyOf" in result or any(counts[what] > most for what, most in mode.limits.items()):
        return None
    definitions = {name: inner for name, (inner, _) in closing.definitions.items()}
    return result | {"$defs": definitions} if definitions else result


def openai_format(schema: JSONObject) -> JSONObject:
    """OpenAI takes a schema that must stay open too, without enforcing it."""
    strict = closed(schema, OPENAI)
    return {"name": "output", "schema": strict or schema, "strict": strict is not None}


class _MustStayOpen(Exception):
    pass


_Closed = tuple[JSONObject, Counter[str]]


@define
class _Closing:
    root: JSONObject
    mode: StrictMode
    definitions: dict[str, _Closed] = field(factory=dict)
    _entered: set[str] = field(factory=set)

    def of(self, schema: Any, depth: int) -> _Closed:
        if not isinstance(schema, dict) or schema.keys() & _STRUCTURAL:
            raise _MustStayOpen
        rest = {keyword: value for keyword, value in schema.items() if keyword not in _UNSAID}
        types = rest.get("type", ())
        result: JSONObject = {}
        counts = Counter(unions=int(isinstance(types, list)))
        if "$ref" in rest:
            result, counts = self._of_reference(rest.pop("$ref"))
        elif members := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            inner = [self.of(member, depth) for member in members]
            result = {"anyOf": [member for member, _ in inner]}
            counts = sum((member_counts for _, member_counts in inner), Counter(unions=1))
        elif not types and not rest.keys() & {"enum", "const"}:
            raise _MustStayOpen
        if "object" in types:
            result |= self._of_object(rest, counts, depth + 1)
        if "array" in types:
            result["items"], item_counts = self.of(rest.pop("items", None), depth)
            counts += item_counts
        if rest.keys() & {"properties", "required", "items"}:
            raise _MustStayOpen
        result |= self._keywords(rest)
        if "$ref" in result and len(result) > 1 and self.mode.all_required:  # OpenAI takes nothing beside a $ref.
            result["anyOf"] = [{"$ref": result.pop("$ref")}]
        return result, counts

    def _of_reference(self, reference: str) -> _Closed:
        found = _DEFINITION.fullmatch(reference)
        if not found or (found[2] in self._entered and not self.mode.takes_recursion):
            raise _MustStayOpen
        section, name = found.groups()
        if name not in self._entered and name not in self.definitions:
            self._entered.add(name)
            self.definitions[name] = self.of(self.root.get(section, {}).get(name), 0)
            self._entered.remove(name)
        _, counts = self.definitions.get(name, ({}, Counter()))
        return {"$ref": f"#/$defs/{name}"}, counts.copy()

    def _of_object(self, rest: JSONObject, counts: Counter[str], depth: int) -> JSONObject:
        others, declared = rest.pop("additionalProperties", None), rest.pop("properties", None)
        required = list(rest.pop("required", ()))
        is_mapping = others is not False and (others is not None or not declared)
        if is_mapping or depth > _MAX_OBJECT_DEPTH or set(required).difference(declared or ()):
            raise _MustStayOpen
        properties = {}
        for name, schema in (declared or {}).items():
            properties[name], inner_counts = self.of(schema, depth)
            counts += inner_counts + Counter(properties=1)
            if name in required:
                continue
            # A union's tag is needed to read the answer, even where it has a default.
            if ("const" in schema and "default" in schema) or (self.mode.all_required and _can_say_nothing(schema)):
                required.append(name)
            elif self.mode.all_required:
                raise _MustStayOpen
            else:
                counts["optional"] += 1
        return {"properties": properties, "required": required, "additionalProperties": False}

    def _keywords(self, rest: JSONObject) -> JSONObject:
        kept = {keyword: value for keyword, value in rest.items() if self._takes(keyword, value)}
        if moved := [f"{keyword}: {json_text(value)}" for keyword, value in rest.items() if keyword not in kept]:
            kept["description"] = f"{kept.get('description', '')} ({', '.join(moved)})".strip()
        return kept

    def _takes(self, keyword: str, value: Any) -> bool:
        if keyword == "format":
            return value in _FORMATS
        if keyword == "pattern":
            return self.mode.takes_bounds and not _ADVANCED_PATTERN.search(value)
        return keyword in _KEPT or (self.mode.takes_bounds and keyword in {*_NUMBER_BOUNDS, "minItems", "maxItems"})


def _can_say_nothing(schema: JSONObject) -> bool:
    """Whether a model that must write this optional field need not make a value up: it has a default, null or []."""
    takes_null = any("null" in member.get("type", ()) for member in schema.get("anyOf", [schema]))
    return "default" in schema or takes_null or (schema.get("type") == "array" and not schema.get("minItems"))
