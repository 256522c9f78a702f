"""A program's own values on their way through JSON and back.

JSON does not say which member of a union a value is, that it is of a subclass, or which fields of a pydantic model were
left unset. So these marks are kept beside the data. A class's name chooses among those that the declared type allows,
and never imports one. What would still come back changed can be found, so that it is refused and not passed on.
"""

from __future__ import annotations

import copy
import datetime
import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import cycle
from typing import Any, NamedTuple, get_args, get_origin

from typing_extensions import is_typeddict

from .._internal.jsonio import JSONObject, well_formed
from ..errors import ConfigurationError
from .hints import alias_value, declared_fields, fields_of, is_alias, is_union, split_notes
from .shape import Shape

_SCALARS = (bool, int, float, type(None))
_READERS: dict[type, Callable[[str], Any]] = {Decimal: Decimal} | {
    cls: cls.fromisoformat for cls in (datetime.date, datetime.datetime, datetime.time)
}


class Unbuilt(JSONObject):
    """A value's data that stands for the value until its type is known."""

    def __init__(self, data: JSONObject, marks: JSONObject) -> None:
        super().__init__(data)
        self.marks = marks


def marks_of(value: Any) -> JSONObject | None:
    """What the value's data does not say, as JSON data."""
    if type(value) in _SCALARS:
        return None
    marks: JSONObject = {} if type(value) in (list, dict) else {"class": _name_of(type(value))}
    if unset := unset_in(value):
        marks["unset"] = unset
    return marks or None


def kinds_in(value: Any, data: Any) -> Any:
    """Which texts in the value's data were amounts or dates. Where no type is declared, they would stay texts."""
    if isinstance(data, str):
        return type(value).__name__ if type(value) in _READERS else None
    if not isinstance(data, dict | list):
        return None
    parts = data if isinstance(data, dict) else {str(index): item for index, item in enumerate(data)}
    if isinstance(value, Mapping | list | tuple):
        originals = list(value.values() if isinstance(value, Mapping) else value)
    else:
        originals = list(map(_reader(value), parts))
    if len(originals) != len(parts):  # A serializer has changed it.
        return None
    kinds = zip(parts, map(kinds_in, originals, parts.values()), strict=True)
    return {key: kind for key, kind in kinds if kind} or None


def with_kinds(data: Any, kinds: Any) -> Any:
    """The data with the amounts and dates that ``kinds_in`` found."""
    if isinstance(kinds, str):
        with suppress(ValueError, ArithmeticError):  # A record may have written its field in a way of its own.
            return next(read for cls, read in _READERS.items() if cls.__name__ == kinds)(data)
    elif kinds and isinstance(data, list):
        return [with_kinds(item, kinds.get(str(index))) for index, item in enumerate(data)]
    elif kinds:
        return {key: with_kinds(item, kinds.get(key)) for key, item in data.items()}
    return data


def rebuilt(shape: Shape, data: Any, marks: JSONObject | None) -> Any:
    """The value that had this data and these marks. Raises ValidationError."""
    marks = marks or {}
    shape = _narrowed(shape, marks["class"]) if "class" in marks else shape
    value = shape.load(as_read(shape.source, data))
    mark_unset(value, marks.get("unset", {}))
    return value


def as_read(hint: Any, data: Any) -> Any:
    """Data as a value of this type is written, under the keys by which the type is read. ``hint`` may list fields."""
    if not isinstance(data, dict | list):
        return data
    if isinstance(hint, list):
        hints = {field.name: field.type for field in hint}
        return {name: as_read(hints.get(name), item) for name, item in data.items()} if isinstance(data, dict) else data
    members = list(_members(hint))
    records = [keys for member in members if (keys := _keys(_class_of(member)))]
    if records and isinstance(data, dict):
        keys = min(records, key=lambda keys: len(keys.keys() ^ data.keys()))
        fields = ((keys.get(written, _Key(written, Any)), item) for written, item in data.items())
        return {key.read: as_read(key.hint, item) for key, item in fields if key.read is not None}
    for member in members:
        if isinstance(data, dict) and _is_a(data, member):
            return {key: as_read(_item_types(member)[-1], item) for key, item in data.items()}
        if isinstance(data, list) and any(_is_a(kind(), member) for kind in (list, tuple, set, frozenset)):
            return list(map(as_read, cycle(_item_types(member)), data))
    return data


@lru_cache(maxsize=1024)
def aliases_of(cls: Any) -> dict[str, str]:
    """For each field of a pydantic class, the key under which it is read."""
    found = {}
    for name, field in getattr(cls, "__pydantic_fields__", {}).items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        found[name] = next((alias for alias in aliases if isinstance(alias, str)), name)
    return found


class _Key(NamedTuple):
    read: str | None
    """None for a field that the constructor does not take, and makes again."""
    hint: Any


@lru_cache(maxsize=1024)
def _keys(cls: Any) -> dict[str, _Key]:
    """A record's fields by the keys under which they are written. A pydantic alias may hold for one way alone."""
    keys = {name: _Key(name, hint) for name, hint in _fields(cls).items()}
    for name, field in getattr(cls, "__pydantic_fields__", {}).items():
        keys.pop(name, None)
        keys[field.serialization_alias or name] = _Key(aliases_of(cls)[name], field.annotation)
    computed = [field.alias or name for name, field in getattr(cls, "model_computed_fields", {}).items()]
    return keys | dict.fromkeys([*computed, *_derived_fields(cls)], _Key(None, Any))


def unset_in(value: Any) -> dict[str, list[str]]:
    """By its place, the fields of each pydantic model that only have their defaults. A patch leaves those alone."""
    found: dict[str, list[str]] = {}
    for place, each in _models_in(value, "", ()):
        if isinstance(each, Unbuilt):
            found |= {place + inner: names for inner, names in each.marks.get("unset", {}).items()}
        elif names := sorted(type(each).model_fields.keys() - each.model_fields_set):
            found[place] = names
    return found


def mark_unset(built: Any, unset: Mapping[str, list[str]]) -> None:
    """In place, for a value that has just been built from data in which every field stands."""
    for place, model in _models_in(built, "", ()) if unset else ():
        model.model_fields_set.difference_update(unset.get(place, ()))


def _models_in(value: Any, place: str, owners: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if type(value) in _SCALARS or isinstance(value, str) or id(value) in owners:
        return
    if isinstance(value, Unbuilt) or hasattr(type(value), "model_fields_set"):
        yield place, value
    if isinstance(value, Mapping):
        parts: Iterable[tuple[Any, Any]] = value.items()
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    else:
        parts = ((name, getattr(value, name, None)) for name in _fields(value.__class__))
    for step, part in parts:
        yield from _models_in(part, f"{place}.{step}", (*owners, id(value)))


@lru_cache(maxsize=256)
def _narrowed(shape: Shape, name: str) -> Shape:
    """The shape of the member or subclass with that name, if the shape's type allows one."""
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
    with suppress(TypeError):  # Some values cannot be copied, and some equal nothing else.
        return (copy.copy(given) == given) is True and (given == built) is False
    return False


def _parts(member: Any, given: Any, built: Any) -> Iterable[tuple[Any, Any, Any, Any]] | None:
    """For a record or a collection: the name, the type, and the value before and after, of each thing in it."""
    member = split_notes(member)[0]
    if fields := _fields(_class_of(member)):
        old, new = (value.get if isinstance(value, dict) else _reader(value) for value in (given, built))
        derived = {name: type(old(name)) for name in _derived_fields(_class_of(member))}
        return ((name, hint, old(name), new(name)) for name, hint in (fields | derived).items())
    inner = _item_types(member)
    if isinstance(given, Mapping) and isinstance(built, Mapping):
        return zip(given, cycle(inner[-1:]), given.values(), built.values(), strict=False)
    if isinstance(given, list | tuple) and isinstance(built, Sequence):
        return zip(range(len(given)), cycle(inner), given, built, strict=False)
    return () if isinstance(given, Iterable) and not isinstance(given, str | bytes) else None


def _item_types(collection: Any) -> list[Any]:
    return [hint for hint in get_args(split_notes(collection)[0]) if hint is not ...] or [Any]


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


def _derived_fields(cls: Any) -> list[str]:
    """Those with ``init=False``."""
    return [field.name for field in declared_fields(cls) if not field.init]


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
