"""Hermes, Qwen and SmolLM: `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`, or a list between the tags."""

from . import glm, pythonic
from .reader import Reader, Reading, TextCall, TextFormat, broken
from .values import SHAPE, read_json_calls


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    closer = marker.replace("<", "</")
    yield from reader.skip("```json", "```")
    yield from reader.space()
    if (yield from reader.sees("<function=")):
        return []  # Qwen-coder's XML has the same outer tag.
    if (yield from reader.stops_in("<function=", "```json")):
        return reader.unfinished()
    calls = yield from pythonic.read_marked(reader)
    if calls is None and (yield from reader.sees("{", "[")):
        calls = yield from read_json_calls(reader, closer)
    if calls is None:
        return (yield from _read_other(reader, closer))
    yield from reader.skip("```")
    # Servers often use the closing tag as a stop sequence, so a whole call counts without it.
    if (yield from reader.skip(closer)) or (yield from reader.stops_in(closer)) or (yield from reader.sees(marker)):
        return calls
    if (yield from reader.sees("}", "]", '"')):
        # The object closed too early, and what follows may be more of its arguments.
        yield from reader.through(closer)
        return [broken(calls[0].name if calls else "", f"The brackets of the call do not match. {SHAPE}")]
    return calls


def _read_other(reader: Reader, closer: str) -> Reading[list[TextCall] | None]:
    """Between a pair of tags, all but GLM's call is a bad one. A tag within a sentence, or alone, is only mentioned."""
    name = yield from reader.name()
    call = yield from glm.read_call(reader, name)
    if call:
        return [call]
    if reader.mentioned:
        return None
    body = yield from reader.through(closer)
    if body is None:
        return None
    return [broken("", SHAPE)] if name or body else []


FORMAT = TextFormat(("<tool_call>", "<tool_calls>"), read)
