"""What several formats share: calls and arguments written as JSON, and parameters written between tags."""

import json
import re
from typing import Any

from agent_core.extend.plumbing import Subschema

from ...tools.arguments import BadArguments, parse_arguments, read_json
from .reader import Reader, Reading, TextCall, broken, cut_off

NAME_KEYS = ("name", "tool", "tool_name", "function")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
CALL_KEYS = (*NAME_KEYS, *ARGUMENT_KEYS, "id", "type", "index")
SHAPE = 'A call must look like {"name": "tool_name", "arguments": {...}}.'

_NAME = re.compile(r"""["']?name["']?\s*:\s*["']([^"'\s]+)["']""")
# Models often take the brace of an empty object for the call's last. Nothing else can be missing from such a call.
_NO_ARGUMENTS = re.compile(r'\{\s*"name":\s*"[^"]*",\s*"arguments":\s*\{\}\s*')


def read_json_calls(reader: Reader, closer: str = "") -> Reading[list[TextCall]]:
    """Calls written as JSON objects or lists of them, one after another."""
    calls: list[TextCall] = []
    while (yield from reader.sees("{", "[")) and not (yield from reader.sees("[TOOL_CALLS]")):
        text, closed = yield from reader.value()
        if not closed and _NO_ARGUMENTS.fullmatch(text) and closer and (yield from reader.sees(closer)):
            text, closed = text + "}", True
        try:
            if not closed:
                # A model that reached its closing tag did not run out of room: it slipped.
                slipped = (yield from reader.peek()) or (closer and text.rstrip().endswith(closer))
                raise BadArguments("A bracket or quote is never closed.") if slipped else BadArguments(cut=True)
            calls += [as_call(item) for item in call_objects(read_json(text))]
        except BadArguments as problem:
            calls.append(TextCall(name_in(text), {}, problem))
        yield from reader.skip(",", ";")
        yield from reader.space()
    return calls


def name_in(text: str) -> str:
    """The tool that unreadable JSON seems to name."""
    match = _NAME.search(text)
    return match[1] if match else ""


def call_objects(value: Any) -> list[Any]:
    """The calls in a JSON value, without the wrappers that models imitate from OpenAI's API."""
    if isinstance(value, dict) and list(value) == ["tool_calls"]:
        value = value["tool_calls"]
    items = value if isinstance(value, list) else [value]
    wrapped = [isinstance(item, dict) and isinstance(item.get("function"), dict) for item in items]
    return [item["function"] if inner else item for item, inner in zip(items, wrapped, strict=True)]


def as_call(item: Any) -> TextCall:
    fields = item if isinstance(item, dict) else {}
    name = next((fields[key] for key in NAME_KEYS if isinstance(fields.get(key), str)), "")
    given = [fields[key] for key in ARGUMENT_KEYS if key in fields]
    # Stray keys are probably arguments in the wrong place, and running without them would be a different call.
    if not name or len(given) > 1 or any(key not in CALL_KEYS for key in fields):
        return broken(name, SHAPE)
    return call_with(name, given[0] if given else None)


def call_with(name: str, arguments: object) -> TextCall:
    try:
        return TextCall(name, parse_arguments(arguments))
    except BadArguments as problem:
        return TextCall(name, {}, problem)


def call_from(name: str, pairs: list[tuple[str, Any]]) -> TextCall:
    """A call whose arguments were written one by one. Of two values for one name, neither can be dropped."""
    arguments = dict(pairs)
    for key, value in pairs:
        if value != arguments[key]:
            return broken(name, f"The argument {key!r} is given twice. Give it once, and write a list as JSON.")
    return TextCall(name, arguments)


def read_arguments(reader: Reader, name: str) -> Reading[TextCall]:
    """The JSON arguments, fenced or not, of a call whose name has been read."""
    fenced = yield from reader.skip("```json", "```")
    yield from reader.space()
    if (yield from reader.stops_in("```json")):
        return cut_off(name)
    text, closed = yield from reader.value()
    if not closed and not (yield from reader.peek()):
        return cut_off(name)
    if fenced:
        yield from reader.skip("```")
    if not closed and text.strip().startswith("{"):
        return broken(name, "A bracket or quote is never closed.")
    return call_with(name, text)


def read_tagged_value(reader: Reader, closers: tuple[str, ...], followers: tuple[str, ...]) -> Reading[str | None]:
    """A parameter's raw text, or None if it never ends.

    These formats have no escapes, so a closing tag only counts when one of the `followers` comes next.
    """
    parts = []
    while True:
        parts.append((yield from reader.before(*closers)))
        closer = yield from reader.take(*closers)
        if not closer:
            return None
        gap = yield from reader.space()
        if (yield from reader.sees(*followers)):
            return "".join(parts)
        parts += [closer, gap]


def typed(reader: Reader, tool: str, parameter: str, text: str) -> Any:
    """The value that a parameter's raw text stands for. Its schema decides whether `007` is a string."""
    place = Subschema(reader.tools.get(tool, {})).at(parameter)
    types = place.types
    untyped = {"string", "number", "boolean", "array", "object"} <= types
    if "string" in types and not untyped:
        if "null" in types and text in ("null", "None"):
            return None
        return text
    if "number" not in types and not place.may_read(text):  # 1.000 for an integer.
        return text
    try:
        value = read_json(text)
        # With no type to go by, only exact JSON is taken as JSON.
        if untyped and (isinstance(value, str) or value != json.loads(text)):
            return text
        return value
    except ValueError:
        return text
