"""Finds what a model that answers too early has left unused, so that it can be told in so many words."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...records.parts import ToolCall, ToolResult
from ...tools.tool import Tool
from ...tools.words import words
from .closing import Exchange

ID_NAME = re.compile(r"(^|[_-])(id|ID)$|[a-z](Id|ID)$")
_TOKEN = re.compile(r"\w+(?:[-./]\w+)*")
_COMPARED_CHARS = 2000
_LONGEST_VALUE = 100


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


def unfollowed_value(exchange: Exchange, answer: str, lookups: list[Tool]) -> tuple[str, str] | None:
    """A lookup, and a value for it in the last result that no call has used.

    The value counts if the answer stops at it, or if the question names its field, as "manager" names manager_id.
    """
    used = {str(value) for call, _ in exchange.calls for value in call.arguments.values()}
    tried = {call.name for call, _ in exchange.calls}
    asked_about = set(words(exchange.question))
    last_call, last_result = exchange.calls[-1]
    unused = [(field, value) for field, value in _fields(last_result.value) if value not in used]
    leads = [(field, value, taker) for field, value in unused if (taker := _taker(field, lookups, tried))]
    quoted = [(field, value, taker) for field, value, taker in leads if has_word(answer, value)]
    if len(quoted) == 1:
        field, value, taker = quoted[0]
        if asked_about.isdisjoint(words(field)[-1:]):  # Otherwise the value is what was asked for.
            return taker, value
    # An id that no tool takes by name points to another record of the same kind.
    same_kind = next((tool.name for tool in lookups if tool.name == last_call.name and id_parameters(tool)), "")
    counts = Counter(field for field, _ in unused)
    for field, value in unused:
        if ID_NAME.search(field) and counts[field] == 1 and not asked_about.isdisjoint(words(field)[:-1]):
            taker = _taker(field, lookups, tried) or same_kind
            if taker:
                return taker, value
    return None


def _taker(field: str, lookups: list[Tool], tried: set[str]) -> str:
    """The lookup that a field of a result is for. Only an id leads back to one that has been tried."""
    for tool in lookups:
        takes_it = field in tool.parameters.get("required", ()) or (field == "id" and id_parameters(tool))
        if field in id_parameters(tool) or (takes_it and tool.name not in tried):
            return tool.name
    return ""


def _fields(value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _fields(item)
    elif isinstance(value, dict):
        for field, item in value.items():
            if isinstance(item, str | int) and 0 < len(str(item)) <= _LONGEST_VALUE:
                yield str(field), str(item)
            else:
                yield from _fields(item)


def has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.IGNORECASE))


def figures(text: str) -> set[str]:
    """Those of two digits or more. A single digit is as likely to count or to number things."""
    return set(re.findall(r"[1-9]\d+", re.sub(r"(?<=\d),(?=\d{3})", "", text)))
