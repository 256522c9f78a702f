"""LFM2 and Phi-4-mini: a list of calls, in Python or JSON, between two tokens. Phi also writes `functools[{...}]`."""

from . import pythonic
from .reader import Reader, Reading, TextCall, TextFormat, broken, cut_off
from .values import read_json_calls

_CLOSERS = {
    "<|tool_call_start|>": "<|tool_call_end|>",
    "<|tool_call|>": "<|/tool_call|>",
    "<|tool_calls|>": "<|/tool_calls|>",
}


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    """Servers often stop at the closing token, so a whole list counts without it."""
    if (yield from reader.skip("[")):
        calls = yield from _read_items(reader)
    elif (yield from reader.sees("{")):
        calls = yield from read_json_calls(reader)
    elif (yield from reader.peek()):
        calls = yield from pythonic.read_marked(reader)
    else:
        return reader.unfinished()
    if calls is None:
        return None
    if any(call.problem for call in calls):
        yield from reader.before(_CLOSERS[marker])
    yield from reader.closing(_CLOSERS[marker])
    return calls


def read_functools(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    """The marker is an ordinary word, so only an object after it makes a call."""
    yield from reader.space()
    following = yield from reader.peek()
    if following in ("{", "") or (following == "]" and not reader.mentioned):
        return (yield from _read_items(reader))
    return None


def _read_items(reader: Reader) -> Reading[list[TextCall] | None]:
    """From just after the opening bracket."""
    yield from reader.space()
    if not (yield from reader.peek()):
        return reader.unfinished()
    if (yield from reader.sees("{")):
        calls: list[TextCall] | None = yield from read_json_calls(reader)
    else:
        calls = yield from pythonic.read_any_calls(reader)
    if calls is None or (yield from reader.take("]")):
        return calls
    if not calls:
        return None
    *whole, last = calls
    if not (yield from reader.peek()):
        return [*whole, cut_off(last.name)]
    return [*whole, last if last.problem else broken(last.name, "The list of calls is never closed.")]


FORMAT = TextFormat(tuple(_CLOSERS), read)
FUNCTOOLS = TextFormat(("functools[",), read_functools, starts_word=True)
