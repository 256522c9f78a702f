"""Typed output: what to ask the model for, and how to read its answer."""

from __future__ import annotations

import re
from typing import Any

from .._internal.jsonio import JSONObject, json_text, parse_json
from ..errors import ValidationError
from ..schema import Shape

_FENCED = re.compile(r"```[a-zA-Z]*\s*\n(.*?)```", re.DOTALL)
_WRAPPER = "value"


class Output:
    def __init__(self, source: Any) -> None:
        self.shape = Shape(source)
        # Providers' schema modes take only an object at the top.
        self._wrapped = self.shape.schema.get("type") != "object"
        self.schema = _wrap(self.shape.schema) if self._wrapped else self.shape.schema
        self.format = f"Give your final answer as JSON alone, matching this JSON Schema:\n{json_text(self.schema)}"

    def parse(self, text: str) -> Any:
        data = _find_json(text)
        if self._wrapped and isinstance(data, dict) and list(data) == [_WRAPPER]:
            try:
                return self.shape.load(data[_WRAPPER])
            except ValidationError:
                if self.shape.problems(data):  # Otherwise the answer came bare, with a field of the wrapper's name.
                    raise
        return self.shape.load(data)


def _wrap(schema: JSONObject) -> JSONObject:
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    inner = {key: value for key, value in schema.items() if key not in shared}
    wrapper = {"type": "object", "properties": {_WRAPPER: inner}, "required": [_WRAPPER], "additionalProperties": False}
    return wrapper | shared


def _find_json(text: str) -> Any:
    """Without a schema mode, models put the JSON in a fence or after a sentence."""
    fenced = _FENCED.findall(text)
    opener = re.search(r"[\[{]", text)
    spans = [text[opener.start() : max(text.rfind("}"), text.rfind("]")) + 1]] if opener else []
    problem = None
    for candidate in (text, *(fenced if len(fenced) == 1 else ()), *spans):
        try:
            return parse_json(candidate)
        except ValueError as error:
            problem = error
    raise ValidationError(f"the reply is not JSON ({problem})")
