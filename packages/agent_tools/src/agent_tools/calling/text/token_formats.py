"""The text formats that are made of a model's special tokens: DeepSeek, Kimi, Gemma and Harmony.

Their channels of thought become reasoning, and a result that the model makes up is never taken for an answer.
"""

import json
import re

from .reader import Reader, Reading, TextCall, TextFormat, broken, cut_off
from .values import call_with, read_arguments
from .xml_formats import Tags, read_invoke

# DeepSeek: the special tokens of V3, R1 and V3.1, and the DSML tags of later models.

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


def _read_deepseek(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    if marker in _SECTION:
        marker = yield from reader.skip(*_CALL, *_INVOKE)
    if not marker:
        if (yield from reader.take(*_SECTION_END)):
            return []
        if (yield from reader.stops_in(*_CALL, *_INVOKE)):
            return [cut_off()]
        return None
    call = yield from (read_invoke(reader, _DSML) if marker in _INVOKE else _read_deepseek_call(reader))
    if call is None:
        return None
    yield from reader.skip(*_SECTION_END)
    yield from reader.take(*_tokens("end of sentence"))
    return [call]


def _read_deepseek_call(reader: Reader) -> Reading[TextCall | None]:
    name = yield from reader.name()
    if (yield from reader.skip(_KIMI_ARGUMENTS)):
        return (yield from _read_kimi_call(reader, name))
    if not (yield from reader.take(*_SEPARATOR)):
        if (yield from reader.stops_in(*_SEPARATOR, _KIMI_ARGUMENTS)):
            return cut_off(name)
        return None
    if name == "function":  # V3 and R1 put the call's type here, and its name next.
        name = (yield from reader.name()) or name
    call = yield from read_arguments(reader, name)
    yield from reader.closing(*_CALL_END)
    return call


DEEPSEEK = TextFormat(_SECTION + _CALL + _INVOKE, _read_deepseek)


# Kimi: `<|tool_call_begin|>functions.name:0<|tool_call_argument_begin|>{...}<|tool_call_end|>`, within a section.
# A call's first token is also DeepSeek's, whose reader hands over when it meets the second.

_KIMI_ARGUMENTS = "<|tool_call_argument_begin|>"
_KIMI_CALL, _KIMI_CALL_END = "<|tool_call_begin|>", "<|tool_call_end|>"
_KIMI_SECTION = ("<|tool_calls_section_begin|>", "<|tool_call_section_begin|>")
_KIMI_SECTION_END = ("<|tool_calls_section_end|>", "<|tool_call_section_end|>")
_AROUND_NAME = re.compile(r"^functions\.|:\d+$")


def _read_kimi_section(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    """Hides the start of a section."""
    if (yield from reader.skip(*_KIMI_SECTION_END)) or (yield from reader.sees(_KIMI_CALL)):
        return []
    if (yield from reader.stops_in(_KIMI_CALL)):
        return reader.unfinished()
    return None


def _read_kimi_call(reader: Reader, call_id: str) -> Reading[TextCall]:
    """The rest of a call, from its arguments on."""
    call = yield from read_arguments(reader, _AROUND_NAME.sub("", call_id))
    yield from reader.skip(_KIMI_CALL_END)
    yield from reader.closing(_KIMI_CALL_END, *_KIMI_SECTION_END)
    return call


KIMI = TextFormat(_KIMI_SECTION, _read_kimi_section)


# Gemma 4: `<|tool_call>call:name{key:<|"|>text<|"|>,count:2}<tool_call|>`. FunctionGemma differs only in its tokens.
# The arguments are JSON but for bare keys, and strings that stand between two tokens and have no escapes.

_GEMMA_ENDS = {"<|tool_call>": "<tool_call|>", "<start_function_call>": "<end_function_call>"}
_QUOTES = ('<|"|>', "<escape>")
_RESULTS = ("<|tool_response>", "<start_function_response>")
_THOUGHT, _THOUGHT_END = "<|channel>thought", "<channel|>"
_STRUCTURE = re.compile(r'[][{}",:<]')
_GEMMA_SHAPE = 'A call must look like call:name{key:<|"|>text<|"|>,count:2}, with every bracket closed.'


def _read_gemma(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    closer = _GEMMA_ENDS[marker]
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
        call = broken(name, _GEMMA_SHAPE)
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


def _read_gemma_thought(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    if reader.mentioned:
        return None
    yield from reader.space()
    yield from reader.think_before(_THOUGHT_END)
    yield from reader.take(_THOUGHT_END)
    return []


GEMMA = TextFormat(tuple(_GEMMA_ENDS), _read_gemma)
GEMMA_THOUGHT = TextFormat((_THOUGHT,), _read_gemma_thought)


# Harmony (gpt-oss): `<|channel|>commentary to=functions.name<|message|>{...}<|call|>`, among other channels.

_HARMONY_ENDS = ("<|end|>", "<|call|>", "<|return|>")
_HARMONY_STARTS = ("<|start|>", "<|channel|>")
_HEADER_TOKENS = ("<|channel|>", "<|constrain|>", "<|message|>")
_HEADER_TEXT = re.compile(r"[\w ./:=-]*")
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([\w./:-]*)")


def _read_harmony(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    if marker in _HARMONY_ENDS:
        return None if reader.mentioned else []
    header, token = marker, marker
    while token and token != "<|message|>":
        header += yield from reader.span(_HEADER_TEXT)
        token = yield from reader.take(*_HEADER_TOKENS)
        header += token
    recipient = _RECIPIENT.search(header)
    if not token:
        if reader.mentioned or not (yield from reader.stops_in(*_HEADER_TOKENS)):
            return None
        return [cut_off(recipient[1])] if recipient else []
    if recipient and not header.startswith("<|start|>functions."):
        call = yield from read_arguments(reader, recipient[1])
        yield from reader.closing(*_HARMONY_ENDS)
        return [call]
    if recipient or "<|channel|>analysis" in header:  # A result that the model made up is no answer either.
        yield from reader.think_before(*_HARMONY_ENDS, *_HARMONY_STARTS)
        yield from reader.take(*_HARMONY_ENDS)
    return []


def _read_harmony_opening(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    """The prompt ends with `<|start|>assistant`, so a reply can begin in the middle of a header."""
    marker = yield from reader.take("to=functions.")
    if not marker:
        return None
    return (yield from _read_harmony(reader, marker))


HARMONY = TextFormat(_HARMONY_STARTS + _HARMONY_ENDS, _read_harmony)
HARMONY_OPENING = TextFormat((), _read_harmony_opening)
