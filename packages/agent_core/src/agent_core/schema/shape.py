"""A type or a JSON Schema, and the checking of values against it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._internal.jsonio import JSONObject
from ..errors import OptionAttributeError, ValidationError
from .dialects import standard_schema
from .forms import form_of
from .json_schema import schema_load
from .problems import MAX_PROBLEMS, Load, Misfit
from .pydantic_types import PydanticType, UnreadableText, belongs_to_pydantic


class Shape:
    """Validates JSON data and builds its Python value.

    It is made from a type, a JSON Schema, or a list of ``Field``, which stands for an object.
    Raises ConfigurationError for a type that has no JSON form, or a constraint that cannot be enforced.
    """

    def __init__(self, source: Any) -> None:
        self.source = source
        self.schema: JSONObject
        self._adapter: PydanticType | None = None
        if isinstance(source, Mapping):
            self.schema = standard_schema(source)
            self._load = schema_load(self.schema)
            return
        if isinstance(source, list) and not all(hasattr(item, "default") for item in source):
            raise OptionAttributeError(f"{source!r} is not a type. For a list of values, write list[Item].")
        if not isinstance(source, list) and belongs_to_pydantic(source):
            self._adapter = PydanticType(source)
        self.schema, self._load = form_of(self._adapter or source)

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

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, (self.source,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Shape:
        return self  # It never changes.


def load_text(shape: Shape, text: str, parse: Load) -> Any:
    """The value in a text. pydantic reads clean JSON itself, which is faster; ``parse`` gives the data otherwise."""
    if shape._adapter:
        try:
            return shape._adapter.load_text(text)
        except UnreadableText:
            pass
        except Misfit as misfit:
            raise ValidationError("; ".join(_worded(misfit))) from misfit.__cause__
    return shape.load(parse(text))


def _worded(error: Misfit | RecursionError) -> list[str]:
    if isinstance(error, RecursionError):
        return ["the value is nested too deeply"]
    return [str(problem) for problem in error.problems[:MAX_PROBLEMS]]
