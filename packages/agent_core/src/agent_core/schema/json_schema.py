"""JSON Schemas that someone else wrote: bringing them to standard form, and checking values against them.

Real servers mix OpenAPI, old drafts and mistakes. ``standard_schema`` rewrites those and leaves a valid schema as it
is. Checking never changes a value, and never fetches a remote reference.
"""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from .._internal.jsonio import MAX_DEPTH, JSONObject
from ..errors import ConfigurationError
from .problems import MAX_PROBLEMS, Load, Misfit, Problem, Rule, closest
from .subschemas import JSON_TYPES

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

_PLAIN_KEYWORDS = {"type", "properties", "required", "additionalProperties", "description", "title", "default"}
_PLAIN_TYPES = {str: ("string",), int: ("integer", "number"), float: ("number",), bool: ("boolean",)}
_RULES: dict[str, Rule] = {"type": "type", "enum": "choice", "const": "choice"}
_PATTERN_TOKEN = re.compile(r"\\u\{[0-9a-fA-F]+\}|\\.|\[(?:\\.|[^\]\\])*\]|\$", re.DOTALL)
_MULTILINE_FLAG = re.compile(r"\(\?[a-z]*m")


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


def schema_load(schema: JSONObject) -> Load:
    """Gives a value back unchanged if it fits the schema."""
    validator = cache(lambda: _validator(schema))

    def load(value: Any) -> Any:
        if _plainly_fits(value, schema):
            return value
        from referencing.exceptions import Unresolvable

        try:
            errors = list(islice(validator().iter_errors(value), MAX_PROBLEMS))
        except Unresolvable as error:
            raise ConfigurationError(f"The schema refers to {error.ref}, which is not inside it.") from error
        if errors:
            raise Misfit(*(problem for error in errors for problem in _problems(error)))
        return value

    return load


def _plainly_fits(value: Any, schema: Any) -> bool:
    """A quick yes for the commonest schemas, which spares a program 100 ms of importing jsonschema. Never a no."""
    if not isinstance(schema, dict) or not _PLAIN_KEYWORDS.issuperset(schema):
        return False
    if type(value) is not dict:
        return schema.get("type") in _PLAIN_TYPES.get(type(value), ())
    properties = schema.get("properties", {})
    return (
        schema.get("type") == "object"
        and all(name in value for name in schema.get("required", ()))
        and all(_plainly_fits(item, properties.get(name)) for name, item in value.items())
    )


def _problems(error: Any) -> list[Problem]:
    members: dict[int, list[Problem]] = {}
    for inner in error.context:
        members.setdefault(next(iter(inner.relative_schema_path), -1), []).extend(_problems(inner))
    problems = closest(members.values()) if members else [Problem(error.message, _RULES.get(error.validator, "other"))]
    return [problem.under(*error.relative_path) for problem in problems]


def _validator(schema: JSONObject) -> Any:
    from jsonschema import Draft3Validator, Draft4Validator, Draft202012Validator, validators
    from referencing import Registry

    dialect = validators.validator_for(schema, Draft202012Validator)
    if dialect is Draft3Validator:  # Its boolean `required` has been made a list.
        dialect = Draft4Validator
    # At a reference to the root, "$schema" would bring the stock keywords back.
    undeclared = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    # An empty registry, because by default jsonschema fetches remote references.
    return _with_our_keywords(dialect)(undeclared, registry=Registry())


@cache
def _with_our_keywords(dialect: Any) -> Any:
    from jsonschema import ValidationError, validators

    def pattern(_: Any, source: str, value: Any, __: Any) -> Iterator[ValidationError]:
        # A pattern that nothing here can read is left to its owner, rather than refusing every value.
        compiled = compile_pattern(source)
        if compiled and isinstance(value, str) and not compiled.search(value):
            yield ValidationError(f"{value!r} does not match {source!r}")

    def multiple_of(validator: Any, step: Any, value: Any, _: Any) -> Iterator[ValidationError]:
        if step and validator.is_type(value, "number") and not is_multiple(value, step):
            yield ValidationError(f"{value!r} is not a multiple of {step}")

    extend: Any = validators.extend
    return extend(dialect, {"pattern": pattern, "multipleOf": multiple_of})


@lru_cache(maxsize=1024)
def compile_pattern(source: str) -> Any:
    """A JSON Schema pattern, which is JavaScript's kind, or None if it cannot be read."""

    def translate(token: re.Match[str]) -> str:
        if token[0] == "$" and not _MULTILINE_FLAG.search(source):
            return r"\Z"  # Python's `$` also matches before a last line break.
        return re.sub(r"\\u\{([0-9a-fA-F]+)\}", lambda code: rf"\U{code[1]:0>8}", token[0])

    translated = _PATTERN_TOKEN.sub(translate, source)
    with suppress(re.error, OverflowError):
        return re.compile(translated)
    # It has \p{L} and (?<name>...).
    import regex

    with suppress(regex.error):
        return regex.compile(translated)
    return None


def exact(number: Any) -> Any:
    """A float as the decimal that was written: 0.1, not the binary fraction nearest to it."""
    if not isinstance(number, float):
        return number
    from decimal import Decimal

    return Decimal(repr(number))


def is_multiple(number: Any, step: Any) -> bool:
    from fractions import Fraction

    if isinstance(number, float) and not math.isfinite(number):
        return False
    return Fraction(exact(number)) % Fraction(exact(step)) == 0


def has_format(value: Any, format: str) -> bool:
    """False only for a format that we know. JSON Schema lets anyone invent one."""
    return bool(_format_checker().conforms(value, format)) or not isinstance(value, str)


@cache
def _format_checker() -> Any:
    from urllib.parse import urlsplit

    from jsonschema import FormatChecker

    checker = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
    # jsonschema checks these only where further packages are installed.
    checker.checks("date-time", (ValueError, TypeError))(lambda text: bool(datetime.datetime.fromisoformat(str(text))))
    checker.checks("time", (ValueError, TypeError))(lambda text: bool(datetime.time.fromisoformat(str(text))))
    checker.checks("uri", ValueError)(lambda text: bool(urlsplit(str(text)).scheme))
    return checker
