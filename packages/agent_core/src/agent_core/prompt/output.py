"""Typed output: what to ask the model for, and how to read its answer.

A type that is not an object is asked for as ``{"value": ...}``, and is accepted with or without that wrapper.
Without a schema mode, models put the JSON in a fence or among sentences, so it is looked for there too.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .._internal.jsonio import MAX_DEPTH, JSONObject, json_text, parse_json
from .._internal.properties import cached_property
from ..errors import ValidationError
from ..schema import Shape, load_text, to_json_value

WRAPPER = "value"

_FENCED = re.compile(r"```[a-zA-Z]*[ \t\r]*\n(.*?)```", re.DOTALL)
_FENCE_BEFORE = re.compile(r"```[a-zA-Z]*\s*\Z")
# Prose such as [see below] and {name} does not start like this. Broken JSON does, and is never searched inside.
_OPENER = re.compile(r"""\{\s*(?:["'}]|\w+\s*:|//)|\[\s*(?:["'{\[\]]|[-\d]|true|false|null)""")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_KEY = re.compile(r"""(\w+)["']?\s*:""")
_CITATION = re.compile(r"\[\s*\d*\s*\]")
_MENTION = re.compile(r"\[\d+\]|\{\}")
_INTERVAL = re.compile(r"\[[-\d.]+, *[^\s,\[\]{}()]+\)")
_NEARBY = 30
# Definitions stay at the top, and all else moves into the wrapper.
_OWN_REFERENCE = re.compile(r'"\$ref":"#(?="|/(?!\$defs/|definitions/))')


class Output:
    def __init__(self, source: Any) -> None:
        self._written = Shape(source)
        # Providers' schema modes take only an object at the top.
        self.is_wrapped = self._written.schema.get("type") != "object"
        self.schema = _wrap(self._written.schema) if self.is_wrapped else self._written.schema
        self.format = f"Give your final answer as JSON alone, matching this JSON Schema:\n{json_text(self.schema)}"

    @cached_property
    def shape(self) -> Shape:
        """For an output that the program gives, or that was stored. That may have more keys, such as computed ones."""
        return Shape(self._written.source, lenient=True)

    def parse(self, text: str) -> Any:
        """The value in a reply. Raises ValidationError."""
        if not self.is_wrapped:
            return load_text(self._written, text, self._find)
        data = self._find(text)
        if not isinstance(data, dict) or list(data) != [WRAPPER]:
            return self._written.load(data)
        try:
            return self._written.load(data[WRAPPER])
        except ValidationError:
            # The answer may be bare, with a field of the wrapper's name. A class with extra="ignore" would drop it.
            with suppress(ValidationError):
                bare = self._written.load(data)
                if WRAPPER in to_json_value(bare):
                    return bare
            raise

    def _find(self, text: str) -> Any:
        return find_json(text, self.schema.get("properties", ()), takes_list=self.is_wrapped)


def _wrap(schema: JSONObject) -> JSONObject:
    schema = parse_json(_OWN_REFERENCE.sub(rf"\g<0>/properties/{WRAPPER}", json_text(schema)), 4 * MAX_DEPTH)
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    inner = {key: value for key, value in schema.items() if key not in shared}
    wrapper = {"type": "object", "properties": {WRAPPER: inner}, "required": [WRAPPER], "additionalProperties": False}
    return wrapper | shared


class _Span(NamedTuple):
    text: str
    before: str
    after: str
    data: Any = None
    error: ValueError | None = None


def find_json(reply: str, keys: Collection[str], *, takes_list: bool) -> Any:
    """The one value that can be the answer, whose object would have these keys. Raises ValidationError."""
    reply = reply.removeprefix("\ufeff")
    whole = _span(reply, 0, len(reply))
    if not whole.error:
        return whole.data
    fenced = _FENCED.findall(reply)
    if len(fenced) == 1 and not _OPENER.match(fenced[0].strip()):
        with suppress(ValueError):
            return parse_json(fenced[0], by_hand=True)
    spans = [span for span in _spans(reply) if not _is_mentioned(span)] or [whole]
    # The choice never depends on which one is valid: that would take an example in place of a faulty answer.
    preferences: list[Callable[[_Span], Any]] = [
        lambda span: not _CITATION.fullmatch(span.text) or _stands_alone(span),
        lambda span: takes_list or span.text.startswith("{"),
        lambda span: _keys(span).intersection(keys),
        lambda span: _keys(span) and _keys(span).issubset(keys),
        lambda span: _FENCE_BEFORE.search(span.before),
        lambda span: span.text.startswith("{") or _stands_alone(span),
    ]
    for is_preferred in preferences:
        spans = list(filter(is_preferred, spans)) or spans
    if error := next((span.error for span in spans if span.error), None):
        raise ValidationError(f"the reply is not JSON ({error})")
    if any(span.data != spans[0].data for span in spans):
        raise ValidationError(f"the reply holds {len(spans)} JSON values, and must hold only the answer")
    return spans[0].data


def _spans(reply: str) -> Iterator[_Span]:
    position = 0
    while opener := _OPENER.search(reply, position):
        start = opener.start()
        if interval := _INTERVAL.match(reply, start):
            position = interval.end()
        else:
            position = _closing(reply, start)
            yield _span(reply, start, position)


def _closing(reply: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(reply, start):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
            if depth == 0:
                return token.end()
    return len(reply)


def _span(reply: str, start: int, end: int) -> _Span:
    before = ("\n" + reply[:start]) if start < _NEARBY else reply[start - _NEARBY : start]
    span = _Span(reply[start:end], before, reply[end : end + _NEARBY])
    try:
        return span._replace(data=parse_json(span.text, by_hand=True))
    except ValueError as error:
        return span._replace(error=error)


def _keys(span: _Span) -> set[str]:
    if span.error:
        return set(_KEY.findall(span.text[:1000]))
    if isinstance(span.data, dict):
        return set(span.data)
    return set()


def _is_mentioned(span: _Span) -> bool:
    """Whether it is a ``[2]`` or a ``{}`` that words follow on its line, as in a refusal that cites a source."""
    return bool(_MENTION.fullmatch(span.text) and re.match(r".*\w", span.after))


def _stands_alone(span: _Span) -> bool:
    return span.before.rstrip(" \t").endswith("\n") and not span.after.partition("\n")[0].strip()
