"""Finds what a model that answers too early has left unused, so that it can be told in so many words."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from typing import Any

from ...records.parts import ToolCall, ToolResult
from ...tools.tool import Tool
from ...tools.words import words
from .closing import Exchange

ID_NAME = re.compile(r"(^|[_-])(id|ID)$|[a-z](Id|ID)$")
_TOKEN = re.compile(r"\w+(?:[-./]\w+)*")
_COMPARED_CHARS = 2000


def id_parameters(tool: Tool) -> list[str]:
    return [name for name in tool.parameters.get("required", ()) if ID_NAME.search(name)]


def suggested_value(call: ToolCall, error: ToolResult) -> tuple[str, str] | None:
    """A parameter, and the name in the error that is nearly its value, as "south-2" is nearly "southern"."""
    tokens = _TOKEN.findall(error.text[:_COMPARED_CHARS])
    for parameter, value in call.arguments.items():
        if isinstance(value, str):
            others = [token for token in tokens if token not in _TOKEN.findall(value) and token not in parameter]
            for nearest in difflib.get_close_matches(value[:_COMPARED_CHARS], others, n=1):
                return parameter, nearest
    return None


def unfollowed_id(exchange: Exchange, answer: str, lookups: list[Tool]) -> tuple[str, str] | None:
    """A lookup, and an id in the last result that no call has used.

    The id counts if the question names its field, as "manager" names manager_id, or if the answer is only that id.
    """
    used = {str(value) for call, _ in exchange.calls for value in call.arguments.values()}
    asked_about = set(words(exchange.question))
    last_call, last_result = exchange.calls[-1]
    ids = [(field, value) for field, value in _ids(last_result.value) if value not in used]
    quoted = [value for _, value in ids if value in _TOKEN.findall(answer)]
    for field, value in ids:
        takers = [tool.name for tool in lookups if field in id_parameters(tool)]
        if takers and quoted == [value] and "id" not in asked_about:
            return takers[0], value
        is_only_one = sum(other == field for other, _ in ids) == 1
        if is_only_one and not asked_about.isdisjoint(words(field)[:-1]):
            # A field that no tool takes by name points to another record of the same kind.
            takers = takers or [tool.name for tool in lookups if tool.name == last_call.name and id_parameters(tool)]
            if takers:
                return takers[0], value
    return None


def _ids(value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _ids(item)
    elif isinstance(value, dict):
        for field, item in value.items():
            if ID_NAME.search(field) and isinstance(item, str | int):
                yield field, str(item)
            else:
                yield from _ids(item)
