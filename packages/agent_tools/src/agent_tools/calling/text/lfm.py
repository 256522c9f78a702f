"""LFM2: `<|tool_call_start|>[name(key="value")]<|tool_call_end|>`, or JSON between the same tokens."""

from .lists import read_between_tokens
from .reader import Reader, Reading, TextCall, TextFormat


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    return read_between_tokens(reader, "<|tool_call_end|>")


FORMAT = TextFormat(("<|tool_call_start|>",), read)
