"""How what a tool returned or raised becomes a result.

A result is JSON data and attachments. A value that cannot be kept so gives an error which says that the tool did run.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from attrs import evolve, frozen

from agent_core import Media
from agent_core.extend import JSONObject, Shape, ValidationError
from agent_core.extend.plumbing import change_in, labelled_in, marks_of, rebuilt, well_formed

from ..errors import Interrupted, ToolError
from ..tools.results import MAX_STORED_CHARS, result_data
from ..tools.tool import Tool
from .exceptions import returned_text, safe_text, whole_text
from .parts import ToolCall, ToolResult
from .pending import parent_of

SCALARS = (str, int, float, bool, type(None))
"""The types that JSON keeps as they are."""


@frozen
class Finish:
    """Return it from a tool to end the run, with ``value`` as the output."""

    value: Any


def split_media(value: Any) -> tuple[Any, tuple[Media, ...]]:
    """A tool returns an image as ``Media``, alone or in a list beside other values."""
    if isinstance(value, (str, dict, int, float)):
        return value, ()
    items = value if isinstance(value, list | tuple) else [value]
    media = tuple(item for item in items if isinstance(item, Media))
    if not media:
        return value, ()
    rest = [item for item in items if not isinstance(item, Media)]
    if len(rest) == 1:
        return rest[0], media
    return rest or "See the attachment.", media


def result_of(call: ToolCall, value: Any, *, is_supplied: bool = False) -> ToolResult:
    if isinstance(value, Interrupted):
        return ToolResult(call.id, call.name, "interrupted", str(value))
    if isinstance(value, BaseException):
        return ToolResult(call.id, call.name, "error", well_formed(whole_text(value)))
    final = isinstance(value, Finish)
    data, media = split_media(value.value if final else value)
    attached = None if parent_of(call.id) else list(media)  # Code that made the call needs the value whole.
    try:
        kept, private = _as_output(data) if final else (result_data(data, tell=returned_text, media=attached), None)
        media = tuple(attached or media)
        marks = marks_of(data) if final or is_supplied else None
        result = ToolResult(call.id, call.name, "ok", kept, media, final=final, private=private, marks=marks)
        if len(result.text) > MAX_STORED_CHARS:
            raise ValueError(f"it has {len(result.text):,} characters, and the limit is {MAX_STORED_CHARS:,}")
    except Exception as error:  # An object's own __str__ may raise anything.
        return result_of(call, ToolError(f"The tool ran, but its result cannot be kept: {safe_text(error)}."))
    return result


def change_when_kept(shape: Shape, final: Finish) -> str | None:
    """How the value would differ once it is built from its record. One that cannot be built at all fails there."""
    if type(final.value) in SCALARS:
        return None
    kept = result_of(ToolCall("", ""), final)
    with suppress(ValidationError):
        if kept.status == "ok":
            return change_in(shape.source, final.value, rebuilt(shape, kept.value, kept.marks))
    return None


def checked_result(tool: Tool, call: ToolCall, value: Any) -> ToolResult:
    """The result of a call that returned, checked against the tool's ``output`` and processed. Raises ToolError.

    An exception that was returned is raised, so that the model is told no more of it than of any other.
    """
    if isinstance(value, Exception):
        raise value
    result = result_of(call, value)
    if result.status != "ok":
        raise ToolError(result.text)
    if tool.output and (problems := tool.output.problems(result.value)):
        # The type may require a private field, which the result has left out.
        fits_whole = not result.final and not tool.output.problems(result_data(split_media(value)[0], private=True))
        if not fits_whole:
            raise ToolError(f"{tool.name} ran, but its result does not fit its output schema: {'; '.join(problems)}.")
    if result.final or not tool.process:
        return result
    for process in tool.process:
        result = evolve(result, value=result_data(process(result.value)))
    # What a processor has dropped from the value is not attached either.
    beside = len(split_media(value)[1])
    return evolve(result, media=result.media[:beside] + labelled_in(result.text, result.media, beside))


def _as_output(value: Any) -> tuple[Any, JSONObject | None]:
    """All of the data that the run's output is built from, and the places in it that the model is not to see."""
    if isinstance(value, str | int | float | None):
        return result_data(value), None
    if hasattr(type(value), "model_dump"):  # It is read back by pydantic's rules.
        dumped = value.model_dump(mode="json", by_alias=True, round_trip=True)
        whole, kept = result_data(value, private=True), result_data(dumped)
    else:
        whole = kept = result_data(value, private=True)
    places = _differences(whole, result_data(value))
    return kept, places if isinstance(places, dict) and places else None


def _differences(whole: Any, public: Any) -> Any:
    """In the form of ``ToolResult.private``."""
    if isinstance(whole, list) and isinstance(public, list):
        whole, public = dict(enumerate(whole)), dict(enumerate(public))
    if not isinstance(whole, dict) or not isinstance(public, dict):
        return whole != public
    found = {str(key): key not in public or _differences(item, public[key]) for key, item in whole.items()}
    return {key: inner for key, inner in found.items() if inner}
