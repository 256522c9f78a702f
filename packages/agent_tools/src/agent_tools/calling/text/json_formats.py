"""The text formats whose calls are JSON objects, each with a name and arguments.

Most also take Python-style calls between their markers. A call that is cut off or malformed is never completed.
"""

import re
from typing import Any

from ...tools.arguments import BadArguments, read_json
from .python_format import read_marked_python, read_python_calls
from .reader import Reader, Reading, TextCall, TextFormat, broken, cut_off
from .values import ARGUMENT_KEYS, CALL_KEYS, SHAPE, as_call, call_objects, name_in, read_arguments, read_json_calls
from .xml_formats import read_glm_call

# Hermes, Qwen and SmolLM: `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`, or a list between the tags.


def _read_hermes(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    closer = marker.replace("<", "</")
    yield from reader.skip("```json", "```")
    yield from reader.space()
    if (yield from reader.sees("<function=")):
        return []  # Qwen-coder's XML has the same outer tag.
    if (yield from reader.stops_in("<function=", "```json")):
        return reader.unfinished()
    calls = yield from read_marked_python(reader)
    if calls is None and (yield from reader.sees("{", "[")):
        calls = yield from read_json_calls(reader, closer)
    if calls is None:
        return (yield from _read_other_hermes(reader, closer))
    yield from reader.skip("```")
    # Servers often use the closing tag as a stop sequence, so a whole call counts without it.
    if (yield from reader.skip(closer)) or (yield from reader.stops_in(closer)) or (yield from reader.sees(marker)):
        return calls
    if (yield from reader.sees("}", "]", '"')):
        # The object closed too early, and what follows may be more of its arguments.
        yield from reader.through(closer)
        return [broken(calls[0].name if calls else "", f"The brackets of the call do not match. {SHAPE}")]
    return calls


def _read_other_hermes(reader: Reader, closer: str) -> Reading[list[TextCall] | None]:
    """Between a pair of tags, all but GLM's call is a bad one. A tag within a sentence, or alone, is only mentioned."""
    name = yield from reader.name()
    call = yield from read_glm_call(reader, name)
    if call:
        return [call]
    if reader.mentioned:
        return None
    body = yield from reader.through(closer)
    if body is None:
        return None
    return [broken("", SHAPE)] if name or body else []


HERMES = TextFormat(("<tool_call>", "<tool_calls>"), _read_hermes)


# Mistral: `[TOOL_CALLS][{"name": ..., "arguments": {...}}]`, and the later `[TOOL_CALLS]name[ARGS]{...}`.


def _read_mistral(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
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


MISTRAL = TextFormat(("[TOOL_CALLS]",), _read_mistral)


# Llama: JSON or Python-style calls after `<|python_tag|>`, or between `<|python_start|>` and `<|python_end|>`.

_LLAMA_ENDS = ("<|python_end|>", "<|eom_id|>", "<|eot_id|>", "<|eom|>", "<|eot|>")


def _read_llama(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    yield from reader.space()
    if not (yield from reader.peek()):
        return reader.unfinished()
    calls = yield from read_marked_python(reader)
    if calls is None:
        if not (yield from reader.sees("{", "[")):
            return None
        calls = yield from read_json_calls(reader)
    while (yield from reader.skip(*_LLAMA_ENDS)):
        pass
    yield from reader.stops_in(*_LLAMA_ENDS)
    return calls


LLAMA = TextFormat(("<|python_tag|>", "<|python_start|>"), _read_llama)


# LFM2 and Phi-4-mini: a list of calls, in Python or JSON, between two tokens. Phi also writes `functools[{...}]`.

_LIST_ENDS = {
    "<|tool_call_start|>": "<|tool_call_end|>",
    "<|tool_call|>": "<|/tool_call|>",
    "<|tool_calls|>": "<|/tool_calls|>",
}


def _read_list(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    """Servers often stop at the closing token, so a whole list counts without it."""
    if (yield from reader.skip("[")):
        calls = yield from _read_items(reader)
    elif (yield from reader.sees("{")):
        calls = yield from read_json_calls(reader)
    elif (yield from reader.peek()):
        calls = yield from read_marked_python(reader)
    else:
        return reader.unfinished()
    if calls is None:
        return None
    if any(call.problem for call in calls):
        yield from reader.before(_LIST_ENDS[marker])
    yield from reader.closing(_LIST_ENDS[marker])
    return calls


def _read_functools(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    """The marker is an ordinary word, so only an object after it makes a call."""
    yield from reader.space()
    following = yield from reader.peek()
    if following in ("{", "") or (following == "]" and not reader.mentioned):
        return (yield from _read_items(reader))
    return None


def _read_items(reader: Reader) -> Reading[list[TextCall] | None]:
    """From just after the opening bracket."""
    yield from reader.space()
    if not (yield from reader.peek()):
        return reader.unfinished()
    if (yield from reader.sees("{")):
        calls: list[TextCall] | None = yield from read_json_calls(reader)
    else:
        calls = yield from read_python_calls(reader)
    if calls is None or (yield from reader.take("]")):
        return calls
    if not calls:
        return None
    *whole, last = calls
    if not (yield from reader.peek()):
        return [*whole, cut_off(last.name)]
    return [*whole, last if last.problem else broken(last.name, "The list of calls is never closed.")]


LISTS = TextFormat(tuple(_LIST_ENDS), _read_list)
FUNCTOOLS = TextFormat(("functools[",), _read_functools, starts_word=True)


# A reply that is only a JSON call, fenced or not, as Llama writes them.
# Nothing marks it, so it must be the whole reply, have exactly the shape of a call and name an offered tool.

_QUOTES = ('"', "'")
_HAS_ARGUMENTS = re.compile(rf"""\b({"|".join(ARGUMENT_KEYS)})["']?\s*:""")


def _read_bare(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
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
    yield from reader.skip(*_LLAMA_ENDS)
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


BARE_JSON = TextFormat((), _read_bare, clearly_marked=False)
