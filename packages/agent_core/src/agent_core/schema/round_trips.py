"""A program's own values on their way through JSON and back.

JSON does not say which member of a union a value is, or that it is of a subclass. So the class's name is kept beside
the data, and chooses among the classes that the declared type allows. It never imports one. What would still come back
changed can be found, so that it is refused and not passed on.
"""

from __future__ import annotations

import copy
import datetime
import enum
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import cycle
from typing import Any, get_args, get_origin

from typing_extensions import is_typeddict

from .._internal.jsonio import well_formed
from ..errors import ConfigurationError
from .hints import alias_value, fields_of, is_alias, is_union, split_notes
from .shape import Shape


def class_name(value: Any) -> str | None:
    """What ``narrowed`` needs, or None for a value whose data says it."""
    if value is None or type(value) in (bool, int, float, list, dict):
        return None
    return _name_of(type(value))


def narrowed(shape: Shape, name: str | None) -> Shape:
    """The shape of the member or subclass with that name, if the shape's type allows one."""
    return _narrowed(shape, name) if name else shape


@lru_cache(maxsize=256)
def _narrowed(shape: Shape, name: str) -> Shape:
    members = list(_members(shape.source))
    found = [member for member in members if _name_of(_class_of(member)) == name]
    if not found:
        records = (_class_of(member) for member in members if _fields(_class_of(member)))
        found = [sub for cls in records for sub in _subclasses(cls) if _name_of(sub) == name]
    with suppress(ConfigurationError):  # A subclass may have a field with no JSON form.
        if len(found) == 1 and found != [shape.source]:
            return Shape(found[0], lenient=True)
    return shape


def change_in(hint: Any, given: Any, built: Any, place: str = "") -> str | None:
    """Words for how ``built``, which was made from the data of ``given``, is not the same.

    Only what was of its declared type counts. Anything else was meant to be converted.
    """
    changes = (_change_as(member, given, built, place) for member in _members(hint) if _is_a(given, member))
    return next(filter(None, changes), None)


def _change_as(member: Any, given: Any, built: Any, place: str) -> str | None:
    if isinstance(given, enum.Enum) and given == built:  # pydantic's use_enum_values leaves a default as it is.
        return None
    cls, where = _class_of(member), f" at {place.lstrip('.')}" if place else ""
    if not _is_a(built, member) or (_fields(cls) and _name_of(type(given)) != _name_of(type(built))):
        return f"the {type(given).__name__}{where} would come back as {type(built).__name__}"
    if (parts := _parts(member, given, built)) is not None:
        changes = (change_in(inner, old, new, f"{place}.{step}") for step, inner, old, new in parts)
        return next(filter(None, changes), None)
    return f"the {type(given).__name__}{where} would come back with another value" if _differs(given, built) else None


def _differs(given: Any, built: Any) -> bool:
    """Text may be mended, and a time keeps its moment but not its zone's name."""
    if isinstance(given, datetime.datetime) and given.tzinfo:
        return bool(given.timestamp() != built.timestamp())
    if type(given) is str:
        given = well_formed(given)
    return (copy.copy(given) == given) is True and (given == built) is False  # Some values equal nothing else.


def _parts(member: Any, given: Any, built: Any) -> Iterable[tuple[Any, Any, Any, Any]] | None:
    """For a record or a collection: the name, the type, and the value before and after, of each thing in it."""
    member = split_notes(member)[0]
    if fields := _fields(_class_of(member)):
        old, new = (value.get if isinstance(value, dict) else _reader(value) for value in (given, built))
        return ((name, hint, old(name), new(name)) for name, hint in fields.items())
    inner = [hint for hint in get_args(member) if hint is not ...] or [Any]
    if isinstance(given, Mapping) and isinstance(built, Mapping):
        return zip(given, cycle(inner[-1:]), given.values(), built.values(), strict=False)
    if isinstance(given, list | tuple) and isinstance(built, Sequence):
        return zip(range(len(given)), cycle(inner), given, built, strict=False)
    return () if isinstance(given, Iterable) and not isinstance(given, str | bytes) else None


def _reader(record: Any) -> Any:
    return lambda name: getattr(record, name, None)


@lru_cache(maxsize=1024)
def _fields(cls: Any) -> dict[str, Any]:
    """The types of a record's fields by name. Any other class has none."""
    if isinstance(declared := getattr(cls, "model_fields", None), dict):
        return {name: field.annotation for name, field in declared.items()}
    with suppress(ConfigurationError):
        return {field.name: field.type for field in fields_of(cls) or ()}
    return {}


def _members(hint: Any) -> Iterator[Any]:
    bare = split_notes(hint)[0]
    if is_alias(bare):
        yield from _members(alias_value(bare))
    elif is_union(bare):
        for member in get_args(bare):
            yield from _members(member)
    elif isinstance(_class_of(hint), type):
        yield hint


def _class_of(member: Any) -> Any:
    bare = split_notes(member)[0]
    return get_origin(bare) or bare


def _is_a(value: Any, member: Any) -> bool:
    cls = _class_of(member)
    with suppress(TypeError):  # Any, or a protocol.
        return cls is not object and isinstance(value, dict if is_typeddict(cls) else cls)
    return False


def _subclasses(cls: type) -> set[type]:
    direct: list[type] = cls.__subclasses__()
    return {*direct, *(inner for sub in direct for inner in _subclasses(sub))}


def _name_of(cls: type) -> str:
    return cls.__name__.partition("[")[0]  # pydantic makes a class for each argument of a generic one.
