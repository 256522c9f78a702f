"""Typed output: what to ask the model for, and how to read its answer.

A type that is not an object is asked for as ``{"value": ...}``, and is accepted with or without that wrapper.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

from .._internal.jsonio import JSONObject, json_text
from ..errors import ValidationError
from ..schema import Shape, load_text, to_json_value
from .finding import find_json

WRAPPER = "value"


class Output:
    def __init__(self, source: Any) -> None:
        self._written = Shape(source)
        # Providers' schema modes take only an object at the top.
        self.is_wrapped = self._written.schema.get("type") != "object"
        self.schema = _wrap(self._written.schema) if self.is_wrapped else self._written.schema
        self.format = f"Give your final answer as JSON alone, matching this JSON Schema:\n{json_text(self.schema)}"

    @cached_property
    def shape(self) -> Shape:
        """For an output that the program gives, or that was stored. That may have more keys, such as computed ones."""
        return Shape(self._written.source, lenient=True)

    def parse(self, text: str) -> Any:
        """The value in a reply. Raises ValidationError."""
        if not self.is_wrapped:
            return load_text(self._written, text, self._find)
        data = self._find(text)
        if not isinstance(data, dict) or list(data) != [WRAPPER]:
            return self._written.load(data)
        try:
            return self._written.load(data[WRAPPER])
        except ValidationError:
            # The answer may be bare, with a field of the wrapper's name. A class with extra="ignore" would drop it.
            with suppress(ValidationError):
                bare = self._written.load(data)
                if WRAPPER in to_json_value(bare):
                    return bare
            raise

    def _find(self, text: str) -> Any:
        return find_json(text, self.schema.get("properties", ()), takes_list=self.is_wrapped)


def _wrap(schema: JSONObject) -> JSONObject:
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    inner = {key: value for key, value in schema.items() if key not in shared}
    wrapper = {"type": "object", "properties": {WRAPPER: inner}, "required": [WRAPPER], "additionalProperties": False}
    return wrapper | shared
