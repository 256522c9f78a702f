"""A reply that is only a JSON call, fenced or not, as Llama writes them.

Nothing marks it, so it counts only if it is the whole reply, has exactly the shape of a call and names an offered tool.
"""

import re
from typing import Any

from ...tools.arguments import BadArguments, read_json
from .llama import CLOSERS
from .reader import Reader, Reading, TextCall, TextFormat, cut_off
from .values import ARGUMENT_KEYS, CALL_KEYS, as_call, call_objects, name_in

_QUOTES = ('"', "'")
_HAS_ARGUMENTS = re.compile(rf"""\b({"|".join(ARGUMENT_KEYS)})["']?\s*:""")


def read_opening(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    yield from reader.take("```json", "```JSON", "```")
    yield from reader.space()
    if not (yield from _may_be_call(reader)):
        return None
    calls: list[TextCall] = []
    while (yield from reader.sees("{", "[")):
        text, closed = yield from reader.value()
        try:
            items = call_objects(read_json(text))
        except BadArguments as problem:
            if not _HAS_ARGUMENTS.search(text):
                return None
            ran_out = not closed and not (yield from reader.peek())
            calls.append(cut_off(name_in(text)) if ran_out else TextCall(name_in(text), {}, problem))
        else:
            if not all(map(_has_call_shape, items)):
                return None
            calls += map(as_call, items)
        yield from reader.skip(",", ";")
        yield from reader.space()
    yield from reader.take("```")
    yield from reader.skip(*CLOSERS)
    yield from reader.space()
    if not (yield from reader.peek()) and any(call.name in reader.tools for call in calls):
        return calls
    return None


def _may_be_call(reader: Reader) -> Reading[bool]:
    """Look at the first field only, so that an ordinary JSON answer streams instead of being held to its end."""
    start = len(reader.held)
    yield from reader.take("[")
    if not (yield from reader.skip("{")):
        return False
    yield from reader.skip(*_QUOTES)
    key = yield from reader.name()
    yield from reader.take(*_QUOTES)
    yield from reader.skip(":")
    likely = key.rstrip(":") in (*CALL_KEYS, "tool_calls")
    if key == "name" and (yield from reader.skip(*_QUOTES)):
        likely = bool((yield from reader.sees(*reader.tools)))
    reader.rewind(start)
    return likely


def _has_call_shape(item: Any) -> bool:
    return isinstance(item, dict) and set(item) <= set(CALL_KEYS) and not set(item).isdisjoint(ARGUMENT_KEYS)


OPENING = TextFormat((), read_opening, clearly_marked=False)
