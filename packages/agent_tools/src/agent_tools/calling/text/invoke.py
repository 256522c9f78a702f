"""What DeepSeek's DSML and MiniMax share: an `invoke` tag that names the tool, around a tag for each parameter."""

import re
from typing import Any, NamedTuple

from ...tools.arguments import BadArguments, read_json
from .reader import Reader, Reading, TextCall, broken, cut_off
from .values import read_arguments, read_tagged_value, typed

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
    arguments: dict[str, Any] = {}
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
                arguments[key] = read_json(text)
            except BadArguments:
                problem = f'The parameter {key!r} has string="false", but its value is not JSON.'
        else:
            arguments[key] = text if is_string else typed(reader, name, key, text)
    if problem:
        return broken(name, problem)
    return TextCall(name, arguments)


def _attributes(reader: Reader) -> Reading[dict[str, str]]:
    text = yield from reader.before(">", "<", "\n")
    yield from reader.take(">")
    return {name: quoted or bare for name, quoted, bare in _ATTRIBUTE.findall(text)}
