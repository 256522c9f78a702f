"""Python values as JSON data.

No key, row or column is lost to another of the same name. An iterator is never read, so converting a value leaves it
usable. Other libraries' classes are known by their members, so that none of them is imported.
"""

from __future__ import annotations

import base64
import dataclasses
import datetime
import enum
import math
import sys
import types
from collections import abc
from typing import Any

import attrs

from .._internal.jsonio import MAX_DEPTH, JSONObject, LongNumber, well_formed
from ..errors import ValidationError

_NAMESPACES = ("SimpleNamespace", "Namespace")
# The attributes of their objects, such as a logger or an engine, are workings and not data.
_MACHINERY = sys.stdlib_module_names | {"sqlalchemy"}


def to_json_value(value: Any, prepare: abc.Callable[[Any], Any] | None = None) -> Any:
    """Any Python value as plain JSON data. What has no better form becomes its ``str``.

    ``prepare`` is given each collection and object on the way, and what it returns is converted in its place.
    Raises ValueError for a value that holds itself or is nested too deeply.
    """
    return _Conversion(prepare).of(value, 0)


class _Conversion:
    def __init__(self, prepare: abc.Callable[[Any], Any] | None) -> None:
        self._prepare = prepare
        self._entered: dict[int, Any] = {}
        self._cycles = 0

    def of(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValidationError(f"the value holds itself, or is nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, enum.Enum):
            return self.of(value.value, depth)
        if isinstance(value, str):
            return well_formed(str(value))
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float):
            if math.isfinite(value):
                return value if isinstance(value, LongNumber) else float(value)
            return str(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return base64.b64encode(value).decode()
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, datetime.timedelta):
            return value.total_seconds()
        if self._prepare and (prepared := self._prepare(value)) is not value:
            return self.of(prepared, depth + 1)
        # SQLAlchemy's URL is a named tuple that holds the password, and Django's lazy text a collection of letters.
        if hasattr(type(value), "render_as_string") or hasattr(type(value), "casefold"):
            return well_formed(str(value))
        if (pairs := _named_items(value)) is not None:
            return self._of_pairs(pairs, depth)
        if (plain := _as_plain(value)) is not None:
            return self.of(plain, depth + 1)
        if isinstance(value, abc.Set):
            return sorted((self.of(item, depth + 1) for item in value), key=str)
        if isinstance(value, abc.Collection) and not isinstance(value, type):
            return [self.of(item, depth + 1) for item in value]
        return self._of_object(value, depth)

    def _of_pairs(self, pairs: abc.Iterable[tuple[Any, Any]], depth: int) -> JSONObject:
        """A name that repeats, as ``id`` does after a join, is numbered: ``id``, ``id (2)``."""
        data: JSONObject = {}
        counts: dict[str, int] = {}
        for key, item in pairs:
            name = first = str(key).lower() if isinstance(key, bool) else str(self.of(key, depth + 1))
            while name in data:
                counts[first] = counts.get(first, 1) + 1
                name = f"{first} ({counts[first]})"
            data[name] = self.of(item, depth + 1)
        return data

    def _of_object(self, value: Any, depth: int) -> Any:
        """Objects often point back at their owners, as an ORM's do. One on such a cycle is written out only once."""
        if id(value) in self._entered:
            self._cycles += 1
            return f"<the {type(value).__name__} above>"
        fields = _public_fields(value)
        if not fields and type(value).__name__ not in _NAMESPACES:  # A namespace's text shows its private fields.
            return well_formed(str(value))
        is_outermost, cycles = not self._entered, self._cycles
        self._entered[id(value)] = value
        data = self._of_pairs(fields.items(), depth)
        if is_outermost:
            self._entered.clear()
        elif cycles == self._cycles:
            del self._entered[id(value)]
        return data


def _named_items(value: Any) -> abc.Iterable[tuple[Any, Any]] | None:
    """The items of a mapping, a named tuple, a database row or a pandas series."""
    cls = type(value)
    if isinstance(value, abc.Mapping):
        return value.items()
    if not hasattr(cls, "__len__") or hasattr(cls, "columns"):
        return None
    if hasattr(cls, "_asdict") and hasattr(cls, "_fields") and hasattr(cls, "__iter__"):
        return zip(value._fields, value, strict=True)
    if not callable(getattr(cls, "keys", None)) or (hasattr(cls, "to_dict") and not hasattr(cls, "index")):
        return None
    if hasattr(cls, "items"):
        return list(value.items())
    return zip(value.keys(), value, strict=False)


def _as_plain(value: Any) -> Any:
    cls = type(value)
    if hasattr(cls, "model_dump"):
        return value.model_dump(by_alias=True)
    if attrs.has(cls):
        return attrs.asdict(value, recurse=False)
    if dataclasses.is_dataclass(cls):
        if serializer := vars(cls).get("__pydantic_serializer__"):  # It knows the aliases and the excluded fields.
            return serializer.to_python(value, by_alias=True)
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(cls)}
    if hasattr(cls, "to_dict"):  # Such as a pandas table, whose iterator gives only the column names.
        if _has_repeated_labels(value):
            return value.to_dict(orient="split")
        return value.to_dict()
    if hasattr(cls, "tolist") and str(getattr(value, "dtype", "")) in ("datetime64[ns]", "timedelta64[ns]"):
        return value.astype(str(value.dtype).replace("ns", "us")).tolist()  # Nanoseconds would come as bare integers.
    return value.tolist() if hasattr(cls, "tolist") else None  # A NumPy array or number.


def _has_repeated_labels(table: Any) -> bool:
    """A table's dict is keyed by its columns and its index, so it would keep one row or column of each label."""
    axes: list[Any] = [getattr(table, axis, None) for axis in ("index", "columns")]
    if not all(isinstance(labels, abc.Collection) for labels in axes):
        return False
    return any(len(set(map(str, labels))) < len(labels) for labels in axes)


def _public_fields(value: Any) -> JSONObject:
    """Nothing for an object that has a text of its own, such as a URL or a secret, or that is not data."""
    cls = type(value)
    is_mapped = hasattr(cls, "__mapper__")
    is_machinery = cls.__module__.partition(".")[0] in _MACHINERY and cls.__name__ not in _NAMESPACES and not is_mapped
    # Django gives every model the text "User object (1)", which says nothing.
    has_text = any("__str__" in vars(base) and base.__module__ != "django.db.models.base" for base in cls.__mro__[:-1])
    if is_machinery or isinstance(value, type) or has_text:
        return {}
    members = [item for base in reversed(cls.__mro__) for item in vars(base).items()]
    slots = [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
    names = [*getattr(value, "__dict__", ()), *slots]
    fields = {name: getattr(value, name) for name in names if not name.startswith("_") and hasattr(value, name)}
    if is_mapped:
        return _expired_columns(value) | fields
    return fields


def _expired_columns(instance: Any) -> JSONObject:
    """A commit empties SQLAlchemy's instances, which read their columns again when asked."""
    expired = getattr(getattr(instance, "_sa_instance_state", None), "expired_attributes", ())
    if not expired:
        return {}
    columns = [column.key for column in instance.__mapper__.column_attrs if not column.deferred]
    names = [name for name in columns if name in expired and not name.startswith("_")]
    try:
        return {name: getattr(instance, name) for name in names}
    except Exception:  # Its session is closed or async. The work was committed, so this must not become an error.
        return dict.fromkeys(names, "<not loaded>")
