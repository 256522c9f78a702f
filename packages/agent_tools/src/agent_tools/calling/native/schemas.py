"""Anyone's JSON Schema as providers take it. Arguments are still validated against the original."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from agent_core.extend import JSONObject, Shape
from agent_core.extend.plumbing import json_text, resolve_reference

_CHOICES = ("anyOf", "oneOf")
_COMBINERS = (*_CHOICES, "allOf")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_INNER_SCHEMAS = (
    *(*_COMBINERS, "items", "prefixItems", "additionalItems", "additionalProperties"),
    *("contains", "not", "if", "then", "else"),
)
# Without one of these, a schema still has the same properties with the same types.
_CONSTRAINTS = {
    *("pattern", "format", "minLength", "maxLength", "const", "default", "examples"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems", "uniqueItems", "prefixItems", "contains", "not"),
    *("minProperties", "maxProperties", "additionalProperties", "patternProperties", "propertyNames"),
}
_PLAIN_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_MAX_INLINED = 2000


class UnusableSchema(Exception):
    """The schema has no form that a provider takes."""


def portable(schema: JSONObject) -> JSONObject:
    """Draft 2020-12, with a plain object at the top."""
    for node in _nodes(schema):
        reference = node.get("$ref")
        if isinstance(reference, str) and "$id" not in schema:
            _target(schema, reference)
    # Where no draft is named, Shape writes an earlier one's tuples and bounds as the newest does.
    newest = Shape({key: value for key, value in schema.items() if key != "$schema"}).schema
    return _rewritten(_with_object_on_top(newest), _sendable)


def _with_object_on_top(schema: JSONObject) -> JSONObject:
    """OpenAI and Anthropic refuse alternatives there, so their properties become optional ones."""
    top = _followed(schema, schema)
    forms: dict[str, list[Any]] = {}
    required: list[str] = []
    for branch, always_holds in _branches(schema, top, set()):
        required += branch.get("required", []) if always_holds else []
        for name, form in (branch.get("properties") or {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    # Where they differ, as the tag of a union does, each form must stay open to the model.
    properties = {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in forms.items()}
    kept = {key: value for key, value in top.items() if key not in (*_COMBINERS, "$id", "$ref", "not", "enum")}
    kept |= {"type": "object", "properties": properties | (top.get("properties") or {})}
    if required:
        kept["required"] = [*top.get("required", ()), *required]
    return {"type": "object"} | kept


def _branches(root: JSONObject, node: JSONObject, seen: set[int]) -> Iterator[tuple[JSONObject, bool]]:
    """The schemas that the node combines, at any depth, and whether each holds for every value."""
    for key in _COMBINERS:
        for branch in node.get(key) or ():
            if isinstance(branch, dict) and id(branch) not in seen:
                seen.add(id(branch))
                branch = _followed(root, branch)
                yield branch, key == "allOf"
                yield from ((inner, holds and key == "allOf") for inner, holds in _branches(root, branch, seen))


def _sendable(node: JSONObject) -> JSONObject:
    """One node, without the nulls of careless servers, and with what an array holds: OpenAI wants that said."""
    node = {key: value for key, value in node.items() if value is not None or key in ("default", "const")}
    node.pop("$schema", None)
    if isinstance(node.get("type"), list) and len(node["type"]) == 1:
        node["type"] = node["type"][0]
    if "required" in node:
        node["required"] = list(dict.fromkeys(node["required"]))
    if node.get("items") is False:
        node.setdefault("maxItems", len(node.get("prefixItems", ())))
    if "array" in node.get("type", "") and not isinstance(node.get("items"), dict):
        node["items"] = {}
    return node


def inlined(schema: JSONObject) -> JSONObject:
    """Without references. Where a type holds itself, the inner one is left open."""
    count = 0

    def expand(node: JSONObject, path: tuple[str, ...]) -> JSONObject:
        nonlocal count
        while isinstance(reference := node.get("$ref"), str):
            count += 1
            if count > _MAX_INLINED:
                raise UnusableSchema(f"it has more than {_MAX_INLINED:,} references when they are written out")
            if reference in path:
                return {"type": _target(schema, reference).get("type", "object")}
            path += (reference,)
            node = _target(schema, reference) | {key: value for key, value in node.items() if key != "$ref"}
        node = {key: value for key, value in node.items() if key not in ("$defs", "definitions")}
        return _with_children(node, lambda child: expand(child, path))

    return expand(schema, ("#",))


def optional_keywords(schema: JSONObject) -> list[str]:
    """Those in it that ``with_described`` can put in words."""
    return sorted({keyword for node in _nodes(schema) for keyword in node.keys() & {*_CONSTRAINTS, *_CHOICES}})


def with_described(schema: JSONObject, keywords: Collection[str]) -> JSONObject:
    """With these keywords moved into the descriptions, where the model can still read them."""

    def describe(node: JSONObject) -> JSONObject:
        moved = {keyword: node[keyword] for keyword in keywords if keyword in node}
        if not moved:
            return node
        kept = {key: value for key, value in node.items() if key not in moved}
        kept["description"] = f"{node.get('description', '')} {json_text(moved)}".lstrip()
        forms = [form for keyword in _CHOICES for form in moved.get(keyword, ()) if form != {"type": "null"}]
        if len(forms) == 1 and isinstance(forms[0], dict):  # An optional value keeps its type.
            return describe(forms[0] | kept)
        return kept

    return _rewritten(schema, describe)


def plain_names(schema: JSONObject) -> dict[str, str]:
    """A name that Anthropic takes for each property whose own it does not."""
    odd = (name for node in _nodes(schema) for name in node.get("properties") or () if not _PLAIN_NAME.fullmatch(name))
    return {name: _plain_name(name) for name in odd}


def _plain_name(name: str) -> str:
    # The hash keeps it apart from other properties, and from the keys of free-form objects.
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:4]
    return f"{re.sub(r'[^a-zA-Z0-9_.-]+', '_', name).strip('_')[:59]}_{digest}"


def with_names(schema: JSONObject, names: Mapping[str, str]) -> JSONObject:
    def rename(node: JSONObject) -> JSONObject:
        node = dict(node)
        if "properties" in node:
            node["properties"] = {names.get(name, name): inner for name, inner in node["properties"].items()}
        if "required" in node:
            node["required"] = [names.get(name, name) for name in node["required"]]
        return node

    return _rewritten(schema, rename)


def with_keys(value: Any, names: Mapping[str, str]) -> Any:
    """Arguments with their keys renamed, at any depth."""
    if isinstance(value, dict):
        return {names.get(key, key): with_keys(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [with_keys(item, names) for item in value]
    return value


def _followed(root: JSONObject, node: JSONObject) -> JSONObject:
    reference = node.get("$ref")
    if isinstance(reference, str):
        return node | _target(root, reference)
    return node


def _target(root: JSONObject, reference: str) -> JSONObject:
    found = resolve_reference(reference, root)
    if found is None:
        raise UnusableSchema(f"it refers to {reference}, which is not inside it")
    return found if isinstance(found, dict) else {}


def _rewritten(node: JSONObject, change: Callable[[JSONObject], JSONObject]) -> JSONObject:
    return _with_children(change(node), lambda child: _rewritten(child, change))


def _with_children(node: JSONObject, change: Callable[[JSONObject], JSONObject]) -> JSONObject:
    def each(inner: Any) -> Any:
        if isinstance(inner, list):
            return [each(item) for item in inner]
        if isinstance(inner, dict):
            return change(inner)
        return inner

    changed = dict(node)
    for key, inner in node.items():
        if key in _NAMED_SCHEMAS and isinstance(inner, dict):
            changed[key] = {name: each(item) for name, item in inner.items()}
        elif key in _INNER_SCHEMAS:
            changed[key] = each(inner)
    return changed


def _nodes(schema: JSONObject) -> list[JSONObject]:
    found: list[JSONObject] = []

    def note(node: JSONObject) -> JSONObject:
        found.append(node)
        return node

    _rewritten(schema, note)
    return found
