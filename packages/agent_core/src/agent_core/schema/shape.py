"""A type or a JSON Schema, and the checking of values against it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from typing import Any

from ..errors import ConfigurationError, ValidationError
from ..jsonio import JSONObject
from .convert import structure, without_notes
from .generate import json_schema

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
