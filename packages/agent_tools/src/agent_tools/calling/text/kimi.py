"""Kimi: `<|tool_call_begin|>functions.name:0<|tool_call_argument_begin|>{...}<|tool_call_end|>`, within a section.

A call's first token is also DeepSeek's, whose reader hands over when it meets the second.
"""

import re

from .reader import Reader, Reading, TextCall, TextFormat
from .values import read_arguments

ARGUMENTS = "<|tool_call_argument_begin|>"
_CALL, _CALL_END = "<|tool_call_begin|>", "<|tool_call_end|>"
_SECTION = ("<|tool_calls_section_begin|>", "<|tool_call_section_begin|>")
_SECTION_END = ("<|tool_calls_section_end|>", "<|tool_call_section_end|>")
_AROUND_NAME = re.compile(r"^functions\.|:\d+$")


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    """Hides the start of a section."""
    if (yield from reader.skip(*_SECTION_END)) or (yield from reader.sees(_CALL)):
        return []
    if (yield from reader.stops_in(_CALL)):
        return reader.unfinished()
    return None


def read_call(reader: Reader, call_id: str) -> Reading[TextCall]:
    """The rest of a call, from its arguments on."""
    call = yield from read_arguments(reader, _AROUND_NAME.sub("", call_id))
    yield from reader.skip(_CALL_END)
    yield from reader.closing(_CALL_END, *_SECTION_END)
    return call


FORMAT = TextFormat(_SECTION, read)
