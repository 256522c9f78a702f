"""MiniMax: `<invoke name="name"><parameter name="key">value</parameter></invoke>`, within `<minimax:tool_call>`."""

from .invoke import Tags, read_invoke
from .reader import Reader, Reading, TextCall, TextFormat

_TAGS = Tags(("<invoke ",), ("</invoke>",), ("<parameter ",), ("</parameter>",), ("</minimax:tool_call>",))


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    calls: list[TextCall] = []
    while (yield from reader.skip(*_TAGS.invoke)):
        call = yield from read_invoke(reader, _TAGS)
        if call is None:
            return calls or None
        calls.append(call)
    if (yield from reader.take(*_TAGS.section_end)):
        return calls
    if calls:
        yield from reader.stops_in(*_TAGS.section_end, *_TAGS.invoke)
        return calls
    if (yield from reader.stops_in(*_TAGS.invoke)):
        return reader.unfinished()
    return None


FORMAT = TextFormat(("<minimax:tool_call>",), read)
