"""DeepSeek: the special tokens of V3, R1 and V3.1, and the DSML tags of later models."""

import re
from typing import Any

from ...tools.arguments import BadArguments, read_json
from .reader import Reader, Reading, TextCall, TextFormat, broken, cut_off
from .values import read_arguments, read_tagged_value, typed

# The bars are full-width, but some servers and models write them in ASCII or doubled.
_BARS = ("｜", "|", "｜｜", "||")
_ATTRIBUTE = re.compile(r"""\b(name|string)\s*=\s*["']([^"']*)["']""")


def _tokens(name: str) -> tuple[str, ...]:
    return tuple(f"<{bar}{name.replace(' ', gap)}{bar}>" for bar in _BARS for gap in "▁_")


def _tags(*names: str, slash: str = "") -> tuple[str, ...]:
    return tuple(f"<{slash}{bar}DSML{bar}{gap}{name}" for name in names for bar in _BARS for gap in ("", " "))


_SECTION_NAMES = ("function_calls>", "tool_calls>", "calls>")
_SECTION = _tokens("tool calls begin") + _tags(*_SECTION_NAMES)
_SECTION_END = _tokens("tool calls end") + _tags(*_SECTION_NAMES, slash="/")
_CALL, _SEPARATOR, _CALL_END = _tokens("tool call begin"), _tokens("tool sep"), _tokens("tool call end")
_INVOKE, _INVOKE_END = _tags("invoke"), _tags("invoke>", slash="/")
_PARAMETER, _PARAMETER_END = _tags("parameter"), _tags("parameter>", slash="/")


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    if marker in _SECTION:
        marker = yield from reader.skip(*_CALL, *_INVOKE)
    if not marker:
        if (yield from reader.take(*_SECTION_END)):
            return []
        return [cut_off()] if (yield from reader.stops_in(*_CALL, *_INVOKE)) else None
    call = yield from (_read_invoke(reader) if marker in _INVOKE else _read_call(reader))
    if call is None:
        return None
    yield from reader.skip(*_SECTION_END)
    yield from reader.take(*_tokens("end of sentence"))
    return [call]


def _read_call(reader: Reader) -> Reading[TextCall | None]:
    name = yield from reader.name()
    if not (yield from reader.skip(*_SEPARATOR)):
        return cut_off(name) if (yield from reader.stops_in(*_SEPARATOR)) else None
    if name == "function":  # V3 and R1 put the call's type here, and its name next.
        name = (yield from reader.name()) or name
    call = yield from read_arguments(reader, name)
    yield from reader.skip(*_CALL_END)
    yield from reader.stops_in(*_CALL_END)
    return call


def _read_invoke(reader: Reader) -> Reading[TextCall | None]:
    name = (yield from _attributes(reader)).get("name", "")
    if not name and reader.before_marker == " ":
        return None
    yield from reader.space()
    call = yield from (read_arguments if (yield from reader.sees("{")) else _read_parameters)(reader, name)
    if (yield from reader.skip(*_INVOKE_END)):
        return call
    if (yield from reader.stops_in(*_INVOKE_END, *_PARAMETER)):
        return cut_off(name)
    yield from reader.before(*_INVOKE_END, *_SECTION_END, *_INVOKE)
    yield from reader.take(*_INVOKE_END)
    return broken(name, "An invoke tag must hold only parameter tags, and must be closed.")


def _read_parameters(reader: Reader, name: str) -> Reading[TextCall]:
    arguments: dict[str, Any] = {}
    problem = ""
    while (yield from reader.take(*_PARAMETER)):
        attributes = yield from _attributes(reader)
        text = yield from read_tagged_value(reader, _PARAMETER_END, _PARAMETER + _INVOKE_END + _SECTION_END)
        if text is None:
            return cut_off(name)
        key, is_string = attributes.get("name"), attributes.get("string")
        if key is None or any(opener in text for opener in _PARAMETER):
            problem = "Each parameter tag needs a name and a closing tag."
        elif is_string == "false":
            try:
                arguments[key] = read_json(text)
            except BadArguments:
                problem = f'The parameter {key!r} has string="false", but its value is not JSON.'
        else:
            arguments[key] = text if is_string else typed(reader, name, key, text)
    return broken(name, problem) if problem else TextCall(name, arguments)


def _attributes(reader: Reader) -> Reading[dict[str, str]]:
    text = yield from reader.before(">", "<", "\n")
    yield from reader.take(">")
    return dict(_ATTRIBUTE.findall(text))


FORMAT = TextFormat(_SECTION + _CALL + _INVOKE, read)
