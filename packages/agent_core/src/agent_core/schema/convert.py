"""Between JSON values and Python objects."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import enum
import math
import operator
from collections import abc
from functools import cache, reduce
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import attrs

from ..jsonio import MAX_DEPTH, well_formed
from .generate import fields_of, is_pydantic, is_union, string_like

if TYPE_CHECKING:
    import cattrs


def to_json_value(value: Any, _depth: int = 0) -> Any:
    """Any Python value as plain JSON data. What has no better form becomes its ``str``.

    Raises ValueError for a value that holds itself or is nested too deeply.
    """
    if _depth > MAX_DEPTH:
        raise ValueError(f"the value holds itself, or is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, enum.Enum):
        return to_json_value(value.value, _depth)
    if isinstance(value, str):
        return well_formed(str(value))
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, abc.Mapping):
        return {str(to_json_value(k, _depth + 1)): to_json_value(v, _depth + 1) for k, v in value.items()}
    if (plain := _as_plain(value)) is not None:
        return to_json_value(plain, _depth + 1)
    if isinstance(value, abc.Set):
        return sorted((to_json_value(item, _depth + 1) for item in value), key=str)
    if isinstance(value, abc.Collection) and not isinstance(value, type):
        return [to_json_value(item, _depth + 1) for item in value]
    return well_formed(str(value))


def _as_plain(value: Any) -> Any:
    cls = type(value)
    if is_pydantic(cls):
        return value.model_dump(by_alias=True)
    if attrs.has(cls):
        return attrs.asdict(value, recurse=False)
    if dataclasses.is_dataclass(cls):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(cls)}
    if hasattr(cls, "to_dict"):  # Such as a pandas table, whose iterator gives only the column names.
        return value.to_dict()
    return value.tolist() if hasattr(cls, "tolist") else None  # A NumPy array or number.


def structure(value: Any, hint: Any) -> Any:
    """Builds an object from JSON data that its schema has already accepted."""
    if hint is Any or hint is type(value):
        return value
    return _converter().structure(value, hint)


@cache
def _converter() -> cattrs.Converter:
    import cattrs

    converter = cattrs.Converter(detailed_validation=False)
    hook, hook_for = converter.register_structure_hook, converter.register_structure_hook_func
    hook(bytes, lambda text, _: base64.b64decode(text, validate=True))
    hook(datetime.timedelta, lambda seconds, _: datetime.timedelta(seconds=seconds))
    for cls in (datetime.date, datetime.time, datetime.datetime):
        hook(cls, lambda text, kind: kind.fromisoformat(text))
    hook_for(lambda hint: hint in (object, None, type(None)), lambda value, _: value)
    hook_for(lambda hint: string_like(hint) is not None, lambda value, cls: cls(str(value)))
    hook_for(is_pydantic, lambda value, cls: cls.model_validate(value))
    converter.register_structure_hook_factory(lambda hint: fields_of(hint) is not None, _record_hook)
    converter.register_structure_hook_factory(is_union, _union_hook)
    return converter


def without_notes(hint: Any) -> Any:
    """The type without ``Annotated``, at any depth. A note such as a dict cannot be hashed, which cattrs needs."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return without_notes(args[0])
    inner = tuple(map(without_notes, args))
    if inner == args:
        return hint
    if is_union(hint):
        return reduce(operator.or_, inner)
    return origin[inner]


def _record_hook(hint: Any) -> abc.Callable[[Any, Any], Any]:
    cls = get_origin(hint) or hint
    hints = {field.name: without_notes(field.type) for field in fields_of(hint) or ()}
    aliases = {field.name: field.alias for field in attrs.fields(cls)} if attrs.has(cls) else {}
    return lambda data, _: cls(**{aliases.get(k, k): structure(v, hints[k]) for k, v in data.items()})


def _union_hook(union: Any) -> abc.Callable[[Any, Any], Any]:
    from .shape import Shape

    # cattrs tells classes apart by their unique fields only. The schema can tell any two apart.
    members = [Shape(member) for member in get_args(union)]

    def choose(value: Any, _: Any) -> Any:
        if type(value) in get_args(union):
            return value
        failure: Exception = ValueError(f"fits none of {union}")
        for member in members:
            if not member.problems(value):
                try:
                    return structure(value, member.hint)
                except (ValueError, ArithmeticError) as error:
                    failure = error
        raise failure

    return choose
