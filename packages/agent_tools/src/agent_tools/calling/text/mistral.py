"""Mistral: `[TOOL_CALLS][{"name": ..., "arguments": {...}}]`, and the later `[TOOL_CALLS]name[ARGS]{...}`."""

from .reader import Reader, Reading, TextCall, TextFormat, cut_off
from .values import read_arguments, read_json_calls


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    yield from reader.space()
    if (yield from reader.sees("{", "[")):
        return (yield from read_json_calls(reader))
    name = yield from reader.name()
    if (yield from reader.skip("[CALL_ID]")):
        yield from reader.name()
    if (yield from reader.stops_in("[ARGS]", "[CALL_ID]")):
        if reader.mentioned and name not in reader.tools:
            return None
        return [cut_off(name)]
    if not (yield from reader.take("[ARGS]")) and not (yield from reader.sees("{")):
        return None
    return [(yield from read_arguments(reader, name))]


FORMAT = TextFormat(("[TOOL_CALLS]",), read)
