"""Reads type hints: a function's signature, the fields of a class, an alias's value and the notes in ``Annotated``.

The differences between Python's versions, and between dataclasses, attrs, TypedDicts and named tuples, end here.
"""

from __future__ import annotations

import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import attrs
from typing_extensions import ReadOnly, is_typeddict

from ..errors import ConfigurationError

_QUALIFIERS = (typing.Required, typing.NotRequired, ReadOnly, typing.Final)


class Field(NamedTuple):
    """One field of an object, or one parameter of a function."""

    name: str
    type: Any
    required: bool = True
    default: Any = None
    description: str | None = None


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Like ``inspect.signature``, but an annotation may name a type that is imported only for type checking."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def is_union(hint: Any) -> bool:
    return get_origin(hint) in (typing.Union, types.UnionType)


def is_alias(hint: Any) -> bool:
    # By name, because typing and typing_extensions each have such a class.
    return type(get_origin(hint) or hint).__name__ == "TypeAliasType"


def split_notes(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type inside ``Annotated``, and its notes."""
    if get_origin(hint) is Annotated:
        return hint.__origin__, hint.__metadata__
    return hint, ()


def with_notes(hint: Any, *notes: Any) -> Any:
    if not notes:
        return hint
    return Annotated[(hint, *notes)]


def alias_value(hint: Any) -> Any:
    """What a named alias stands for, with its type arguments filled in."""
    alias = get_origin(hint) or hint
    parameters = alias.__type_params__
    names = {alias.__name__: alias} | {parameter.__name__: parameter for parameter in parameters}
    module = sys.modules.get(alias.__module__)
    try:
        holder = types.SimpleNamespace(__annotations__={"value": alias.__value__})
        value = get_type_hints(holder, getattr(module, "__dict__", {}), names, include_extras=True)["value"]
    except NameError as error:
        raise ConfigurationError(f"Cannot resolve the alias {alias.__name__}: {error}.") from error
    return _substitute(value, dict(zip(parameters, get_args(hint), strict=False)))


def fields_of(hint: Any) -> list[Field] | None:
    """The fields of an attrs class, dataclass, TypedDict or named tuple, and None for any other type."""
    cls = get_origin(hint) or hint
    if isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return _named_tuple_fields(cls, _field_hints(hint))
    if not isinstance(cls, type) or not (attrs.has(cls) or dataclasses.is_dataclass(cls) or is_typeddict(cls)):
        return None
    hints = _field_hints(hint)
    if is_typeddict(cls):
        return [_typeddict_field(cls, name, inner) for name, inner in hints.items()]
    fields = []
    for declared in _constructor_fields(cls, hints):
        has_default = declared.default is not attrs.NOTHING and declared.default is not dataclasses.MISSING
        has_factory = getattr(declared, "default_factory", dataclasses.MISSING) is not dataclasses.MISSING
        inner, _ = _unqualified(hints.get(declared.name, declared.type or Any))
        description = declared.metadata.get("description")
        fields.append(Field(declared.name, inner, not (has_default or has_factory), declared.default, description))
    return fields


def declared_fields(cls: type) -> tuple[Any, ...]:
    """Those of an attrs class or a dataclass, as that library has them."""
    if hasattr(cls, "__attrs_attrs__"):
        return tuple(attrs.fields(cls))
    return dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()


def is_private(name: str, field: Any) -> bool:
    """``field`` is of attrs, dataclasses or pydantic. A dataclass's field may have pydantic's as its default."""
    default = getattr(field, "default", None)
    return name.startswith("_") or field.repr is False or getattr(default, "repr", True) is False


def hidden_fields(cls: type) -> set[str]:
    """Those of a record that are private, or that its data leaves out."""
    fields = {field.name: field for field in declared_fields(cls)} | getattr(cls, "__pydantic_fields__", {})
    return {name for name, field in fields.items() if is_private(name, field) or getattr(field, "exclude", False)}


def _named_tuple_fields(cls: Any, hints: dict[str, Any]) -> list[Field]:
    defaults = cls._field_defaults
    return [Field(name, hints.get(name, Any), name not in defaults, defaults.get(name)) for name in cls._fields]


def _constructor_fields(cls: Any, hints: dict[str, Any]) -> list[Any]:
    if attrs.has(cls):
        return [field for field in attrs.fields(cls) if field.init]
    stored = dataclasses.fields(cls)
    return [
        field
        for name, field in cls.__dataclass_fields__.items()
        if field.init and (field in stored or isinstance(hints.get(name), dataclasses.InitVar))
    ]


def _field_hints(hint: Any) -> dict[str, Any]:
    """A class's annotations, with the type arguments that it and its generic bases were given."""
    cls = get_origin(hint) or hint
    try:
        hints = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    except NameError as error:
        raise ConfigurationError(f"Cannot resolve the annotations of {cls.__name__}: {error}.") from error
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        parent = get_origin(base) or base
        if hasattr(parent, "__orig_bases__"):
            declared = get_type_hints(parent, localns={parent.__name__: parent}, include_extras=True)
            hints |= {name: inner for name, inner in _field_hints(base).items() if hints.get(name) == declared[name]}
    arguments = dict(zip(getattr(cls, "__parameters__", ()), get_args(hint), strict=False))
    return {name: _substitute(inner, arguments) for name, inner in hints.items()}


def _substitute(hint: Any, arguments: dict[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return arguments.get(hint, hint)
    parameters = getattr(hint, "__parameters__", ())
    if arguments and parameters and get_origin(hint):
        return hint[tuple(arguments.get(parameter, parameter) for parameter in parameters)]
    return hint


def _typeddict_field(cls: Any, name: str, hint: Any) -> Field:
    inner, qualifiers = _unqualified(hint)
    # __required_keys__ misses the qualifiers under `from __future__ import annotations`.
    required = typing.Required in qualifiers or name in cls.__required_keys__
    return Field(name, inner, required and typing.NotRequired not in qualifiers)


def _unqualified(hint: Any) -> tuple[Any, list[Any]]:
    """The type without ``NotRequired`` and its like, which may stand inside or outside ``Annotated``."""
    if isinstance(hint, dataclasses.InitVar):
        return hint.type, []
    base, notes = split_notes(hint)
    if get_origin(base) not in _QUALIFIERS:
        return hint, []
    inner, qualifiers = _unqualified(get_args(base)[0])
    return with_notes(inner, *notes), [get_origin(base), *qualifiers]


def stands_for(hint: Any) -> Any:
    """The type behind a ``NewType``, or the most that is known of a type variable that was given no argument."""
    if isinstance(hint, typing.NewType):
        return hint.__supertype__
    if hint.__constraints__:
        return typing.Union[hint.__constraints__]  # noqa: UP007
    if hint.__bound__ is None or isinstance(hint.__bound__, typing.ForwardRef):
        return Any
    return hint.__bound__


def inner_types(hint: Any) -> Iterator[Any]:
    """The types that a type is directly made of."""
    if is_alias(hint):
        yield alias_value(hint)
    elif isinstance(hint, typing.NewType | typing.TypeVar):
        yield stands_for(hint)
    elif get_origin(hint) is Annotated:
        yield hint.__origin__
    elif (fields := fields_of(hint)) is not None:
        yield from (field.type for field in fields)
    elif get_origin(hint) is not typing.Literal:
        yield from get_args(hint)
