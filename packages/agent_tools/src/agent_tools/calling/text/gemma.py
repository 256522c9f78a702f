"""Gemma 4: `<|tool_call>call:name{key:<|"|>text<|"|>,count:2}<tool_call|>`. FunctionGemma differs only in its tokens.

The arguments are JSON but for bare keys, and strings that stand between two tokens and have no escapes.
"""

import json
import re

from .reader import Reader, Reading, TextCall, TextFormat, broken, cut_off
from .values import call_with

_CLOSERS = {"<|tool_call>": "<tool_call|>", "<start_function_call>": "<end_function_call>"}
_QUOTES = ('<|"|>', "<escape>")
_RESULTS = ("<|tool_response>", "<start_function_response>")
_THOUGHT, _THOUGHT_END = "<|channel>thought", "<channel|>"
_STRUCTURE = re.compile(r'[][{}",:<]')
_SHAPE = 'A call must look like call:name{key:<|"|>text<|"|>,count:2}, with every bracket closed.'


def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    closer = _CLOSERS[marker]
    if not (yield from reader.skip("call:")):
        if (yield from reader.stops_in("call:")):
            return reader.unfinished()
        return None
    name = yield from reader.name()
    yield from reader.space()
    if (yield from reader.sees("{")):
        arguments = yield from _read_as_json(reader)
    elif reader.mentioned:
        return None
    else:
        arguments = None
    yield from reader.space()
    if arguments is None and not (yield from reader.peek()):
        return [cut_off(name)]
    # After an object that closed too early, what follows may be more of its arguments.
    if arguments is None or (yield from reader.sees("}", "]", ",")):
        yield from reader.before(closer)
        call = broken(name, _SHAPE)
    else:
        call = call_with(name, arguments)
    yield from reader.take(closer)
    yield from reader.stops_in(closer)
    if (yield from reader.skip(*_RESULTS)):  # The model is inventing the result instead of waiting for it.
        yield from reader.rest()
    return [call]


def _read_as_json(reader: Reader) -> Reading[str | None]:
    """One object as JSON text, or None if it never closes."""
    parts: list[str] = []
    depth = 0
    while depth or not parts:
        bare = (yield from reader.seek(_STRUCTURE)).strip()
        character = yield from reader.peek()
        parts.append(json.dumps(bare) if bare and character == ":" else bare)
        quote = yield from reader.take(*_QUOTES)
        if quote:
            parts.append(json.dumps((yield from reader.before(quote))))
            yield from reader.take(quote)
        elif character == '"':
            parts.append((yield from reader.string(character)))
        elif character in ("", "<"):
            yield from reader.stops_in(*_QUOTES)
            return None
        else:
            parts.append(reader.advance(1))
            depth += (character in "[{") - (character in "]}")
    return "".join(parts)


def read_thought(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    if reader.mentioned:
        return None
    yield from reader.space()
    yield from reader.think_before(_THOUGHT_END)
    yield from reader.take(_THOUGHT_END)
    return []


FORMAT = TextFormat(tuple(_CLOSERS), read)
THOUGHT = TextFormat((_THOUGHT,), read_thought)
