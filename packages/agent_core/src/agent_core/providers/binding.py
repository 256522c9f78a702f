"""Reasoning that is bound to all that came before it.

Some models refuse their own reasoning once the instructions, an extension's definitions or an earlier message have
changed. So each piece of reasoning is stored with a checksum of what it followed, and is sent only after the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from zlib import crc32

from attrs import evolve

from .._internal.jsonio import StaticList, json_bytes
from ..context.memo import Memo
from ..context.messages import Message
from ..context.parts import Native, Part, Reasoning
from .protocol import Request

_WITHOUT_REASONING = Memo[Message]("core.without_reasoning")


def bound(reply: Message, request: Request, history: Sequence[bytes]) -> Message:
    """The reply, with its reasoning marked as following this request and its encoded history."""
    if not any(isinstance(part, Reasoning) and part.replay for part in reply.parts):
        return reply
    checksum = _checksum_of_preamble(request)
    for encoded in history:
        checksum = crc32(encoded, checksum)
    parts = [evolve(part, prefix=checksum) if isinstance(part, Reasoning) else part for part in reply.parts]
    return evolve(reply, parts=parts)


def without_stale(messages: Sequence[Message], request: Request, encode: Callable[[Message], bytes]) -> list[Message]:
    checksum = _checksum_of_preamble(request)
    kept = []
    for message in messages:
        prefix = next((part.prefix for part in message.parts if isinstance(part, Reasoning)), None)
        if prefix is not None and prefix != checksum:
            message = _WITHOUT_REASONING.get(message, _without_reasoning)
        checksum = crc32(encode(message), checksum)
        kept.append(message)
    return kept


def _without_reasoning(message: Message) -> Message:
    return evolve(message, parts=[part for part in message.parts if not _is_reasoning(part)])


def _is_reasoning(part: Part) -> bool:
    """A router puts the signatures in a field of its own."""
    return isinstance(part, Reasoning) or (isinstance(part, Native) and "reasoning_details" in part.data)


def _checksum_of_preamble(request: Request) -> int:
    checksum = crc32(json_bytes(request.instructions))
    for definitions in _lists_in(dict(request.extra_body)):
        checksum = crc32(
            definitions.encoded if isinstance(definitions, StaticList) else json_bytes(definitions), checksum
        )
    return checksum


def _lists_in(value: Any) -> Iterator[list[Any]]:
    """An extension's definitions come as lists. Its other fields, such as a choice among them, bind nothing."""
    if isinstance(value, list):
        yield value
    elif isinstance(value, dict):
        for inner in value.values():
            yield from _lists_in(inner)
