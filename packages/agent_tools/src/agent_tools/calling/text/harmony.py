"""Harmony (gpt-oss): `<|channel|>commentary to=functions.name<|message|>{...}<|call|>`, among other channels."""

import re

from .reader import Reader, Reading, TextCall, TextFormat, cut_off
from .values import read_arguments

_ENDS = ("<|end|>", "<|call|>", "<|return|>")
_STARTS = ("<|start|>", "<|channel|>")
_HEADER_TOKENS = ("<|channel|>", "<|constrain|>", "<|message|>")
_HEADER_TEXT = re.compile(r"[\w ./:=-]*")
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([\w./:-]*)")


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    if marker in _ENDS:
        return None if reader.mentioned else []
    header, token = marker, marker
    while token and token != "<|message|>":
        header += yield from reader.span(_HEADER_TEXT)
        token = yield from reader.take(*_HEADER_TOKENS)
        header += token
    recipient = _RECIPIENT.search(header)
    if not token:
        if reader.mentioned or not (yield from reader.stops_in(*_HEADER_TOKENS)):
            return None
        return [cut_off(recipient[1])] if recipient else []
    if recipient and not header.startswith("<|start|>functions."):
        call = yield from read_arguments(reader, recipient[1])
        yield from reader.closing(*_ENDS)
        return [call]
    if recipient or "<|channel|>analysis" in header:  # A result that the model made up is no answer either.
        yield from reader.think_before(*_ENDS, *_STARTS)
        yield from reader.take(*_ENDS)
    return []


def read_opening(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    """The prompt ends with `<|start|>assistant`, so a reply can begin in the middle of a header."""
    marker = yield from reader.take("to=functions.")
    if not marker:
        return None
    return (yield from read(reader, marker))


FORMAT = TextFormat(_STARTS + _ENDS, read)
OPENING = TextFormat((), read_opening)
