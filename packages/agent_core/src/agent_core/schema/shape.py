"""A type or a JSON Schema, and the checking of values against it."""

from __future__ import annotations

import base64
import datetime
import operator
from collections import abc
from collections.abc import Mapping
from functools import cache, cached_property, reduce
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import attrs

from .._internal.jsonio import JSONObject
from ..errors import ConfigurationError, ValidationError
from .generate import fields_of, is_pydantic, is_union, json_schema, string_like

if TYPE_CHECKING:
    import cattrs

_MAX_PROBLEMS = 5
_MAX_PROBLEM_CHARS = 300
_PLAIN_KEYWORDS = {"type", "properties", "required", "additionalProperties", "description", "title", "default"}
_PLAIN_TYPES = {str: ("string",), int: ("integer", "number"), float: ("number",), bool: ("boolean",)}


class Shape:
    """Made from a type, a JSON Schema, or a list of ``Field``, which stands for an object."""

    def __init__(self, source: Any) -> None:
        self.hint: Any = Any
        self._field_hints: dict[str, Any] | None = None
        if isinstance(source, Mapping):
            self.schema: JSONObject = dict(source)
            self._check_schema()
            return
        self.schema = json_schema(source)
        if isinstance(source, list):
            self._field_hints = {field.name: without_notes(field.type) for field in source}
        else:
            self.hint = without_notes(source)

    def load(self, value: Any) -> Any:
        """Validates JSON data, then builds the Python value. cattrs alone would turn "false" into True."""
        if problems := self.problems(value):
            raise ValidationError("; ".join(problems))
        try:
            if self._field_hints is not None:
                return {name: structure(item, self._field_hints[name]) for name, item in value.items()}
            return structure(value, self.hint)
        except (ValueError, TypeError, ArithmeticError, AssertionError) as error:  # A class's own checks.
            raise ValidationError(str(error.args[0] if len(error.args) > 1 else error)) from error

    def problems(self, value: Any) -> list[str]:
        """What is wrong with the value, in words that a model can act on."""
        if _plainly_fits(value, self.schema):
            return []
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        try:
            errors = [best_match([error]) for error in islice(self._validator.iter_errors(value), _MAX_PROBLEMS)]
        except Unresolvable as error:
            raise ConfigurationError(f"The schema refers to {error.ref}, which is not inside it.") from error
        except RecursionError:
            return ["the value is nested too deeply"]
        return [_describe(error) for error in errors]

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        # An empty registry, because by default jsonschema fetches remote references.
        return validators.validator_for(self.schema, Draft202012Validator)(self.schema, registry=Registry())

    def _check_schema(self) -> None:
        kinds = self.schema.get("type", [])
        known = ("object", "array", "string", "number", "integer", "boolean", "null")
        if any(kind not in known for kind in (kinds if isinstance(kinds, list) else [kinds])):
            raise ConfigurationError(f"{kinds!r} is not a JSON Schema type. Use one of: {', '.join(known)}.")


def _plainly_fits(value: Any, schema: Any) -> bool:
    """A quick yes for the commonest schemas, which spares a program 100 ms of importing jsonschema. Never a no."""
    if not isinstance(schema, dict) or not _PLAIN_KEYWORDS.issuperset(schema):
        return False
    if type(value) is not dict:
        return schema.get("type") in _PLAIN_TYPES.get(type(value), ())
    properties = schema.get("properties", {})
    return (
        schema.get("type") == "object"
        and all(name in value for name in schema.get("required", ()))
        and all(_plainly_fits(item, properties.get(name)) for name, item in value.items())
    )


def _describe(error: Any) -> str:
    message = error.message
    if len(message) > _MAX_PROBLEM_CHARS:  # The value comes first and the complaint last.
        message = f"{message[: _MAX_PROBLEM_CHARS // 2]} ... {message[-_MAX_PROBLEM_CHARS // 2 :]}"
    place = error.json_path.removeprefix("$").removeprefix(".")
    return f"{place}: {message}" if place else str(message)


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
