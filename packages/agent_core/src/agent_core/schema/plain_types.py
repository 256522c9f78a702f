"""The forms of the types that we read ourselves: scalars, containers and unions.

Each function takes the forms of what its type holds, so nothing here reads annotations; ``forms.py`` does that.
No value is converted from another JSON type, and no key is ignored.
"""

from __future__ import annotations

import base64
import datetime
import enum
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .._internal.jsonio import JSONObject, parse_json
from .conversion import to_json_value
from .problems import CHECK_ERRORS, MAX_PROBLEMS, Form, Load, Misfit, Problem, closest, failed_check, wrong_type
from .subschemas import JSON_TYPES, is_ambiguous, json_types

_LARGEST_EXACT_FLOAT = 2**53
_MAX_EXPONENT = 4300  # Python's own limit on an integer's digits.


def scalar_form(hint: Any) -> Form | None:
    if isinstance(hint, enum.EnumType):
        return choice_form(list(hint))
    if (hint is None or isinstance(hint, type)) and hint in _FORMS:
        return Form(dict(_FORMS[hint].schema), _FORMS[hint].load)
    bases = _bases(hint)
    if is_decimal(hint):
        load = _parsed(lambda value: _finite_decimal(hint, value), "a decimal number", "number", "string")
        return Form({"type": ["number", "string"]}, load)
    if "uuid.UUID" in bases:
        return Form({"type": "string", "format": "uuid"}, _parsed(hint, "a UUID", "string"))
    if "pathlib.PurePath" in bases:
        return Form({"type": "string"}, _parsed(hint, "a path", "string"))
    return None


def is_decimal(hint: Any) -> bool:
    return "decimal.Decimal" in _bases(hint)


def _bases(hint: Any) -> set[str]:
    """By name, so that their modules are imported only by those who use them."""
    return {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in getattr(hint, "__mro__", ())}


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


def list_form(item: Form, build: Callable[[list[Any]], Any]) -> Form:
    def load(value: Any) -> Any:
        items = _load_items(value, itertools.repeat(item.load))
        try:
            return build(items)
        except TypeError as error:  # A set of things that cannot be hashed.
            raise failed_check(error) from error

    return Form({"type": "array", "items": item.schema}, load)


def tuple_form(items: list[Form]) -> Form:
    def load(value: Any) -> Any:
        if isinstance(value, list) and len(value) != len(items):
            raise Misfit(Problem(f"{value!r} must have exactly {len(items)} items"))
        return tuple(_load_items(value, [item.load for item in items]))

    schemas = [item.schema for item in items]
    inner: JSONObject = {"prefixItems": schemas, "items": {"anyOf": schemas}}
    if all(schema == schemas[0] for schema in schemas):
        inner = {"items": schemas[0]}
    return Form({"type": "array", **inner, "minItems": len(items), "maxItems": len(items)}, load)


def _load_items(value: Any, loads: Iterable[Load]) -> list[Any]:
    if not isinstance(value, list):
        raise wrong_type(value, "array")
    items, problems = [], []
    for index, (item, load) in enumerate(zip(value, loads, strict=False)):
        try:
            items.append(load(item))
        except Misfit as misfit:
            problems += misfit.under(index)
            if len(problems) >= MAX_PROBLEMS:
                break
    if problems:
        raise Misfit(*problems)
    return items


def mapping_form(key: Form, item: Form) -> Form:
    def load(value: Any) -> Any:
        if not isinstance(value, dict):
            raise wrong_type(value, "object")
        loaded: dict[Any, Any] = {}
        problems = []
        for name, inner in value.items():
            try:
                loaded_key = _load_key(name, key.load)
                if loaded_key in loaded:
                    raise Misfit(Problem("this key is given twice, in different spellings"))
                loaded[loaded_key] = item.load(inner)
            except Misfit as misfit:
                problems += misfit.under(name)
        if problems:
            raise Misfit(*problems)
        return loaded

    schema = {"type": "object", "additionalProperties": item.schema or True}
    if key.schema.get("type") == "string" and len(key.schema) > 1:
        schema["propertyNames"] = key.schema
    elif key.schema.get("type") == "integer":
        schema["propertyNames"] = {"pattern": "^(0|-?[1-9][0-9]*)$"}
    return Form(schema, load)


def _load_key(name: str, load: Load) -> Any:
    """JSON's keys are all strings, so a number or a boolean comes in quotes."""
    try:
        return load(name)
    except Misfit:
        with suppress(ValueError):
            if not is_ambiguous(name) and type(unquoted := parse_json(name)) in (bool, int, float):
                return load(unquoted)
        raise


def record_load(
    loads: Mapping[str, Load],
    required: Collection[str],
    build: Callable[..., Any],
    group: tuple[Collection[str], Load] | None,
) -> Load:
    """Reads an object field by field. ``group`` has the keys of further fields, and reads those together."""
    known = frozenset(loads).union(group[0] if group else ())
    needed = frozenset(required)

    def load(value: Any) -> Any:
        if not isinstance(value, dict):
            raise wrong_type(value, "object")
        fields, problems = {}, []
        if not needed <= value.keys() <= known:
            problems = _key_problems(value, required, known)
        for name, item in value.items():
            try:
                if name in loads:
                    fields[name] = loads[name](item)
            except Misfit as misfit:
                problems += misfit.under(name)
        if group:
            try:
                fields |= group[1]({name: item for name, item in value.items() if name in group[0]})
            except Misfit as misfit:
                problems += misfit.problems
        if problems:
            raise Misfit(*problems)
        try:
            return build(**fields)
        except CHECK_ERRORS as error:
            raise failed_check(error) from error

    return load


def _key_problems(value: JSONObject, required: Collection[str], known: Collection[str]) -> list[Problem]:
    missing = [Problem(f"{name!r} is a required property") for name in required if name not in value]
    extra = [f"Additional properties are not allowed ({name!r} was unexpected)" for name in value if name not in known]
    return missing + [Problem(text, "key") for text in extra]


def union_form(hints: tuple[Any, ...], members: list[Form], tags: list[dict[str, list[Any]]]) -> Form:
    """A value becomes the member that keeps the most of it.

    ``tags`` has, for each member, the values that its ``Literal`` fields allow.
    """
    # Each member that is tried reads the whole value, which in a recursive union would double at every level.
    by_type = {
        cls: [pair for pair in zip(members, tags, strict=True) if name in json_types(pair[0].schema)]
        for cls, name in JSON_TYPES.items()
    }
    plain = {cls for cls in (str, int, bool, type(None)) if cls in hints}

    def load(value: Any) -> Any:
        if type(value) in plain:
            return value
        typed = by_type.get(type(value), [])
        tagged = [member for member, allowed in typed if _has_tags(value, allowed)]
        return _best(value, tagged or [member for member, _ in typed] or members)

    return Form({"anyOf": [member.schema for member in members]}, load)


def _has_tags(value: Any, allowed: dict[str, list[Any]]) -> bool:
    return all(value[name] in choices for name, choices in allowed.items() if name in value)


def _best(value: Any, members: list[Form]) -> Any:
    fits: list[tuple[tuple[int, int], Any]] = []
    failures = []
    for member in members:
        try:
            built = member.load(value)
        except Misfit as misfit:
            failures.append(misfit.problems)
            continue
        if len(failures) == len(members) - 1:
            return built
        loss = _loss(value, to_json_value(built))
        if loss == (0, 0):
            return built
        fits.append((loss, built))
    if not fits:
        raise Misfit(*closest(failures))
    return min(fits, key=lambda fit: fit[0])[1]


def _loss(written: Any, kept: Any) -> tuple[int, int]:
    """How many parts of what was written were dropped, and how many were changed."""
    if isinstance(written, dict) and isinstance(kept, dict):
        pairs = [(item, kept[name]) for name, item in written.items() if name in kept]
    elif isinstance(written, list) and isinstance(kept, list):
        pairs = list(zip(written, kept, strict=False))
    else:
        return 0, type(written) is not type(kept) or written != kept
    losses = [_loss(*pair) for pair in pairs]
    return len(written) - len(pairs) + sum(dropped for dropped, _ in losses), sum(changed for _, changed in losses)
