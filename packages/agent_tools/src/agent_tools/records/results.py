"""Turns what a tool returned or raised into a result."""

from __future__ import annotations

from typing import Any

from attrs import frozen

from agent_core import Media
from agent_core.extend import well_formed

from ..errors import Interrupted, ToolError
from ..tools.results import MAX_STORED_CHARS, result_data
from .exceptions import safe_text, whole_text
from .parts import ToolCall, ToolResult


@frozen
class Finish:
    """Return it from a tool to end the run, with ``value`` as the output."""

    value: Any


def split_media(value: Any) -> tuple[Any, tuple[Media, ...]]:
    """A tool returns an image as ``Media``, alone or in a list beside other values."""
    if isinstance(value, (str, dict)):
        return value, ()
    items = value if isinstance(value, list | tuple) else [value]
    media = tuple(item for item in items if isinstance(item, Media))
    if not media:
        return value, ()
    rest = [item for item in items if not isinstance(item, Media)]
    if len(rest) == 1:
        return rest[0], media
    return rest or "See the attachment.", media


def result_of(call: ToolCall, value: Any) -> ToolResult:
    if isinstance(value, Interrupted):
        return ToolResult(call.id, call.name, "interrupted", str(value))
    if isinstance(value, BaseException):
        return ToolResult(call.id, call.name, "error", well_formed(whole_text(value)))
    final = isinstance(value, Finish)
    data, media = split_media(value.value if final else value)
    try:
        if final and hasattr(type(data), "model_dump"):  # The output is read back from this, by pydantic's rules.
            data = data.model_dump(mode="json", by_alias=True, round_trip=True)
        result = ToolResult(call.id, call.name, "ok", result_data(data, private=final), media, final=final)
        if len(result.text) > MAX_STORED_CHARS:
            raise ValueError(f"it has {len(result.text):,} characters, and the limit is {MAX_STORED_CHARS:,}")
    except Exception as error:  # An object's own __str__ may raise anything.
        return result_of(call, ToolError(f"The tool ran, but its result cannot be kept: {safe_text(error)}."))
    return result
