"""GLM: `<tool_call>name<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>`.

The outer tag is Hermes's, whose reader hands over when a name follows it.
"""

from typing import Any

from .reader import Reader, Reading, TextCall, broken, cut_off
from .values import read_tagged_value, typed

_KEY, _KEY_END, _VALUE, _VALUE_END, _END = "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "</tool_call>"
_SHAPE = f"Each argument must be written as {_KEY}name{_KEY_END}{_VALUE}value{_VALUE_END}."


def read_call(reader: Reader, name: str) -> Reading[TextCall | None]:
    """The rest of a call whose name has been read, or None if it is not in this format."""
    yield from reader.space()
    if (yield from reader.sees(_KEY)):
        call = yield from _read_arguments(reader, name)
        yield from reader.through(_END)
        return call
    if name not in reader.tools:
        return None
    if (yield from reader.take(_END)):
        return TextCall(name, {})
    if not reader.mentioned and (yield from reader.stops_in(_KEY, _END)):
        return cut_off(name)
    return None


def _read_arguments(reader: Reader, name: str) -> Reading[TextCall]:
    arguments: dict[str, Any] = {}
    while (yield from reader.take(_KEY)):
        key = (yield from reader.before(_KEY_END, _VALUE, _END)).strip()
        yield from reader.take(_KEY_END)
        if not (yield from reader.skip(_VALUE)):
            if (yield from reader.stops_in(_VALUE)):
                return cut_off(name)
            return broken(name, _SHAPE)
        text = yield from read_tagged_value(reader, (_VALUE_END,), (_KEY, _END))
        if text is None:
            return cut_off(name)
        if _KEY in text and _VALUE_END not in text:
            return broken(name, f"The argument {key!r} has no closing {_VALUE_END}.")
        arguments[key] = typed(reader, name, key, text)
    return TextCall(name, arguments)
