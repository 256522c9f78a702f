"""Qwen-coder: `<function=name><parameter=key>value</parameter></function>`, with or without `<tool_call>` around it.

Llama 3.1 uses the same outer tag around JSON arguments.
"""

from typing import Any

from .reader import Reader, Reading, TextCall, TextFormat, broken, cut_off
from .values import read_arguments, read_tagged_value, typed

_PARAMETER, _END = "<parameter=", "</function>"


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    name = yield from _tag_name(reader)
    yield from reader.space()
    if (yield from reader.stops_in(_PARAMETER, _END)):
        return reader.unfinished(name)
    if (yield from reader.sees("{")):
        call = yield from read_arguments(reader, name)
    elif (yield from reader.sees(_PARAMETER, _END)):
        call = yield from _read_parameters(reader, name)
    elif reader.mentioned:
        return None
    else:
        yield from reader.before(_END)
        if not (yield from reader.sees(_END)):
            return None
        call = broken(name, "Each argument must be written as <parameter=name>value</parameter>.")
    yield from reader.skip(_END)
    yield from reader.closing(_END, "</tool_call>")
    return [call]


def _read_parameters(reader: Reader, name: str) -> Reading[TextCall]:
    arguments: dict[str, Any] = {}
    while (yield from reader.take(_PARAMETER)):
        key = yield from _tag_name(reader)
        text = yield from read_tagged_value(reader, ("</parameter>",), (_PARAMETER, _END, "</tool_call>"))
        if text is None:
            return cut_off(name)
        if f"\n{_PARAMETER}" in text and "</parameter>" not in text:
            yield from reader.before(_END)
            return broken(name, f"The parameter {key!r} has no closing </parameter>.")
        # One newline on each side is framing. Any other white space belongs to the value.
        arguments[key] = typed(reader, name, key, text.removeprefix("\n").removesuffix("\n"))
    return TextCall(name, arguments)


def _tag_name(reader: Reader) -> Reading[str]:
    name = yield from reader.before(">", "<", "\n")
    yield from reader.take(">")
    return name.strip().strip("\"'")


FORMAT = TextFormat(("<function=",), read)
