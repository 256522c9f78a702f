"""Keeps the meaning of the numbers that a model wrote.

Two spellings are at risk. A JSON number with more digits than a float holds is rounded by whatever reads or stores
it, so where a Decimal is wanted it becomes a string, which Decimals also take. And "1.000" in quotes is one in English
and a thousand in German, so it is never read as an int or a float.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._internal.jsonio import JSONObject, LongNumber
from .problems import Path, Problem
from .subschemas import JSON_TYPES, Subschema, is_ambiguous

# It starts with a literal, so the search is quick. It finds more than it must, and never less.
_RISKY_TEXT = re.compile(r'\.(?:\d{3}[\s"\\]|\d{8}|(?<=\d{8}\.))')


def may_hold_risky_number(json_text: str) -> bool:
    return _RISKY_TEXT.search(json_text) is not None


def exact_numbers(data: Any, schema: JSONObject, has_decimals: bool) -> Any:
    """The data with each ``LongNumber`` in the plain form that its place wants. Data without one is not copied."""
    if not _holds([data], LongNumber, lambda _: True):
        return data

    def rewritten(value: Any, place: Subschema) -> Any:
        if isinstance(value, LongNumber):
            return _plain(value, place.types, has_decimals)
        if not isinstance(value, list | dict):
            return value
        place = place.fitting(value)
        if isinstance(value, list):
            return [rewritten(item, place.at(index)) for index, item in enumerate(value)]
        return {name: rewritten(item, place.at(name)) for name, item in value.items()}

    return rewritten(data, Subschema(schema))


def _plain(number: LongNumber, types: set[str], has_decimals: bool) -> float | str:
    from decimal import Context, Decimal

    if "integer" in types and "number" not in types:
        exact = Decimal(number.written, Context(traps=[]))
        return int(exact) if exact == exact.to_integral_value() else number.written  # Text is refused, not rounded.
    if has_decimals and {"number", "string"} <= types < set(JSON_TYPES.values()):
        return number.written
    return float(number)


def ambiguous_numbers(data: Any, schema: JSONObject) -> list[Problem]:
    """A problem for each text like "1.000" that stands where a number is wanted. pydantic would read it as 1."""

    def found(value: Any, place: Subschema, path: Path) -> Iterator[Problem]:
        if isinstance(value, list | dict):
            place = place.fitting(value)
            for step, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from found(item, place.at(step), (*path, step))
        elif isinstance(value, str) and is_ambiguous(value) and place.types & {"integer", "string"} == {"integer"}:
            yield Problem(f"{value!r} can be read in two ways. Write a JSON number, with no separator", path=path)

    return list(found(data, Subschema(schema), ())) if _holds([data], str, is_ambiguous) else []


def _holds(values: Iterable[Any], cls: type, test: Callable[[Any], bool]) -> bool:
    """A quick look for one such value, so that most data is never walked beside its schema."""
    for value in values:
        kind = type(value)
        if kind is cls:
            if test(value):
                return True
        elif (kind is dict and _holds(value.values(), cls, test)) or (kind is list and _holds(value, cls, test)):
            return True
    return False
