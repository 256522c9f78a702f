"""The notes in ``Annotated``: a description, a dict of JSON Schema keywords, or annotated-types' constraints.

A constraint is checked on the value that was built, so it holds however the model spelled that value.
"""

from __future__ import annotations

import datetime
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, TypeAlias

from .._internal.jsonio import JSONObject
from ..errors import ConfigurationError
from .conversion import to_json_value
from .json_schema import compile_pattern, exact, has_format, is_multiple, schema_load
from .problems import CHECK_ERRORS, Form, Load, Misfit, Problem
from .subschemas import json_types

# The keyword of each bound in annotated-types, its test, and what is said of a value that fails it.
_BOUNDS: dict[str, tuple[str, Callable[[Any, Any], bool], str]] = {
    "ge": ("minimum", operator.ge, "is less than the minimum of"),
    "gt": ("exclusiveMinimum", operator.gt, "is less than or equal to the minimum of"),
    "le": ("maximum", operator.le, "is greater than the maximum of"),
    "lt": ("exclusiveMaximum", operator.lt, "is greater than or equal to the maximum of"),
    "multiple_of": ("multipleOf", is_multiple, "is not a multiple of"),
}
_BOUND_NAMES = {keyword: name for name, (keyword, _, _) in _BOUNDS.items()}
_ZONES: dict[Any, tuple[Callable[[Any], bool], str]] = {
    None: (lambda zone: zone is None, "must have no time zone"),
    ...: (lambda zone: zone is not None, "must have a time zone"),
    **dict.fromkeys((datetime.UTC, "UTC"), (lambda zone: zone == datetime.UTC, "must be in UTC")),
}
_LENGTH_UNITS = {"string": "Length", "array": "Items", "object": "Properties"}
_LENGTH_KEYWORDS = {end + unit: (end, kind) for end in ("min", "max") for kind, unit in _LENGTH_UNITS.items()}
_ATTRIBUTES = (*_BOUNDS, "min_length", "max_length", "pattern", "description")
_COMBINATIONS = {"allOf", "anyOf", "oneOf", "not", "if"}
_DESCRIPTIVE = {"description", "title", "default", "examples", "deprecated"}

_Test: TypeAlias = Callable[[Any, Any], Any]
"""Takes the value as it was written and as it was built."""


def constrained(form: Form, notes: Iterable[Any]) -> Form:
    """Raises ConfigurationError for a constraint that cannot be enforced on this form."""
    constraints = _Constraints(form.schema)
    for note in _ungrouped(notes):
        constraints.add_note(note)
    if not constraints.tests and not constraints.schema_loads:
        return Form(constraints.schema, form.load)

    def load(value: Any) -> Any:
        built = form.load(value)
        for check in constraints.schema_loads:
            check(value)
        for test, complaint in constraints.tests:
            try:
                passed = built is None or test(value, built)
            except CHECK_ERRORS as error:  # Such as a time with no zone beside a bound that has one.
                raise Misfit(Problem(f"{value!r} cannot be checked: {error}")) from error
            if not passed:
                raise Misfit(Problem(f"{value!r} {complaint}"))
        return built

    return Form(constraints.schema, load)


def _ungrouped(notes: Iterable[Any]) -> Iterator[Any]:
    for note in notes:
        if getattr(note, "__is_annotated_types_grouped_metadata__", False):
            yield from _ungrouped(note)
        else:
            yield note


class _Constraints:
    def __init__(self, schema: JSONObject) -> None:
        self.schema = dict(schema)
        self.tests: list[tuple[_Test, str]] = []
        self.schema_loads: list[Load] = []
        self._types = json_types(schema)
        self._members = schema.get("anyOf", [schema])

    def add_note(self, note: Any) -> None:
        kinds = {cls.__name__ for cls in type(note).__mro__ if cls.__module__ == "annotated_types"}
        if isinstance(note, str):
            self.schema["description"] = note
        elif isinstance(note, dict):
            self._add_keywords(note)
        elif kinds & {"Predicate", "Not"}:
            test = note if "Not" in kinds else note.func
            self.tests.append((lambda _, built: test(built), f"fails {getattr(test, '__qualname__', test)}"))
        elif "Timezone" in kinds:
            self._add_timezone(note.tz)
        elif found := {name: getattr(note, name) for name in _ATTRIBUTES if getattr(note, name, None) is not None}:
            self._add_keywords(found)
        elif "BaseMetadata" in kinds and "Unit" not in kinds:
            raise ConfigurationError(f"The constraint {note!r} cannot be enforced. Write it as a Predicate.")

    def _add_keywords(self, keywords: JSONObject) -> None:
        others = {}
        for keyword, limit in keywords.items():
            if keyword in _BOUNDS or keyword in _BOUND_NAMES:
                self._add_bound(_BOUND_NAMES.get(keyword, keyword), limit)
            elif keyword in ("min_length", "max_length"):
                self._add_length(keyword, keyword[:3], limit, *_LENGTH_UNITS)
            elif keyword in _LENGTH_KEYWORDS:
                end, kind = _LENGTH_KEYWORDS[keyword]
                self._add_length(keyword, end, limit, kind)
            elif keyword == "pattern":
                self._add_pattern(str(getattr(limit, "pattern", limit)))
            else:
                others[keyword] = limit
        if others.keys() & _COMBINATIONS and self.schema.get("type") == ["number", "string"]:
            raise ConfigurationError(f"{others} cannot be enforced on a Decimal. Write it as a Predicate.")
        if format := others.get("format"):
            self.tests.append((lambda written, _: has_format(written, format), f"is not a valid {format}"))
        if others.get("uniqueItems"):
            self.tests.append((_is_unique, "has items that are equal"))
        if others.keys() - _DESCRIPTIVE - {"format"}:
            self.schema_loads.append(schema_load(others))
        self.schema |= others

    def _add_bound(self, name: str, limit: Any) -> None:
        keyword, holds, complaint = _BOUNDS[name]
        if (number := _as_number(limit)) is not None:
            self._require(f"{name}={limit}", "number")
            self.schema[keyword] = number if isinstance(number, int) else float(number)
            bound = exact(number)

            def test(_: Any, built: Any) -> bool:
                amount = _as_number(built)
                return amount is None or holds(exact(amount), bound)

            self.tests.append((test, f"{complaint} {number}"))
        elif isinstance(limit, datetime.date | datetime.time) and self._has_format(_format_of(limit)):
            # JSON Schema has no bounds for dates.
            words = f"{self.schema.get('description', '')} ({keyword}: {limit.isoformat()})"
            self.schema["description"] = words.strip()
            self.tests.append((lambda _, built: holds(built, limit), f"{complaint} {limit.isoformat()}"))
        else:
            raise ConfigurationError(f"{name}={limit!r} cannot be enforced. Give a bound of the value's own type.")

    def _has_format(self, *formats: str) -> bool:
        return any(member.get("format") in formats for member in self._members)

    def _add_length(self, name: str, end: str, limit: int, *kinds: str) -> None:
        self._require(f"{name}={limit}", *kinds)
        # The length of bytes is not that of their base64 text.
        is_encoded = any("contentEncoding" in member for member in self._members)
        if name in _LENGTH_KEYWORDS or not is_encoded:
            self.schema |= {end + _LENGTH_UNITS[kind]: limit for kind in kinds if kind in self._types}

        def test(written: Any, built: Any) -> bool:
            measured = built if isinstance(built, Sized) else _as_written(written, built)
            if not isinstance(measured, Sized) or _sized_type(written) not in kinds:
                return True
            if end == "min":
                return len(measured) >= limit
            return len(measured) <= limit

        self.tests.append((test, f"is too {'short' if end == 'min' else 'long'}: the {end}imum length is {limit}"))

    def _add_pattern(self, pattern: str) -> None:
        self._require(f"pattern={pattern!r}", "string")
        compiled = compile_pattern(pattern)
        if compiled is None:
            raise ConfigurationError(f"The pattern {pattern!r} is not a regular expression. Correct it.")

        def test(written: Any, built: Any) -> Any:
            text = _as_written(written, built)
            return not isinstance(text, str) or compiled.search(text)

        self.schema["pattern"] = pattern
        self.tests.append((test, f"does not match {pattern!r}"))

    def _add_timezone(self, zone: Any) -> None:
        if zone not in list(_ZONES):  # Not every zone can be hashed.
            raise ConfigurationError(f"Timezone({zone}) cannot be enforced, as JSON has only offsets. Use ... or UTC.")
        if not self._has_format("date-time", "time"):
            raise ConfigurationError("Timezone cannot be enforced on this type. Put it on a datetime or a time.")
        holds, complaint = _ZONES[zone]
        self.tests.append((lambda _, built: not hasattr(built, "tzinfo") or holds(built.tzinfo), complaint))

    def _require(self, constraint: str, *kinds: str) -> None:
        if self._types.isdisjoint(kinds):
            actual = " or ".join(sorted(self._types))
            raise ConfigurationError(
                f"{constraint} cannot be enforced on a value of type {actual}. Put it on the type that it is for."
            )


def _format_of(moment: datetime.date | datetime.time) -> str:
    return "date-time" if isinstance(moment, datetime.datetime) else type(moment).__name__


def _as_number(value: Any) -> Any:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, numbers.Number) and not isinstance(value, bool):
        return value
    return None


def _as_written(written: Any, built: Any) -> Any:
    """A Decimal counts as text even if it came as a number."""
    if isinstance(built, numbers.Number) and not isinstance(built, int | float):
        return to_json_value(built)
    return written


def _sized_type(written: Any) -> str:
    if isinstance(written, list):
        return "array"
    if isinstance(written, dict):
        return "object"
    return "string"


def _is_unique(written: Any, built: Any) -> bool:
    """jsonschema compares the items as they were written, and "1.0" and 1 are the same Decimal."""
    if not isinstance(written, list):
        return True
    try:
        return len({(isinstance(item, bool), item) for item in built}) == len(written)
    except TypeError:
        return True
