"""What LFM and Phi share: a list of calls after a marker, written in JSON or in Python."""

from . import pythonic
from .reader import Reader, Reading, TextCall, broken, cut_off
from .values import read_json_calls


def read_between_tokens(reader: Reader, closer: str) -> Reading[list[TextCall] | None]:
    """From just after the opening token. Servers often stop at the closing one, so a whole list counts without it."""
    if (yield from reader.skip("[")):
        calls = yield from read_items(reader)
    elif (yield from reader.sees("{")):
        calls = yield from read_json_calls(reader)
    elif (yield from reader.peek()):
        calls = yield from pythonic.read_marked(reader)
    else:
        if reader.before_marker == " ":
            return None
        return [cut_off()]
    if calls is None:
        return None
    if any(call.problem for call in calls):
        yield from reader.before(closer)
    yield from reader.skip(closer)
    yield from reader.stops_in(closer)
    return calls


def read_items(reader: Reader) -> Reading[list[TextCall] | None]:
    """From just after the opening bracket."""
    yield from reader.space()
    if (yield from reader.sees("{")):
        calls: list[TextCall] | None = yield from read_json_calls(reader)
    else:
        calls = yield from pythonic.read_any_calls(reader)
    if calls is None or (yield from reader.take("]")):
        return calls
    if not calls:
        if reader.before_marker == " " or (yield from reader.peek()):
            return None
        return [cut_off()]
    *whole, last = calls
    if not (yield from reader.peek()):
        return [*whole, cut_off(last.name)]
    return [*whole, last if last.problem else broken(last.name, "The list of calls is never closed.")]
