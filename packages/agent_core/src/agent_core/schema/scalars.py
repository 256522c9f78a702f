"""The forms of types that hold no others."""

from __future__ import annotations

import base64
import datetime
import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

from .convert import to_json_value
from .problems import CHECK_ERRORS, Form, Load, Misfit, Problem, wrong_type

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
_LARGEST_EXACT_FLOAT = 2**53
_MAX_EXPONENT = 4300  # Python's own limit on an integer's digits.


def scalar_form(hint: Any) -> Form | None:
    if isinstance(hint, enum.EnumType):
        return choice_form(list(hint))
    if (hint is None or isinstance(hint, type)) and hint in _FORMS:
        return Form(dict(_FORMS[hint].schema), _FORMS[hint].load)
    # By name, so that their modules are imported only by those who use them.
    bases = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in getattr(hint, "__mro__", ())}
    if "decimal.Decimal" in bases:
        load = _parsed(lambda value: _finite_decimal(hint, value), "a decimal number", "number", "string")
        return Form({"type": ["number", "string"]}, load)
    if "uuid.UUID" in bases:
        return Form({"type": "string", "format": "uuid"}, _parsed(hint, "a UUID", "string"))
    if "pathlib.PurePath" in bases:
        return Form({"type": "string"}, _parsed(hint, "a path", "string"))
    return None


def choice_form(options: Sequence[Any]) -> Form:
    """An enum's members, or the values of a ``Literal``."""
    written = [to_json_value(option) for option in options]
    by_text = {text: option for text, option in zip(written, options, strict=True) if isinstance(text, str)}

    def load(value: Any) -> Any:
        if type(value) is str and value in by_text:
            return by_text[value]
        for data, option in zip(written, options, strict=True):
            if data == value and isinstance(data, bool) == isinstance(value, bool):
                return option
        raise Misfit(Problem(f"{value!r} is not one of {written!r}", "choice"))

    kinds = {JSON_TYPES.get(type(data)) for data in written}
    if len(kinds) == 1 and not kinds & {None, "array", "object"}:
        return Form({"type": kinds.pop(), "enum": written}, load)
    return Form({"enum": written}, load)


def _exactly(cls: type) -> Form:
    def load(value: Any) -> Any:
        if isinstance(value, cls):
            return value
        raise wrong_type(value, JSON_TYPES[cls])

    return Form({"type": JSON_TYPES[cls]}, load)


def _load_integer(value: Any) -> int:
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) <= _LARGEST_EXACT_FLOAT:
        return int(value)
    raise wrong_type(value, "integer")


def _load_float(value: Any) -> float:
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, int) and not isinstance(value, bool) and value.bit_length() < 1024:
        return float(value)
    raise wrong_type(value, "number")


def _finite_decimal(cls: Any, value: Any) -> Any:
    number = cls(str(value))
    if not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
        raise ValueError
    return number


def _parsed(parse: Callable[[Any], Any], what: str, *json_types: str) -> Load:
    def load(value: Any) -> Any:
        kind = JSON_TYPES.get(type(value))
        if kind not in json_types and not (kind == "integer" and "number" in json_types):
            raise wrong_type(value, *json_types)
        try:
            return parse(value)
        except CHECK_ERRORS:
            raise Misfit(Problem(f"{value!r} is not {what}")) from None

    return load


def _iso(cls: Any, format: str, example: str) -> Form:
    return Form(
        {"type": "string", "format": format}, _parsed(cls.fromisoformat, f"a {format} like {example}", "string")
    )


_FORMS: dict[Any, Form] = {
    Any: Form({}, lambda value: value),
    object: Form({}, lambda value: value),
    None: _exactly(type(None)),
    type(None): _exactly(type(None)),
    bool: _exactly(bool),
    str: _exactly(str),
    int: Form({"type": "integer"}, _load_integer),
    float: Form({"type": "number"}, _load_float),
    bytes: Form(
        {"type": "string", "contentEncoding": "base64"},
        _parsed(lambda text: base64.b64decode(text, validate=True), "base64", "string"),
    ),
    datetime.datetime: _iso(datetime.datetime, "date-time", "2026-01-31T09:30:00Z"),
    datetime.date: _iso(datetime.date, "date", "2026-01-31"),
    datetime.time: _iso(datetime.time, "time", "09:30:00"),
    datetime.timedelta: Form(
        {"type": "number", "description": "Seconds."},
        _parsed(lambda seconds: datetime.timedelta(seconds=seconds), "a number of seconds", "number"),
    ),
}
