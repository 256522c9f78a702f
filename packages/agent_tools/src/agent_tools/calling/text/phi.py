"""Phi-4-mini: `functools[{"name": ..., "arguments": {...}}]`, or that list after `<|tool_call|>`."""

from .lists import read_between_tokens, read_items
from .reader import Reader, Reading, TextCall, TextFormat, cut_off


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    return read_between_tokens(reader, marker.replace("<|", "<|/"))


def read_functools(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    """The marker is an ordinary word, so only an object after it makes a call."""
    yield from reader.space()
    if (yield from reader.sees("{")):
        return (yield from read_items(reader))
    if reader.before_marker == " " or (yield from reader.peek()) not in ("", "]"):
        return None
    if (yield from reader.take("]")):
        return []
    return [cut_off()]


FORMAT = TextFormat(("<|tool_call|>", "<|tool_calls|>"), read)
FUNCTOOLS = TextFormat(("functools[",), read_functools, starts_word=True)
