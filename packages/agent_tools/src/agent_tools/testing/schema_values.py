"""A Hypothesis strategy for the values of a JSON Schema.

hypothesis-jsonschema reads neither recursive references nor ``prefixItems``, and our own schemas have both.
"""

from __future__ import annotations

import base64
import datetime
import json
import math
import re
from fractions import Fraction
from typing import Any

from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from agent_core.extend import JSONObject, Shape
from agent_core.extend.plumbing import resolve_reference

_OPTIONAL_DEPTH = 4
_MAX_DEPTH = 12
_WORDS = st.from_regex(r"[a-z]{1,8}", fullmatch=True)
_UUID_VERSIONS: dict[str, Any] = {"uuid": 4, "uuid1": 1, "uuid3": 3, "uuid4": 4, "uuid5": 5}
_IP_VERSIONS: dict[str, Any] = {"4": 4, "6": 6, "any": None}
_FORMATS: dict[str, SearchStrategy[str]] = {
    "date": st.dates().map(datetime.date.isoformat),
    "time": st.times().map(datetime.time.isoformat),
    "date-time": st.datetimes(timezones=st.just(datetime.UTC)).map(datetime.datetime.isoformat),
    "duration": st.integers(0, 10**7).map("PT{}S".format),
    "email": _WORDS.map("{}@example.com".format),
    "hostname": _WORDS.map("{}.example.com".format),
    "uri": _WORDS.map("https://example.com/{}".format),
    "name-email": _WORDS.map("Kim <{}@example.com>".format),
    "regex": _WORDS,
    # A lone address is also a network and an interface.
    **{
        f"ipv{name}{kind}": st.ip_addresses(v=version).map(str)
        for name, version in _IP_VERSIONS.items()
        for kind in ("", "address", "network", "interface")
    },
    "base64url": st.binary().map(lambda data: base64.urlsafe_b64encode(data).decode()),
    "base64": st.binary().map(lambda data: base64.b64encode(data).decode()),
    **{name: st.uuids(version=version).map(str) for name, version in _UUID_VERSIONS.items()},
}
# Hypothesis reads patterns with `re`, which has no Unicode classes. A part of each class serves as well.
_CLASSES = {"L": "a-zA-Zé", "Lu": "A-ZÉ", "Ll": "a-zé", "N": "0-9", "Nd": "0-9", "P": ".,!", "Z": " ", "Zs": " "}
_PATTERN_TOKEN = re.compile(r"\\p\{(\w+)\}|\\.|\[(?:\\.|[^\]\\])*\]|\(\?<(?=\w)")


def fitting(schema: JSONObject) -> SearchStrategy[Any]:
    shape = Shape(schema)
    # The filter is for the keywords that no strategy below aims at, such as `not`.
    return _values(shape.schema, shape.schema, 0).filter(lambda value: not shape.problems(value))


def _values(schema: Any, root: JSONObject, depth: int) -> SearchStrategy[Any]:
    if schema is False or depth > _MAX_DEPTH:
        return st.nothing()
    schema = dict(schema) if isinstance(schema, dict) else {}
    if reference := schema.pop("$ref", None):
        target = _merged(resolve_reference(reference, root), schema)
        return st.deferred(lambda: _values(target, root, depth))
    if parts := schema.pop("allOf", None):
        for part in parts:
            schema = _merged(schema, _merged(resolve_reference(part.get("$ref", ""), root), part | {"$ref": None}))
        return _values(schema, root, depth)
    if "enum" in schema or "const" in schema:
        return st.sampled_from(schema.get("enum") or [schema.get("const")])
    if options := schema.pop("anyOf", None) or schema.pop("oneOf", None):
        if {"type": "number"}.items() <= _merged(options[0], {}).items() and _is_decimal_text(options[1:]):
            others = [_values(_merged(schema, option), root, depth) for option in options[2:]]
            return st.one_of(_decimals(_merged(schema, options[0])), *others)
        return st.one_of([_values(_merged(schema, option), root, depth) for option in options])
    kind = schema.get("type", "object" if "properties" in schema else ["null", "integer", "string"])
    if kind == ["number", "string"] and "pattern" not in schema:  # A Decimal.
        return _numbers(schema) | _numbers(schema).map(str)
    if isinstance(kind, list):
        return st.one_of([_values(schema | {"type": one}, root, depth) for one in kind])
    if kind == "object":
        return _objects(schema, root, depth + 1)
    if kind == "array":
        return _arrays(schema, root, depth + 1)
    if kind in ("integer", "number"):
        return _numbers(schema)
    if kind == "string":
        return _strings(schema, root, depth)
    return st.booleans() if kind == "boolean" else st.none()


def _is_decimal_text(options: list[Any]) -> bool:
    """pydantic gives a Decimal as a number with bounds or a string without, and applies the bounds to both."""
    schema = next(iter(options), None)
    return isinstance(schema, dict) and schema.get("type") == "string" and schema.keys() <= {"type", "pattern"}


def _merged(first: Any, second: Any) -> JSONObject:
    first, second = (schema if isinstance(schema, dict) else {} for schema in (first, second))
    merged: JSONObject = first | second
    if "properties" in first and "properties" in second:
        merged["properties"] = first["properties"] | second["properties"]
    if "required" in first and "required" in second:
        merged["required"] = [*first["required"], *second["required"]]
    return merged


def _objects(schema: JSONObject, root: JSONObject, depth: int) -> SearchStrategy[Any]:
    properties, others = schema.get("properties", {}), schema.get("additionalProperties")
    if not properties and isinstance(others, dict) and "required" not in schema:
        names = _values({"type": "string"} | schema.get("propertyNames", {}), root, depth)
        if "propertyNames" not in schema:  # pydantic's schema does not say so when the keys must be numbers.
            names = st.integers(1, 999).map(str) | names
        sizes = _sizes(schema, "Properties", depth)
        return st.dictionaries(names, _values(others, root, depth), min_size=sizes[0], max_size=sizes[1])
    required = {name: _values(properties.get(name, others), root, depth) for name in schema.get("required", ())}
    wanted = [name for name in properties if name not in required and depth <= _OPTIONAL_DEPTH]
    return st.fixed_dictionaries(required, optional={name: _values(properties[name], root, depth) for name in wanted})


def _arrays(schema: JSONObject, root: JSONObject, depth: int) -> SearchStrategy[Any]:
    leading = schema.get("prefixItems", schema.get("items"))
    if isinstance(leading, list):
        return st.tuples(*(_values(item, root, depth) for item in leading)).map(list)
    fewest, most = _sizes(schema, "Items", depth)
    unique_by = json.dumps if schema.get("uniqueItems") else None
    items = _values(schema.get("items"), root, depth)
    if most:
        return st.lists(items, min_size=fewest, max_size=most, unique_by=unique_by)
    return st.builds(list)


def _sizes(schema: JSONObject, unit: str, depth: int) -> tuple[int, int]:
    fewest = schema.get(f"min{unit}", 0)
    spare = 3 if depth <= _OPTIONAL_DEPTH else 0
    return fewest, min(fewest + spare, schema.get(f"max{unit}", fewest + spare))


def _numbers(schema: JSONObject) -> SearchStrategy[Any]:
    above, below = schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")
    low = max((bound for bound in (schema.get("minimum"), above) if bound is not None), default=None)
    high = min((bound for bound in (schema.get("maximum"), below) if bound is not None), default=None)
    is_integer = schema.get("type") == "integer"
    numbers: SearchStrategy[Any]
    if is_integer or "multipleOf" in schema:
        step = Fraction(str(schema.get("multipleOf", 1)))
        if is_integer:
            step = Fraction(step.numerator)
        first = None if low is None else math.ceil(Fraction(str(low)) / step)
        last = None if high is None else math.floor(Fraction(str(high)) / step)
        kind = int if step.denominator == 1 else float
        if kind is float:  # Further out, a float cannot hold the multiple exactly.
            if first is None:
                first = min(last or 0, 0) - 10**6
            if last is None:
                last = max(first, 0) + 10**6
        numbers = st.integers(first, last).map(lambda count: kind(count * step))
    else:
        numbers = st.floats(low, high, allow_nan=False, allow_infinity=False)
    return numbers.filter(lambda number: number not in (above, below))


def _decimals(schema: JSONObject) -> SearchStrategy[Any]:
    """pydantic's schema leaves out ``decimal_places``, so these have two wherever the bounds leave room."""
    low: Any = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high: Any = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    return _numbers({"multipleOf": 0.01} | schema if high - low > 0.02 else schema)


def _strings(schema: JSONObject, root: JSONObject, depth: int) -> SearchStrategy[str]:
    shortest, longest = schema.get("minLength", 0), schema.get("maxLength")
    format = schema.get("format", schema.get("contentEncoding"))
    if "contentSchema" in schema:
        return _values(schema["contentSchema"], root, depth + 1).map(json.dumps)
    if "pattern" in schema:
        texts = st.from_regex(_PATTERN_TOKEN.sub(_for_re, schema["pattern"]), fullmatch=True)
        return texts.filter(lambda text: shortest <= len(text) <= (len(text) if longest is None else longest))
    if format in _FORMATS:
        return _FORMATS[format]
    return st.text(min_size=shortest, max_size=longest)


def _for_re(token: re.Match[str]) -> str:
    if token[0] == "(?<":
        return "(?P<"
    members = re.sub(r"\\p\{(\w+)\}", lambda name: _CLASSES.get(name[1], "a"), token[0])
    return f"[{members}]" if token[1] else members
