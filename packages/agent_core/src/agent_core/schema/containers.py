"""The forms of lists, tuples, mappings and objects with fields, given the forms of what they hold."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from .._internal.jsonio import JSONObject, parse_json
from .problems import CHECK_ERRORS, MAX_PROBLEMS, Form, Load, Misfit, Problem, failed_check, wrong_type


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
            if isinstance(unquoted := parse_json(name), int | float):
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
    missing = [f"{name!r} is a required property" for name in required if name not in value]
    extra = [f"Additional properties are not allowed ({name!r} was unexpected)" for name in value if name not in known]
    return [Problem(text) for text in missing + extra]
