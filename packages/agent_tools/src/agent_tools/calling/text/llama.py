"""Llama: JSON or Python-style calls after `<|python_tag|>`, or between `<|python_start|>` and `<|python_end|>`."""

from . import pythonic
from .reader import Reader, Reading, TextCall, TextFormat
from .values import read_json_calls

CLOSERS = ("<|python_end|>", "<|eom_id|>", "<|eot_id|>", "<|eom|>", "<|eot|>")


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    yield from reader.space()
    if not (yield from reader.peek()):
        return reader.unfinished()
    calls = yield from pythonic.read_marked(reader)
    if calls is None:
        if not (yield from reader.sees("{", "[")):
            return None
        calls = yield from read_json_calls(reader)
    while (yield from reader.skip(*CLOSERS)):
        pass
    yield from reader.stops_in(*CLOSERS)
    return calls


FORMAT = TextFormat(("<|python_tag|>", "<|python_start|>"), read)
