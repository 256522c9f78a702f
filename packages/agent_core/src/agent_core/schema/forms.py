"""Walks a type's annotations to give it a JSON form: a schema, and a reader of values.

One walk makes both, so they cannot disagree. Each part goes to ``pydantic_types.py`` if it uses anything of
pydantic's, and to ``plain_types.py`` if not. A type with no JSON form raises ConfigurationError here, before any run.
"""

from __future__ import annotations

import enum
import inspect
import json
import math
import re
import typing
from collections import abc
from typing import Annotated, Any, Literal, get_args, get_origin

import attrs

from .._internal.jsonio import JSONObject
from ..errors import ConfigurationError
from .constraints import constrained
from .hints import Field, alias_value, fields_of, is_alias, is_union, split_notes, stands_for, with_notes
from .plain_types import (
    choice_form,
    is_decimal,
    list_form,
    mapping_form,
    record_load,
    scalar_form,
    tuple_form,
    union_form,
)
from .problems import Form, Load
from .pydantic_types import (
    PydanticType,
    adapted,
    belongs_to_pydantic,
    field_group,
    has_pydantic_notes,
    has_pydantic_validators,
    is_field_info,
    is_pydantic,
    keys_of,
)

_DEFS = "#/$defs/"
_LIST_LIKE: dict[Any, type] = {
    **{cls: cls for cls in (list, tuple, set, frozenset)},
    abc.Sequence: tuple,
    abc.MutableSequence: list,
    abc.Set: frozenset,
}


def form_of(source: Any, lenient: bool) -> tuple[Form, bool]:
    """The form of a type, a ``PydanticType`` or an object with a list of ``Field``, and whether it holds a Decimal."""
    walk = _Walk(lenient)
    if isinstance(source, PydanticType):
        schema, load = walk.of_adapter(source)
    elif isinstance(source, list):
        schema, load = walk.of_fields(source, dict)
    else:
        schema, load = walk.of(source)
    schema = walk.inlined(schema)
    text = json.dumps([schema, walk.definitions], default=str) if walk.definitions else ""
    used = {name: inner for name, inner in walk.definitions.items() if json.dumps(_DEFS + name) in text}
    return Form({**schema, "$defs": used} if used else schema, load), walk.has_decimals


@attrs.define
class _Named:
    """A class or alias that the walk has entered. It has a name in ``$defs`` only if it holds itself."""

    hint: Any
    name: str | None = None
    form: Form | None = None

    def load(self, value: Any) -> Any:
        assert self.form, "Values are read only after the walk has ended."
        return self.form.load(value)


class _Walk:
    def __init__(self, lenient: bool) -> None:
        self.definitions: JSONObject = {}
        self.has_decimals = False
        self._lenient = lenient
        self._entered: list[_Named] = []  # Not a dict, because a hint with a dict as a note cannot be hashed.

    def of(self, hint: Any) -> Form:
        origin, args = get_origin(hint), get_args(hint)
        if not is_pydantic(hint) and (scalar := scalar_form(hint)):
            self.has_decimals |= is_decimal(hint)
            return scalar
        if belongs_to_pydantic(hint):
            return self.of_adapter(PydanticType(hint, self._lenient))
        if has_pydantic_notes(hint):
            taken, lacking = adapted(hint, self.of)
            schema, load = self.of_adapter(PydanticType(taken, self._lenient))
            return Form(schema | lacking, load)
        if origin is Annotated:
            return constrained(self.of(args[0]), args[1:])
        if is_union(hint):
            return union_form(args, [self.of(member) for member in args], [_tags(member) for member in args])
        if origin is Literal:
            return choice_form(args)
        if isinstance(hint, typing.TypeVar | typing.NewType):
            return self.of(stands_for(hint))
        if is_alias(hint):
            return self._named(hint, lambda: self.of(alias_value(hint)))
        if (fields := fields_of(hint)) is not None:
            return self._named(hint, lambda: self._of_class(origin or hint, fields))
        return self._of_collection(origin or hint, args)

    def of_adapter(self, adapter: PydanticType) -> Form:
        self.has_decimals |= adapter.has_decimals
        # Two of pydantic's types may each hold a different class of one name.
        prefix = f"{len(self.definitions)}." if self.definitions else ""
        schema = adapter.schema(prefix)
        self.definitions |= {prefix + name: inner for name, inner in schema.pop("$defs", {}).items()}
        return Form(schema, adapter.load)

    def of_fields(self, fields: list[Field], build: abc.Callable[..., Any]) -> Form:
        fields = [_with_field_info_as_note(field) for field in fields]
        schemas, required, group = self._of_pydantic_fields([f for f in fields if has_pydantic_notes(f.type)])
        properties, loads = {}, {}
        for field in fields:
            if has_pydantic_notes(field.type):
                key = keys_of(field)[0]
            else:
                key = field.name
                schemas[key], loads[key] = self._of_field(field)
                required |= {key} if field.required else set()
            if key in schemas:
                properties[key] = _described(schemas[key], field)
        in_order = [key for key in properties if key in required]
        schema = {"type": "object", "properties": properties, "required": in_order, "additionalProperties": False}
        return Form(schema, record_load(loads, [key for key in in_order if key in loads], build, group))

    def inlined(self, schema: JSONObject) -> JSONObject:
        if not schema.get("$ref", "").startswith(_DEFS):
            return schema
        target: JSONObject = self.definitions[schema["$ref"].removeprefix(_DEFS)]
        if target:
            return target | {keyword: value for keyword, value in schema.items() if keyword != "$ref"}
        return schema

    def _of_field(self, field: Field) -> Form:
        try:
            return self.of(field.type)
        except ConfigurationError as error:
            raise ConfigurationError(f"{field.name}: {error}") from error

    def _of_pydantic_fields(self, fields: list[Field]) -> tuple[JSONObject, set[str], tuple[set[str], Load] | None]:
        """Their schemas, the keys that are required, and the group that reads them with their aliases and defaults."""
        if not fields:
            return {}, set(), None
        taken, lacking = [], {}
        for field in fields:
            hint, lacking[keys_of(field)[0]] = adapted(field.type, self.of)
            taken.append(field._replace(type=hint))
        schema, load = self.of_adapter(PydanticType(field_group(taken), self._lenient))
        schemas = {}
        for key, inner in schema["properties"].items():
            inner.pop("title", None)  # It only repeats the name.
            schemas[key] = lacking[key] | self.inlined(inner)
        keys = {key for field in fields for key in keys_of(field)}
        return schemas, set(schema.get("required", ())), (keys, load)

    def _of_class(self, cls: Any, fields: list[Field]) -> Form:
        renamed = {f.name: f.alias for f in attrs.fields(cls) if f.name != f.alias} if attrs.has(cls) else {}

        def build_renamed(**values: Any) -> Any:
            return cls(**{renamed.get(name, name): value for name, value in values.items()})

        if has_pydantic_validators(cls):
            raise ConfigurationError(
                f"pydantic's validators on {cls.__name__} cannot run, as it holds what only we can read. "
                "Make it a pydantic model."
            )
        schema, load = self.of_fields(fields, build_renamed if renamed else cls)
        doc = vars(cls).get("__doc__")
        if doc and not doc.startswith(f"{cls.__name__}("):  # A dataclass without a docstring gets its signature as one.
            schema["description"] = inspect.cleandoc(doc)
        return Form(schema, load)

    def _named(self, hint: Any, build: abc.Callable[[], Form]) -> Form:
        named = next((entered for entered in self._entered if entered.hint == hint), None)
        if named is None:
            self._entered.append(named := _Named(hint))
            named.form = build()
            if named.name is None:
                self._entered.remove(named)
                return named.form
            self.definitions[named.name] = named.form.schema
        elif named.name is None:
            named.name = re.sub(r"\W", "_", hint.__name__) + str(len(self.definitions) or "")
            self.definitions[named.name] = {}
        return Form({"$ref": _DEFS + named.name}, named.load)

    def _of_collection(self, cls: Any, args: tuple[Any, ...]) -> Form:
        if cls is tuple and args and args[-1] is not ...:
            return tuple_form([self.of(arg) for arg in args])
        if isinstance(cls, type) and cls in _LIST_LIKE:
            return list_form(self.of(args[0] if args else Any), _LIST_LIKE[cls])
        if cls in (dict, abc.Mapping, abc.MutableMapping):
            key, item = args or (Any, Any)
            return mapping_form(self.of(key), self.of(item))
        raise ConfigurationError(
            f"{getattr(cls, '__name__', cls)} has no JSON form. Use JSON types, an enum, a dataclass, an attrs class, "
            "a TypedDict or a pydantic model."
        )


def _with_field_info_as_note(field: Field) -> Field:
    """``x: int = Field(...)`` means ``x: Annotated[int, Field(...)]``."""
    if is_field_info(field.default):
        return field._replace(type=with_notes(field.type, field.default), required=True, default=None)
    return field


def _described(schema: JSONObject, field: Field) -> JSONObject:
    schema = dict(schema)
    if field.description:
        schema.setdefault("description", field.description)
    default = field.default.value if isinstance(field.default, enum.Enum) else field.default
    is_plain = isinstance(default, str | int) or (isinstance(default, float) and math.isfinite(default))
    if is_plain and not field.required:
        schema["default"] = default
    return schema


def _tags(member: Any) -> dict[str, list[Any]]:
    """The values that each ``Literal`` field of a union's member allows."""
    base, _ = split_notes(member)
    fields = None if is_pydantic(base) else fields_of(base)
    literals = [field for field in fields or () if get_origin(field.type) is Literal]
    return {field.name: choice_form(get_args(field.type)).schema["enum"] for field in literals}
