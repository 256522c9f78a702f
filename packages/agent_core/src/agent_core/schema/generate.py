"""JSON Schema from Python types."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import inspect
import re
import types
import typing
from collections import abc
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import attrs
from typing_extensions import is_typeddict

from .._internal.jsonio import JSONObject
from ..errors import ConfigurationError

_SCALARS: dict[Any, JSONObject] = {
    Any: {},
    object: {},
    None: {"type": "null"},
    type(None): {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    bytes: {"type": "string", "contentEncoding": "base64"},
    datetime.datetime: {"type": "string", "format": "date-time"},
    datetime.date: {"type": "string", "format": "date"},
    datetime.time: {"type": "string", "format": "time"},
    datetime.timedelta: {"type": "number", "description": "Seconds."},
}
# By name, so that their modules are imported only by those who use them.
STRING_LIKE: dict[str, JSONObject] = {
    "decimal.Decimal": {"type": ["number", "string"]},
    "uuid.UUID": {"type": "string", "format": "uuid"},
    "pathlib.PurePath": {"type": "string"},
}
# The attributes of annotated-types' and pydantic's constraints.
_BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
    "pattern": "pattern",
    "description": "description",
}


class Field(NamedTuple):
    name: str
    type: Any
    required: bool = True
    default: Any = None
    description: str | None = None


def is_pydantic(cls: Any) -> bool:
    return isinstance(cls, type) and hasattr(cls, "model_json_schema")


def is_union(hint: Any) -> bool:
    return get_origin(hint) in (typing.Union, types.UnionType)


def string_like(cls: Any) -> JSONObject | None:
    names = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in getattr(cls, "__mro__", ()))
    return next((STRING_LIKE[name] for name in names if name in STRING_LIKE), None)


def fields_of(hint: Any) -> list[Field] | None:
    """The fields of an attrs class, dataclass or TypedDict, and None for any other type."""
    cls = get_origin(hint) or hint
    if not isinstance(cls, type) or not (attrs.has(cls) or dataclasses.is_dataclass(cls) or is_typeddict(cls)):
        return None
    try:
        hints = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    except NameError as error:
        raise ConfigurationError(f"Cannot resolve the annotations of {cls.__name__}: {error}.") from error
    if bound := dict(zip(getattr(cls, "__parameters__", ()), get_args(hint), strict=False)):
        hints = {name: _substitute(inner, bound) for name, inner in hints.items()}
    if is_typeddict(cls):
        return [_typeddict_field(cls, name, inner) for name, inner in hints.items()]
    declared: Any = attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls)
    fields = []
    for f in filter(lambda f: f.init, declared):
        factory = getattr(f, "default_factory", dataclasses.MISSING) is not dataclasses.MISSING
        required = (f.default is attrs.NOTHING or f.default is dataclasses.MISSING) and not factory
        fields.append(Field(f.name, hints.get(f.name, Any), required, f.default, f.metadata.get("description")))
    return fields


def _substitute(hint: Any, bound: dict[Any, Any]) -> Any:
    parameters = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
    return hint[tuple(bound.get(p, p) for p in parameters)] if parameters else bound.get(hint, hint)


def _typeddict_field(cls: Any, name: str, hint: Any) -> Field:
    # __required_keys__ misses these markers under `from __future__ import annotations`.
    if get_origin(hint) in (typing.Required, typing.NotRequired):
        return Field(name, get_args(hint)[0], get_origin(hint) is typing.Required)
    return Field(name, hint, name in cls.__required_keys__)


def json_schema(hint: Any) -> JSONObject:
    """The schema of a type, or of an object with the given list of ``Field``. Only recursion needs ``$defs``."""
    builder = _Builder()
    schema = builder.of_fields(hint) if isinstance(hint, list) else builder.of(hint)
    if "$ref" in schema:
        schema = builder.definitions[schema["$ref"].rpartition("/")[2]]
    return {**schema, "$defs": builder.definitions} if builder.definitions else schema


class _Builder:
    def __init__(self) -> None:
        self.definitions: JSONObject = {}
        self._open: set[Any] = set()
        self._recursive: dict[Any, str] = {}

    def of(self, hint: Any) -> JSONObject:
        origin, args = get_origin(hint), get_args(hint)
        if origin is Annotated:
            return _annotate(self.of(args[0]), args[1:])
        if is_union(hint):
            return {"anyOf": [self.of(member) for member in args]}
        if origin is Literal:
            return _choices(args)
        if isinstance(hint, typing.TypeVar):
            return {}
        if isinstance(hint, typing.NewType):
            return self.of(hint.__supertype__)
        if type(hint).__name__ == "TypeAliasType":
            return self._named(hint, lambda: self.of(hint.__value__))
        if isinstance(hint, abc.Hashable) and hint in _SCALARS:
            return dict(_SCALARS[hint])
        if isinstance(hint, enum.EnumType):
            return _choices(list(hint))
        if is_pydantic(hint):
            return self._of_pydantic(hint)
        if (fields := fields_of(hint)) is not None:
            return self._named(hint, lambda: self.of_fields(fields) | _description(origin or hint))
        return dict(string_like(hint) or self._of_collection(origin or hint, args))

    def of_fields(self, fields: list[Field]) -> JSONObject:
        properties = {}
        for field in fields:
            schema = properties[field.name] = dict(self.of(field.type))
            if field.description:
                schema.setdefault("description", field.description)
            default = field.default.value if isinstance(field.default, enum.Enum) else field.default
            if not field.required and isinstance(default, str | int | float) and str(default) not in ("inf", "nan"):
                schema["default"] = default
        required = [field.name for field in fields if field.required]
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

    def _named(self, hint: Any, build: abc.Callable[[], JSONObject]) -> JSONObject:
        if hint in self._open:
            name = re.sub(r"\W", "_", hint.__name__)
            self._recursive.setdefault(hint, f"{name}{len(self._recursive)}" if self._recursive else name)
        elif hint not in self._recursive:
            self._open.add(hint)
            schema = build()
            self._open.remove(hint)
            if hint not in self._recursive:
                return schema
            self.definitions[self._recursive[hint]] = schema
        return {"$ref": f"#/$defs/{self._recursive[hint]}"}

    def _of_pydantic(self, model: Any) -> JSONObject:
        # Prefixed, because two models may each hold a different class of one name.
        prefix = re.sub(r"\W", "_", model.__name__) + "."
        schema: JSONObject = model.model_json_schema(ref_template=f"#/$defs/{prefix}{{model}}")
        self.definitions |= {prefix + name: inner for name, inner in schema.pop("$defs", {}).items()}
        return schema

    def _of_collection(self, cls: Any, args: tuple[Any, ...]) -> JSONObject:
        if cls is tuple and args and args[-1] is not ...:
            items = [self.of(arg) for arg in args]
            inner = {"items": items[0]} if len(set(args)) == 1 else {"prefixItems": items, "items": {"anyOf": items}}
            return {"type": "array", **inner, "minItems": len(args), "maxItems": len(args)}
        if cls in (list, tuple, set, frozenset, abc.Sequence, abc.MutableSequence, abc.Set):
            return {"type": "array", "items": self.of(args[0]) if args else {}}
        if cls in (dict, abc.Mapping, abc.MutableMapping):
            return {"type": "object", "additionalProperties": (self.of(args[1]) if args else None) or True}
        raise ConfigurationError(
            f"{getattr(cls, '__name__', cls)} has no JSON form. Use JSON types, an enum, a dataclass, an attrs class, "
            "a TypedDict or a pydantic model."
        )


def _choices(options: abc.Sequence[Any]) -> JSONObject:
    values = [option.value if isinstance(option, enum.Enum) else option for option in options]
    kinds = {type(value) for value in values}
    return {**(_SCALARS.get(kinds.pop(), {}) if len(kinds) == 1 else {}), "enum": values}


def _description(cls: type) -> JSONObject:
    doc = vars(cls).get("__doc__")
    # A dataclass without a docstring gets its signature as one.
    return {"description": inspect.cleandoc(doc)} if doc and not doc.startswith(f"{cls.__name__}(") else {}


def _annotate(schema: JSONObject, notes: abc.Iterable[Any]) -> JSONObject:
    """``Annotated`` takes a description, a dict of schema keywords, or annotated-types and pydantic constraints."""
    unit = "Items" if schema.get("type") == "array" else "Length"
    bounds = {**_BOUNDS, "min_length": f"min{unit}", "max_length": f"max{unit}"}
    for note in notes:
        if isinstance(note, str | dict):
            schema = schema | ({"description": note} if isinstance(note, str) else note)
        else:
            found = {key: value for name, key in bounds.items() if (value := getattr(note, name, None)) is not None}
            schema = _annotate(schema | found, getattr(note, "metadata", ()))
    return schema
