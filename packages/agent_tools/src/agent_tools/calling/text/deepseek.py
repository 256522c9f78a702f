"""DeepSeek: the special tokens of V3, R1 and V3.1, and the DSML tags of later models."""

from . import kimi
from .invoke import Tags, read_invoke
from .reader import Reader, Reading, TextCall, TextFormat, cut_off
from .values import read_arguments

# The bars are full-width, but some servers and models write them in ASCII or doubled.
_BARS = ("｜", "|", "｜｜", "||")


def _tokens(name: str) -> tuple[str, ...]:
    return tuple(f"<{bar}{name.replace(' ', gap)}{bar}>" for bar in _BARS for gap in "▁_")


def _tags(*names: str, slash: str = "") -> tuple[str, ...]:
    return tuple(f"<{slash}{bar}DSML{bar}{gap}{name}" for name in names for bar in _BARS for gap in ("", " "))


_SECTION_NAMES = ("function_calls>", "tool_calls>", "calls>")
_SECTION = _tokens("tool calls begin") + _tags(*_SECTION_NAMES)
_SECTION_END = _tokens("tool calls end") + _tags(*_SECTION_NAMES, slash="/")
_CALL, _SEPARATOR, _CALL_END = _tokens("tool call begin"), _tokens("tool sep"), _tokens("tool call end")
_INVOKE = _tags("invoke")
_DSML = Tags(_INVOKE, _tags("invoke>", slash="/"), _tags("parameter"), _tags("parameter>", slash="/"), _SECTION_END)


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    if marker in _SECTION:
        marker = yield from reader.skip(*_CALL, *_INVOKE)
    if not marker:
        if (yield from reader.take(*_SECTION_END)):
            return []
        if (yield from reader.stops_in(*_CALL, *_INVOKE)):
            return [cut_off()]
        return None
    call = yield from (read_invoke(reader, _DSML) if marker in _INVOKE else _read_call(reader))
    if call is None:
        return None
    yield from reader.skip(*_SECTION_END)
    yield from reader.take(*_tokens("end of sentence"))
    return [call]


def _read_call(reader: Reader) -> Reading[TextCall | None]:
    name = yield from reader.name()
    if (yield from reader.skip(kimi.ARGUMENTS)):
        return (yield from kimi.read_call(reader, name))
    if not (yield from reader.take(*_SEPARATOR)):
        if (yield from reader.stops_in(*_SEPARATOR, kimi.ARGUMENTS)):
            return cut_off(name)
        return None
    if name == "function":  # V3 and R1 put the call's type here, and its name next.
        name = (yield from reader.name()) or name
    call = yield from read_arguments(reader, name)
    yield from reader.closing(*_CALL_END)
    return call


FORMAT = TextFormat(_SECTION + _CALL + _INVOKE, read)
