"""Checks values against a JSON Schema that someone else wrote."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from .._internal.jsonio import JSONObject
from ..errors import ConfigurationError
from .problems import MAX_PROBLEMS, Load, Misfit, Problem, Rule, closest

_PLAIN_KEYWORDS = {"type", "properties", "required", "additionalProperties", "description", "title", "default"}
_PLAIN_TYPES = {str: ("string",), int: ("integer", "number"), float: ("number",), bool: ("boolean",)}
_RULES: dict[str, Rule] = {"type": "type", "enum": "choice", "const": "choice"}
_PATTERN_TOKEN = re.compile(r"\\u\{[0-9a-fA-F]+\}|\\.|\[(?:\\.|[^\]\\])*\]|\$", re.DOTALL)
_MULTILINE_FLAG = re.compile(r"\(\?[a-z]*m")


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
