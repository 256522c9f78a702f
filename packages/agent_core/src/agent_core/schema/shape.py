"""``Shape``, the entrance to this package: a type or a JSON Schema, and the checking of values against it.

A shape never changes once it is made. A value that it builds holds all of the data that it was given.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._internal.jsonio import JSONObject, check_structure
from ..errors import OptionAttributeError, ValidationError
from .forms import form_of
from .hints import Field
from .json_schema import schema_load, standard_schema
from .numbers import ambiguous_numbers, exact_numbers, may_hold_risky_number
from .problems import MAX_PROBLEMS, Load, Misfit
from .pydantic_types import PydanticType, UnreadableText, belongs_to_pydantic


class Shape:
    """Validates JSON data and builds its Python value.

    It is made from a type, a JSON Schema, or a list of ``Field``, which stands for an object.
    Raises ConfigurationError for a type that has no JSON form, or a constraint that cannot be enforced.

    It refuses data that it could build only by dropping a key or by guessing at a number. With ``lenient``, which is
    for a program's own values, pydantic's types are read by pydantic's rules alone.
    """

    def __init__(self, source: Any, lenient: bool = False) -> None:
        self.source, self._lenient = source, lenient
        self.schema: JSONObject
        self._adapter: PydanticType | None = None
        if isinstance(source, Mapping):
            self.schema = standard_schema(source)
            self._build, self._has_decimals = schema_load(self.schema), True  # Its number-or-string may be one.
            return
        if isinstance(source, list) and not all(isinstance(item, Field) for item in source):
            raise OptionAttributeError(f"{source!r} is not a type. For a list of values, write list[Item].")
        if not isinstance(source, list) and belongs_to_pydantic(source):
            self._adapter = PydanticType(source, lenient)
        (self.schema, self._build), self._has_decimals = form_of(self._adapter or source, lenient)

    def load(self, value: Any) -> Any:
        """The Python value of JSON data. Raises ValidationError."""
        try:
            return self._load(value)
        except (Misfit, RecursionError) as error:
            raise ValidationError("; ".join(_worded(error))) from error.__cause__

    def problems(self, value: Any) -> list[str]:
        """What is wrong with the value, in words that a model can act on."""
        try:
            self._load(value)
        except (Misfit, RecursionError) as error:
            return _worded(error)
        return []

    def exact(self, data: Any) -> Any:
        """Parsed JSON in a form that can be stored without loss: a Decimal that no float can hold becomes a string."""
        return exact_numbers(data, self.schema, self._has_decimals)

    def _load(self, value: Any) -> Any:
        value = self.exact(value)
        if not self._lenient and (problems := ambiguous_numbers(value, self.schema)):
            raise Misfit(*problems)
        return self._build(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, (self.source, self._lenient)

    def __deepcopy__(self, memo: dict[int, Any]) -> Shape:
        return self  # It never changes.


def load_text(shape: Shape, text: str, parse: Load) -> Any:
    """The value in a text. pydantic reads clean JSON itself; ``parse`` gives the data otherwise."""
    if shape._adapter and not shape._has_decimals and not may_hold_risky_number(text) and _is_clean(text):
        try:
            return shape._adapter.load_text(text)
        except UnreadableText:
            pass
        except Misfit as misfit:
            raise ValidationError("; ".join(_worded(misfit))) from misfit.__cause__
    return shape.load(parse(text))


def _is_clean(text: str) -> bool:
    """Of a key's two values, pydantic would take the last."""
    try:
        check_structure(text)
    except ValueError:
        return False
    return True


def _worded(error: Misfit | RecursionError) -> list[str]:
    if isinstance(error, RecursionError):
        return ["the value is nested too deeply"]
    return [str(problem) for problem in error.problems[:MAX_PROBLEMS]]
