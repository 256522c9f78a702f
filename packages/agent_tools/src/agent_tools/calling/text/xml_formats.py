"""The text formats that put each argument between tags.

They have no escapes and no types, so a closing tag counts only before what may follow it, and
the schema gives each type.
"""

import re
from typing import Any, NamedTuple

from ...tools.arguments import BadArguments, read_json
from .reader import Reader, Reading, TextCall, TextFormat, broken, cut_off
from .values import call_from, read_arguments, read_tagged_value, typed

# Qwen-coder: `<function=name><parameter=key>value</parameter></function>`, with or without `<tool_call>` around it.
# Llama 3.1 uses the same outer tag around JSON arguments.

_PARAMETER, _FUNCTION_END = "<parameter=", "</function>"


def _read_qwen(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    name = yield from _tag_name(reader)
    yield from reader.space()
    if (yield from reader.stops_in(_PARAMETER, _FUNCTION_END)):
        return reader.unfinished(name)
    if (yield from reader.sees("{")):
        call = yield from read_arguments(reader, name)
    elif (yield from reader.sees(_PARAMETER, _FUNCTION_END)):
        call = yield from _read_qwen_parameters(reader, name)
    elif reader.mentioned:
        return None
    else:
        yield from reader.before(_FUNCTION_END)
        if not (yield from reader.sees(_FUNCTION_END)):
            return None
        call = broken(name, "Each argument must be written as <parameter=name>value</parameter>.")
    yield from reader.skip(_FUNCTION_END)
    yield from reader.closing(_FUNCTION_END, "</tool_call>")
    return [call]


def _read_qwen_parameters(reader: Reader, name: str) -> Reading[TextCall]:
    arguments: list[tuple[str, Any]] = []
    while (yield from reader.take(_PARAMETER)):
        key = yield from _tag_name(reader)
        text = yield from read_tagged_value(reader, ("</parameter>",), (_PARAMETER, _FUNCTION_END, "</tool_call>"))
        if text is None:
            return cut_off(name)
        if f"\n{_PARAMETER}" in text and "</parameter>" not in text:
            yield from reader.before(_FUNCTION_END)
            return broken(name, f"The parameter {key!r} has no closing </parameter>.")
        # One newline on each side is framing. Any other white space belongs to the value.
        arguments.append((key, typed(reader, name, key, text.removeprefix("\n").removesuffix("\n"))))
    return call_from(name, arguments)


def _tag_name(reader: Reader) -> Reading[str]:
    name = yield from reader.before(">", "<", "\n")
    yield from reader.take(">")
    return name.strip().strip("\"'")


QWEN = TextFormat(("<function=",), _read_qwen)


# GLM: `<tool_call>name<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>`.
# The outer tag is Hermes's, whose reader hands over when a name follows it.

_KEY, _KEY_END, _VALUE, _VALUE_END, _GLM_END = "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "</tool_call>"
_GLM_SHAPE = f"Each argument must be written as {_KEY}name{_KEY_END}{_VALUE}value{_VALUE_END}."


def read_glm_call(reader: Reader, name: str) -> Reading[TextCall | None]:
    """The rest of a call whose name has been read, or None if it is not in this format."""
    yield from reader.space()
    if (yield from reader.sees(_KEY)):
        call = yield from _read_glm_arguments(reader, name)
        yield from reader.through(_GLM_END)
        return call
    if name not in reader.tools:
        return None
    if (yield from reader.take(_GLM_END)):
        return TextCall(name, {})
    if not reader.mentioned and (yield from reader.stops_in(_KEY, _GLM_END)):
        return cut_off(name)
    return None


def _read_glm_arguments(reader: Reader, name: str) -> Reading[TextCall]:
    arguments: list[tuple[str, Any]] = []
    while (yield from reader.take(_KEY)):
        key = (yield from reader.before(_KEY_END, _VALUE, _GLM_END)).strip()
        yield from reader.take(_KEY_END)
        if not (yield from reader.skip(_VALUE)):
            if (yield from reader.stops_in(_VALUE)):
                return cut_off(name)
            return broken(name, _GLM_SHAPE)
        text = yield from read_tagged_value(reader, (_VALUE_END,), (_KEY, _GLM_END))
        if text is None:
            return cut_off(name)
        if _KEY in text and _VALUE_END not in text:
            return broken(name, f"The argument {key!r} has no closing {_VALUE_END}.")
        arguments.append((key, typed(reader, name, key, text)))
    return call_from(name, arguments)


# What DeepSeek's DSML and MiniMax share: an `invoke` tag that names the tool, around a tag for each parameter.

_ATTRIBUTE = re.compile(r"""\b(name|string)\s*=\s*(?:["']([^"']*)["']|([^"'\s]+))""")


class Tags(NamedTuple):
    """The spellings of each tag. An opening tag is given up to its attributes."""

    invoke: tuple[str, ...]
    invoke_end: tuple[str, ...]
    parameter: tuple[str, ...]
    parameter_end: tuple[str, ...]
    section_end: tuple[str, ...]


def read_invoke(reader: Reader, tags: Tags) -> Reading[TextCall | None]:
    """One call, from the attributes of its opening tag on."""
    name = (yield from _attributes(reader)).get("name", "")
    if not name and reader.mentioned:
        return None
    yield from reader.space()
    if (yield from reader.sees("{")):
        call = yield from read_arguments(reader, name)
    else:
        call = yield from _read_parameters(reader, name, tags)
    if (yield from reader.skip(*tags.invoke_end)):
        return call
    if (yield from reader.stops_in(*tags.invoke_end, *tags.parameter)):
        return cut_off(name)
    yield from reader.before(*tags.invoke_end, *tags.section_end, *tags.invoke)
    yield from reader.take(*tags.invoke_end)
    return broken(name, "An invoke tag must hold only parameter tags, and must be closed.")


def _read_parameters(reader: Reader, name: str, tags: Tags) -> Reading[TextCall]:
    arguments: list[tuple[str, Any]] = []
    problem = ""
    followers = tags.parameter + tags.invoke_end + tags.section_end
    while (yield from reader.take(*tags.parameter)):
        attributes = yield from _attributes(reader)
        text = yield from read_tagged_value(reader, tags.parameter_end, followers)
        if text is None:
            return cut_off(name)
        key, is_string = attributes.get("name"), attributes.get("string")
        if key is None or any(opener in text for opener in tags.parameter):
            problem = "Each parameter tag needs a name and a closing tag."
        elif is_string == "false":
            try:
                arguments.append((key, read_json(text)))
            except BadArguments:
                problem = f'The parameter {key!r} has string="false", but its value is not JSON.'
        else:
            arguments.append((key, text if is_string else typed(reader, name, key, text)))
    if problem:
        return broken(name, problem)
    return call_from(name, arguments)


def _attributes(reader: Reader) -> Reading[dict[str, str]]:
    text = yield from reader.before(">", "<", "\n")
    yield from reader.take(">")
    return {name: quoted or bare for name, quoted, bare in _ATTRIBUTE.findall(text)}


# MiniMax: `<invoke name="name"><parameter name="key">value</parameter></invoke>`, within `<minimax:tool_call>`.

_MINIMAX = Tags(("<invoke ",), ("</invoke>",), ("<parameter ",), ("</parameter>",), ("</minimax:tool_call>",))


def _read_minimax(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    calls: list[TextCall] = []
    while (yield from reader.skip(*_MINIMAX.invoke)):
        call = yield from read_invoke(reader, _MINIMAX)
        if call is None:
            return calls or None
        calls.append(call)
    if (yield from reader.take(*_MINIMAX.section_end)):
        return calls
    if calls:
        yield from reader.stops_in(*_MINIMAX.section_end, *_MINIMAX.invoke)
        return calls
    if (yield from reader.stops_in(*_MINIMAX.invoke)):
        return reader.unfinished()
    return None


MINIMAX = TextFormat(("<minimax:tool_call>",), _read_minimax)
